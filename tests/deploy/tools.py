"""Runs the programs that judge the deployment files."""

import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DEPLOY = REPOSITORY / "deploy"


class Refused(Exception):
    """A program failed. The message is all that it printed."""


def run(program: str | Path, *arguments: str | Path, stdin: str = "") -> str:
    """Returns the standard output. Raises Refused if the program fails."""
    done = subprocess.run(
        [program, *arguments], input=stdin, capture_output=True, text=True, timeout=120
    )
    if done.returncode != 0:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def spoil(path: Path, old: str, new: str) -> None:
    """Plants a fault, to show that a check can fail."""
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
