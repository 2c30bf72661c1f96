"""The dashboard in Debian's Chromium, used as an engineer on call would use it."""

import contextlib
import json
import re
from pathlib import Path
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


def test_the_first_page_finds_nan_and_drift_with_host_and_step(dashboard, fleet):
    page = dashboard.open()
    problems = dashboard.card("Problems")
    expect(problems).to_contain_text("None")
    expect(dashboard.card("Scopes").locator("tbody td").nth(1)).to_have_text("4")
    scope = page.get_by_role("link", name="vision", exact=True)
    scope.focus()

    def trouble(step):
        def fault(host, layer, values):
            if (host, layer) == ("node-2", "block1/conv") and step >= 41:
                values[0, 0] = np.nan
            if layer == "block3/conv":
                values += 4
                if (host, step) == ("node-1", 42):
                    values[0, 5] = 400
            return values

        return fault

    for step in range(40, 44):
        fleet.step(step, trouble(step))

    items = problems.get_by_role("listitem")
    expect(items).to_contain_text(
        [
            "vision/block1/conv has 3 NaN or infinite values. "
            "The first came from host node-2, job train-7, rank 2 at step 41,",
            re.compile(
                r"vision/block3/conv has drifted by 0\.[34]\d+ since snapshot healthy\. "
                r"Its latest new extreme came from host node-1, job train-7, rank 1 at step 42,"
            ),
        ]
    )
    expect(items).to_have_count(2)
    expect(scope).to_be_focused()

    items.first.get_by_role("link").click()
    expect(dashboard.figure("Non-finite values")).to_contain_text(
        "First from host node-2, job train-7, rank 2 at step 41"
    )
    marks = dashboard.charted("By step", "chart.data.datasets[0].data")
    assert [mark["x"] for mark in marks if mark["y"] is not None] == [41, 42, 43]

    page.go_back()
    items.last.get_by_role("link").click()
    expect(dashboard.figure("Highest ever")).to_contain_text(re.compile("400.*node-1.*step 42"))
    expect(dashboard.card("Channels")).to_contain_text(re.compile(r"1 outlier channel.*: 5\."))

    page.get_by_role("link", name="vision", exact=True).click()
    culprit = dashboard.card("Sources").locator("tbody tr").first
    expect(culprit).to_contain_text(re.compile("node-2.*Non-finite"))


def test_a_token_opens_the_pages_and_other_problems_read_as_sentences(browser, start):
    token = "0123456789abcdef"
    entry = {"name": "team", "token": token, "write": ["net"]}
    Path("tokens.json").write_text(json.dumps({"tokens": [entry]}))
    server = start("--tokens", "tokens.json")
    with cb.Client(server.grpc, token=token) as client:
        client.declare("net/clipped", recipe=cb.Recipe("fixed", min=0, max=1))
        client.declare("net/late", window=cb.last(1))
        client.observe("net/clipped", [0.5, 9.0])
        for step in (2, 1):
            client.observe("net/late", [1.0], step=step)
        with pytest.warns(cb.CalibrantWarning, match="net/late"):
            client.flush()
    with browser.new_context(http_credentials={"username": "any", "password": token}) as context:
        dashboard = Dashboard(context.new_page(), server)
        dashboard.open()
        expect(dashboard.card("Problems").get_by_role("listitem")).to_contain_text(
            [re.compile(r"clipped has 50\.?0*% of its values clipped"), "left out 1 late batch."]
        )


def test_an_empty_server_says_how_to_send_a_tensor_and_a_lost_one_says_so(dashboard):
    dashboard.page.clock.install()
    wait_until(lambda: json.loads(dashboard.server.fetch("/api/v1/fleet"))["survey_time"])
    page = dashboard.open()
    command = dashboard.card("No tensors yet").locator("pre").first.inner_text().split()
    np.save(command[-1], np.arange(8.0))
    dashboard.server.text(*command[1:])
    dashboard.await_survey(1)
    page.clock.fast_forward(REFRESH_MS)
    expect(dashboard.names("Scopes")).to_have_text(["demo"])

    dashboard.server.stop()
    page.clock.fast_forward(REFRESH_MS)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(dashboard.names("Scopes")).to_have_text(["demo"])
    dashboard.server.start("--http", dashboard.server.http)
    dashboard.await_survey(1)
    page.clock.fast_forward(REFRESH_MS)
    expect(page.get_by_role("alert")).to_be_empty()
    dashboard.forgive_failed_requests()


