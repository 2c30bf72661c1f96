"""The dashboard as a whole: its first page, its links, its refreshing and its safety."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from browsing import HOSTILE, LAYERS, PHONE, REFRESH_MS, Dashboard
from conftest import wait_until
from playwright.sync_api import expect

import calibrant as cb

pytest_plugins = ["browsing"]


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


def test_a_wrong_link_shows_the_servers_error_and_a_way_on(dashboard, sender):
    sender.observe("x", [1.0, 2.0])
    sender.flush()
    page = dashboard.open("tensor", name="x", bits=1)
    expect(page.get_by_role("alert")).to_contain_text("bits must be 2 to 16")
    page.get_by_role("link", name="Try without options").click()
    expect(dashboard.figure("Values")).to_have_text("2")
    expect(page.get_by_role("alert")).to_be_empty()
    dashboard.forgive_failed_requests()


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


def test_a_drift_from_the_moments_says_so(dashboard, sender):
    latitudes = np.random.default_rng(0).normal(48.2, 0.01, 2000)
    sender.observe("trips/latitude", latitudes)
    sender.scope("trips").snapshot("before")
    sender.observe("trips/latitude", latitudes + 0.04)
    sender.flush()
    dashboard.open()
    expect(dashboard.card("Problems")).to_contain_text(
        "since snapshot before, as estimated from its mean and standard deviation."
    )
