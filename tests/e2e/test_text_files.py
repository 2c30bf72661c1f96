"""Tables of numbers, as people and their programs write them."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_describes

import calibrant as cb

TABLE = [[1.5, -2.25, 3], [40, 0.5, -6]]
COLUMN = [1.5, -2.25, 3]
NAN, INF = np.nan, np.inf

READABLE = {
    "comma": ("1.5,-2.25,3\n40,0.5,-6\n", TABLE),
    "comma and space, no last newline": ("1.5, -2.25, 3\n40, .5, -6", TABLE),
    "semicolon": ("1.5;-2.25;3\n40;0.5;-6\n", TABLE),
    "tab": ("1.5\t-2.25\t3\n40\t0.5\t-6\n", TABLE),
    "aligned": ("  1.5  -2.25   3 \n 40.0 \t 0.5   -6\n", TABLE),
    "decimal commas, semicolon": ("a;b;c\n1,5;-2,25;3\n40;0,5;-6\n", TABLE),
    "decimal commas, tab": ("1,5\t-2,25\t3\n40\t0,5\t-6\n", TABLE),
    "decimal commas, space": ("1,5 -2,25 3\n40 0,5 -6\n", TABLE),
    "decimal commas, quoted": ('"1,5","-2,25",3\n40,"0,5",-6\n', TABLE),
    "header": ("layer 1,layer 2,fc\n1.5,-2.25,3\n40,0.5,-6\n", TABLE),
    "titles": ("Run 7; all layers, by step\n\nx,y,z\n1.5,-2.25,3\n40,0.5,-6\n", TABLE),
    "spreadsheet": ("\ufeffsep=;\r\nTitle;;\r\n;;\r\n1,5;-2,25;3;\r\n40;0,5;-6;\r\n;;\r\n", TABLE),
    "byte-order mark": ("\ufeff1.5,-2.25,3\r\n40,0.5,-6\r\n", TABLE),
    "old Mac": ("1.5,-2.25,3\r40,0.5,-6\r", TABLE),
    "comments": ("# 1 2 3\n1.5 -2.25 3 # first\n\n# more\n40 0.5 -6\n", TABLE),
    "spellings": ("+15E-1,\u22122.25,3.\n4.0D+01,\u00a00.5,-6e0\n", TABLE),
    "pandas": (",0,1,2\n0,1.5,-2.25,3\n1,40,0.5,-6\n", TABLE),
    "R": ('"","V1","V2","V3"\n"1",1.5,-2.25,3\n"2",40,0.5,-6\n', TABLE),
    "UTF-16": ("größe\tb\tc\r\n1.5\t-2.25\t3\r\n40\t0.5\t-6\r\n".encode("utf-16"), TABLE),
    "Latin-1": ("größe,b,c\n1.5,-2.25,3\n40,0.5,-6\n".encode("latin-1"), TABLE),
    "row": ("1.5,-2.25,3", COLUMN),
    "column": ("value\n1.5\n-2.25\n3\n", COLUMN),
    "column with delimiters after it": ("value,\n1.5,\n-2.25,\n3,\n", COLUMN),
    "full-width digits": ("value\n\uff11\uff0e\uff15\n-2.25\n3\n", COLUMN),
    "column of decimal commas": ("value\n1,5\n-2,25\n3,0\n", COLUMN),
    "column of decimal commas and integers": ("1,5\n3\n-2,25\n", [1.5, 3, -2.25]),
    "two named columns": ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
    "integers": ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
    "commas that prove decimal": ("1,250\t2\n0,5\t3\n", [[1.25, 2], [0.5, 3]]),
    "title with quotes": ('Run "A", 5" disk\n"Best" one\nx,y,z\n1.5,-2.25,3\n40,0.5,-6\n', TABLE),
    "title with a number": ("Run 7\n1.5 -2.25 3\n40 0.5 -6\n", TABLE),
    "title of two words": ("Layer outputs\n1 -2 3\n40 0 -6\n", [[1, -2, 3], [40, 0, -6]]),
    "units": ("a,b,c\nm,s,kg\n1.5,-2.25,3\n40,0.5,-6\n", TABLE),
    "a row commented out": ('#"a,b\n1.5,-2.25,3#x\n#7,8,9\n  # so, "on\n40,0.5,-6 #y\n', TABLE),
    "indented with tabs": ("\t1.5\t-2.25\t3\n\t40\t0.5\t-6\n", TABLE),
    "doubled returns": ("1.5,-2.25,3\r\r\n40,0.5,-6\r\r\n\x1a", TABLE),
    "big-endian": ("\ufeff1.5,-2.25,3\n40,0.5,-6\n".encode("utf-16-be"), TABLE),
    "gzip": (gzip.compress(b"a,b,c\n1.5,-2.25,3\n") + gzip.compress(b"40,0.5,-6\n"), TABLE),
    "column from 0": ("0\n1\n2\n3\n", [0, 1, 2, 3]),
    "classes": ("0\n1\n1\n0\n", [0, 1, 1, 0]),
    "years": ("year,x\n2000,1.5\n2001,2\n2002,3\n", [[2000, 1.5], [2001, 2], [2002, 3]]),
    "data that counts": (",a,b\n0,1,7\n1,2,3\n2,3,5\n", [[1, 7], [2, 3], [3, 5]]),
    "comments without a space": ("1.5 -2.25 3 #the first\n40 0.5 -6 #ok\n", TABLE),
    "pandas without a column": (",0,2,3\n0,1.5,-2.25,3\n1,40,0.5,-6\n", TABLE),
    "one of pandas' columns": (",2\n0,1.5\n1,-2.25\n2,3\n", COLUMN),
    "addresses": ("Austin, TX 78701\t1.5\nReno, NV 89501\t-2.25\nAda, OK 74820\t3\n", COLUMN),
    "sodium": ("well,Na\na,1.5\nb,-2.25\nc,3\n", COLUMN),
    "like Parquet": ("PAR1\n1.5\n-2.25\n3\n", COLUMN),
    "missing first": ("a,b\n1.5,NA\n2.5,NA\n3,4\n", [[1.5, NAN], [2.5, NAN], [3, 4]]),
    "missing row first": ("a,b\nNA,NA\n3,4\n", [[NAN, NAN], [3, 4]]),
    "missing value first": ("NA\n1.5\n", [NAN, 1.5]),
    "missing beside a label": ("name,v\nfc,\nconv,2.5\n", [NAN, 2.5]),
    "empty cells": ("1.5,2,3\n4,,6\n,8,\n", [[1.5, 2, 3], [4, NAN, 6], [NAN, 8, NAN]]),
    "empty cells between tabs": ("1.5\t2\t3\n4\t\t6\n", [[1.5, 2, 3], [4, NAN, 6]]),
    "empty named column": ("a,b\n1.5,\n2.5,\n", [[1.5, NAN], [2.5, NAN]]),
    "spreadsheet's errors": ("1.5,2\n#NULL!,3\n4,#DIV/0!\n", [[1.5, 2], [NAN, 3], [4, NAN]]),
    "spreadsheet's error alone": ("1.5\n#N/A\n2.5\n", [1.5, NAN, 2.5]),
    "old Windows": ("3.5,1.#INF\n-1.#IND00,-1.#INF00e+000\n", [[3.5, INF], [NAN, -INF]]),
    "labels": ("name,value\nfc,1.5\nconv,-2.25\nlayer 3,3\n", COLUMN),
    "labels last": ("1.5\tlayer 1\n-2.25\tlayer 2\n3\tlayer 3\n", COLUMN),
    "labels with a semicolon": ("v,tags\n1.5,a;3\n-2.25,b;4\n3,c;5\n", COLUMN),
    "labels over two lines": ('a,v\n"x,\n1,2",1.5\n"say ""7""",-2.25\n"",3\n', COLUMN),
    "labels with a hash": ("a,v,b\n#ff0000,1.5,#1\n#00ff00,-2.25,C#\n#blue,3,# 2\n", COLUMN),
    "dates": ("2024-01-05 10:00,1.5\n2024-01-06 11:00,-2.25\n2024-01-07 12:00,3\n", COLUMN),
    "index called step": ("step,v\n0,1.5\n10,-2.25\n25,3\n", COLUMN),
    "index saved twice": (",Unnamed: 0,v\n0,7,1.5\n1,2,-2.25\n2,5,3\n", COLUMN),
    "R's write.table": ('"a" "b" "c"\n"7" 1.5 -2.25 3\n"2" 40 0.5 -6\n', TABLE),
}

