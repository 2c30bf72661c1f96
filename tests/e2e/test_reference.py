"""The links of every page, and the snippets of the reference pages, run as they stand."""

import collections
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, reserved_address, wait_until

import calibrant as cb

PAGES = "api", "benchmarks", "command", "cpp", "dashboard", "deployment", "formats", "gpu", "grpc"
PAGES += "operations", "python", "security", "upgrading"
FENCE = r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$"
HEADING = r"^#+ (?P<heading>[^\n]+)"


# Links


def test_the_paths_that_contributors_are_sent_to_exist(files):
    named = re.findall(r"`([\w-]+/[\w./-]+\.\w+)`", (ROOT / "CONTRIBUTING.md").read_text())
    assert len(named) > 20
    assert [path for path in named if ROOT / path not in files] == []


@pytest.fixture(scope="module")
def files():
    """The repository's files, with those that are new and not ignored."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return {ROOT / name for name in listed if (ROOT / name).is_file()}


def prose_of(page):
    return re.sub(FENCE, "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """The anchors that GitHub gives the page's headings. A repeated one gets -1, -2 and so on."""
    counts = collections.Counter()
    for heading in re.findall(HEADING, prose_of(page), re.M):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        counts[re.sub(r"[^\w\- ]", "", words).replace(" ", "-")] += 1
    return {f"{anchor}-{i}" if i else anchor for anchor, n in counts.items() for i in range(n)}


