"""What the parts of isolation.py share: servers with flags, PostgreSQL, and the table's rows."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt
from serving import Server

import calibrant as cb

MIB = 1 << 20
POSTGRES = Path(__file__).parents[1] / "scripts/postgres"
SERVICE = "/calibrant.v1.Calibrant"
NO_PROXY = ("grpc.enable_http_proxy", 0)
BY_CHANNEL = cb.Settings(axis=1, histogram="channel")


def normal(*shape: int, seed: int = 0) -> npt.NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def as_is(message: bytes) -> bytes:
    """The serializer of messages that are prepared, and the parser of those that are not read."""
    return message


def row(work: str, ours: str, beside: str, ratio: float, target: str, is_met: bool) -> str:
    return f"| {work} | {ours} | {beside} | {ratio:.2f} | {target}{', **missed**' * (not is_met)} |"


class WatchedServer(Server):
    """Shows what it has done."""

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def written_bytes(self) -> int:
        """To files, whether or not they have reached the disk."""
        counters = Path(f"/proc/{self._process.pid}/io").read_text()
        return int(re.findall(r"wchar: (\d+)", counters)[0])

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def store_path(self) -> Path:
        return Path(self._store.name, "db")

    def store_bytes(self) -> int:
        return self.store_path().stat().st_size

    def metric(self, name: str) -> float:
        return float(re.findall(rf"(?m)^calibrant_{name} (\S+)", self._fetch("/metrics"))[0])

    def await_survey(self) -> None:
        """Waits for a survey that began after all that has been flushed."""
        now = time.time()
        while (json.loads(self._fetch("/api/v1/fleet"))["survey_time"] or 0) <= now:
            time.sleep(0.1)

    def _fetch(self, path: str) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.http}{path}") as response:
            return str(response.read().decode())


@contextlib.contextmanager
def two_replicas() -> Iterator[tuple[WatchedServer, WatchedServer]]:
    """On a PostgreSQL of their own."""
    directory, url = subprocess.check_output([POSTGRES, "create"], text=True).split()
    try:
        with WatchedServer("--store", url) as first, WatchedServer("--store", url) as second:
            yield first, second
    finally:
        subprocess.run([POSTGRES, "destroy", directory], check=True)
