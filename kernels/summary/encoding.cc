#include "kernels/summary/encoding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/summary/byte_coding.h"

namespace calibrant {
namespace {

template <typename T>
constexpr std::string_view kMagic = std::is_same_v<T, Summary> ? "CLBS" : "CLBD";
constexpr size_t kHeaderBytes = 5;
constexpr char kWireVersion = 1;
constexpr char kBlockVersion = 2;

// The sections of version 2.
constexpr int64_t kChannelsSection = 1;
constexpr int64_t kHistogramsSection = 2;
constexpr int64_t kTrialsSection = 3;

// How version 2 writes a channel. A small batch leaves most channels with one or two values, and
// such a channel is written as those values.
enum ChannelTag : int64_t { kInFull, kOneValue, kTwoValues, kEqualValues };

// The field order, for a ByteWriter and a ByteReader alike.
template <typename Archive, typename M>
void Fields(Archive& archive, M& m) {
  archive(m.count, m.nan_count, m.inf_count, m.excluded_count);
  if (m.count == 0) return;
  if constexpr (std::is_same_v<std::remove_const_t<M>, Moments>) {
    archive(m.min, m.max, m.mean, m.m2);
  } else {
    archive(m.weight, m.step_weight, m.min, m.max, m.mean, m.variance);
  }
}

// Whether the count and the extremes tell all the values.
bool EndsTellAll(const Moments& m) { return m.count == 2 || (m.count > 0 && m.min == m.max); }

Moments FromEnds(int64_t count, float min, float max) {
  const double half = (double{max} - min) / 2;
  return {{.count = count}, min, max, min + half, 2 * half * half};
}

void PutChannel(ByteWriter& writer, const WeightedMoments& m) { Fields(writer, m); }

void PutChannel(ByteWriter& writer, const Moments& m) {
  if (!EndsTellAll(m) || m != FromEnds(m.count, m.min, m.max)) {
    writer(int64_t{kInFull});
    return Fields(writer, m);
  }
  if (m.count == 1) return writer(int64_t{kOneValue}, m.min);
  if (m.count == 2) return writer(int64_t{kTwoValues}, m.min, m.max);
  writer(int64_t{kEqualValues}, m.count, m.min);
}

void GetChannel(ByteReader& reader, WeightedMoments& m) { Fields(reader, m); }

void GetChannel(ByteReader& reader, Moments& m) {
  const auto tag = reader.Get<int64_t>();
  if (tag == kInFull) return Fields(reader, m);
  const int64_t count = tag == kEqualValues ? reader.Get<int64_t>() : tag;
  const auto min = reader.Get<float>();
  m = FromEnds(count, min, tag == kTwoValues ? reader.Get<float>() : min);
  reader.Require(tag <= kEqualValues && count > 0);
}

// Each non-empty bin is its count. A zero count is followed by a number of
// empty bins to skip, and a skip of zero ends the histogram.
template <typename Count>
void PutHistogram(ByteWriter& writer, const BasicHistogram<Count>& histogram) {
  int next = -kMaxBin;
  histogram.ForEachBin([&](int bin, Count count) {
    if (bin != next) writer(Count{0}, int64_t{bin - next});
    writer(count);
    next = bin + 1;
  });
  writer(Count{0}, int64_t{0});
}

template <typename Count>
using BinList = std::vector<std::pair<int, Count>>;

template <typename Count>
void GetBins(ByteReader& reader, BinList<Count>& bins) {
  bins.clear();
  for (int64_t bin = -kMaxBin;;) {
    if (const auto count = reader.Get<Count>(); count != 0) {
      if (!reader.Require(count > 0 && bin <= kMaxBin)) return;
      bins.emplace_back(static_cast<int>(bin++), count);
    } else {
      const auto skip = reader.Get<int64_t>();
      if (skip == 0 || !reader.Require(skip <= kMaxBin - bin)) return;
      bin += skip;
    }
  }
}

// The bins of a channel for which EndsTellAll.
void BinsFromEnds(const Moments& m, BinList<int64_t>& bins) {
  const int low = BinOf(m.min);
  const int high = BinOf(m.max);
  bins = low == high ? BinList<int64_t>{{low, m.count}} : BinList<int64_t>{{low, 1}, {high, 1}};
}

bool FollowsFromEnds(const Histogram& histogram, const Moments& m) {
  if (!EndsTellAll(m)) return false;
  const int low = BinOf(m.min);
  const int high = BinOf(m.max);
  int ends = 0;
  bool follows = true;
  histogram.ForEachBin([&](int bin, int64_t count) {
    follows = follows && (bin == low || bin == high) && count == (low == high ? m.count : 1);
    ++ends;
  });
  return follows && ends == (low == high ? 1 : 2);
}

template <typename Count>
BasicHistogram<Count> HistogramOfBins(const BinList<Count>& bins) {
  BasicHistogram<Count> histogram;
  double total = 0;
  for (const auto& [bin, count] : bins) total += static_cast<double>(count);
  if (!std::is_integral_v<Count> || total > Histogram::kMaxListed) {
    for (const auto& [bin, count] : bins) histogram.Add(bin, count);
    return histogram;
  }
  histogram.ReserveListed(static_cast<size_t>(total));
  for (const auto& [bin, count] : bins) {
    for (int i = 0; i < count; ++i) histogram.Add(bin);
  }
  return histogram;
}

template <typename T>
ByteWriter BeginEncoding(char version) {
  ByteWriter writer;
  (writer.bytes() = kMagic<T>) += version;
  return writer;
}

void PutSection(ByteWriter& writer, int64_t id, ByteWriter head, ByteWriter& body) {
  writer(id, int64_t{std::ssize(head.bytes()) + std::ssize(body.bytes())});
  (writer.bytes() += head.bytes()) += body.bytes();
}

void PutTrials(ByteWriter& writer, const std::vector<TrialSums>& trials) {
  ByteWriter body;
  body(int64_t{std::ssize(trials)});
  for (const TrialSums& trial : trials) body(trial.count, trial.signal, trial.noise, trial.bits);
  PutSection(writer, kTrialsSection, {}, body);
}

// Encodes the channels from `channel` on until they take `max_bytes`, and moves `channel` past
// them.
template <typename T>
std::string EncodeBlock(const T& value, size_t& channel, size_t max_bytes) {
  const size_t first = channel;
  const bool by_channel = value.histograms.size() == value.channels.size();
  ByteWriter channels;
  ByteWriter histograms;
  for (; channel < value.channels.size() &&
         channels.bytes().size() + histograms.bytes().size() < max_bytes;
       ++channel) {
    PutChannel(channels, value.channels[channel]);
    if (!by_channel) continue;
    if constexpr (std::is_same_v<T, Summary>) {
      if (FollowsFromEnds(value.histograms[channel], value.channels[channel])) {
        PutHistogram(histograms, Histogram());
        continue;
      }
    }
    PutHistogram(histograms, value.histograms[channel]);
  }
  const auto channel_count = static_cast<int64_t>(channel - first);
  const bool has_shared = !by_channel && first == 0 && !value.histograms.empty();
  if (has_shared) PutHistogram(histograms, value.histograms[0]);

  ByteWriter channels_head;
  if constexpr (std::is_same_v<T, Digest>) Fields(channels_head, value.total);
  channels_head(channel_count);
  ByteWriter histograms_head;
  histograms_head(by_channel ? channel_count : int64_t{has_shared});
  ByteWriter block = BeginEncoding<T>(kBlockVersion);
  PutSection(block, kChannelsSection, std::move(channels_head), channels);
  PutSection(block, kHistogramsSection, std::move(histograms_head), histograms);
  if (first == 0 && !value.trials.empty()) PutTrials(block, value.trials);
  return WithChecksum(std::move(block.bytes()));
}

template <typename T>
absl::Status EncodeEachBlock(const T& value, const BlockSink& sink) {
  for (size_t channel = 0; channel < value.channels.size();)
    RETURN_IF_ERROR(sink(EncodeBlock(value, channel, kSummaryBlockBytes)));
  return absl::OkStatus();
}

// Fills in a Summary or a Digest, within a limit on its memory.
template <typename T>
class Decoder {
 public:
  Decoder(int64_t max_bytes, bool with_histograms)
      : max_bytes_(max_bytes), room_(max_bytes), with_histograms_(with_histograms) {}

