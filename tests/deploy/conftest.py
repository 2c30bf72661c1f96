import shutil
from pathlib import Path

import pytest
from tools import DEPLOY


@pytest.fixture
def deploy(tmp_path: Path) -> Path:
    """A copy of deploy/ to change, without anyone's secrets."""
    return shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
