"""Conversions between the SDK's types and the wire's messages."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from datetime import UTC
from typing import Any

import numpy as np
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from calibrant.description import Description
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe, checked_recipe
from calibrant.results import (
    ChannelStats,
    Comparison,
    Histogram,
    HistoryPoint,
    Incident,
    Origin,
    Range,
    Snapshot,
    Stats,
    Trace,
    Trial,
)
from calibrant.settings import Settings, decay, last
from calibrant.v1 import incident_pb2, recipe_pb2, scope_pb2, stats_pb2, tensor_pb2, trace_pb2


def _names(enum: Any, joiner: str = "_") -> dict[Any, int]:
    """The enum's numbers by the names that users write: METHOD_SMOOTH_L1 is "smooth_l1"."""
    wrapper: EnumTypeWrapper = enum
    prefix = wrapper.Name(0).removesuffix("UNSPECIFIED")
    return {
        name.removeprefix(prefix).lower().replace("_", joiner): number
        for name, number in wrapper.items()
        if number
    }


def _name_of(names: dict[Any, int], number: int) -> Any:
    """The first name stands for UNSPECIFIED too."""
    return next((name for name, known in names.items() if known == number), next(iter(names)))


def _number_of(what: str, names: dict[Any, int], name: str) -> Any:
    if name not in names:
        raise InvalidArgument(f"{what} {name!r} is none of {', '.join(names)}")
    return names[name]


_METHODS = _names(recipe_pb2.Recipe.Method)
_FORMATS = _names(recipe_pb2.Recipe.Format)
_CONVENTIONS = _names(recipe_pb2.Recipe.Convention, "-")
_SCALE_RULES = _names(recipe_pb2.Recipe.ScaleRule)
_HISTOGRAMS = _names(stats_pb2.Settings.HistogramMode)
_ROLES = _names(stats_pb2.Description.Role)
_DTYPES = _names(tensor_pb2.DataType)
_INCIDENT_KINDS = {number: name for name, number in _names(incident_pb2.Incident.Kind).items()}
_LEVELS = _names(scope_pb2.ExportRequest.Levels)
_MISSING = _names(scope_pb2.ExportRequest.Missing)
_EXPORTS = _names(scope_pb2.ExportRequest.Format, "-")


def export_format(name: str) -> Any:
    return _number_of("format", _EXPORTS, name)


def export_missing(name: str) -> Any:
    return _number_of("missing", _MISSING, name)


def export_levels(name: str | None) -> Any:
    return None if name is None else _number_of("levels", _LEVELS, name)


def _optional(message: Any, field: str, default: Any = None) -> Any:
    return getattr(message, field) if message.HasField(field) else default


def recipe_message(recipe: Recipe | None) -> recipe_pb2.Recipe | None:
    if (recipe := checked_recipe(recipe)) is None:
        return None
    return recipe_pb2.Recipe(
        method=_number_of("method", _METHODS, recipe.method) if recipe.method else None,
        k=recipe.k,
        percentile=recipe.percentile,
        min=() if recipe.min is None else np.ravel(recipe.min).tolist(),
        max=() if recipe.max is None else np.ravel(recipe.max).tolist(),
        format=_number_of("format", _FORMATS, recipe.format),
        bits=recipe.bits,
        narrow_range=recipe.narrow_range,
        symmetric=recipe.symmetric,
        convention=_number_of("convention", _CONVENTIONS, recipe.convention),
        per_channel=recipe.per_channel,
        decimals=recipe.decimals,
        scale_rule=recipe.scale_rule and _number_of("scale_rule", _SCALE_RULES, recipe.scale_rule),
        group_size=recipe.group_size,
        block=recipe.block
        and recipe_pb2.Recipe.Block(rows=recipe.block[0], columns=recipe.block[1]),
        per_token=recipe.per_token,
    )


def recipe_of(message: recipe_pb2.Recipe) -> Recipe:
    def ends(values: Sequence[float]) -> float | list[float] | None:
        return values[0] if len(values) == 1 else list(values) or None

    return Recipe(
        _name_of(_METHODS, message.method) if message.method else None,
        k=_optional(message, "k", Recipe.k),
        percentile=_optional(message, "percentile", Recipe.percentile),
        min=ends(message.min),
        max=ends(message.max),
        format=_name_of(_FORMATS, message.format),
        bits=_optional(message, "bits", Recipe.bits),
        narrow_range=message.narrow_range,
        symmetric=message.symmetric,
        convention=_name_of(_CONVENTIONS, message.convention),
        per_channel=message.per_channel,
        decimals=_optional(message, "decimals"),
        scale_rule=_name_of(_SCALE_RULES, message.scale_rule) if message.scale_rule else None,
        group_size=_optional(message, "group_size"),
        block=(message.block.rows, message.block.columns) if message.HasField("block") else None,
        per_token=message.per_token,
    )


@functools.lru_cache(maxsize=1 << 14)  # A hook sends the same few with every batch.
def description_message(description: Description | None) -> stats_pb2.Description | None:
    if description is None:
        return None
    fields = dict(vars(description))
    fields.update(role=_ROLES.get(fields["role"]), dtype=_DTYPES.get(fields["dtype"]))
    return stats_pb2.Description(**fields)


def description_of(message: stats_pb2.Description) -> Description:
    return Description(
        role=_name_of(_ROLES, message.role) if message.role else None,
        dtype=_name_of(_DTYPES, message.dtype) if message.dtype else None,
        module=message.module or None,
        port=message.port or None,
        order=_optional(message, "order"),
        graph_name=message.graph_name or None,
        same_as=message.same_as or None,
        scaled_by=message.scaled_by or None,
        sensitivity=_optional(message, "sensitivity"),
        damage=_optional(message, "damage"),
        training=_optional(message, "training"),
    )


