"""The schemes that a model can be compressed to, the methods, and the statistics that they need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from calibrant.errors import InvalidArgument

Element = Literal["int4", "int8", "fp4", "fp8"]
Method = Literal["rtn", "smoothquant", "awq", "search", "gptq", "refine"]

# The side of a square that has one scale, in the scheme "fp8_block".
TILE = 128


@dataclass(frozen=True)
class Scheme:
    """Its fields use the words of a compressed-tensors config. All weights are symmetric."""

    name: str
    format: str
    element: Element
    weights: Literal["tensor", "channel", "group", "tensor_group", "block"]
    """Which weights share a scale."""
    inputs: Literal["tensor", "token", "group", "tensor_group"] | None
    """The same for a layer's input, if that is quantized. Only "tensor" has no dynamic scales."""
    methods: tuple[Method, ...]
    experts: str
    """The nearest scheme in which Transformers can load fused experts."""
    group_size: int | None = None
    scales: Literal["model", "fp8", "exponent"] = "model"
    """The type of the scales."""

    @property
    def needs_bfloat16(self) -> bool:
        """compressed-tensors unpacks these to bfloat16, whatever the model's type."""
        return self.scales != "model"

    @property
    def scales_channels(self) -> bool:
        return "awq" in self.methods or "smoothquant" in self.methods

    @property
    def may_shift_inputs(self) -> bool:
        """Whether a layer's input may have a zero point."""
        return (self.element, self.inputs) == ("int8", "tensor")

    @property
    def needs_peak(self) -> bool:
        """Whether the checkpoint holds a scale for each layer's input."""
        return self.inputs in ("tensor", "tensor_group")


_SOLVED: tuple[Method, ...] = ("search", "gptq")
_SMOOTHED: tuple[Method, ...] = ("smoothquant", "awq", *_SOLVED)

# fmt: off
_SCHEMES = {scheme.name: scheme for scheme in (
    Scheme("w4a16", "pack-quantized", "int4", "group", None, ("awq", *_SOLVED, "refine"), "w4a16",
           128),
    Scheme("w8a16", "pack-quantized", "int8", "channel", None, _SOLVED, "w8a16"),
    Scheme("w8a8_static", "int-quantized", "int8", "channel", "tensor", _SMOOTHED, "w8a16"),
    Scheme("w8a8_dynamic", "int-quantized", "int8", "channel", "token", (*_SMOOTHED, "refine"),
           "w8a16"),
    Scheme("fp8_static", "float-quantized", "fp8", "tensor", "tensor", ("gptq",), "fp8_dynamic"),
    Scheme("fp8_dynamic", "float-quantized", "fp8", "channel", "token", (*_SOLVED, "refine"),
           "fp8_dynamic"),
    Scheme("fp8_block", "float-quantized", "fp8", "block", "group", ("gptq",), "fp8_dynamic", TILE),
    Scheme("nvfp4", "nvfp4-pack-quantized", "fp4", "tensor_group", "tensor_group",
           (*_SMOOTHED, "refine"), "mxfp4", 16, "fp8"),
    Scheme("mxfp4", "mxfp4-pack-quantized", "fp4", "group", "group",
           ("smoothquant", *_SOLVED, "refine"), "mxfp4", 32, "exponent"),
    Scheme("mxfp8", "mxfp8-quantized", "fp8", "group", "group", ("smoothquant", *_SOLVED),
           "fp8_dynamic", 32, "exponent"),
)}
# fmt: on

# As llm-compressor understands them.
_ALIASES = {"w8a8": "w8a8_dynamic", "fp8": "fp8_static"}


def scheme_named(name: str, others: Iterable[str] = ()) -> Scheme:
    spelled = str(name).lower().replace("-", "_")
    if (scheme := _SCHEMES.get(_ALIASES.get(spelled, spelled))) is None:
        raise InvalidArgument(f"scheme {name!r} is none of {', '.join([*_SCHEMES, *others])}")
    return scheme


def adjusted(scheme: Scheme, group_size: int | None, methods: str | Iterable[str] | None) -> Scheme:
    if group_size is not None and group_size != scheme.group_size:
        if scheme.element != "int4":
            raise InvalidArgument(
                f"group_size is for w4a16, and {scheme.name} fixes its own scales"
            )
        if not isinstance(group_size, int) or group_size < 8 or group_size % 8:
            raise InvalidArgument(f"group_size must be a multiple of 8, not {group_size!r}")
        scheme = replace(scheme, group_size=group_size)
    if methods is None:
        return scheme
    names = _listed(methods)
    if unknown := [name for name in names if name not in get_args(Method)]:
        raise InvalidArgument(f"method {unknown[0]!r} is none of {', '.join(get_args(Method))}")
    return replace(scheme, methods=tuple(m for m in get_args(Method)[1:] if m in names))


class Needs(NamedTuple):
    """What to collect beside the summaries of each layer's input and weight."""

    products: bool
    """With them, which module can scale each input's channels."""
    kv_cache: bool


def needs_of(schemes: str | Iterable[str] | None) -> Needs:
    if schemes is None:
        return Needs(True, True)
    names, others = _listed(schemes), ("kv_cache", "imatrix")
    chosen = [scheme_named(name, others) for name in names if name not in others]
    return Needs(bool(chosen), "kv_cache" in names)


def _listed(names: str | Iterable[str]) -> list[str]:
    return [str(name).lower() for name in ([names] if isinstance(names, str) else names)]
