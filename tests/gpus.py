"""Tensors on a GPU: a real one if this host has one, and otherwise the stand-in driver's.

The stand-in runs nothing until it is waited for, and wipes memory that is freed. On it, each
framework is played by a small class that keeps the framework's own rules on streams and lifetimes.
"""

import contextlib
import ctypes
import functools
import sys
import types
from ctypes import byref, c_size_t, c_void_p

import numpy as np


class Driver:
    """libcuda.so.1, which the SDK then finds already loaded."""

    def __init__(self, library):
        self.library = ctypes.CDLL(str(library))
        self.is_real = not hasattr(self.library, "StandInFail")
        if self.library.cuInit(0) != 0:
            raise OSError("the driver has no GPU")

    def call(self, name, *arguments, ordinal=0):
        context = c_void_p()
        self.library.cuDevicePrimaryCtxRetain(byref(context), ordinal)
        self.library.cuCtxPushCurrent_v2(context)
        result = getattr(self.library, name)(*arguments)
        self.library.cuCtxPopCurrent_v2(byref(context))
        return result

    def make(self, name, *arguments, ordinal=0):
        """The handle that a function creates."""
        handle = c_void_p()
        assert self.call(name, byref(handle), *arguments, ordinal=ordinal) == 0
        return handle

    @functools.cache  # noqa: B019
    def stream(self, ordinal):
        """The program's current stream."""
        return self.make("cuStreamCreateWithPriority", 1, 0, ordinal=ordinal)

    def synchronize(self, ordinal=0):
        assert self.call("cuStreamSynchronize", self.stream(ordinal), ordinal=ordinal) == 0

    @contextlib.contextmanager
    def capture(self):
        """Gives a function that replays the block's work, once the block has ended."""
        graph, ready = c_void_p(), c_void_p()
        assert self.call("cuStreamBeginCapture_v2", self.stream(0), 0) == 0
        try:
            yield lambda: self.call("cuGraphLaunch", ready, self.stream(0))
        finally:
            assert self.call("cuStreamEndCapture", self.stream(0), byref(graph)) == 0
        self.call("cuGraphInstantiateWithFlags", byref(ready), graph, c_size_t(0))

    def is_capturing(self):
        status = ctypes.c_int()
        self.call("cuStreamIsCapturing", self.stream(0), byref(status))
        return bool(status)

    def waits(self):
        """How often this thread has waited for the stand-in."""
        names = (b"cuStreamSynchronize", b"cuEventSynchronize", b"cuCtxSynchronize")
        return sum(map(self.library.StandInCalls, names))


@functools.cache
def stand_in(build):
    return Driver(build / "tests/stand_in/libcuda.so.1")


@functools.cache
def any_driver(build):
    try:
        return Driver("libcuda.so.1")
    except OSError:
        return stand_in(build)


class _Memory:
    """Spoiled at once when its last user goes, as if another stream had been given it."""

    def __init__(self, driver, ordinal, values):
        self.size = values.nbytes
        self.source, self.address = (
            driver.make(name, c_size_t(self.size + 1), *flags, ordinal=ordinal)
            for name, *flags in (("cuMemHostAlloc", 0), ("cuMemAlloc_v2",))
        )
        ctypes.memmove(self.source, values.ctypes, self.size)
        self.__array_interface__ = values.__array_interface__ | {
            "data": (self.address.value, False)
        }

    def __del__(self, memset=ctypes.memset):
        for address in (self.source, self.address):  # The upload may not have run yet.
            memset(address, 0xFF, self.size)


class GpuArray:
    """An array of no known framework, which speaks DLPack. Its upload is only queued."""

    def __init__(self, driver, values, ordinal=0):
        values = np.array(values, order="C")
        memory = _Memory(driver, ordinal, values)
        self.driver, self.ordinal = driver, ordinal
        self.shape, self.dtype = values.shape, values.dtype
        self._array = np.asarray(memory)
        self._queue("cuMemcpyHtoDAsync_v2", memory.source, c_size_t(values.nbytes))

    def overwrite(self):
        self._queue("cuMemsetD8Async", 0xFF, c_size_t(self._array.nbytes))

    def __array__(self, dtype=None, copy=None):
        self.driver.synchronize(self.ordinal)
        return self._array.copy()

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream):
        if stream != -1:
            event = self.driver.make("cuEventCreate", 0, ordinal=self.ordinal)
            for name, *arguments in (
                ("cuEventRecord", event, self.driver.stream(self.ordinal)),
                ("cuStreamWaitEvent", c_void_p(stream), event, 0),
            ):
                assert self.driver.call(name, *arguments, ordinal=self.ordinal) == 0
        return self._array.__dlpack__()

    def _queue(self, name, *arguments):
        arguments = (self._array.ctypes, *arguments, self.driver.stream(self.ordinal))
        assert self.driver.call(name, *arguments, ordinal=self.ordinal) == 0


