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
  std::optional<Recipe> recipe;  // The tensor's own, which is left out of `settings`.
};

void WarnOfPassingOver(const std::string& path, std::string_view what) {
  Warn(fmt::format("{}: passed over {}", Printable(path), what));
}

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

std::optional<int> AxisFor(const Target& target, const Arguments& arguments) {
  return arguments.settings.axis ? arguments.settings.axis : target.settings.axis;
}

Shape ShapeAsSaved(const FileTensor& tensor) {
  const Shape& shape = tensor.source.shape;
  return tensor.transposed ? Shape(shape.rbegin(), shape.rend()) : shape;
}

// A bias has no axis 1, for example, though the weight beside it has.
absl::Status CheckSuitsFlags(const FileTensor& tensor, const Target& target,
                             const Arguments& arguments) {
  const std::optional<int> axis = AxisFor(target, arguments);
  if (!axis) return absl::OkStatus();
  const Shape shape = ShapeAsSaved(tensor);
  ASSIGN_OR_RETURN(const ChannelLayout layout, LayoutAlong(*axis, shape));
  if (arguments.no_update || ElementCount(shape) == 0) return absl::OkStatus();
  RETURN_IF_ERROR(Settings::CheckChannels(layout.channels));
  return arguments.recipe ? arguments.recipe->CheckChannels(layout.channels) : absl::OkStatus();
}

// The input suits the flags.
absl::Status Fit(Input& input, Target& target, const Arguments& arguments) {
  FileTensor& tensor = input.tensor;
  input.options = {.step = arguments.step, .settings = target.settings};
  const Recipe recipe = arguments.recipe.value_or(target.recipe.value_or(Recipe()));
  if (tensor.transposed && NeedsOwnOrder(tensor.source, target.settings, recipe))
    RETURN_IF_ERROR(Untranspose(tensor));
  if (arguments.recipe && !arguments.no_update)
    RETURN_IF_ERROR(target.settings.CheckServes(*arguments.recipe));
  const std::optional<int> axis = AxisFor(target, arguments);
  if (!axis) return absl::OkStatus();
  input.options.axis = tensor.transposed ? -1 - *axis : *axis;

  const Shape shape = ShapeAsSaved(tensor);
  if (arguments.no_update || ElementCount(shape) == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ChannelLayout layout, LayoutAlong(*axis, shape));
  RETURN_IF_ERROR(CheckChannelCount(shape, *axis, layout.channels, target.channel_count));
  target.channel_count = layout.channels;
  return absl::OkStatus();
}

// Sorts inputs into those that are taken, and those that are passed over.
class Sieve {
 public:
  // `suits` is an error if the input cannot be taken. That is returned, unless it is one of many.
  absl::Status Add(Input input, const absl::Status& suits) {
    if (suits.ok()) {
      taken_.push_back(std::move(input));
      return absl::OkStatus();
    }
    const absl::Status cause = Annotate(suits, TensorLabel(input.name));
    absl::Status refusal = Annotate(cause, Printable(input.path));
    if (!input.is_one_of_many) return refusal;
    WarnOfPassingOver(input.path, MessageOf(cause));
    first_refusal_.Update(refusal);
    return absl::OkStatus();
  }

  // An error if none is left.
  absl::StatusOr<std::vector<Input>> Finish() && {
    if (taken_.empty()) return first_refusal_;
    return std::move(taken_);
  }

 private:
  std::vector<Input> taken_;
  absl::Status first_refusal_;
};

}  // namespace

absl::StatusOr<std::vector<Input>> OpenInputs(const Arguments& arguments, Progress& progress) {
  AllowManyOpenFiles();
  Sieve sieve;
  for (const std::string& path : arguments.files) {
    const auto on_progress = [&](int64_t done, int64_t total) {
      progress.Show("checking " + path, done, total);
    };
    ASSIGN_OR_RETURN(TensorFile file, OpenTensorFile(path, arguments.text, on_progress));
    for (const std::string& what : file.passed_over) WarnOfPassingOver(path, what);
    for (const auto& [part, flag] : file.cautions)
      Warn(fmt::format("{}: {} counts as values, unless you pass {}", Printable(path), part, flag));
    for (FileTensor& tensor : file.tensors) {
      const std::string name = tensor.key ? JoinName(arguments.name, *tensor.key) : arguments.name;
      RETURN_IF_ERROR(
          sieve.Add({name, path, std::move(tensor), file.tensors.size() > 1}, ValidateName(name)));
    }
  }
  return std::move(sieve).Finish();
}

absl::Status FitToNames(const Client& client, const Arguments& arguments,
                        std::vector<Input>& inputs) {
  std::map<std::string, Target> targets;
  Sieve sieve;
  for (Input& input : inputs) {
    const auto [target, is_new] = targets.try_emplace(std::string(KeyOf(input.name)));
    if (is_new) {
      ASSIGN_OR_RETURN(target->second, FindTarget(client, input.name, arguments));
    }
    const absl::Status suits = CheckSuitsFlags(input.tensor, target->second, arguments);
    if (suits.ok()) {
      RETURN_IF_ERROR(
          Annotate(Fit(input, target->second, arguments),
                   fmt::format("{}: {}", Printable(input.path), TensorLabel(input.name))));
    }
    RETURN_IF_ERROR(sieve.Add(std::move(input), suits));
  }
  ASSIGN_OR_RETURN(inputs, std::move(sieve).Finish());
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
