"""python -m calibrant observe, on Parquet and Arrow files as their own libraries write them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import assert_describes

RANDOM = np.random.default_rng(0)
NUMBERS = {"n": RANDOM.integers(0, 9, 500), "x": RANDOM.normal(size=500).astype(np.float32)}
FRAME = pd.DataFrame(NUMBERS | {"city": RANDOM.choice(["a", "b"], 500)}, index=np.arange(500) ** 2)

WRITERS = {
    "pandas' Parquet": FRAME.to_parquet,
    "Parquet in groups": lambda path: FRAME.to_parquet(path, row_group_size=70, compression="zstd"),
    "a partitioned folder": lambda path: FRAME.assign(p=FRAME.city).to_parquet(
        path, partition_cols="p"
    ),
    "Feather": FRAME.to_feather,
    "Polars' Parquet": pl.from_pandas(FRAME).write_parquet,
    "Polars' Arrow": pl.from_pandas(FRAME).write_ipc,
    "an Arrow stream": pl.from_pandas(FRAME).write_ipc_stream,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_reads_by_column(server, writer):
    WRITERS[writer]("data")
    refusal = server.refusal("observe", "s", "data")
    assert "python -m calibrant observe" in refusal
    result = server.run_python("observe", "s", "data", "--json")
    assert result.stderr.count("data: passed over column 'city'") == 1
    assert ("column 'p'" in result.stderr) == ("partitioned" in writer)
    for stats, (name, x) in zip(json.loads(result.stdout), NUMBERS.items(), strict=True):
        assert (stats["name"], stats["last_step"]) == (f"s/{name}", 0)
        assert_describes(stats, x)


def test_it_prints_what_the_other_command_does(server):
    pq.write_table(
        pa.table({"e": [[1, 2], None, [3, 5]], "größe": [1.5, None, np.inf]}), "x.parquet"
    )
    server.text("declare", "s/e", "--axis", 1, "--per-channel", "--trial", "mxfp4")
    for flags in ([], ["--json"]):
        printed = server.run_python("observe", "s", "x.parquet", *flags).stdout
        assert printed == server.text("list", "s", *flags)


def test_a_bad_file_counts_nothing_nor_do_those_beside_it(server):
    FRAME.to_parquet("good.parquet")
    FRAME[["city"]].to_parquet("words.parquet", index=False)
    Path("cut.parquet").write_bytes(Path("good.parquet").read_bytes()[:-9])
    Path("folder").mkdir()
    Path("folder/part.parquet").touch()
    Path("delta/_delta_log").mkdir(parents=True)
    np.savez("x.npz", **NUMBERS)
    causes = {
        "cut.parquet": "Parquet",
        "words.parquet": "no column of numbers",
        "folder": "part.parquet: it is empty",
        "delta": "rows that were removed",
        "x.npz": "`calibrant observe` reads",
        "absent": "No such file",
    }
    for path, cause in causes.items():
        result = server.run_python("observe", "s", "good.parquet", path)
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.splitlines()[-1].startswith(f"calibrant: {path}: ")
        assert cause in result.stderr
    assert server.json("list") == []