def test_a_hidden_page_asks_nothing_and_a_late_reply_is_ignored(dashboard, sender):
    for name in ("net/slow", "net/fast"):
        sender.observe(name, [1.0, 2.0])
    sender.flush()
    dashboard.await_survey(2)
    # The reply to one search is held back whole, so that aborting its request cannot stop it.
    dashboard.page.add_init_script("""
        const realFetch = fetch;
        window.calls = 0;
        window.fetch = async (url, options) => {
          calls++;
          if (url.searchParams.get("q") !== "slow") return realFetch(url, options);
          const body = await (await realFetch(url)).json();
          await new Promise((resolve) => (window.release = resolve));
          return { ok: true, json: async () => body };
        };
    """)
    dashboard.page.clock.install()
    page = dashboard.open()
    found = dashboard.names("Search results")
    with page.expect_request_finished(lambda request: "/fleet" in request.url):
        page.get_by_role("searchbox").fill("slow")
    wait_until(lambda: page.evaluate("'release' in window"))
    page.get_by_role("searchbox").fill("fast")
    expect(found).to_have_text(["net/fast"])
    page.evaluate("release()")
    assert found.all_inner_texts() == ["net/fast"]

    def calls_once_hidden_is(hidden):
        return page.evaluate(f"""() => {{
            Object.defineProperty(document, "hidden", {{ value: {hidden}, configurable: true }});
            document.dispatchEvent(new Event("visibilitychange"));
            return calls;
        }}""")

    calls = calls_once_hidden_is("true")
    page.clock.run_for(3 * REFRESH_MS)
    assert page.evaluate("calls") == calls
    assert calls_once_hidden_is("false") > calls


def test_tensors_with_nothing_to_draw_say_why_under_a_path_prefix(dashboard, sender):
    sender.declare("empty", axis=0)
    sender.observe("nan", [np.nan, np.inf], settings=cb.Settings(axis=0))
    sender.observe("zero", np.zeros(4))
    sender.observe("bare", [1.0, 2.0], settings=cb.Settings(histogram="none"))
    sender.flush()
    dashboard.await_survey(4)
    prefix = f"{dashboard.origin}behind/proxy/"
    dashboard.page.route(
        f"{prefix}**",
        lambda route: route.continue_(url=route.request.url.replace(prefix, dashboard.origin)),
    )

    page = dashboard.open("behind/proxy/")
    dashboard.names("Scopes").click()
    for name, reason in {
        "empty": "No finite value",
        "nan": "No finite value",
        "zero": "Every value is zero",
        "bare": "keeps no histogram",
    }.items():
        dashboard.names().filter(has_text=name).click()
        expect(dashboard.card("Distribution")).to_contain_text(reason)
        page.get_by_role("link", name="(no scope)").click()
    assert [url for url in dashboard.requests if not url.startswith(prefix)] == []


def test_hostile_names_are_text_and_fit_a_phone(dashboard, sender):
    name = f"{HOSTILE}/{'w' * 300}{HOSTILE}"
    sender.observe(name, [[1.0, np.nan, 3.0]], settings=cb.Settings(axis=1))
    sender.flush()
    dashboard.await_survey(1)
    dashboard.page.set_viewport_size(PHONE)
    dashboard.page.emulate_media(color_scheme="dark")

    def check(title):
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("main")).to_contain_text(f"host {HOSTILE}")
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page = dashboard.open(q=HOSTILE)
    check("Fleet")
    expect(dashboard.names("Search results")).to_have_text([name])
    dashboard.names("Scopes").click()
    check(HOSTILE)
    dashboard.names().click()
    check(name)


