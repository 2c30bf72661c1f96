"""Writes a SQLite store, a PostgreSQL dump and a backup, as release 041b711 does.

    pip install <that release's wheel>
    python tests/data/make_release_stores.py <the directory with that release's programs>

All three hold the same data. answers.json has what the release said of it, by command.
"""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import calibrant as cb

PROGRAMS = Path(sys.argv[1])
POSTGRES = Path(__file__).parents[2] / "scripts/postgres"
OUT = Path(__file__).with_name("release_041b711")

WINDOWS = {"all": None, "last": cb.last(3), "decay": cb.decay(0.9)}
QUESTIONS = [
    "list",
    "list net --method minmax --symmetric --convention pytorch",
    "list net --snapshot v1",
    "get net/decay --percentile 99 --snapshot v1",
    "list net/inner --method entropy --snapshot v2",
    "get net/last --method minmax --per-channel",
    "get net/odd",
    "compare net v1",
    "snapshot net",
]


@contextlib.contextmanager
def serving(store):
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [PROGRAMS / "calibrant-server", "--store", store, *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"grpc=(\S+)", server.stdout.readline())[1]
        finally:
            server.terminate()


def run(address, *arguments):
    return subprocess.check_output([PROGRAMS / "calibrant", *arguments, "--address", address])


def fill(net):
    random = np.random.default_rng(0)
    for name, window in WINDOWS.items():
        net.declare(name, axis=1, window=window, histogram="channel")
    net.declare("odd", histogram="none", valid_range=(-10, 10), recipe=cb.Recipe("minmax", bits=4))
    net.declare("idle")
    net.observe("inner/kept", np.float16([[1, 2], [3, 4]]), settings=cb.Settings(keep_last=True))
    collector = cb.Collector()
    collector.observe("inner/merged", [1.0, 3.0])

    for step in range(12):  # More than a decaying window keeps open.
        for name in WINDOWS:
            net.observe(name, random.normal(step, size=(20, 2)), step=step)
        if step == 5:
            net.merge(collector, key="before")
            net.snapshot("v1")
    net.observe("odd", [1.0, np.nan, np.inf, 99.0, -2.0], step=7)
    net.merge(collector, key="after")
    net.scope("inner").snapshot("v2")


OUT.mkdir()
with serving(OUT / "store.db") as address:
    with cb.Client(address, labels={"host": "node-1", "job": "job-7"}) as client:
        fill(client.scope("net"))
    answers = {each: json.loads(run(address, *each.split(), "--json")) for each in QUESTIONS}
    (OUT / "answers.json").write_text(json.dumps(answers) + "\n")
    run(address, "backup", "-o", OUT / "all.backup")

directory, url = subprocess.check_output([POSTGRES, "create"], text=True).split()
try:
    with serving(url) as address:
        run(address, "load", OUT / "all.backup")
    subprocess.run(["pg_dump", "--no-owner", "--file", OUT / "postgres.sql", url], check=True)
finally:
    subprocess.run([POSTGRES, "destroy", directory], check=True)
