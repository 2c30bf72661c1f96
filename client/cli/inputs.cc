#include "client/cli/inputs.h"

#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

// What the inputs of one name must agree with.
struct Target {
  Settings settings;
  int64_t channel_count = 0;     // 0 until it is known.
  std::optional<Recipe> recipe;  // The name's own, which is left out of `settings`.
};

// Every file stays open until it is sent.
void AllowManyOpenFiles() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<Target> FindTarget(const Client& client, const std::string& name,
                                  const Arguments& arguments) {
  const SettingsFlags& flags = arguments.settings;
  Target target = {.settings = {.axis = flags.axis}};
  if (const absl::StatusOr<Stats> stats =
          client.Get(name, {.recipe = Recipe(), .snapshot = arguments.snapshot});
      stats.ok()) {
    target = {stats->settings, stats->channels ? std::ssize(stats->channels->count) : 0};
    target.recipe = std::exchange(target.settings.recipe, std::nullopt);
  } else if (!absl::IsNotFound(stats.status())) {
    return stats.status();
  }
  target.settings = flags.Over(target.settings);
  return target;
}

// A kept batch should come back as it was saved, and blocks run along the last axis as it was
// saved.
bool NeedsOwnOrder(const TensorSource& source, const Settings& settings, const Recipe& recipe) {
  return (settings.keep_last && source.bytes() <= kMaxKeptBytes) || !settings.trials.empty() ||
         recipe.HasBlocks();
}

absl::Status Untranspose(FileTensor& tensor) {
  TensorSource& source = tensor.source;
  auto data = std::make_shared<std::vector<std::byte>>(source.bytes());
  RETURN_IF_ERROR(source.read(0, *data));
  TensorView view = {source.dtype, data->data(), {source.shape.rbegin(), source.shape.rend()}};
  int64_t stride = 1;
  for (const int64_t size : view.shape)
    view.strides.push_back(std::exchange(stride, stride * size));
  source = TensorSource::Of(view);
  source.read = [data, read = source.read](int64_t offset, std::span<std::byte> out) {
    return read(offset, out);
  };
  tensor.transposed = false;
  return absl::OkStatus();
}

absl::Status Fit(Input& input, Target& target, const Arguments& arguments) {
  FileTensor& tensor = input.tensor;
  input.options = {.step = arguments.step, .settings = target.settings};
  const Recipe recipe = arguments.recipe.value_or(target.recipe.value_or(Recipe()));
  if (tensor.transposed && NeedsOwnOrder(tensor.source, target.settings, recipe))
    RETURN_IF_ERROR(Untranspose(tensor));
  const std::optional<int> axis =
      arguments.settings.axis ? arguments.settings.axis : target.settings.axis;
  if (arguments.recipe && !arguments.no_update)
    RETURN_IF_ERROR(target.settings.CheckServes(*arguments.recipe));
  if (!axis) return absl::OkStatus();
  input.options.axis = tensor.transposed ? -1 - *axis : *axis;

  Shape shape = tensor.source.shape;
  if (tensor.transposed) std::ranges::reverse(shape);
  ASSIGN_OR_RETURN(const ChannelLayout layout, LayoutAlong(*axis, shape));
  if (arguments.no_update || ElementCount(shape) == 0) return absl::OkStatus();
  RETURN_IF_ERROR(CheckChannelCount(shape, *axis, layout.channels, target.channel_count));
  RETURN_IF_ERROR(Settings::CheckChannels(layout.channels));
  if (arguments.recipe) RETURN_IF_ERROR(arguments.recipe->CheckChannels(layout.channels));
  target.channel_count = layout.channels;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Input>> OpenInputs(const Arguments& arguments, Progress& progress) {
  AllowManyOpenFiles();
  std::vector<Input> inputs;
  for (const std::string& path : arguments.files) {
    const auto on_progress = [&](int64_t done, int64_t total) {
      progress.Show("checking " + path, done, total);
    };
    ASSIGN_OR_RETURN(std::vector<FileTensor> tensors,
                     OpenTensorFile(path, arguments.text, on_progress));
    for (FileTensor& tensor : tensors) {
      std::string name = tensor.key ? JoinName(arguments.name, *tensor.key) : arguments.name;
      RETURN_IF_ERROR(Annotate(ValidateName(name), TensorLabel(name)));
      inputs.push_back({std::move(name), path, std::move(tensor)});
    }
  }
  return inputs;
}

absl::Status FitToNames(const Client& client, const Arguments& arguments,
                        std::vector<Input>& inputs) {
  std::map<std::string_view, Target> targets;
  for (Input& input : inputs) {
    const auto [target, is_new] = targets.try_emplace(KeyOf(input.name));
    if (is_new) {
      ASSIGN_OR_RETURN(target->second, FindTarget(client, input.name, arguments));
    }
    RETURN_IF_ERROR(
        Annotate(Fit(input, target->second, arguments),
                 fmt::format("{}: {}", Printable(input.path), TensorLabel(input.name))));
  }
  return absl::OkStatus();
}

TensorSource WithProgress(const Input& input, Progress& progress) {
  TensorSource source = input.tensor.source;
  source.read = [&](int64_t offset, std::span<std::byte> out) {
    progress.Show("sending " + input.name, offset, input.tensor.source.bytes());
    return input.tensor.source.read(offset, out);
  };
  return source;
}

}  // namespace calibrant::cli