def test_the_keyboard_reaches_a_recipe_whose_link_can_be_shared(dashboard, fleet):
    page = dashboard.open()
    dashboard.tab_to(page.get_by_role("searchbox"))
    page.keyboard.type("block2")
    found = dashboard.names("Search results")
    expect(found).to_have_text(["vision/block2/conv"])
    dashboard.tab_to(found)
    page.keyboard.press("Enter")

    expect(page.get_by_label("Method", exact=True)).to_have_value("sigma")
    dashboard.tab_to(page.get_by_label("Log scale"))
    page.keyboard.press("Space")
    dashboard.tab_to(page.get_by_label("Method", exact=True))
    page.keyboard.type("mse")
    dashboard.tab_to(page.get_by_label("Bits"))
    page.keyboard.type("4")
    wanted = fleet.clients["node-0"].get("vision/block2/conv", cb.Recipe("mse", bits=4))

    def check():
        expect(dashboard.figure("SQNR")).to_have_text(f"{wanted.sqnr_db:.1f} dB")
        expect(page.get_by_label("Bits")).to_have_value("4")
        drawn = dashboard.charted("Distribution", "chart.config.options.plugins.range")
        assert drawn == pytest.approx({"min": wanted.range.min, "max": wanted.range.max})
        assert dashboard.charted("Distribution", "chart.scales.y.type") == "logarithmic"

    check()
    expect(page.get_by_label("Bits")).to_be_focused()
    page.reload()
    check()
    page.get_by_label("Format").select_option("fp8_e4m3")
    expect(page.get_by_label("Bits")).to_be_disabled()
    page.go_back()
    check()


