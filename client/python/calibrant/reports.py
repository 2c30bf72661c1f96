"""What `cb.torch.compress` and `cb.onnx.quantize` return."""

from dataclasses import dataclass, field
from pathlib import Path

from calibrant._base.names import some_of

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class LayerReport:
    """How one layer was quantized, and how much damage that does.

    Damage is the KL divergence of the model's predictions from those of the unquantized model.
    """

    name: str
    """The layer's path. For a KV cache it is the attention module's path followed by ".k" or ".v".
    In an ONNX graph it is the name of the layer's first tensor.
    """
    scheme: str | None
    """The scheme that the layer was quantized to, or None if it was left unquantized."""
    share: float | None = None
    """The layer's measured share of `Report.divergence`, from 0 to 1. None without `check`."""
    estimated_damage: float | None = None
    """The damage as estimated from the statistics alone. It is None for an expert, for an ONNX
    model, and if calibration measured no sensitivities.
    """
    fallback: str | None = None
    """Why the layer's weights were only rounded to the nearest levels, or None."""


@dataclass(frozen=True)
class Report:
    """What `cb.torch.compress` or `cb.onnx.quantize` wrote. Print it for a short account."""

    path: Path
    scheme: str
    methods: tuple[str, ...]
    size_bytes: int
    """The size of the checkpoint's tensors, or for ONNX the size of the model's files."""
    is_exact: bool
    """Whether the result is independent of how the batches were split among workers."""
    divergence: float | None
    """The mean KL divergence of a prediction from the unquantized model's. None without `check`."""
    layers: tuple[LayerReport, ...] = field(repr=False)
    """The most damaging first: by `share`, or else by `estimated_damage`."""

    @property
    def kept(self) -> list[str]:
        """The names of the layers that were left unquantized."""
        return [layer.name for layer in self.layers if layer.scheme is None]

    @property
    def fallbacks(self) -> dict[str, str]:
        """Maps each layer that was only rounded to the nearest levels to the reason."""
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
