#include "server/exports/imatrix.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// The end of a path in Transformers, and llama.cpp's name for that layer of a block.
constexpr std::pair<std::string_view, std::string_view> kGgufLayers[] = {
    {".q_proj", "attn_q"},
    {".k_proj", "attn_k"},
    {".v_proj", "attn_v"},
    {".qkv_proj", "attn_qkv"},
    {".c_attn", "attn_qkv"},
    {".query_key_value", "attn_qkv"},
    {".o_proj", "attn_output"},
    {".attn.c_proj", "attn_output"},
    {"attention.dense", "attn_output"},
    {".gate_proj", "ffn_gate"},
    {".up_proj", "ffn_up"},
    {".gate_up_proj", "ffn_up"},
    {".c_fc", "ffn_up"},
    {".dense_h_to_4h", "ffn_up"},
    {".down_proj", "ffn_down"},
    {".mlp.c_proj", "ffn_down"},
    {".dense_4h_to_h", "ffn_down"},
    {".gate", "ffn_gate_inp"}};

constexpr uint32_t kGgufVersion = 3;
constexpr size_t kGgufAlignment = 32;
enum GgufType : uint32_t {
  kGgufTensorOfFloat32 = 0,
  kGgufUint32 = 4,
  kGgufString = 8,
  kGgufArray = 9
};

struct GgufPlace {
  std::string weight;
  std::optional<int> expert;
};

// The numbers in a path are those of the block, and then of the expert.
std::optional<GgufPlace> PlaceOf(std::string_view path) {
  if (path == "lm_head") return GgufPlace{"output.weight"};
  std::vector<int> numbers;
  for (const std::string& segment :
       std::vector<std::string>(absl::StrSplit(std::string(path), '.'))) {
    if (int number = 0; absl::SimpleAtoi(segment, &number) && number >= 0)
      numbers.push_back(number);
  }
  const bool is_routed = path.find(".experts.") != std::string_view::npos;
  const bool is_shared = path.find(".shared_expert") != std::string_view::npos;
  const auto* layer = std::ranges::find_if(
      kGgufLayers, [&](const auto& each) { return path.ends_with(each.first); });
  if (layer == std::end(kGgufLayers) || numbers.size() != (is_routed ? 2 : 1)) return std::nullopt;
  const std::string_view kind = is_routed ? "_exps" : is_shared ? "_shexp" : "";
  return GgufPlace{fmt::format("blk.{}.{}{}.weight", numbers[0], layer->second, kind),
                   is_routed ? std::optional(numbers[1]) : std::nullopt};
}

class GgufBytes {
 public:
  template <typename... T>
  void Put(const T&... values) {
    (PutOne(values), ...);
  }

  void Align() {
    bytes.resize((bytes.size() + kGgufAlignment - 1) / kGgufAlignment * kGgufAlignment);
  }

  std::string bytes;

 private:
  template <typename T>
  void PutOne(const T& value) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      PutOne(uint64_t{std::string_view(value).size()});
      bytes += value;
    } else {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
    }
  }
};

}  // namespace

absl::Status Imatrix::Add(std::string_view path, const Digest& input) {
  const std::optional<GgufPlace> place = PlaceOf(path);
  if (!place)
    return InvalidArgument(
        "llama.cpp's name for the layer is not known; rename it to a path as in Llama, such as "
        "model.layers.3.self_attn.q_proj");
  if (input.total.count == 0 && !place->expert) return NoData("it has no data");
  Sums sums;
  for (const WeightedMoments& channel : input.channels)
    sums.count = std::max(sums.count, static_cast<float>(channel.count));
  for (const WeightedMoments& channel : input.channels) {
    const double mean_square =
        channel.count > 0 ? channel.mean * channel.mean + channel.variance : 0;
    sums.squares.push_back(static_cast<float>(
        std::min<double>(mean_square * sums.count, std::numeric_limits<float>::max())));
  }
  if (weights_[place->weight].emplace(place->expert.value_or(0), std::move(sums)).second)
    return absl::OkStatus();
  return absl::AlreadyExistsError("another tensor is also exported as " + place->weight);
}

size_t Imatrix::WidthOf(const Experts& experts) {
  size_t width = 0;
  for (const auto& [expert, sums] : experts) width = std::max(width, sums.squares.size());
  return width;
}

int64_t Imatrix::ValueCount() const {
  size_t count = 0;
  for (const auto& [weight, experts] : weights_) count += (WidthOf(experts) + 1) * experts.size();
  return static_cast<int64_t>(count);
}

absl::StatusOr<std::string> Imatrix::Render(std::string_view dataset) const {
  if (weights_.empty()) return NoData("no layer of a language model has its input there");
  GgufBytes tensors;
  GgufBytes data;
  const auto begin_tensor = [&](const std::string& name, uint64_t columns, uint64_t rows) {
    data.Align();
    tensors.Put(name, uint32_t{2}, columns, rows, kGgufTensorOfFloat32,
                uint64_t{data.bytes.size()});
  };
  float most_tokens = 0;
  for (const auto& [weight, experts] : weights_) {
    const size_t width = WidthOf(experts);
    if (width == 0) return NoData("no expert of {} has had a token", weight);
    if (std::cmp_not_equal(experts.rbegin()->first, experts.size() - 1))
      return NoData("{} lacks some of its experts up to number {}", weight,
                    experts.rbegin()->first);

    begin_tensor(weight + ".in_sum2", width, experts.size());
    for (const auto& [expert, sums] : experts) {
      if (!sums.squares.empty() && sums.squares.size() != width)
        return InvalidArgument("the experts of {} differ in their channels", weight);
      for (size_t i = 0; i < width; ++i) data.Put(sums.squares.empty() ? 0.0F : sums.squares[i]);
    }
    begin_tensor(weight + ".counts", 1, experts.size());
    for (const auto& [expert, sums] : experts) {
      data.Put(sums.count);
      most_tokens = std::max(most_tokens, sums.count);
    }
  }
  data.Align();

  // llama.cpp reads text in chunks, and only reports their number and size.
  constexpr uint32_t kChunkTokens = 512;
  GgufBytes file = {"GGUF"};
  file.Put(kGgufVersion, uint64_t{2 * weights_.size()}, uint64_t{4});
  file.Put("general.type", kGgufString, "imatrix");
  file.Put("imatrix.datasets", kGgufArray, kGgufString, uint64_t{1}, dataset);
  file.Put("imatrix.chunk_count", kGgufUint32,
           static_cast<uint32_t>(std::min(std::ceil(most_tokens / kChunkTokens), 1e9F)));
  file.Put("imatrix.chunk_size", kGgufUint32, kChunkTokens);
  file.bytes += tensors.bytes;
  file.Align();
  return file.bytes + data.bytes;
}

}  // namespace calibrant
