"""scikit-build-core, and then auditwheel, so that no wheel needs a system library."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        linked = Path(scratch, build.build_wheel(scratch, config_settings))
        repaired = Path(scratch, "repaired")
        command = ["auditwheel", "repair", "--only-plat", "--wheel-dir", str(repaired), str(linked)]
        subprocess.run([sys.executable, "-m", *command], check=True)
        (wheel,) = repaired.iterdir()
        shutil.copy(wheel, wheel_directory)
        return wheel.name
