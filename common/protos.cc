#include "common/protos.h"

#include "kernels/base/status.h"

namespace calibrant {
namespace {

template <typename T>
void Copy(const std::vector<T>& from, google::protobuf::RepeatedField<T>* to) {
  to->Add(from.begin(), from.end());
}

template <typename T>
std::vector<T> ToVector(const google::protobuf::RepeatedField<T>& field) {
  return {field.begin(), field.end()};
}

v1::Trial ProtoOfTrial(const Trial& trial) {
  v1::Trial proto;
  *proto.mutable_recipe() = ToProto(trial.recipe);
  proto.set_count(trial.count);
  if (trial.sqnr_db) proto.set_sqnr_db(*trial.sqnr_db);
  if (trial.mean_squared_error) proto.set_mean_squared_error(*trial.mean_squared_error);
  if (trial.bits_per_value) proto.set_bits_per_value(*trial.bits_per_value);
  return proto;
}

absl::StatusOr<Trial> TrialOf(const v1::Trial& proto) {
  Trial trial = {.count = proto.count()};
  ASSIGN_OR_RETURN(trial.recipe, FromProto(proto.recipe()));
  if (proto.has_sqnr_db()) trial.sqnr_db = proto.sqnr_db();
  if (proto.has_mean_squared_error()) trial.mean_squared_error = proto.mean_squared_error();
  if (proto.has_bits_per_value()) trial.bits_per_value = proto.bits_per_value();
  return trial;
}

}  // namespace

v1::Recipe ToProto(const Recipe& recipe) {
  v1::Recipe proto;
  proto.set_method(static_cast<v1::Recipe::Method>(recipe.method));
  if (recipe.ChosenMethod() == Method::kSigma) proto.set_k(recipe.k);
  if (recipe.method == Method::kPercentile) proto.set_percentile(recipe.percentile);
  proto.set_format(static_cast<v1::Recipe::Format>(recipe.format));
  // An older server would overlook the fields that give these blocks, but refuses their convention.
  const bool is_spelled_out = recipe.group_size || recipe.block || recipe.per_token;
  proto.set_convention(static_cast<v1::Recipe::Convention>(
      is_spelled_out ? recipe.ChosenConvention() : recipe.convention));
  Copy(recipe.min, proto.mutable_min());
  Copy(recipe.max, proto.mutable_max());
  proto.set_bits(recipe.bits);
  proto.set_narrow_range(recipe.narrow_range);
  proto.set_symmetric(recipe.symmetric);
  proto.set_per_channel(recipe.per_channel);
  if (recipe.decimals) proto.set_decimals(*recipe.decimals);
  if (recipe.scale_rule)
    proto.set_scale_rule(static_cast<v1::Recipe::ScaleRule>(*recipe.scale_rule));
  if (recipe.group_size) proto.set_group_size(*recipe.group_size);
  if (recipe.block) {
    proto.mutable_block()->set_rows(recipe.block->rows);
    proto.mutable_block()->set_columns(recipe.block->columns);
  }
  proto.set_per_token(recipe.per_token);
  return proto;
}

absl::StatusOr<Recipe> FromProto(const v1::Recipe& proto) {
  if (proto.min_size() > kMaxChannels) {
    return InvalidArgument("the recipe has {} fixed ranges; at most {} channels are allowed",
                           proto.min_size(), kMaxChannels);
  }
  Recipe recipe = {.min = ToVector(proto.min()),
                   .max = ToVector(proto.max()),
                   .narrow_range = proto.narrow_range(),
                   .symmetric = proto.symmetric(),
                   .per_channel = proto.per_channel(),
                   .per_token = proto.per_token()};
  ASSIGN_OR_RETURN(recipe.method, EnumOf<Method>("method", proto.method(), Method::kDefault));
  ASSIGN_OR_RETURN(recipe.format, EnumOf<Format>("format", proto.format(), Format::kInt));
  ASSIGN_OR_RETURN(recipe.convention,
                   EnumOf<Convention>("convention", proto.convention(), Convention::kTensorFlow));
  if (proto.has_percentile()) recipe.percentile = proto.percentile();
  if (proto.has_k()) recipe.k = proto.k();
  if (proto.has_bits()) recipe.bits = proto.bits();
  if (proto.has_decimals()) recipe.decimals = proto.decimals();
  ASSIGN_OR_RETURN(recipe.scale_rule, OptionalEnumOf<ScaleRule>("scale_rule", proto.scale_rule()));
  if (proto.has_group_size()) recipe.group_size = proto.group_size();
  if (proto.has_block()) recipe.block = {proto.block().rows(), proto.block().columns()};
  RETURN_IF_ERROR(recipe.Validate());
  return recipe;
}

v1::Range ToProto(const Range& range) {
  v1::Range proto;
  Copy(range.min, proto.mutable_min());
  Copy(range.max, proto.mutable_max());
  Copy(range.scale, proto.mutable_scale());
  Copy(range.zero_point, proto.mutable_zero_point());
  proto.set_per_channel(range.per_channel);
  return proto;
}

Range FromProto(const v1::Range& proto) {
  return {ToVector(proto.min()), ToVector(proto.max()), ToVector(proto.scale()),
          ToVector(proto.zero_point()), proto.per_channel()};
}

v1::Snapshot ToProto(const Snapshot& snapshot) {
  v1::Snapshot proto;
  proto.set_scope(snapshot.scope);
  proto.set_tag(snapshot.tag);
  *proto.mutable_create_time() =
      ToProto(std::chrono::floor<std::chrono::seconds>(snapshot.create_time));
  proto.set_tensor_count(snapshot.tensor_count);
  return proto;
}

Snapshot FromProto(const v1::Snapshot& proto) {
  return {proto.scope(), proto.tag(), FromProto(proto.create_time()), proto.tensor_count()};
}

v1::Description ToProto(const Description& description) {
  v1::Description proto;
  if (description.role) proto.set_role(static_cast<v1::Description::Role>(*description.role));
  if (description.dtype) proto.set_dtype(static_cast<v1::DataType>(*description.dtype));
  proto.set_module(description.module);
  proto.set_port(description.port);
  if (description.order) proto.set_order(*description.order);
  proto.set_graph_name(description.graph_name);
  proto.set_same_as(description.same_as);
  proto.set_scaled_by(description.scaled_by);
  if (description.sensitivity) proto.set_sensitivity(*description.sensitivity);
  if (description.damage) proto.set_damage(*description.damage);
  if (description.training.has_value()) proto.set_training(*description.training);
  return proto;
}

absl::StatusOr<Description> FromProto(const v1::Description& proto) {
  Description description = {.module = proto.module(),
                             .port = proto.port(),
                             .graph_name = proto.graph_name(),
                             .same_as = proto.same_as(),
                             .scaled_by = proto.scaled_by()};
  ASSIGN_OR_RETURN(description.role, OptionalEnumOf<Role>("role", proto.role()));
  ASSIGN_OR_RETURN(description.dtype, OptionalEnumOf<DType>("dtype", proto.dtype()));
  if (proto.has_order()) description.order = proto.order();
  if (proto.has_sensitivity()) description.sensitivity = proto.sensitivity();
  if (proto.has_damage()) description.damage = proto.damage();
  if (proto.has_training()) description.training = proto.training();
  RETURN_IF_ERROR(description.Validate());
  return description;
}

v1::Settings ToProto(const Settings& settings) {
  v1::Settings proto;
  if (settings.axis) proto.set_axis(*settings.axis);
  const WindowSpec& window = settings.window;
  if (window.kind == WindowSpec::Kind::kLast) proto.mutable_window()->set_last(window.steps);
  if (window.kind == WindowSpec::Kind::kDecay) proto.mutable_window()->set_decay(window.decay);
  proto.set_histogram(static_cast<v1::Settings::HistogramMode>(settings.histogram));
  if (settings.valid_range) {
    proto.mutable_valid_range()->set_min(settings.valid_range->min);
    proto.mutable_valid_range()->set_max(settings.valid_range->max);
  }
  proto.set_keep_last(settings.keep_last);
  if (settings.recipe) *proto.mutable_recipe() = ToProto(*settings.recipe);
  if (settings.description != Description())
    *proto.mutable_description() = ToProto(settings.description);
  for (const Recipe& trial : settings.trials) *proto.add_trials() = ToProto(trial);
  return proto;
}

absl::StatusOr<Settings> FromProto(const v1::Settings& proto) {
  Settings settings = {.keep_last = proto.keep_last()};
  if (proto.has_axis()) settings.axis = proto.axis();
  if (proto.window().has_last()) settings.window = WindowSpec::Last(proto.window().last());
  if (proto.window().has_decay()) settings.window = WindowSpec::Decay(proto.window().decay());
  ASSIGN_OR_RETURN(settings.histogram,
                   EnumOf<HistogramMode>("histogram", proto.histogram(), HistogramMode::kTensor));
  if (proto.has_valid_range()) {
    settings.valid_range = {proto.valid_range().min(), proto.valid_range().max()};
  }
  ASSIGN_OR_RETURN(settings.recipe, RecipeIn(proto));
  ASSIGN_OR_RETURN(settings.description, FromProto(proto.description()));
  for (const v1::Recipe& trial : proto.trials()) {
    ASSIGN_OR_RETURN(settings.trials.emplace_back(), Annotate(FromProto(trial), "a trial"));
  }
  RETURN_IF_ERROR(settings.Validate());
  return settings;
}

v1::Stats ToProto(const Stats& stats) {
  v1::Stats proto;
  proto.set_name(stats.name);
  proto.set_count(stats.count);
  proto.set_mean(stats.mean);
  proto.set_std(stats.std);
  proto.set_min(stats.min);
  proto.set_max(stats.max);
  proto.set_nan_count(stats.nan_count);
  proto.set_inf_count(stats.inf_count);
  proto.set_excluded_count(stats.excluded_count);
  proto.set_late_count(stats.late_count);
  if (stats.last_step) proto.set_last_step(*stats.last_step);
  if (stats.range) *proto.mutable_range() = ToProto(*stats.range);
  if (stats.sqnr_db) proto.set_sqnr_db(*stats.sqnr_db);
  if (stats.clipped_fraction) proto.set_clipped_fraction(*stats.clipped_fraction);
  if (stats.estimated_damage) proto.set_estimated_damage(*stats.estimated_damage);
  if (stats.channels) {
    v1::ChannelStats& channels = *proto.mutable_channels();
    Copy(stats.channels->count, channels.mutable_count());
    Copy(stats.channels->mean, channels.mutable_mean());
    Copy(stats.channels->std, channels.mutable_std());
    Copy(stats.channels->min, channels.mutable_min());
    Copy(stats.channels->max, channels.mutable_max());
    Copy(stats.channels->nan_count, channels.mutable_nan_count());
    Copy(stats.channels->inf_count, channels.mutable_inf_count());
    Copy(stats.channels->excluded_count, channels.mutable_excluded_count());
  }
  *proto.mutable_settings() = ToProto(stats.settings);
  *proto.mutable_recipe() = ToProto(stats.recipe);
  if (stats.trace) *proto.mutable_trace() = ToProto(*stats.trace);
  for (const Trial& trial : stats.trials) *proto.add_trials() = ProtoOfTrial(trial);
  Copy(stats.quantile_levels, proto.mutable_quantile_levels());
  Copy(stats.quantiles, proto.mutable_quantiles());
  if (stats.histogram) {
    Copy(stats.histogram->values, proto.mutable_histogram()->mutable_values());
    Copy(stats.histogram->counts, proto.mutable_histogram()->mutable_counts());
  }
  return proto;
}

absl::StatusOr<Stats> FromProto(const v1::Stats& proto) {
  Stats stats = {.name = proto.name(),
                 .count = proto.count(),
                 .mean = proto.mean(),
                 .std = proto.std(),
                 .min = proto.min(),
                 .max = proto.max(),
                 .nan_count = proto.nan_count(),
                 .inf_count = proto.inf_count(),
                 .excluded_count = proto.excluded_count(),
                 .late_count = proto.late_count(),
                 .quantile_levels = ToVector(proto.quantile_levels()),
                 .quantiles = ToVector(proto.quantiles())};
  if (proto.has_last_step()) stats.last_step = proto.last_step();
  if (proto.has_range()) stats.range = FromProto(proto.range());
  if (proto.has_sqnr_db()) stats.sqnr_db = proto.sqnr_db();
  if (proto.has_clipped_fraction()) stats.clipped_fraction = proto.clipped_fraction();
  if (proto.has_estimated_damage()) stats.estimated_damage = proto.estimated_damage();
  if (const v1::ChannelStats& channels = proto.channels(); proto.has_channels()) {
    stats.channels = {ToVector(channels.count()),     ToVector(channels.mean()),
                      ToVector(channels.std()),       ToVector(channels.min()),
                      ToVector(channels.max()),       ToVector(channels.nan_count()),
                      ToVector(channels.inf_count()), ToVector(channels.excluded_count())};
  }
  ASSIGN_OR_RETURN(stats.settings, FromProto(proto.settings()));
  ASSIGN_OR_RETURN(stats.recipe, FromProto(proto.recipe()));
  if (proto.has_trace()) stats.trace = FromProto(proto.trace());
  for (const v1::Trial& trial : proto.trials()) {
    ASSIGN_OR_RETURN(stats.trials.emplace_back(), TrialOf(trial));
  }
  if (proto.has_histogram()) {
    stats.histogram = {ToVector(proto.histogram().values()), ToVector(proto.histogram().counts())};
  }
  return stats;
}

v1::Refusal ToProto(int64_t sequence, const absl::Status& status) {
  v1::Refusal proto;
  proto.set_sequence(sequence);
  proto.set_code(status.raw_code());
  proto.set_message(std::string(MessageOf(status)));
  return proto;
}

absl::Status FromProto(const v1::Refusal& proto) {
  return {static_cast<absl::StatusCode>(proto.code()), proto.message()};
}

}  // namespace calibrant