# Each has the part of the message that names the cause.
REFUSED = {
    "1,234\t2,345\n": "thousands",
    "1.234,5;2\n": "line 1, column 1: '1.234,5'",
    "1,5;2\n2.5;3\n": "line 2, column 1",
    "1.5,2,3\n4,5": "line 2 has 2 values where the other rows have 3; is the file cut short?",
    "1.5,2,3\n4,5,": "cut short",
    "1.5,2,3\n4,5,6e": "line 2, column 3: '6e'",
    "1.5,2\n3,4,5\n6,7\n": "line 2 has 3 values",
    "1.5,2,x\n4,5,6\n": "line 1",
    "1.5x\n2.5\n": "line 1",
    "a,b\n3.5,1.#J\n2,3\n": "line 2",
    "1.5,2\n#WERT!,3\n4,5\n": "line 2, column 1: '#WERT!'",
    "value\nabout 1.5\n2.5\n": "line 2",
    "1.5;2\n1.040,75;3\n": "thousands separators",
    "1.5\n2.5\ntotal\n": "line 3",
    'a,v\n"open,1.5\nb,2.5\nc,3.5\n': "line 2: a quote",
    'a,v\nb,1\n"open,1.5\nb,2.5\n"c",3.5\n': "line 3: a quote",
    "[1.5, 2.5, 3.5, 4.5]": "'[1.5'",
    "[[1.5 2.5 3.5]\n [4.5 5.5 6.5]]\n": "'[[1.5'",
    "name,age\nbob,unknown\nal,31\ncy,40\n": "line 2",
    "city temp\nNew York 15\nRome 21\nOslo 7\n": "line 2",
    "version https://lfs.example/spec/v1\noid sha256:abc\nsize 123456\n": "Git LFS",
    "a,b\n": "no row of numbers",
    "\n \n": "no row of numbers",
}