def test_the_histogram_is_a_true_density_and_wide_tensors_keep_their_outliers(dashboard, sender):
    sender.observe("flat", np.linspace(-4, 4, 200_001))
    wide = np.ones((2, 65_536), np.float32) * [[-1], [1]]
    wide[1, 54_321] = 50
    sender.observe("wide", wide, settings=cb.Settings(axis=1))
    sender.flush()

    dashboard.open("tensor", name="flat")
    bars = dashboard.charted("Distribution", "chart.data.datasets[0].data")
    inner = [bar["y"] for bar in bars if abs(bar["x"]) < 3.8]
    assert len(inner) > 50
    np.testing.assert_allclose(inner, 1 / 8, rtol=0.01)

    dashboard.open("tensor", name="wide")
    expect(dashboard.card("Channels")).to_contain_text("54321")
    marks = dashboard.charted("Channels", "chart.data.datasets[0].data")
    assert {bar: top for bar, top in enumerate(marks) if top} == {54_321 // 256: 50}


def test_a_scope_is_sorted_and_paged_by_its_address(dashboard, sender):
    names = [f"layer{index}" for index in range(230)]
    for index, name in enumerate(names):
        sender.observe(f"deep/{name}", np.linspace(-1, 1, 64) * (index + 1))
    sender.flush()
    dashboard.await_survey(len(names))

    page = dashboard.open("scope", scope="deep", sort="std", descending=1, offset=50)
    expect(dashboard.names()).to_have_text(names[::-1][50:100])
    assert dashboard.charted("Ranges by layer", "chart.data.labels") == names[:200]
    page.get_by_label("Pages of tensors").get_by_role("button", name="Next").click()
    expect(dashboard.names()).to_have_text(names[::-1][100:150])
    page.get_by_role("link", name="σ").click()
    expect(dashboard.names()).to_have_text(names[:50])
    page.go_back()
    expect(dashboard.names()).to_have_text(names[::-1][100:150])

    layers = page.get_by_label("Pages of layers")
    layers.get_by_role("button", name="Next").click()
    expect(layers.get_by_label("Page")).to_have_value("2")
    assert dashboard.charted("Ranges by layer", "chart.data.labels") == names[200:]


def test_layers_are_ranked_by_damage_and_experts_show_their_tokens(dashboard, sender):
    net, x = sender.scope("lm"), np.random.default_rng(0).normal(size=(1200, 8))
    for name, tokens, sensitivity in ("a", 1200, 1), ("b", 30, 900), ("c", 500, 30):
        net.declare(name, axis=-1, role="input", sensitivity=sensitivity)
        net.observe(name, x[:tokens])
    sender.flush()
    dashboard.await_survey(3)
    page = dashboard.open("scope", scope="lm")
    page.get_by_role("link", name="Damage").click()
    expect(dashboard.names()).to_have_text(["b", "c", "a"])
    expect(dashboard.card("Tensors").locator("tbody tr").last).to_contain_text(
        re.compile("≈.*1,200")
    )

    for name, damage in ("a", 0.25), ("b", 0.01), ("c", 0.5):
        net.declare(name, damage=damage)
    expect(dashboard.names()).to_have_text(["c", "a", "b"])
    expect(dashboard.card("Tensors").locator("tbody tr").first).to_contain_text("5.00e")
    page.get_by_role("link", name="Tokens").click()
    expect(dashboard.names()).to_have_text(["b", "c", "a"])


def test_drift_follows_the_chosen_snapshot_and_exports_download(dashboard, fleet):
    client = fleet.clients["node-0"]
    fleet.step(3, lambda host, layer, values: values + 100)
    client.scope("vision").snapshot("shifted")
    wait_until(lambda: "shifted" in dashboard.server.fetch("/api/v1/scope?scope=vision"))

    page = dashboard.open("scope", scope="vision")
    drift = dashboard.card("Tensors").locator("tbody td:last-child").first
    expect(drift).to_have_text("–")
    page.get_by_label("Drift against").select_option("healthy")
    expect(drift).to_have_text("1.000")

    export = dashboard.card("Export")
    export.get_by_label("Data").select_option("healthy")
    export.get_by_label("Method").select_option("mse")
    export.get_by_label("Bits").select_option("4")
    with page.expect_download() as download:
        export.get_by_role("button", name="Download").click()
    wanted = client.scope("vision").export("json", cb.Recipe("mse", bits=4), snapshot="healthy")
    assert download.value.suggested_filename.endswith(".json")
    assert download.value.path().read_bytes() == wanted

    export.get_by_label("File for").select_option("tensorrt")
    export.get_by_role("button", name="Download").click()
    expect(export.get_by_role("status")).to_contain_text(re.compile("export failed.*4 bits"))
    dashboard.forgive_failed_requests()


def test_layers_follow_their_order_and_an_export_shows_its_warning(dashboard, sender):
    net = sender.scope("net")
    for order, name in reversed(list(enumerate(["stem", "block", "head"]))):
        net.declare(name, role="input", module=HOSTILE + name, dtype="float16", order=order)
        net.observe(name, np.linspace(-1, 1, 64) ** 9)
        sender.flush()
    dashboard.await_survey(3)

    page = dashboard.open("scope", scope="net")
    expect(dashboard.names()).to_have_text(["stem", "block", "head"])
    assert dashboard.charted("Ranges by layer", "chart.data.labels") == ["stem", "block", "head"]
    expect(dashboard.card("Tensors").locator(".role")).to_have_text(["input"] * 3)

    export = dashboard.card("Export")
    export.get_by_label("File for").select_option("tensorrt")
    export.get_by_label("TensorRT version").fill("10.3.0")
    export.get_by_label("TensorRT version").blur()
    export.get_by_label("Method").select_option("minmax")
    with page.expect_download() as download:
        export.get_by_role("button", name="Download").click()
    assert download.value.path().read_text().startswith("TRT-100300-")

    export.get_by_label("File for").select_option("onnxruntime")
    export.get_by_label("Bits").select_option("4")
    with page.expect_download():
        export.get_by_role("button", name="Download").click()
    expect(export.get_by_role("status")).to_contain_text("ONNX Runtime uses 8")

    dashboard.names().first.click()
    expect(page.get_by_text(f"input of {HOSTILE}stem, float16")).to_be_visible()


def test_a_wrong_link_shows_the_servers_error_and_a_way_on(dashboard, sender):
    sender.observe("x", [1.0, 2.0])
    sender.flush()
    page = dashboard.open("tensor", name="x", bits=1)
    expect(page.get_by_role("alert")).to_contain_text("bits must be 2 to 16")
    page.get_by_role("link", name="Try without options").click()
    expect(dashboard.figure("Values")).to_have_text("2")
    expect(page.get_by_role("alert")).to_be_empty()
    dashboard.forgive_failed_requests()


def test_the_tensor_page_sets_the_measured_formats_side_by_side(dashboard):
    trials = [
        cb.Recipe(format="nvfp4"),
        cb.Recipe(format="mxfp4"),
        cb.Recipe(bits=4, group_size=32),
    ]
    with cb.Client(dashboard.server.grpc) as client:
        client.declare("m/w", trials=trials)
        client.observe("m/w", np.random.default_rng(0).normal(size=(64, 128)).astype(np.float32))
        nvfp4, mxfp4, groups = (f"{trial.sqnr_db:.1f} dB" for trial in client.get("m/w").trials)
    page = dashboard.open("tensor", name="m/w")
    expect(dashboard.card("Formats").locator("tbody tr")).to_have_text(
        [
            re.compile(f"mxfp4.*4.25{mxfp4}"),
            re.compile(f"nvfp4.*4.50{nvfp4}"),
            re.compile(f"4 bits, groups of 32.*5.13{groups}"),
        ]
    )

    page.get_by_label("Bits", exact=True).select_option("4")
    page.get_by_label("Blocks").select_option("Groups of 32")
    expect(dashboard.figure("SQNR")).to_have_text(groups)
    page.get_by_label("Format", exact=True).select_option("mxfp4")
    expect(dashboard.figure("SQNR")).to_have_text(mxfp4)
    expect(dashboard.figure("Range")).to_have_text("By block")
    page.get_by_label("Scale rule").select_option("even")
    expect(dashboard.card("Distribution")).to_contain_text("known only from a trial")
    page.get_by_label("Format", exact=True).select_option("nvfp4")
    expect(dashboard.figure("SQNR")).to_have_text(nvfp4)


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 900}, PHONE], ids=["wide", "phone"])
def test_an_incident_leads_from_the_first_line_to_its_rank_and_its_steps(
    dashboard, fleet, viewport
):
    def spike(host, layer, values):
        return values * 300 if host == "node-2" and layer in LAYERS[2:] else values

    client = fleet.clients["node-0"]
    for order, layer in enumerate(LAYERS):
        client.declare(f"vision/{layer}", order=order, module=layer)
    for step in range(3, 24):
        fleet.step(step, *[spike] * (step == 20))
    dashboard.server.await_survey()
    dashboard.page.set_viewport_size(viewport)
    page = dashboard.open()

    def painted(title, row, step):
        """The colour of a cell, in a map whose first step is 12."""
        script = f"c => [...c.getContext('2d').getImageData({step - 12}, {row}, 1, 1).data]"
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        return "#{:02x}{:02x}{:02x}".format(
            *dashboard.card(title).locator("canvas").evaluate(script)
        )

    first_line = page.get_by_role("region").first.get_by_role("listitem")
    expect(first_line).to_contain_text(
        re.compile(
            r"Spikevision/block2/conv rose to (29|30)\d times its usual size at step 20 on "
            r"host node-2, job train-7, rank 2, and 2 other tensors followed\."
        )
    )
    first_line.get_by_role("link").click()
    expect(dashboard.card("What followed").get_by_role("link")).to_have_text(LAYERS[3:])
    larger = page.evaluate("getComputedStyle(document.body).getPropertyValue('--mark').trim()")
    assert [painted("Sources by step", rank, 20) == larger for rank in range(4)] == [0, 0, 1, 0]
    assert [painted("Layers by step", row, 20) == larger for row in range(5)] == [0, 0, 1, 1, 1]
    assert painted("Layers by step", 2, 21) != larger

    dashboard.card("Layers by step").get_by_role("link", name="block2/conv").click()
    expect(dashboard.card("By step")).to_contain_text("Off the chart")
    assert 9 < dashboard.charted("By step", "chart.scales.y.max") < 20  # The spike reaches 3,000.
    assert dashboard.charted("By step", "[...chart.options.plugins.incidents.steps]") == [20]

    dashboard.open("scope", scope="vision")
    expect(dashboard.card("Layers by step").get_by_role("link")).to_have_count(len(LAYERS))
    expect(dashboard.card("Layers by step").locator(".ring")).to_have_count(1)
