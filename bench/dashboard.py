"""Prints how the dashboard's data grows with the names, and what an open one costs ingest."""

import contextlib
import http.client
import json
import statistics
import threading
import time
from collections.abc import Iterator

from serving import Server

PAGES = {
    "Fleet": "fleet",
    "Scope's chart": "scope?scope=load&limit=200",
    "Scope's table, by SQNR, from row 900": "scope?scope=load&sort=sqnr_db&offset=900",
    "Tensor": "tensor?name=load/1",
}
FEW, MANY = 1000, 100_000
REFRESH_SECONDS = 5  # As in the browser.
PAIRS = 12


def timed(connection: http.client.HTTPConnection, path: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    connection.request("GET", f"/api/v1/{path}")
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return time.perf_counter() - start, body


def fill(server: Server, names: int) -> float:
    """Returns how long the first whole survey took after that."""
    server.load(1, names, names, 1024)
    start, connection = time.perf_counter(), http.client.HTTPConnection(server.http)
    while json.loads(timed(connection, "fleet")[1])["tensor_count"] < names:
        time.sleep(0.2)
    return time.perf_counter() - start


@contextlib.contextmanager
def open_pages(server: Server) -> Iterator[None]:
    closed = threading.Event()

    def refresh() -> None:
        connection = http.client.HTTPConnection(server.http)
        while not closed.wait(REFRESH_SECONDS / 10):
            for path in PAGES.values():
                timed(connection, path)

    thread = threading.Thread(target=refresh)
    thread.start()
    yield
    closed.set()
    thread.join()


def slowdown(server: Server) -> float:
    """Of one run of small tensors while pages are open, beside the run before or after it."""

    def seconds(is_open: bool) -> float:
        with open_pages(server) if is_open else contextlib.nullcontext():
            return server.load(1, FEW, 100_000, 256)

    pairs = ({each: seconds(each) for each in (i % 2 == 0, i % 2 == 1)} for i in range(PAIRS))
    return statistics.median(pair[True] / pair[False] for pair in pairs) - 1


def main() -> None:
    with Server() as small, Server() as large:
        fill(small, FEW)
        survey = fill(large, MANY)
        connections = [http.client.HTTPConnection(each.http) for each in (small, large)]
        print(f"| Page | {FEW:,} names | {MANY:,} names | Ratio | Target |\n|---|---|---|---|---|")
        for title, path in PAGES.items():
            rounds = [[timed(each, path)[0] for each in connections] for _ in range(200)]
            few, many = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            goal = "≤ 3" + ", **missed**" * (many > 3 * few)
            print(f"| {title} | {few:.2f} ms | {many:.2f} ms | {many / few:.2f} | {goal} |")
        slower = slowdown(large)
        goal = "< 5%" + ", **missed**" * (slower >= 0.05)
        print(f"| Ingest's added time, each page open ten times | | {slower:+.1%} | | {goal} |")
        print(f"| The first survey, once ingest has ended | | {survey:.0f} s | | |")


if __name__ == "__main__":
    main()