# Each has the values that the flags in its message give, in their order there.
DOUBTFUL = {
    "1,5\n2,25\n": ([[1, 5], [2, 25]], [1.5, 2.25]),
    "Preis, EUR\n7,05\n2,25\n": ([[7, 5], [2, 25]], [np.float32(7.05), 2.25]),
    "fc 1,5\nconv 2,25\n": ([5, 25], [1.5, 2.25]),
    "0,1,2\n1.5,2.5,3.5\n": ([1.5, 2.5, 3.5], [[0, 1, 2], [1.5, 2.5, 3.5]]),
    "0,1,2\n1.5,2,3.5\n": ([1.5, 2, 3.5], [[0, 1, 2], [1.5, 2, 3.5]]),
    "0,1,2\n7,3,9\n": ([7, 3, 9], [[0, 1, 2], [7, 3, 9]]),
    "0\n1.5\n2.5\n": ([1.5, 2.5], [0, 1.5, 2.5]),
    "day,20,21\nmon,1.5,2.5\n": ([1.5, 2.5], [[20, 21], [1.5, 2.5]]),
    "x,20,30\n0.5,1.5,2.5\n": ([0.5, 1.5, 2.5],),
    "n,v\n1,1.5\n2,0.5\n3,4\n": ([1.5, 0.5, 4], [[1, 1.5], [2, 0.5], [3, 4]]),
    "0 1.5\n1 0.5\n2 4\n": ([1.5, 0.5, 4], [[0, 1.5], [1, 0.5], [2, 4]]),
    "of,2000,2005\na,1.5,2.5\n": ([1.5, 2.5], [[2000, 2005], [1.5, 2.5]]),
    "2\n1.5 2.5\n3.5 4.5\n": ([[1.5, 2.5], [3.5, 4.5]],),
    "x\n5 2.5\n1 1.5\n4 0.5\n": ([2.5, 1.5, 0.5], [[5, 2.5], [1, 1.5], [4, 0.5]]),
    "name,v\nfc,1.5\nconv,2\nTotal,3.5\n": ([1.5, 2, 3.5],),
    "ticket,v\n12,1.5\n33,2\nA/5,3\n": ([1.5, 2, 3],),
}


def read_back(server, *flags):
    server.text("observe", "x", "x.csv", "--keep-last", *flags)
    with cb.Client(server.grpc) as client:
        return client.value("x").tolist()