def settings_message(
    settings: Settings, description: Description | None = None
) -> stats_pb2.Settings:
    message = stats_pb2.Settings(
        axis=settings.axis,
        histogram=_number_of("histogram", _HISTOGRAMS, settings.histogram),
        keep_last=settings.keep_last,
        recipe=recipe_message(settings.recipe),
        description=description_message(description),
        trials=filter(None, map(recipe_message, settings.trials)),
    )
    if settings.window:
        setattr(message.window, settings.window.kind, settings.window.value)
    if settings.valid_range is not None:
        message.valid_range.min, message.valid_range.max = settings.valid_range
    return message


def settings_of(message: stats_pb2.Settings) -> Settings:
    window, valid = message.window, _optional(message, "valid_range")
    return Settings(
        axis=_optional(message, "axis"),
        window=last(window.last) if window.last else decay(window.decay) if window.decay else None,
        histogram=_name_of(_HISTOGRAMS, message.histogram),
        valid_range=None if valid is None else (valid.min, valid.max),
        keep_last=message.keep_last,
        recipe=recipe_of(message.recipe) if message.HasField("recipe") else None,
        trials=[recipe_of(trial) for trial in message.trials],
    )


def per_channel(values: Sequence[float], is_per_channel: bool, dtype: type = np.float32) -> Any:
    """An array of channels, or else the one value."""
    return np.array(values, dtype) if is_per_channel else values[0]


def range_of(message: recipe_pb2.Range) -> Range | None:
    if not message.min:
        return None
    return Range(
        per_channel(message.min, message.per_channel),
        per_channel(message.max, message.per_channel),
        per_channel(message.scale, message.per_channel),
        per_channel(message.zero_point, message.per_channel, np.int32),
    )


def channels_of(message: stats_pb2.ChannelStats) -> ChannelStats:
    dtypes = {"mean": np.float64, "std": np.float64, "min": np.float32, "max": np.float32}
    names = [field.name for field in dataclasses.fields(ChannelStats)]
    return ChannelStats(*(np.array(getattr(message, n), dtypes.get(n, np.int64)) for n in names))


def _histogram_of(message: stats_pb2.Histogram) -> Histogram:
    return Histogram(np.array(message.values, np.float32), np.array(message.counts, np.float64))


def _point_of(point: trace_pb2.HistoryPoint) -> HistoryPoint:
    moments = (point.min, point.max, point.mean, point.std) if point.count else (math.nan,) * 4
    time = point.time.ToDatetime(UTC)
    return HistoryPoint(time, point.step, point.count, point.non_finite_count, *moments)


def _trace_of(message: trace_pb2.Trace) -> Trace:
    def origin(field: str) -> Origin | None:
        if (found := _optional(message, field)) is None:
            return None
        return Origin(dict(found.labels), found.step, found.time.ToDatetime(UTC))

    has_values = message.HasField("min_origin")
    return Trace(
        first_seen=message.first_seen.ToDatetime(UTC),
        last_seen=message.last_seen.ToDatetime(UTC) if message.HasField("last_seen") else None,
        min=message.min if has_values else None,
        max=message.max if has_values else None,
        min_origin=origin("min_origin"),
        max_origin=origin("max_origin"),
        non_finite_origin=origin("non_finite_origin"),
        history=tuple(map(_point_of, message.history)),
    )


def _trial_of(message: stats_pb2.Trial) -> Trial:
    figures = ("sqnr_db", "mean_squared_error", "bits_per_value")
    return Trial(
        recipe_of(message.recipe), message.count, *(_optional(message, f) for f in figures)
    )


def stats_of(message: stats_pb2.Stats) -> Stats:
    return Stats(
        name=message.name,
        count=message.count,
        mean=message.mean,
        std=message.std,
        min=message.min,
        max=message.max,
        nan_count=message.nan_count,
        inf_count=message.inf_count,
        excluded_count=message.excluded_count,
        late_count=message.late_count,
        last_step=_optional(message, "last_step"),
        range=range_of(message.range),
        sqnr_db=_optional(message, "sqnr_db"),
        clipped_fraction=_optional(message, "clipped_fraction"),
        estimated_damage=_optional(message, "estimated_damage"),
        trials=tuple(map(_trial_of, message.trials)),
        quantile_levels=tuple(message.quantile_levels),
        quantiles=tuple(message.quantiles),
        channels=channels_of(message.channels) if message.HasField("channels") else None,
        histogram=_histogram_of(message.histogram) if message.HasField("histogram") else None,
        trace=_trace_of(message.trace) if message.HasField("trace") else None,
        settings=settings_of(message.settings),
        description=description_of(message.settings.description),
        recipe=recipe_of(message.recipe),
    )


def snapshot_of(message: scope_pb2.Snapshot) -> Snapshot:
    created = message.create_time.ToDatetime(UTC)
    return Snapshot(message.scope, message.tag, created, message.tensor_count)


def comparison_of(message: scope_pb2.CompareResponse.Comparison) -> Comparison:
    return Comparison(message.name, _optional(message, "drift"), message.from_moments)


def incident_of(message: incident_pb2.Incident) -> Incident:
    return Incident(
        kind=_INCIDENT_KINDS.get(message.kind, "unknown"),
        name=message.name,
        step=message.step,
        labels=dict(sorted(message.labels.items())),
        time=message.time.ToDatetime(UTC),
        finding=message.finding,
        source_count=message.source_count,
        affected_count=message.affected_count,
        last_step=message.last_step,
    )
