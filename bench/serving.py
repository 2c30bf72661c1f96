"""A server of a benchmark's own, on loopback and an empty store."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Self

BUILD = Path(__file__).parents[1] / "build"


def peak_bytes(process: int | str = "self") -> int:
    """The most memory that a process has had resident."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


class Server:
    def __init__(self, *more_flags: str, program: str | None = None) -> None:
        """A later flag, such as another --store, overrules an earlier one."""
        program = program or str(BUILD / "bin/calibrant-server")
        # Beside the build, since /tmp may be memory, where durability is free.
        self._store = tempfile.TemporaryDirectory(dir=BUILD)
        flags = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-level", "warn"]
        flags += ["--device", "cpu"]  # A GPU's rows are measured apart.
        command = [program, *flags, f"--store={self._store.name}/db"]
        self._process = subprocess.Popen([*command, *more_flags], stdout=subprocess.PIPE, text=True)
        assert self._process.stdout
        self.address: str
        self.http: str
        self.address, self.http, _ = re.findall(r"=(\S+)", self._process.stdout.readline())

    def load(
        self, streams: int, names: int, batches: int, values: int, *, as_ranks: bool = False
    ) -> float:
        """The seconds until so many batches, of so many values each, are durable."""
        sizes = [*map(str, (streams, names, batches, values)), *["ranks"] * as_ranks]
        return float(subprocess.check_output([BUILD / "bench/load", self.address, *sizes]))

    def peak_bytes(self) -> int:
        return peak_bytes(self._process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.terminate()
        self._process.communicate()
        self._store.cleanup()
