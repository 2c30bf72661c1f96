"""Tables of numbers, as people and their programs write them."""

from pathlib import Path

import numpy as np
import pytest
from conftest import assert_describes

TABLE = [[1.5, -2.25, 3], [40, 0.5, -6]]
COLUMN = [1.5, -2.25, 3]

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
}

REFUSED = {
    "1,5\n2,25\n": "--decimal-mark",
    "1,234\t2,345\n": "thousands",
    "1.234,5;2\n": "line 1, column 1: '1.234,5'",
    "1,5;2\n2.5;3\n": "line 2, column 1",
    "0,1,2\n1.5,2.5,3.5\n": "--no-header",
    "1.5,2,3\n4,5": "line 2 has 2 values where the rows above have 3; is the file cut short?",
    "1.5,2,3\n4,5,": "cut short",
    "1.5,2,3\n4,5,6e": "line 2, column 3: '6e'",
    "1.5,2\n3,4,5\n6,7\n": "line 2 has 3 values",
    "1.5,2,3\n4,,6\n": "line 2, column 2 is empty",
    "1.5\t2\t3\n4\t\t6\n": "line 2, column 2 is empty",
    "1.5,2,x\n4,5,6\n": "line 1",
    "NA\n1.5\n": "line 1",
    "value\nabout 1.5\n2.5\n": "line 2",
    "1.5;2\n1.040,75;3\n": "thousands separators",
    "1.5\n#N/A\n2.5\n": "line 2, column 1: '#N/A'",
    "1.5\n2.5\ntotal\n": "line 3",
    "name,value\nfc,1.5\nconv,2.5\n": "line 2, column 1: 'fc'",
    "a,b\n": "no row of numbers",
    "\n \n": "no row of numbers",
}


def read_back(server, *flags):
    """The file's values: every quarter from -64 to 64 is a level of this grid."""
    grid = ["--min", -64, "--max", 63.75, "--bits", 9, "--no-update"]
    server.text("quantize", "x", "x.csv", "-o", "y.npy", *grid, *flags)
    return np.load("y.npy").tolist()


@pytest.mark.parametrize("form", READABLE)
def test_reads(server, form):
    text, values = READABLE[form]
    Path("x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert read_back(server) == values


@pytest.mark.parametrize("text", REFUSED)
def test_refuses_with_the_cause(server, text):
    Path("x.csv").write_text(text)
    message = server.refusal("observe", "x", "x.csv")
    assert "x.csv: " in message
    assert REFUSED[text] in message


def test_flags_settle_what_is_ambiguous(server):
    Path("x.csv").write_text("1,5\n2,25\n")
    assert read_back(server, "--decimal-mark", "comma") == [1.5, 2.25]
    assert read_back(server, "--decimal-mark", "point") == [[1, 5], [2, 25]]
    Path("x.csv").write_text("0,1,2\n1.5,2.5,3.5\n")
    assert read_back(server, "--header") == [1.5, 2.5, 3.5]
    assert read_back(server, "--no-header") == [[0, 1, 2], [1.5, 2.5, 3.5]]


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