@pytest.mark.parametrize("form", READABLE)
def test_reads(server, form):
    text, values = READABLE[form]
    Path("x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    np.testing.assert_equal(read_back(server), values)


@pytest.mark.parametrize("text", REFUSED)
def test_refuses_with_the_cause(server, text):
    Path("x.csv").write_text(text)
    message = server.refusal("observe", "x", "x.csv")
    assert "x.csv: " in message
    assert REFUSED[text] in message


@pytest.mark.parametrize("text", DOUBTFUL)
def test_following_the_advice_gives_each_reading(server, text):
    Path("x.csv").write_text(text)
    advice = re.findall(r"--\S*header|--\S+ \S+", server.refusal("observe", "x", "x.csv"))
    assert tuple(read_back(server, *flag.split()) for flag in advice) == DOUBTFUL[text]


@pytest.mark.parametrize(
    ("text", "flags", "values"),
    [
        ("a,b\n1.5,NA\n2,NA\n3,4\n", "--header", [[1.5, NAN], [2, NAN], [3, 4]]),
        ("step,a,b c,d\n1,2,3,x\n", "--columns 'step,b c'", [1, 3]),
        ("step,a,b,d\n1,2,3,x\n", "--columns 2-3 --columns 1", [1, 2, 3]),
        (",0,1\n0,2.5,3.5\n", "--columns 0", [2.5]),
        ("1.5:2\n3:4\n", "--separator :", [[1.5, 2], [3, 4]]),
        ("Run,7\nname,v\nfc,1.5\n", "--skip-lines 1", [1.5]),
        ("1.5,2\n,\n3,4\n", "--keep-empty-rows", [[1.5, 2], [NAN, NAN], [3, 4]]),
        ("v\n\n1.5\n\n", "--keep-empty-rows", [NAN, 1.5, NAN]),
    ],
)
def test_flags(server, text, flags, values):
    Path("x.csv").write_text(text)
    np.testing.assert_equal(read_back(server, *shlex.split(flags)), values)


def test_a_wrong_choice_of_columns_is_refused(server):
    Path("x.csv").write_text("name,0,1,b,b\nfc,1.5,2.5,3,4\nconv,1,2,3,4\n")
    causes = {"c": "no column 'c'", "6": "among its 5", "name": "'fc' is not a number"}
    for chosen, cause in (causes | {"1": "3-3", "b": "two columns"}).items():
        assert cause in server.refusal("observe", "x", "x.csv", "--header", "--columns", chosen)


def test_it_says_what_it_passed_over(server):
    Path("x.csv").write_text("Title\nstep,name,v\n0,fc,1.5\n,,\n# note\n1,conv,2.5\n")
    said = server.run("observe", "x", "x.csv").stderr
    for what in ("line 2", "column 1 (step)", "column 2 (name)", "comment", "--keep-empty-rows"):
        assert what in said
    Path("x.csv").write_text("1.5,2\n3,4\n")
    assert server.run("observe", "x", "x.csv").stderr == ""


@pytest.mark.parametrize(
    ("text", "as_given", "as_advised"),
    [
        ("0\n7\n3\n", [0, 7, 3], [7, 3]),
        ("0;1\n7;3\n2;9\n", [[0, 1], [7, 3], [2, 9]], [[7, 3], [2, 9]]),
        ("7,1.5\n2,0.5\n5,2.5\n", [[7, 1.5], [2, 0.5], [5, 2.5]], [1.5, 0.5, 2.5]),
    ],
)
def test_it_says_where_it_took_the_likelier_of_two_readings(server, text, as_given, as_advised):
    """Each is plain data, and is also how pandas writes the other values."""
    Path("x.csv").write_text(text)
    said = server.run("observe", "y", "x.csv").stderr
    flags = said.partition("counts as values, unless you pass ")[2].split()
    assert (read_back(server), read_back(server, *flags)) == (as_given, as_advised)
    assert "unless" not in server.run("observe", "y", "x.csv", *flags).stderr


def test_what_follows_the_first_megabyte_is_checked_too(server):
    for last, cause in {"a,1.5,7": "3 values", "a,oops": "'oops'", "a,1;5": "'1;5'"}.items():
        Path("x.csv").write_text("name,v\n" + "label,0.125\n" * 100_000 + last + "\n")
        assert re.search(f"line 100002.*{cause}", server.refusal("observe", "x", "x.csv"))


def test_values_that_are_not_finite(server):
    Path("x.csv").write_text("nan,1,NaN\ninf,-Infinity,1e999\n1e-999,1e39,2\n")
    stats = server.json("observe", "x", "x.csv")
    assert (stats["count"], stats["nan_count"], stats["inf_count"], stats["min"]) == (3, 2, 4, 0)


@pytest.mark.parametrize(("shape", "encoding"), [((100_000, 3), "utf-8"), ((2, 150_000), "utf-16")])
def test_long_files_and_long_lines(server, shape, encoding):
    x = np.random.default_rng(0).standard_normal(shape)
    text = "".join(",".join(map(repr, row)) + "\r\n" for row in x.tolist()).replace("-", "\u2212")
    Path("x.csv").write_bytes(text.encode(encoding))
    assert_describes(
        server.json("observe", "x", "x.csv", "--axis", int(np.argmin(shape))), x, np.argmin(shape)
    )
    Path("x.csv").write_bytes((text + "1.5").encode(encoding))
    assert f"line {shape[0] + 1} has 1 values" in server.refusal("observe", "x", "x.csv")
