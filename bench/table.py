"""Rows that set a figure beside its peer or limit, on normal and on ReLU data."""

import statistics
from collections import defaultdict

DATA = ("normal", "relu")


class Figures:
    """Samples by name. A name that ends in "normal" or "relu" is of that data."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float) -> None:
        self._samples[name].append(value)

    def medians(self, name: str) -> list[float]:
        """One for each kind of data."""
        return [
            statistics.median(self._samples.get(f"{name} {data}") or self._samples[name])
            for data in DATA
        ]

    def row(
        self,
        work: str,
        ours: str,
        beside: str,
        theirs: str,
        target: float | None = None,
        *,
        unit: tuple[float, str] = (1e9, "GB/s"),
        at_most: bool = False,
    ) -> str:
        """`unit` is a divisor and its name. With `at_most`, less is better."""

        def pair(values: list[float]) -> str:
            texts = dict.fromkeys(f"{float(f'{value:.3g}'):g}" for value in values)
            return " / ".join(texts)

        mine, others = self.medians(ours), self.medians(theirs)
        ratios = [a / b for a, b in zip(mine, others, strict=True)]
        missed = target is not None and (max(ratios) > target if at_most else min(ratios) < target)
        goal = "" if target is None else f"{'≤ ' * at_most}{target:g}{', **missed**' * missed}"
        mine_text, their_text = (
            f"{pair([x / unit[0] for x in xs])} {unit[1]}".strip() for xs in (mine, others)
        )
        return f"| {work} | {mine_text} | {beside} | {their_text} | {pair(ratios)} | {goal} |"
