"""What is tracked for a name."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from calibrant import _native
from calibrant._base.record import Record
from calibrant.description import Description, DescriptionArguments
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe, checked_recipe

HistogramMode = Literal["tensor", "channel", "none"]


@dataclass(frozen=True)
class Window:
    """Which steps the statistics cover. Made by `last` and `decay`."""

    kind: Literal["last", "decay"]
    value: float

    def __repr__(self) -> str:
        return f"{self.kind}({self.value})"

    def __str__(self) -> str:
        """As the command spells it."""
        return f"{self.kind}:{self.value}"


def last(steps: int) -> Window:
    """The newest so many distinct steps."""
    return Window("last", operator.index(steps))


def decay(factor: float) -> Window:
    """Step s weighs factor ** (newest - s)."""
    return Window("decay", float(factor))


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(Record):
    """Fixed when a name is created, except for `recipe`. Wrong ones raise InvalidArgument."""

    axis: int | None = None
    """The channel axis; negative counts from the end."""
    window: Window | None = None
    """Default everything seen."""
    histogram: HistogramMode = "tensor"
    valid_range: tuple[float, float] | None = None
    """Finite values outside it count as excluded."""
    keep_last: bool = False
    """Keep the newest batch itself, up to 64 MiB."""
    recipe: Recipe | None = None
    """For requests that bring none."""
    trials: Sequence[Recipe] = ()
    """Recipes whose error is measured on each batch as it is observed. It is kept as a tuple."""

    def __post_init__(self) -> None:
        if not isinstance(self.window, Window | None):
            raise InvalidArgument(f"window must be cb.last(n) or cb.decay(d), not {self.window!r}")
        checked_recipe(self.recipe)
        trials = self.trials
        if not isinstance(trials, Sequence) or not all(isinstance(t, Recipe) for t in trials):
            raise InvalidArgument(f"trials must be a list of cb.Recipe, not {trials!r}")
        object.__setattr__(self, "trials", tuple(trials))
        _native.check_settings(self)


class TrackingArguments(TypedDict, total=False):
    """The fields of Settings but for the recipe, as keyword arguments."""

    axis: int | None
    window: Window | None
    histogram: HistogramMode
    valid_range: tuple[float, float] | None
    keep_last: bool
    trials: Sequence[Recipe]


class SettingsArguments(TrackingArguments, total=False):
    recipe: Recipe | None


class DeclareArguments(SettingsArguments, DescriptionArguments, total=False):
    """The fields of Settings and of Description, as keyword arguments."""


def only_describes(arguments: DeclareArguments) -> bool:
    """Whether they give a description and no setting, so that a name keeps its own settings."""
    return bool(arguments) and arguments.keys() <= DescriptionArguments.__optional_keys__


def declaration(arguments: DeclareArguments) -> tuple[Settings, Description]:
    settings: dict[str, Any] = dict(arguments)
    described = {
        key: settings.pop(key) for key in DescriptionArguments.__optional_keys__ & {*settings}
    }
    return Settings(**settings), Description(**described)
