"""Checks the arguments of `get` and `list`, and answers both calls for a collector."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from calibrant import _native
from calibrant._base.names import ErrorLabel
from calibrant._wire import protos
from calibrant.description import Description
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe, checked_recipe
from calibrant.results import Histogram, Stats, Trial
from calibrant.settings import Settings
from calibrant.v1 import recipe_pb2, stats_pb2


def checked_levels(quantiles: Iterable[float]) -> list[float]:
    try:
        levels = [float(level) for level in quantiles]
    except (TypeError, ValueError):
        raise InvalidArgument(f"quantiles must be a list of numbers, not {quantiles!r}") from None
    _native.check_quantiles(levels)
    return levels


def checked_pattern(match: str | None) -> str:
    """As the wire has it, where every name fits an empty one."""
    if not isinstance(match, str | None):
        raise InvalidArgument(f"match must be a str, not {type(match).__name__}")
    with ErrorLabel(match or "", "pattern"):
        _native.check_text(match or "")
    return match or ""


def answer(
    name: str,
    settings: Settings,
    description: Description,
    summary: _native.Summary,
    recipe: Recipe | None,
    levels: list[float],
    *,
    histogram: bool = False,
) -> Stats:
    """What a server would answer if it had merged nothing but `summary`."""
    with ErrorLabel(name):
        recipe = checked_recipe(recipe)
        fields = _native.answer(summary, name, settings, description, recipe, histogram, levels)
    if "range" in fields:
        found = recipe_pb2.Range(per_channel=fields.pop("per_channel"), **fields["range"])
        fields["range"] = protos.range_of(found)
    if "channels" in fields:
        fields["channels"] = protos.channels_of(stats_pb2.ChannelStats(**fields["channels"]))
    if "histogram" in fields:
        values, counts = fields["histogram"]
        fields["histogram"] = Histogram(np.array(values, np.float32), np.array(counts))
    trials = zip(settings.trials, fields["trials"], strict=True)
    fields["trials"] = tuple(Trial(tried, **figures) for tried, figures in trials)
    fields.update(quantile_levels=tuple(levels), quantiles=tuple(fields["quantiles"]))
    chosen = dataclasses.replace(recipe or settings.recipe or Recipe(), method=fields.pop("method"))
    return Stats(settings=settings, description=description, recipe=chosen, **fields)