  absl::StatusOr<T> Decode(std::string_view bytes) && {
    if (bytes.size() < kHeaderBytes + sizeof(uint64_t) || !bytes.starts_with(kMagic<T>))
      return DataLoss("not an encoded summary");
    const std::optional<std::string_view> checked = WithoutChecksum(bytes);
    if (!checked) return DataLoss("the summary's checksum does not match");
    version_ = static_cast<uint8_t>(bytes[kHeaderBytes - 1]);
    if (version_ != kWireVersion && version_ != kBlockVersion) {
      return Unimplemented("the summary has format version {}; this program reads up to version {}",
                           version_, int{kBlockVersion});
    }
    ByteReader reader(checked->substr(kHeaderBytes));
    const bool is_sound = version_ == kWireVersion ? GetWhole(reader) : GetSections(reader);
    if (room_ < 0) return ResourceExhausted("the summary takes over {} bytes", max_bytes_);
    if (!is_sound) return DataLoss("the summary is malformed");
    return std::move(value_);
  }

 private:
  bool GetWhole(ByteReader& reader) {
    const int64_t channels = GetChannelCount(reader);
    const int64_t histograms = reader.GetLength();
    GetChannels(reader, channels);
    if (!with_histograms_) return reader.Require(true);
    GetHistograms(reader, histograms);
    return reader.Finished();
  }