def relative_links_of(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    pattern = r'\]\(([^)\s]+)|^\[[^\]]+\]: +(\S+)|\b(?:href|src)="([^"]+)"'
    links = map("".join, re.findall(pattern, prose, re.M))
    return [link for link in links if not re.match(r"[a-z]+:", link)]


def leads_somewhere(link, origin, files):
    """Whether a link from the file `origin` reaches one of `files` or a folder of them."""
    path, _, anchor = link.partition("#")
    target = Path(os.path.normpath(origin.parent / path)) if path else origin
    if target not in files:
        return not anchor and any(target in file.parents for file in files)
    return not anchor or (target.suffix == ".md" and anchor in anchors_of(target))


def broken_links(files):
    return [
        f"{page}: {link}"
        for page in sorted(files)
        if page.suffix == ".md"
        for link in relative_links_of(page)
        if not leads_somewhere(link, page, files)
    ]


def test_every_link_leads_to_a_file_and_a_heading(files):
    assert ROOT / "README.md" in files
    assert broken_links(files) == []


def test_broken_links_are_found(tmp_path):
    (other := tmp_path / "other.md").write_text("# A `b`, c\n## Same\n## Same\n```sh\n# No\n```\n")
    (tmp_path / "ignored.md").touch()
    good = "other.md", "other.md#a-b-c", "other.md#same-1", "#top", ".", "https://a.example/b"
    bad = "gone.md", "ignored.md", "other.md#same-2", "other.md#no", "#same"
    links = "".join(f"[two\nlines]({link}) " for link in good + bad)
    (page := tmp_path / "page.md").write_text(f"# Top\n\n{links}`code[0](x)`\n")
    assert broken_links({page, other}) == [f"{page}: {link}" for link in bad]


def test_every_page_that_the_source_names_exists(files):
    named = {
        (file, link.decode())
        for file in files
        if file.suffix != ".md"
        for link in re.findall(rb"docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_bytes())
    }
    assert named
    assert {x for x in named if not leads_somewhere(x[1], ROOT / "README.md", files)} == set()


# Snippets


def read_snippets():
    """The code blocks that are not plain text, as lists by page, heading and language."""
    found = {}
    for page in PAGES:
        text = (ROOT / f"docs/{page}.md").read_text()
        for match in re.finditer(f"{HEADING}|{FENCE}", text, re.M | re.S):
            if match["heading"]:
                heading = match["heading"]
            elif match["language"] != "text":
                key = page, heading, match["language"]
                found.setdefault(key, []).append(textwrap.dedent(match["code"]))
    return found


SNIPPETS = read_snippets()
TESTED = set()

# The snippets that no test here runs, with the reason for each.
NOT_RUN = {
    ("cpp", "Install", "sh"): "builds the project; test_package.py takes the same steps",
    ("deployment", "The Debian package", "sh"): "needs sudo and systemd",
    ("deployment", "The image", "sh"): "needs Docker",
    ("deployment", "Compose", "sh"): "needs Docker",
    ("deployment", "Kubernetes", "sh"): "needs a cluster",
    ("deployment", "Monitoring", "sh"): "needs Docker",
    ("gpu", "Tensors on a GPU", "python"): "needs PyTorch and a GPU",
    ("grpc", "By hand", "sh"): "needs grpcurl, so tests/frameworks/test_manual.py runs it",
    ("operations", "The store", "sh"): "needs a database and replicas on other hosts",
    ("python", "Install", "sh"): "builds the SDK; tests/frameworks/test_install.py does both",
} | {key: "takes minutes" for key in SNIPPETS if key[0] == "benchmarks"}


def snippets(page, heading, language, argument="blocks"):
    """Marks a test as the one for these snippets, and passes it the list of them."""
    TESTED.add(key := (page, heading, language))
    return pytest.mark.parametrize(argument, [SNIPPETS.get(key)], ids=[page])


def on_loopback(code, addresses=None):
    """The code with its addresses replaced by the test's. None may be left over."""
    for shown, real in (addresses or {}).items():
        assert shown in code
        code = code.replace(shown, real)
    assert not re.search(r"\.example\b|0\.0\.0\.0|:780[78]\b", re.sub(r"#.*", "", code)), code
    return code


def shell(code, addresses=None):
    """What the commands print. The first that fails ends the test."""
    command = ["bash", "-ec", on_loopback(code, addresses)]
    return subprocess.check_output(command, text=True, timeout=60)


@pytest.fixture(autouse=True)
def _environment(build, monkeypatch):
    """The built programs are on the path, and no variable names another server or a proxy."""
    for name in list(os.environ):
        if name.startswith("CALIBRANT_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{build}/bin:{Path(sys.executable).parent}", prepend=":")


@pytest.fixture
def default_server(server, monkeypatch):
    """The server that a snippet reaches if it gives no address."""
    monkeypatch.setenv("CALIBRANT_ADDRESS", server.grpc)
    return server


def observe_resnet(server):
    server.text("observe", "resnet", ROOT / "examples/data/resnet18.npz")


def test_every_snippet_is_either_tested_or_listed():
    assert sorted(SNIPPETS) == sorted([*TESTED, *NOT_RUN])


def test_the_snippets_that_are_not_run_parse():
    for key in NOT_RUN:
        for code in SNIPPETS[key]:
            if key[2] == "python":
                compile(code, str(key), "exec")
            else:
                subprocess.run(["bash", "-n"], input=code, text=True, check=True)


def test_the_benchmarks_commands_name_tables_that_the_script_has():
    script = (ROOT / "scripts/bench").read_text()
    known = set("|".join(re.findall(r"^(?:whole|in_parts)='(.*)'", script, re.M)).split("|"))
    named = re.findall(r"scripts/bench (\w+)", (ROOT / "docs/benchmarks.md").read_text())
    assert named
    assert set(named) - known == set()


@snippets("python", "Use", "python", "use")
@snippets("python", "Collectors", "python", "collectors")
def test_the_python_sdk(default_server, use, collectors, capsys):
    (first,), (second,) = use, collectors
    exec(on_loopback(first), names := {})
    x = names["x"]
    assert names["s"].count == x.size
    assert len(set(names["q"].values.flat)) <= 16
    assert list(json.loads(names["data"])["data"]) == ["conv1"]
    assert "resnet/run7/conv1" in capsys.readouterr().out
    assert default_server.json("list") == []

    exec(on_loopback(second), names)
    exec(on_loopback(second), names)
    assert default_server.json("get", "resnet/run8/conv1")["count"] == x.size


@snippets("cpp", "Use", "cpp", "use")
@snippets("gpu", "Tensors on a GPU", "cpp", "on_a_gpu")
@pytest.mark.usefixtures("unsanitized")
def test_the_cpp_snippets_compile(build, use, on_a_gpu):
    """They leave out the checks of their results, so they are not run."""
    include, statements = "".join(use + on_a_gpu).split("\n", 1)
    source = f"""{include}
        void Snippets(const float* data, calibrant::TensorView upstream,
                      const float* device_pointer, CUstream_st* stream) {{ {statements} }}"""
    flags = "-std=c++20", "-fsyntax-only", "-Wno-unused-result", f"-I{build}/include"
    subprocess.run(["c++", *flags, "-x", "c++", "-"], input=source, text=True, check=True)


@snippets("cpp", "Install", "cmake")
def test_the_cmake_lines_are_those_of_the_example(blocks):
    (code,) = blocks
    example = (ROOT / "examples/cpp/CMakeLists.txt").read_text().splitlines()
    assert set(code.replace("my_program", "calibrate").splitlines()) <= set(example)


@snippets("command", "The command", "sh")
def test_the_command(default_server, blocks):
    (code,) = blocks
    Path("examples").symlink_to(ROOT / "examples")
    assert shell(code).count("conv1") >= 2
    assert default_server.json("get", "resnet/conv1")["settings"]["axis"] == 1


def test_the_synopsis_has_every_subcommand():
    synopsis = re.search(r"```text\n(.*?)```", (ROOT / "docs/command.md").read_text(), re.S)[1]
    shown = "|".join(re.findall(r"^calibrant (\S+)", synopsis, re.M)).split("|")
    listed = shell("calibrant --help").partition("Subcommands:")[2]
    assert sorted(shown) == sorted(re.findall(r"^  (\w+)  ", listed, re.M))


@snippets("command", "Files that need Python", "sh")
def test_the_python_command(default_server, blocks):
    (code,) = blocks
    table = pd.DataFrame({"price": [1.5, 4.0], "items": [1, 3], "other": [0, 0]})
    table.to_parquet("orders.parquet")
    shell(code)
    found = {stats["name"]: stats["max"] for stats in default_server.json("list")}
    assert found == {"shop/items": 3, "shop/price": 4}


@snippets("operations", "Backups", "sh", "moving")
@snippets("upgrading", "From release 041b711", "sh", "upgrading")
def test_backups(default_server, start, moving, upgrading):
    (move,), (back_up,) = moving, upgrading
    observe_resnet(default_server)
    shell(move, {"new.example:7807": (new := start()).grpc})
    assert new.json("list") == default_server.json("list") != []

    shell(back_up)
    assert start(store="before-upgrade.backup").json("list") == new.json("list")


def write_tokens(code):
    """Writes tokens.json with a real token for each "...", and returns the tokens by name."""
    Path("tokens.json").write_text(text := re.sub(r"\.\.\.", lambda _: secrets.token_hex(), code))
    return {entry["name"]: entry["token"] for entry in json.loads(text)["tokens"]}


@snippets("security", "Tokens", "json", "files_of_tokens")
@snippets("api", "The JSON API", "sh")
def test_the_tokens_and_the_api(start, files_of_tokens, blocks, monkeypatch):
    tokens = write_tokens(*files_of_tokens)
    server = start("--tokens", "tokens.json")
    monkeypatch.setenv("CALIBRANT_TOKEN", tokens["vision"])
    observe_resnet(server)
    assert server.run("declare", "baselines/public/x").returncode == 1

    monkeypatch.setenv("CALIBRANT_TOKEN", tokens["prometheus"])
    (code,) = blocks
    wait_until(lambda: "resnet/conv1" in shell(code, {"127.0.0.1:7808": server.http}))


@snippets("security", "TLS and tokens", "sh")
@snippets("python", "Fleets", "python", "fleets")
def test_tls(blocks, fleets, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    tokens = write_tokens(*SNIPPETS["security", "Tokens", "json"])
    (serve, ask), (connect,) = blocks, fleets
    subprocess.run([shutil.copy(ROOT / "deploy/make-secrets", tmp_path)], check=True)
    for name in "ca.crt", "server.crt", "server.key":
        shutil.copy(f"secrets/{name}", name)

    serve = on_loopback(serve, {"0.0.0.0:7807": "127.0.0.1:0", "0.0.0.0:7808": "127.0.0.1:0"})
    with subprocess.Popen(["bash", "-c", f"exec {serve}"], stdout=subprocess.PIPE) as server:
        try:
            address = re.match(r"ready grpc=(\S+)", server.stdout.readline().decode())[1]
            replicas = {"a.example:7807": reserved_address(request), "b.example:7807": address}
            exec(on_loopback(connect, replicas), names := {"cb": cb, "token": tokens["vision"]})
            with names["client"] as client:
                client.observe("vit/x", [1.0])

            ask = ask.replace("...", tokens["admin"])
            assert "vit/x" in shell(ask, {"calibrant.example:7807": address})
        finally:
            server.terminate()
