"""The dashboard's page for a tensor: its charts and its recipes."""

import re
import typing

import numpy as np
import pytest
from playwright.sync_api import expect

import calibrant as cb
from calibrant.v1.recipe_pb2 import Recipe
from calibrant.v1.scope_pb2 import ExportRequest

pytest_plugins = ["browsing"]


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


def test_the_controls_offer_what_the_protocol_has(dashboard, sender):
    def names(enum, separator="_"):
        return [each.partition("_")[2].lower().replace("_", separator) for each in enum.keys()[1:]]

    def offered(label):
        options = dashboard.page.get_by_label(label, exact=True).locator("option")
        expect(options.first).to_be_attached()
        return options.evaluate_all("all => all.map((each) => each.value)")

    methods, formats = names(Recipe.Method), names(Recipe.Format)
    exports = names(ExportRequest.Format, "-")
    hints = cb.recipe.Method, cb.recipe.Format, cb.scope.ExportFormat
    assert [list(typing.get_args(hint)) for hint in hints] == [methods, formats, exports]

    sender.observe("s/x", np.linspace(-1, 1, 64))
    sender.flush()
    dashboard.await_survey(1)
    dashboard.open("scope", scope="s")
    assert offered("File for") == exports
    dashboard.open("tensor", name="s/x")
    assert (offered("Method") + ["fixed"], offered("Format")) == (methods, formats)
    for format, conventions in {
        "nvfp4": ["compressed-tensors", "torchao", "modelopt"],
        "mxfp4": ["torchao", "compressed-tensors"],
        "mxfp8_e5m2": ["torchao"],
    }.items():
        dashboard.open("tensor", name="s/x", format=format)
        assert (offered("Method"), offered("Convention")) == (["minmax", "mse"], conventions)
