"""The guides, followed to the letter: every block is run, saved or compared with the output."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r"(?P<prose>.*?)^```(?P<language>\w*)\n(?P<code>.*?)^```", re.M | re.S)

# The server and the environment that these commands make are the tests' own.
SETUP = """\
scripts/build calibrant calibrant-server
build/bin/calibrant-server &    # keeps its data in calibrant.db
wheel=$(scripts/wheel)
python3 -m venv build/env && . build/env/bin/activate
"""


def check_install(block):
    assert block.startswith(SETUP)
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    command = f"wheel={wheel}; {sys.executable} -m {block.removeprefix(SETUP).strip()} --dry-run"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "does not provide the extra" not in result.stderr


@pytest.fixture
def follow(server, monkeypatch, capfd):
    monkeypatch.setenv("CALIBRANT_ADDRESS", server.grpc)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("build").symlink_to(server.build)

    def run(command):
        match shlex.split(command):
            case ["python", program, *arguments] if program.endswith(".py"):
                # In this process, which has already spent the seconds that importing PyTorch takes.
                monkeypatch.setattr(sys, "argv", [program, *arguments])
                runpy.run_path(program, run_name="__main__")
            case _:
                subprocess.run(command, shell=True, check=True)

    def follow(guide):
        """Each output that the guide shows, paired with what the commands above it printed."""
        install, *blocks = BLOCK.finditer((GUIDES / guide).read_text())
        check_install(install["code"])
        outputs, unused = [], set()
        for prose, language, code in (block.groups() for block in blocks):
            if language == "python":
                (name,) = re.findall(r"Save this program as `(\w+\.py)`", prose)
                Path(name).write_text(code)
                unused.add(name)
            elif language == "sh":
                capfd.readouterr()
                for command in code.splitlines():
                    run(command)
                unused -= set(code.split())
            else:
                assert language == "text"
                outputs.append((code, capfd.readouterr().out))
        assert not unused
        return outputs

    return follow


def test_no_guide_lacks_a_test():
    followed = re.findall(r'follow\("([\w-]+\.md)"\)', Path(__file__).read_text())
    assert sorted(followed) == sorted(path.name for path in GUIDES.iterdir())


def test_profile_a_table(follow):
    shown, printed = zip(*follow("profile-a-table.md"), strict=True)
    assert printed == shown


def assert_alike(shown, printed):
    """`...` stands for any text, and a measured figure may differ a little."""
    pieces = re.split(r"(\.\.\.|(?<= )\d+(?:\.\d+|(?= times)))", shown)
    texts, gaps = [re.escape(text) for text in pieces[::2]], pieces[1::2]
    fillers = [".*" if gap == "..." else r"([\d.]+)" for gap in gaps]
    found = re.fullmatch("".join(map(str.__add__, texts, [*fillers, ""])), printed, re.S)
    assert found, printed
    figures = [float(gap) for gap in gaps if gap != "..."]
    assert [float(figure) for figure in found.groups()] == pytest.approx(figures, rel=0.3)


def test_watch_a_run(follow, server, capfd):
    ((shown, printed),) = follow("watch-a-run.md")
    assert_alike(shown, printed)
    assert capfd.readouterr().out == printed.splitlines(keepends=True)[-1]
    server.await_survey()
    (incident,) = json.loads(server.fetch("/api/v1/fleet"))["incidents"]
    assert (incident["name"], incident["step"]) == ("run1/block2.0", 42)


@pytest.mark.downloads
def test_quantize_a_model(follow, server):
    ((shown, printed),) = follow("quantize-a-model.md")
    # Shares of so few tokens are noisy, so only the worst layer's place is sure.
    shares = r"^ +[\d.]+%(  \S+\n)(?: +[\d.]+%.*\n)+"
    assert_alike(*(re.sub(shares, r"\1", text, flags=re.M) for text in (shown, printed)))
    stats = server.json("get", "pythia/gpt_neox.layers.0.mlp.dense_h_to_4h")
    assert stats["count"] == 2 * 512 * 512  # Workers, tokens and channels.