  bool GetSections(ByteReader& reader) {
    for (int64_t last = 0; reader.HasMore();) {
      const auto id = reader.Get<int64_t>();
      ByteReader section(reader.GetBytes());
      if (!reader.Require(std::exchange(last, id) < id)) break;
      if (id == kChannelsSection) {
        GetChannels(section, GetChannelCount(section));
      } else if (id == kHistogramsSection && with_histograms_) {
        GetHistograms(section, section.GetLength());
      } else if (id == kTrialsSection) {
        GetTrials(section, section.GetLength());
      } else {
        continue;
      }
      reader.Require(section.Finished());
    }
    return reader.Finished();
  }

  int64_t GetChannelCount(ByteReader& reader) {
    if constexpr (std::is_same_v<T, Digest>) Fields(reader, value_.total);
    return reader.GetLength();
  }

  void GetChannels(ByteReader& reader, int64_t count) {
    room_ -= count * int64_t{sizeof(value_.channels[0])};
    if (!reader.Require(room_ >= 0)) return;
    value_.channels.resize(count);
    for (auto& channel : value_.channels) {
      version_ == kWireVersion ? Fields(reader, channel) : GetChannel(reader, channel);
      reader.Require(channel.count == 0 || channel.min <= channel.max);
    }
  }

  void GetHistograms(ByteReader& reader, int64_t count) {
    const bool by_channel = count == std::ssize(value_.channels);
    BinList<std::conditional_t<std::is_same_v<T, Summary>, int64_t, double>> bins;
    for (int64_t i = 0; i < count && reader.Require((count == 1 || by_channel) && room_ >= 0);
         ++i) {
      GetBins(reader, bins);
      if constexpr (std::is_same_v<T, Summary>) {
        if (version_ == kBlockVersion && by_channel && bins.empty() &&
            EndsTellAll(value_.channels[i])) {
          BinsFromEnds(value_.channels[i], bins);
        }
      }
      room_ -= value_.histograms.emplace_back(HistogramOfBins(bins)).Bytes();
    }
  }

  void GetTrials(ByteReader& reader, int64_t count) {
    room_ -= count * int64_t{sizeof(TrialSums)};
    for (int64_t i = 0; i < count && reader.Require(room_ >= 0); ++i) {
      TrialSums& trial = value_.trials.emplace_back();
      reader(trial.count, trial.signal, trial.noise, trial.bits);
    }
  }

  const int64_t max_bytes_;
  int64_t room_;
  const bool with_histograms_;
  int version_ = 0;
  T value_;
};

}  // namespace

std::string Encode(const Summary& summary) {
  if (size_t first = 0; !summary.trials.empty()) return EncodeBlock(summary, first, kAnySize);
  ByteWriter writer = BeginEncoding<Summary>(kWireVersion);
  writer(int64_t{std::ssize(summary.channels)}, int64_t{std::ssize(summary.histograms)});
  for (const Moments& channel : summary.channels) Fields(writer, channel);
  for (const Histogram& histogram : summary.histograms) PutHistogram(writer, histogram);
  return WithChecksum(std::move(writer.bytes()));
}

absl::Status EncodeBlocks(const Summary& summary, const BlockSink& sink) {
  return EncodeEachBlock(summary, sink);
}

absl::Status EncodeBlocks(const Digest& digest, const BlockSink& sink) {
  return EncodeEachBlock(digest, sink);
}

absl::StatusOr<Summary> DecodeSummary(std::string_view bytes, int64_t max_bytes) {
  return Decoder<Summary>(max_bytes, /*with_histograms=*/true).Decode(bytes);
}

absl::StatusOr<Digest> DecodeDigest(std::string_view bytes, int64_t max_bytes) {
  return Decoder<Digest>(max_bytes, /*with_histograms=*/true).Decode(bytes);
}

absl::StatusOr<Counts> DecodeCounts(std::string_view bytes) {
  if (bytes.starts_with(kMagic<Digest>)) {
    ASSIGN_OR_RETURN(const Digest digest, Decoder<Digest>(kAnySize, false).Decode(bytes));
    return Counts(digest.total);
  }
  ASSIGN_OR_RETURN(const Summary summary, Decoder<Summary>(kAnySize, false).Decode(bytes));
  return Counts(summary.Total());
}

std::string WithChecksum(std::string bytes) {
  const uint64_t checksum = XXH64(bytes.data(), bytes.size(), 0);
  return std::move(bytes.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum)));
}

std::optional<std::string_view> WithoutChecksum(std::string_view bytes) {
  uint64_t checksum = 0;
  if (bytes.size() < sizeof(checksum)) return std::nullopt;
  const std::string_view body = bytes.substr(0, bytes.size() - sizeof(checksum));
  std::memcpy(&checksum, bytes.data() + body.size(), sizeof(checksum));
  return checksum == XXH64(body.data(), body.size(), 0) ? std::optional(body) : std::nullopt;
}

}  // namespace calibrant
