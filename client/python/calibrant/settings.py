"""What is tracked for a tensor."""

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
    """Which steps a tensor's statistics cover. Make a window with `last` or `decay`."""

    kind: Literal["last", "decay"]
    value: float

    def __repr__(self) -> str:
        return f"{self.kind}({self.value})"

    def __str__(self) -> str:
        """Returns the window as the command line spells it, such as "last:8"."""
        return f"{self.kind}:{self.value}"


def last(steps: int) -> Window:
    """Returns a window that covers only the newest `steps` distinct steps."""
    return Window("last", operator.index(steps))


def decay(factor: float) -> Window:
    """Returns a window in which older steps fade: step s weighs factor ** (newest - s)."""
    return Window("decay", float(factor))


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(Record):
    """What is tracked for a tensor.

    A tensor's settings are fixed when it is created, except that `recipe` may be declared again. A
    wrong setting raises InvalidArgument.

    Attributes:
        axis: The channel axis, for statistics per channel. A negative axis counts from the end.
        window: Which steps the statistics cover, as `cb.last(n)` or `cb.decay(d)`. By default they
            cover every step.
        histogram: Whether to keep one histogram for the tensor, one for each channel, or none.
        valid_range: Finite values outside this range are left out of the statistics, and counted in
            `excluded_count`.
        keep_last: Keep the newest batch itself, up to 64 MiB, for `Scope.value` and `Scope.ops`.
        recipe: The recipe for requests that do not give one.
        trials: Recipes whose error is measured on each batch as it is observed. They are kept as a
            tuple.
    """

    axis: int | None = None
    window: Window | None = None
    histogram: HistogramMode = "tensor"
    valid_range: tuple[float, float] | None = None
    keep_last: bool = False
    recipe: Recipe | None = None
    trials: Sequence[Recipe] = ()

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
    """Whether they give a description and no setting, so that a tensor keeps its own settings."""
    return bool(arguments) and arguments.keys() <= DescriptionArguments.__optional_keys__


def declaration(arguments: DeclareArguments) -> tuple[Settings, Description]:
    settings: dict[str, Any] = dict(arguments)
    described = {
        key: settings.pop(key) for key in DescriptionArguments.__optional_keys__ & {*settings}
    }
    return Settings(**settings), Description(**described)