def play_cupy(driver, monkeypatch):
    """Returns the likes of cupy.asarray."""
    current = [0]

    class Device:
        def __init__(self, ordinal):
            self.ordinal = ordinal

        def __enter__(self):
            current.append(self.ordinal)

        def __exit__(self, *error):
            current.pop()

    class ndarray(GpuArray):  # noqa: N801
        __array__ = None  # CuPy refuses to be copied unasked.
        device = property(lambda self: Device(self.ordinal))

        def get(self):
            return GpuArray.__array__(self)

    def asarray(values, ordinal=None, order=None):
        is_ours = isinstance(values, ndarray)  # And so is row-major.
        return values if is_ours else ndarray(driver, values, ordinal or current[-1])

    cupy = types.SimpleNamespace(
        ndarray=ndarray,
        asarray=asarray,
        empty_like=lambda like: asarray(np.full_like(like._array, np.nan)),
        cuda=types.SimpleNamespace(
            get_current_stream=lambda: types.SimpleNamespace(
                ptr=driver.stream(current[-1]).value, is_capturing=driver.is_capturing
            )
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy.asarray


def play_jax(driver, monkeypatch):
    """Returns a function that puts an array of JAX's on GPUs, with the sharding that it has."""
    import jax

    class Array:
        is_fully_addressable = True
        sharding = property(lambda self: self._array.sharding)
        dtype = property(lambda self: self._array.dtype)

        def __init__(self, array, is_copy=False):
            self._array, self._is_copy, self.shape = array, is_copy, array.shape

        @property
        def addressable_shards(self):
            assert self._is_copy, "JAX cannot donate an array while DLPack holds it"
            return [
                types.SimpleNamespace(
                    data=GpuArray(driver, shard.data, shard.device.id % 2),
                    index=shard.index,
                    replica_id=shard.replica_id,
                )
                for shard in self._array.addressable_shards
            ]

        def devices(self):
            return [types.SimpleNamespace(platform="gpu", id=d.id) for d in self._array.devices()]

        def __array__(self, dtype=None, copy=None):
            return np.asarray(self._array)

    def device_put(x, *arguments, **keywords):
        def addresses(array):
            return {shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards}

        if not isinstance(x, Array):
            return Array(jax.device_put(x, *arguments, **keywords))
        result = jax.device_put(x._array, *arguments, **keywords)
        return Array(result, is_copy=addresses(result).isdisjoint(addresses(x._array)))

    played = vars(jax) | {"Array": Array, "device_put": device_put}
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(**played))
    return Array


def play_torch(driver, monkeypatch):
    """Returns the likes of Tensor.cuda. What is computed from its result is on the GPU too.

    The computing is PyTorch's own, on the CPU. Each op first lets the stream catch up, which is the
    order that it would have on a GPU.
    """
    import torch

    stream = types.SimpleNamespace(cuda_stream=driver.stream(0).value)
    recorded = {}  # Storages that are kept until the stream has caught up.
    to_dlpack = torch.utils.dlpack.to_dlpack
    reads_no_values = {"__get__", "detach", "resolve_neg", "is_floating_point", "untyped_storage"}

    def adopt(storage, ordinal):
        size = c_size_t(storage.nbytes())
        driver.library.StandInAdopt(c_void_p(storage.data_ptr()), size, ordinal)

    def catch_up():
        if recorded:
            driver.synchronize()
        while recorded:
            adopt(recorded.popitem()[1], -1)

    class OnGpu(torch.Tensor):
        is_cuda = True
        host_copies = 0

        def record_stream(self, given):
            assert given is stream
            recorded[self.untyped_storage().data_ptr()] = self.untyped_storage()

        def cpu(self):
            OnGpu.host_copies += 1
            return self.clone().as_subclass(torch.Tensor)

        @classmethod
        def __torch_function__(cls, function, classes, arguments=(), keywords=None):
            if function.__name__ not in reads_no_values:
                catch_up()
            return super().__torch_function__(function, classes, arguments, keywords)

    def stay_on_gpu(name):
        """Inside a custom operator, PyTorch does not call __torch_function__."""
        method = getattr(torch.Tensor, name)
        setattr(OnGpu, name, lambda *given, **named: method(*given, **named).as_subclass(OnGpu))

    for name in "detach", "resolve_neg", "new_empty":
        stay_on_gpu(name)

    def export(x):
        assert x.untyped_storage().data_ptr() in recorded, "PyTorch may reuse its memory"
        adopt(x.untyped_storage(), 0)
        return to_dlpack(x)

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", driver.is_capturing)
    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", export)
    return lambda x: x.clone().as_subclass(OnGpu)
