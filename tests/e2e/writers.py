"""Seeded writers, and NumPy's account of what they have sent."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

import calibrant as cb

NAMES = [f"net/layer{i}" for i in range(4)]


def batch(writer, number):
    """A name and its values. One in sixteen takes several chunks."""
    random = np.random.default_rng([writer, number])
    size = 700_000 if random.integers(16) == 0 else random.integers(1, 3000)
    return random.choice(NAMES), random.standard_normal(size, np.float32) * (1 + writer % 3)


def bins_of(values):
    """How many values round to each bit pattern of bfloat16, with -0 as 0."""
    patterns = (values.astype(ml_dtypes.bfloat16) + ml_dtypes.bfloat16(0)).view(np.uint16)
    return np.bincount(patterns, minlength=1 << 16)


class Writers:
    """Threads that each observe and quantize, with a client of their own, until the block ends."""

    def __init__(self, address, count=4):
        self.address, self.count = address, count
        self.flushes = [0] * count
        self.batches = dict.fromkeys(NAMES, 0)
        self.bins = {name: np.zeros(1 << 16, np.int64) for name in NAMES}
        self.lock, self.done = threading.Lock(), threading.Event()

    def __enter__(self):
        self.pool = ThreadPoolExecutor(self.count)
        self.results = [self.pool.submit(self.write, i) for i in range(self.count)]
        return self

    def __exit__(self, *error):
        self.done.set()
        self.pool.shutdown()
        for result in self.results:
            result.result()

    def write(self, writer):
        summarize = ("server", "client")[writer % 2]
        with cb.Client(self.address, connect_timeout=60, summarize=summarize) as client:
            for number in itertools.count():
                if self.done.is_set():
                    return
                name, values = batch(writer, number)
                (client.quantize if number % 5 == 0 else client.observe)(name, values)
                self.record(name, values)
                if number % 12 == 11:
                    client.flush()
                    self.flushes[writer] += 1

    def record(self, name, values):
        with self.lock:
            self.batches[name] += 1
            self.bins[name] += bins_of(values)

    def progress(self):
        """A condition that holds once every writer has flushed again."""
        before = list(self.flushes)

        def has_progressed():
            for result in self.results:
                assert not result.done(), result.exception()
            return all(now > then for now, then in zip(self.flushes, before, strict=True))

        return has_progressed

    def assert_counted_once(self, address):
        with cb.Client(address) as client:
            for name in NAMES:
                stats = client.get(name, histogram=True)
                found = np.zeros(1 << 16)
                patterns = stats.histogram.values.astype(ml_dtypes.bfloat16).view(np.uint16)
                found[patterns] = stats.histogram.counts
                np.testing.assert_array_equal(found, self.bins[name])
                assert stats.count == self.bins[name].sum()
                assert stats.last_step + 1 == self.batches[name]
