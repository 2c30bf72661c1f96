"""observe_table, on a scope and on a collector. pandas and NumPy give the expected figures."""

import datetime
import decimal
import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import assert_describes, assert_histogram

import calibrant as cb

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "price": RANDOM.lognormal(3, 1, 1000),
        "age": RANDOM.integers(18, 90, 1000),
        "half": RANDOM.normal(size=1000).astype(np.float16),
        "paid": RANDOM.random(1000) < 0.3,
        "gaps": pd.Series(RANDOM.integers(0, 9, 1000), dtype="Int64").mask(lambda x: x == 4),
        "maybe": pd.Series(RANDOM.choice([True, False, None], 1000), dtype="boolean"),
    }
)


def in_batches(table, rows=170):
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(rows))


KINDS = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.from_pandas,
    "Arrow": pa.table,
    "a slice of Arrow": lambda frame: pa.table(pd.concat([frame] * 2, ignore_index=True))[1000:],
    "an Arrow stream": lambda frame: in_batches(pa.table(frame)),
    "a dict": dict,
}


@pytest.fixture(params=["collector", "auto", "server"])
def target(request, shared_server, net):
    if request.param == "collector":
        yield cb.Collector()
        return
    with cb.Client(shared_server.grpc, summarize=request.param) as client:
        yield client.scope(net.path)


def names_in(target):
    return [stats.name.rpartition("/")[2] for stats in target.list()]


@pytest.mark.parametrize("kind", KINDS)
def test_each_column_is_the_tensor_of_its_name_in_any_order(target, kind):
    target.observe_table(KINDS[kind](FRAME))
    target.observe_table(KINDS[kind](FRAME.iloc[:, ::-1]))
    assert names_in(target) == sorted(FRAME)
    for name, column in FRAME.items():
        stats, values = target.get(name, histogram=True), np.tile(column.dropna().astype(float), 2)
        assert_describes(stats, values)
        assert_histogram(stats, values)
        assert stats.nan_count == 2 * column.isna().sum()


def test_a_table_is_one_step_however_many_batches_it_has(net):
    net.declare("price", window=cb.last(1))
    net.declare("age", keep_last=True)
    net.observe_table(in_batches(pa.table(FRAME)))
    assert (net.get("price").count, net.get("price").last_step) == (1000, 0)
    np.testing.assert_array_equal(net.value("age"), FRAME.age)
    net.observe_table(FRAME[:10], step=7)
    assert (net.get("price").count, net.get("price").last_step) == (10, 7)


