"""What `cb.torch.compress` and `cb.onnx.quantize` return."""

from dataclasses import dataclass, field
from pathlib import Path

from calibrant._base.names import some_of

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class LayerReport:
    """Damage is the KL divergence of the model's predictions from those of the float model."""

    name: str
    """A layer's path, or an attention module's and then ".k" or ".v" for its cache. In an ONNX
    graph, the name of the layer's first tensor."""
    scheme: str | None
    """None if the layer was kept as it is."""
    share: float | None = None
    """With `check`: its measured part of the report's `divergence`, from 0 to 1."""
    estimated_damage: float | None = None
    """From the statistics alone. None for an expert, and without sensitivities."""
    fallback: str | None = None
    """Why it was only rounded to the nearest levels."""


@dataclass(frozen=True)
class Report:
    path: Path
    scheme: str
    methods: tuple[str, ...]
    size_bytes: int
    """Of the checkpoint's tensors."""
    is_exact: bool
    """Whether any split of the same batches among workers would have given the same checkpoint."""
    divergence: float | None
    """With `check`: the mean KL divergence of a prediction from the float model's."""
    layers: tuple[LayerReport, ...] = field(repr=False)
    """The most damaging first: by `share`, or else by `estimated_damage`."""

    @property
    def kept(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.scheme is None]

    @property
    def fallbacks(self) -> dict[str, str]:
        return {layer.name: layer.fallback for layer in self.layers if layer.fallback}

    def __str__(self) -> str:
        methods = ", ".join(self.methods) or "rounding to nearest"
        lines = [f"{self.path}: {self.scheme} by {methods}, {self.size_bytes / 2**20:,.1f} MiB"]
        others = {layer.scheme for layer in self.layers} - {self.scheme, None, "fp8_cache"}
        lines += [f"Its experts are in {scheme}." for scheme in others]
        if self.kept:
            lines.append(f"Kept as they are: {some_of(self.kept)}")
        for cause in dict.fromkeys(self.fallbacks.values()):
            names = [name for name, own in self.fallbacks.items() if own == cause]
            lines.append(f"Only rounded, since {cause}: {some_of(names)}")
        worst = self.layers[:_LAYERS_SHOWN]
        if self.divergence is not None:
            lines.append(f"KL divergence from the float model: {self.divergence:.4g}. Of that:")
            lines += [f"  {layer.share or 0:6.1%}  {layer.name}" for layer in worst]
        elif worst and worst[0].estimated_damage is not None:
            lines.append("The most damage, estimated as KL divergence; check= would measure it:")
            lines += [f"  {layer.estimated_damage or 0:.2e}  {layer.name}" for layer in worst]
        return "\n".join(lines)
