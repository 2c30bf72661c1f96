"""Any table, as pandas, Polars, NumPy and R write it, gives its values or names the doubt."""

import csv
import itertools
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

SEPARATORS = [",", ";", "\t", "|", " "]
LABELS = ["fc", "layer 1", "a,b", "x;y", "größe", 'say "hi"', "2024-01-05", "#tag", "two\nlines"]


class Case(NamedTuple):
    frame: pd.DataFrame
    separator: str

    @property
    def values(self):
        return self.frame.select_dtypes("number").to_numpy(np.float32)


def random_case(random, separator):
    rows, columns = random.integers(5, 30), random.integers(1, 6)
    data = {}
    for name in ["loss", "grad norm", "x", "y_2", "Preis"][:columns]:
        kind = random.integers(4)
        x = random.standard_normal(rows) * 10.0 ** random.integers(-6, 7)
        data[name] = [x, x.round(1), random.integers(-99, 999, rows), np.abs(x)][kind]
    frame = pd.DataFrame(data)
    if columns > 1 and random.random() < 0.4:  # Every row and column keeps a value.
        gaps = random.random(frame.shape) < 0.3
        gaps[np.arange(rows), random.integers(columns, size=rows)] = gaps[-1] = False
        frame = frame.mask(gaps)
    if random.random() < 0.4:
        frame.insert(random.integers(columns + 1), "name", random.choice(LABELS, rows))
    return Case(frame, separator)


def by_pandas(prepare=lambda frame: frame, **options):
    return lambda case, path: prepare(case.frame).to_csv(path, sep=case.separator, **options)


def by_polars(**options):
    def write(case, path):
        pl.from_pandas(case.frame).write_csv(path, separator=case.separator, **options)

    return write


def by_numpy(named=False, **options):
    def write(case, path):
        names = case.separator.join(f"c{i}" for i in range(case.values.shape[1]))
        header = {"header": names} if named else {}
        np.savetxt(path, case.values, delimiter=case.separator, **header, **options)

    return write


def numbered(frame):
    """Of floats, since nothing tells the heading 0 from the first of some whole numbers."""
    floats = frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))
    return floats.set_axis(range(frame.shape[1]), axis=1)


def shuffled_index(frame):
    return frame.set_axis(np.random.default_rng(0).permutation(99)[: len(frame)])


# These are read without a flag.
ORDINARY = {
    "pandas": by_pandas(),
    "pandas without an index": by_pandas(index=False),
    "pandas with a shuffled index": by_pandas(shuffled_index),
    "pandas with a step": by_pandas(index_label="step"),
    "pandas of an array": by_pandas(numbered),
    "pandas saved twice": by_pandas(lambda frame: frame.reset_index(names="Unnamed: 0")),
    "pandas with NA": by_pandas(na_rep="NA", index=False),
    "pandas all quoted": by_pandas(quoting=csv.QUOTE_ALL),
    "pandas for Excel": by_pandas(encoding="utf-8-sig", lineterminator="\r\n", index=False),
    "pandas in UTF-16": by_pandas(encoding="utf-16"),
    "pandas with gzip": by_pandas(compression="gzip"),
    "Polars": by_polars(),
    "Polars with null": by_polars(null_value="null", quote_style="non_numeric"),
    "NumPy": by_numpy(),
    "NumPy with a header": by_numpy(named=True, footer="the end"),
    "NumPy with a bare header": by_numpy(named=True, comments="", fmt="%16.9g"),
}
DOUBTFUL = {
    "pandas with decimal commas": by_pandas(decimal=","),
    "pandas with another index": by_pandas(index_label="n"),
    "pandas without a header": by_pandas(header=False),
    "pandas bare": by_pandas(header=False, index=False),
    "pandas bare with decimal commas": by_pandas(header=False, index=False, decimal=","),
    "pandas of an array without an index": by_pandas(numbered, index=False),
    "Polars without a header": by_polars(include_header=False),
}
R_ORDINARY = [
    "write.csv(x, path)",
    "write.csv(x, path, row.names = FALSE)",
    "write.csv2(x, path)",
    "write.table(x, path, sep = sep)",
    "write.table(x, path, sep = sep, col.names = NA)",
    "write.table(x, gzfile(path), sep = sep, row.names = FALSE)",
]
R_DOUBTFUL = [
    "write.table(x, path, sep = sep, col.names = FALSE)",
    "write.table(x[sapply(x, is.numeric)], path, sep = sep, quote = FALSE)",
]


def readings(server, client, path, *flags):
    """The file's values, or else those that each flag in its error leads to."""
    result = server.run("observe", "text-writers", path, "--keep-last", *flags)
    if result.returncode == 0:
        return [client.value("text-writers")]
    advice = re.findall(r"--\S*header|--\S+ \S+", result.stderr.rpartition("'")[2])
    assert advice or flags, (result.stderr, Path(path).read_bytes())
    assert len(flags) < 5, flags
    return [x for each in advice for x in readings(server, client, path, *flags, *each.split())]


def assert_read(server, client, case, path, is_ordinary):
    found, expected = readings(server, client, path), case.values
    expected = expected.ravel() if expected.shape[1] == 1 else expected
    is_right = [
        x.shape == expected.shape and np.allclose(x, expected, rtol=2e-7, atol=0, equal_nan=True)
        for x in found
    ]
    assert is_right == [True] if is_ordinary else any(is_right), Path(path).read_bytes()


def cases(is_long, seed):
    random = np.random.default_rng(list(seed.encode()))
    return [random_case(random, each) for each in SEPARATORS * (40 if is_long else 2)]


@pytest.mark.parametrize("writer", ORDINARY | DOUBTFUL)
def test_python_writers(shared_server, client, tmp_path, is_long, writer):
    for case in cases(is_long, writer):
        (ORDINARY | DOUBTFUL)[writer](case, tmp_path / "x.csv")
        assert_read(shared_server, client, case, tmp_path / "x.csv", writer in ORDINARY)


def test_r(shared_server, client, tmp_path, is_long):
    script, checks = [], []
    for call, case in itertools.product(R_ORDINARY + R_DOUBTFUL, cases(is_long, "R")):
        path = tmp_path / f"{len(checks)}.txt"
        case.frame.to_csv(source := path.with_suffix(".in"), index=False)
        script.append(
            f"x <- read.csv({str(source)!r}); path <- {str(path)!r}; sep <- {case.separator!r}; "
            + call
        )
        checks.append((case, path, call in R_ORDINARY))
    (tmp_path / "write.R").write_text("\n".join(script))
    subprocess.run(["Rscript", tmp_path / "write.R"], check=True, timeout=120)
    for check in checks:
        assert_read(shared_server, client, *check)