EMBEDDINGS = RANDOM.normal(size=(50, 6)).astype(np.float32)
LISTS = {
    "pandas": pd.DataFrame({"e": list(EMBEDDINGS)}),
    "Polars' arrays": pl.DataFrame({"e": EMBEDDINGS}),
    "Polars' lists": pl.DataFrame({"e": EMBEDDINGS.tolist()}),
    "a slice": pa.table({"e": [[9.0] * 6, *EMBEDDINGS.tolist()]})[1:],
    "nested": pa.table({"e": EMBEDDINGS.reshape(25, 2, 6).tolist()}),
    "tensors": pa.table(
        {"e": pa.FixedShapeTensorArray.from_numpy_ndarray(EMBEDDINGS.reshape(5, 10, 6))}
    ),
    "a dict": {"e": EMBEDDINGS},
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_column_of_lists_has_its_channels_last(target, kind):
    target.declare("e", axis=-1)
    target.observe_table(LISTS[kind])
    assert_describes(target.get("e"), EMBEDDINGS, axis=-1)


def test_nulls_in_lists_and_lists_of_any_length(target):
    rows = [[1, None], None, [3, 4]]
    table = pa.table(
        {
            "even": rows,
            "fixed": pa.array(rows, pa.list_(pa.int8(), 2)),
            "ragged": [[1, None, 3], None, [4]],
            "nothing": [None] * 3,
            "decimal": [decimal.Decimal(1), None, decimal.Decimal("4.25")],
        }
    )
    target.declare("fixed", axis=-1)
    target.observe_table(table)
    found = {name: target.get(name) for name in table.column_names}
    assert [(s.count, s.nan_count) for s in found.values()] == [
        (3, 3),
        (3, 3),
        (3, 2),
        (0, 3),
        (2, 1),
    ]
    assert found["fixed"].channels.nan_count.tolist() == [1, 2]
    assert found["decimal"].max == 4.25


def test_a_batch_of_null_lists_has_the_length_of_the_others(target):
    target.declare("e", axis=-1)
    target.observe_table(in_batches(pa.table({"e": [None, None, [1, 2, 3], None]}), 2))
    assert target.get("e").channels.nan_count.tolist() == [3, 3, 3]


def test_encoded_numbers_and_times_that_are_chosen(target):
    x, days = pa.array([5, 5, None, 2]), pd.to_datetime([1, 1, None, 3], unit="D", utc=True)
    table = {"runs": pc.run_end_encode(x), "codes": x.dictionary_encode(), "day": days}
    target.observe_table(pa.table(table), columns=table)
    found = [(s.count, s.nan_count, s.max) for s in map(target.get, table)]
    assert found == [(3, 1, 5), (3, 1, 5), (3, 1, 3 * 86_400)]


def test_lists_whose_length_changes_between_batches(target):
    target.observe_table(in_batches(pa.table({"x": [[1, 2], [3, 4], [5], [6, 7, 8], []]}), 2))
    assert_describes(target.get("x"), range(1, 9))


@pytest.mark.parametrize("kind", ["pandas", "Polars", "Arrow"])
def test_other_columns_are_named_once(target, kind):
    others = {
        "city": ["a", "b"],
        "grade": pd.Categorical(["1", "2"]),
        "day": [datetime.datetime(2024, 1, 5)] * 2,
        "words": [["a"], ["b"]],
        "point": [{"x": 1}, {"x": 2}],
        "per/": [1, 2],
    }
    table = KINDS[kind](pd.DataFrame({"x": [1.5, 2]} | others))
    with pytest.warns(cb.CalibrantWarning) as caught:
        target.observe_table(table)
    target.observe_table(table)
    (message,) = (str(each.message) for each in caught)
    assert all(repr(name) in message for name in others)
    assert (names_in(target), target.get("x").count) == (["x"], 4)


def test_what_only_pandas_has(target):
    frame = pd.DataFrame(
        {0: [1, None], ("a", "b"): pd.arrays.SparseArray([0, 2.5]), "mixed": [1, "x"]}, index=[7, 9]
    ).astype({0: object})
    frame["month"] = pd.period_range("2024-01", periods=2, freq="M")
    with pytest.warns(cb.CalibrantWarning, match="'mixed'.*'month'"):
        target.observe_table(frame)
    assert (target.get("0").nan_count, target.get("a/b").max, len(target.list())) == (1, 2.5, 2)
    with pytest.warns(cb.CalibrantWarning, match="pandas' index"):
        target.observe_table(pa.table(pd.DataFrame({"0": [1, 2]}, index=[7, 3])))
    assert len(target.list()) == 2


def test_the_widest_integers_of_polars(target):
    target.observe_table(pl.DataFrame({"x": pl.Series([2**100, None, -3], dtype=pl.Int128)}))
    stats = target.get("x")
    assert (stats.min, stats.max, stats.nan_count) == (-3, 2.0**100, 1)


def test_columns_of_one_name_matter_only_if_one_is_numeric(target):
    with pytest.warns(cb.CalibrantWarning, match="'city'"):
        target.observe_table(pd.DataFrame([["a", 1.5, "b"]], columns=["city", "x", "city"]))
    assert names_in(target) == ["x"]
    for columns in (["a"], [1.5]), ([1.5], ["a"]):
        with pytest.raises(cb.InvalidArgument, match="both named 'x'"):
            target.observe_table(pa.table(list(columns), names=["x", "x"]))


def test_choosing_columns(target):
    table = pa.table({"x": [1], "y": [2], "city": ["a"]})
    target.observe_table(table, columns=["y"])
    for columns, cause in [(["x", "z"], "no column 'z'"), (["x", "city"], "string"), ("x", "list")]:
        with pytest.raises(cb.InvalidArgument, match=cause):
            target.observe_table(table, columns=columns)
    assert names_in(target) == ["y"]


def test_a_table_that_fails_counts_nothing(target):
    def batches():
        yield from pa.table(FRAME).to_batches()
        raise OSError("the disk has gone")

    causes = {
        "the disk has gone": pa.RecordBatchReader.from_batches(pa.table(FRAME).schema, batches()),
        "both named 'x'": pd.DataFrame([[1, 2]], columns=["x", "x:0"]),
        "not ndarray": np.ones((2, 2)),
        "not LazyFrame": pl.LazyFrame({"x": [1]}),
    }
    for cause, table in causes.items():
        with pytest.raises(cb.InvalidArgument, match=cause):
            target.observe_table(table)
    assert target.list() == []


def test_a_table_without_rows_declares_its_names(target):
    target.observe_table(pa.table(FRAME).slice(0, 0))
    assert [stats.count for stats in target.list()] == [0] * 6


@pytest.mark.parametrize("kind", ["pandas", "Polars", "Arrow"])
def test_plain_columns_are_not_copied(kind):
    table = KINDS[kind](pd.DataFrame({"x": np.ones(1 << 20), "n": np.arange(1 << 20)}))
    cb.Collector().observe_table(table)  # So that all is imported.
    pool, before = pa.default_memory_pool(), pa.default_memory_pool().total_bytes_allocated()
    tracemalloc.start()
    cb.Collector().observe_table(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pool.total_bytes_allocated() - before < 1 << 17


def test_missing_values_are_no_fault_but_infinities_are(server):
    with cb.Client(server.grpc) as client:
        client.scope("t").observe_table({"gaps": [1, None], "broken": [np.inf, np.nan]})
        assert [(each.name, each.kind) for each in client.incidents()] == [
            ("t/broken", "non_finite")
        ]
    server.await_survey()
    page = json.loads(server.fetch("/api/v1/scope?scope=t"))
    assert [(each["name"], each["value"]) for each in page["problems"]] == [("t/broken", 1)]
    assert page["sources"][0]["non_finite_count"] == 1
    assert "1 missing" in server.text("list", "t")
