"""The dashboard's page for a scope: its table, its drift and its exports."""

import re

import numpy as np
from browsing import HOSTILE
from conftest import wait_until
from playwright.sync_api import expect

import calibrant as cb

pytest_plugins = ["browsing"]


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
