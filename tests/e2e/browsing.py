"""Fixtures that use the dashboard in Debian's Chromium, as an engineer on call would."""

import contextlib
import json
from urllib.parse import urlencode

import numpy as np
import pytest
from conftest import wait_until
from playwright.sync_api import expect, sync_playwright

import calibrant as cb

TIMEOUT_MS = 60_000
REFRESH_MS = 5_000
LAYERS = ["stem", "block1/conv", "block2/conv", "block3/conv", "head"]
HOSTILE = "<img src=x onerror=alert(1)> \"'&amp;#?a=b+c%2F é"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    offline = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium", args=offline)


class Dashboard:
    """A browser tab that records errors and requests."""

    def __init__(self, page, server):
        self.page, self.server, self.origin = page, server, f"http://{server.http}/"
        self.errors, self.requests = [], []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, path="", **query):
        self.page.goto(f"{self.origin}{path}?{urlencode(query)}")
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        return self.page

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def names(self, title="Tensors"):
        return self.card(title).locator("tbody a")

    def figure(self, label):
        return self.page.locator(f"dt:text-is('{label}') + dd")

    def charted(self, title, expression):
        """The value of a JavaScript expression about the `chart` in a card."""
        script = f"canvas => (chart => {expression})(Chart.getChart(canvas))"
        return self.card(title).locator("canvas").evaluate(script)

    def await_survey(self, tensor_count):
        fleet = "/api/v1/fleet"
        wait_until(lambda: json.loads(self.server.fetch(fleet))["tensor_count"] == tensor_count)

    def tab_to(self, target):
        for _ in range(60):
            self.page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    def forgive_failed_requests(self):
        self.errors[:] = [e for e in self.errors if not e.startswith("Failed to load resource")]


@pytest.fixture
def dashboard(browser, start):
    server = start()
    with browser.new_context() as context:
        dashboard = Dashboard(context.new_page(), server)
        yield dashboard
    assert dashboard.errors == []
    assert [url for url in dashboard.requests if not url.startswith(dashboard.origin)] == []


class Fleet:
    """Four hosts that run one model."""

    def __init__(self, clients):
        self.clients, self.random = clients, np.random.default_rng(0)

    def step(self, step, fault=lambda host, layer, values: values):
        for host, client in self.clients.items():
            for depth, layer in enumerate(LAYERS):
                values = self.random.normal(scale=depth + 1, size=(256, 16)).astype(np.float32)
                client.observe(f"vision/{layer}", fault(host, layer, values), step=step)
            client.flush()


@pytest.fixture
def fleet(dashboard):
    with contextlib.ExitStack() as stack:
        clients = {}
        for rank in range(4):
            labels = {"job": "train-7", "host": f"node-{rank}", "rank": str(rank)}
            client = cb.Client(dashboard.server.grpc, labels=labels)
            clients[labels["host"]] = stack.enter_context(client)
        for layer in LAYERS:
            client.declare(f"vision/{layer}", axis=1)
        fleet = Fleet(clients)
        for step in range(3):
            fleet.step(step)
        client.scope("vision").snapshot("healthy")
        wait_until(lambda: '"source_count":4' in dashboard.server.fetch("/api/v1/fleet"))
        yield fleet


@pytest.fixture
def sender(dashboard):
    with cb.Client(dashboard.server.grpc, labels={"host": HOSTILE, HOSTILE: "x" * 200}) as client:
        yield client
