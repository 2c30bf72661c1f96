"""Running a model on batches, and observing its tensors."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Unpack

import onnxruntime

from calibrant._base.arrays import MAX_RANK
from calibrant._base.names import ErrorLabel, some_of
from calibrant._base.patterns import matches
from calibrant._models.sink import CaptureSink
from calibrant.errors import InvalidArgument, NoData, warn
from calibrant.onnx._feeds import Batch, Reader, each_batch, feed_of
from calibrant.onnx._graph import inner_floats, outer_tensors, product_inputs, softmax_inputs
from calibrant.onnx._model import Model, load
from calibrant.onnx._naming import identify
from calibrant.onnx._sensitivity import find_sensitivities
from calibrant.onnx._session import Provider, Session
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments

# Attention masks a score with -10,000 or less. Already at this, 8 bits round scores in steps of 4.
_MASKED_SCORE = -1000


def calibrate(
    model: Model,
    batches: Iterable[Batch] | Reader,
    scope: Scope,
    *,
    include: str | Iterable[str] | Callable[[str], bool] | None = None,
    local: bool = True,
    providers: Sequence[Provider] | None = None,
    session_options: onnxruntime.SessionOptions | None = None,
    sensitivity: bool = True,
    **settings: Unpack[SettingsArguments],
) -> list[str]:
    """Runs the model on `batches`, and observes its floating-point inputs and node outputs.

    It flushes, and returns the names of the observed tensors in the graph's order. A tensor keeps
    its name from the model wherever that is a valid Calibrant name. Only one batch's tensors are in
    memory at a time, and shapes may change between batches.

    One warning names the tensors that could not be observed, such as the tensors inside a Loop.
    Another warning names the masked inputs of Softmax nodes, which must not be quantized.

    Args:
        model: A ModelProto, its bytes or the path of its file. The model is not changed. A model
            over 2 GiB must be given as a file.
        batches: Each batch maps the inputs' names to arrays, or lists the arrays in the inputs'
            order, or is the array for the only input. A DataLoader or a CalibrationDataReader works
            too.
        include: The tensors to observe: patterns such as "/layer1/*", or a function that tests a
            name in the model. The default is all tensors.
        local: True summarizes each batch in this process, and False sends its values.
        providers: Names of execution providers, or pairs of a name and its options, as for an
            InferenceSession. The default is the providers in `session_options`, or else the CPU.
        session_options: ONNX Runtime's options, for custom operators, threads and so on. Graph
            optimization is always turned off.
        sensitivity: At the end, run the start of the last batch once for each input of a
            convolution or a matrix product. From these runs, the command `calibrant report`
            estimates how much quantizing each input would hurt.
        **settings: The settings of each tensor, as in `Scope.declare`.

    Raises:
        InvalidArgument: An argument or a batch is wrong, or `include` matches no tensor.
        NoData: `batches` is empty.
        Conflict: A tensor exists in the scope with other settings.
        Unavailable: The server has been lost for the client's timeout.
    """
    wanted = _as_test(include)
    sink = CaptureSink(scope, local, settings)
    proto, data_folder = load(model)
    sources = outer_tensors(proto.graph)
    scores, multiplied = softmax_inputs(proto.graph), product_inputs(proto.graph)
    missed = {"inside a subgraph or a function": list(filter(wanted, inner_floats(proto)))}
    start = functools.partial(
        Session, data_folder=data_folder, providers=providers, options=session_options
    )
    session = start(proto, list(filter(wanted, sources)))
    del proto  # The session has its own copy of the weights.
    missed["of a type such as a sequence or float8"] = session.unreadable
    if not session.dtypes:
        raise InvalidArgument(
            f"include matches none of the model's tensors that can be observed{_listed(missed)}"
        )
    identities = identify(sources, session.dtypes, scope.path)

    axis = settings.get("axis")
    without_axis: dict[str, None] = {}
    masked: dict[str, None] = {}
    observed: dict[str, None] = {}
    count = 0
    for count, batch in enumerate(each_batch(batches), start=1):
        with ErrorLabel(str(count), "batch"):
            feed = feed_of(batch, session.inputs)
        for graph_name, x in session.run(feed):
            if axis is not None and not -x.ndim <= axis < x.ndim <= MAX_RANK:
                without_axis[graph_name] = None
                continue
            if graph_name in scores and (x <= _MASKED_SCORE).any():
                masked[graph_name] = None
            name, description = identities[graph_name]
            sink.observe(name, x.ravel() if x.ndim > MAX_RANK else x, None, description)
            observed[name] = None
        del x  # It lies in ONNX Runtime's arena, which the next run would then have to grow.
    if count == 0:
        raise NoData(f"scope {scope.path}: there were no batches to calibrate with")
    sink.flush()

    probed = {
        name: dtype
        for name, dtype in session.dtypes.items()
        if name in multiplied and identities[name][0] in observed and dtype != "bfloat16"
    }
    del session
    if sensitivity and probed:
        try:
            found = find_sensitivities(load(model)[0], probed, feed, start)
        except Exception as error:  # ONNX Runtime's errors have no other base.
            found = {}
            warn(
                f"scope {scope.path}: there will be no estimates of damage, since a run with noise "
                f"failed, which sensitivity=False would not try: {error}"
            )
        for graph_name, value in found.items():
            scope.declare(identities[graph_name][0], sensitivity=value, reuse=True)

    missed[f"without an axis {axis}, or with over {MAX_RANK} axes"] = list(without_axis)
    if any(missed.values()):
        warn(f"scope {scope.path}: some tensors were not observed{_listed(missed)}")
    if masked:
        warn(
            f"scope {scope.path}: no range can hold both the scores and the mask in "
            f"{some_of(list(masked), 3)}; leave attention's masks in floating point, as "
            'quantize_static does with op_types_to_quantize=["Conv", "Gemm", "MatMul"]'
        )
    return list(observed)


def _as_test(include: str | Iterable[str] | Callable[[str], bool] | None) -> Callable[[str], bool]:
    if include is None:
        return lambda name: True
    if callable(include):
        return include
    patterns = [include] if isinstance(include, str) else list(include)
    return lambda name: matches(name, patterns)


def _listed(missed: Mapping[str, Sequence[str]]) -> str:
    return "".join(f"; {why}: {some_of(names)}" for why, names in missed.items() if names)
