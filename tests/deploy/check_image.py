"""Builds the CPU image in fresh Debian 12 roots, and has it serve and quantize."""

import argparse
import platform
import select
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from dockerfile import Builder, Image, copy_context, read_stages

REPOSITORY = Path(__file__).resolve().parents[2]

# At 2 bits the extremes give the levels -0.5, 0, 0.5 and 1, and each value goes to the nearest.
TENSOR = (-0.5, -0.3, -0.2, 0.1, 0.3, 0.7, 0.8, 1.0)
QUANTIZED = (-0.5, -0.5, 0.0, 0.0, 0.5, 0.5, 1.0, 1.0)


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(f"check-image: {problem}")


def output_of(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def bootstrap(root: Path) -> None:
    """Makes a minimal Debian 12 that reaches its packages as the host does."""
    settings = ["etc/apt/apt.conf", "etc/apt/apt.conf.d", "etc/hosts", "etc/resolv.conf"]
    mirrors = []
    if platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":
        settings += ["etc/apt/sources.list", "etc/apt/sources.list.d", "etc/apt/trusted.gpg.d"]
        mirrors = output_of(
            "apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Codename: bookworm"
        ).split()
    print("==> debootstrap", flush=True)
    debootstrap = ["debootstrap", "--variant=minbase", "bookworm", str(root), *mirrors[:1]]
    done = subprocess.run(["unshare", "--mount", *debootstrap], stdout=subprocess.PIPE, text=True)
    require(done.returncode == 0, f"debootstrap failed:\n{done.stdout[-2000:]}")

    for name in settings:
        source = Path("/", name)
        if source.is_dir():
            shutil.copytree(source, root / name, dirs_exist_ok=True)
        elif source.exists():
            (root / name).unlink(missing_ok=True)
            shutil.copy(source, root / name)
    if mirrors and not Path("/etc/apt/sources.list").exists():
        (root / "etc/apt/sources.list").unlink()
    # As in Debian's own image, a package may not start a service.
    policy = root / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)


def build(work: Path, package: Path | None) -> Image:
    def pull(base: str) -> Path:
        require(base == "debian:12-slim", f"a Debian 12 root cannot stand for {base}")
        root = Path(tempfile.mkdtemp(dir=work)) / "root"
        subprocess.run(["cp", "--archive", work / "pristine", root], check=True)
        return root

    stages = read_stages((REPOSITORY / "Dockerfile").read_text(), {"BASE": "cpu"})
    copy_context(REPOSITORY, work / "context")
    builder = Builder(stages, work / "context", pull, caches={})
    # This machine's own program stands for the image that it is copied from.
    (work / "micromamba/bin").mkdir(parents=True)
    if program := shutil.which("micromamba"):
        shutil.copy(program, work / "micromamba/bin")
    builder.built["micromamba"] = Image(work / "micromamba")
    if package:
        (work / "given").mkdir()
        shutil.copy(package, work / "given/calibrant.deb")
        builder.built["build"] = Image(work / "given")
    elif (
        shutil.which("ccache") and (cache := Path(output_of("ccache", "-k", "cache_dir"))).exists()
    ):
        builder.caches["/root/.cache/ccache"] = cache
    bootstrap(work / "pristine")
    return builder.build(list(stages)[-1])


def quantize(image: Image, address: str) -> tuple[float, ...]:
    image.path("/tmp/in.txt").write_text("".join(f"{value}\n" for value in TENSOR))
    command = ["calibrant", "quantize", "check/x", "/tmp/in.txt", "-o", "/tmp/out.npy"]
    command += ["--address", address, "--method", "minmax", "--bits", "2"]
    subprocess.run(image.command(command), check=True, timeout=60)
    npy = image.path("/tmp/out.npy").read_bytes()
    data = npy[npy.index(b"\n", 10) + 1 :]
    return struct.unpack(f"<{len(data) // 4}f", data)


def check(image: Image) -> None:
    def healthy() -> bool:
        return subprocess.run(image.command(image.health_check), timeout=30).returncode == 0

    require(output_of(*image.command(["id", "-u"])) != "0", "the image runs as root")
    require(image.health_check, "the image has no health check")
    print("==> serving", flush=True)
    image.env |= {"CALIBRANT_LISTEN": "127.0.0.1:0", "CALIBRANT_HTTP": "127.0.0.1:0"}
    with subprocess.Popen(
        image.command(image.entrypoint), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            spoke = select.select([server.stdout], [], [], 60)[0]
            line = server.stdout.readline() if spoke else ""
            require(line.startswith("ready "), "the server did not start")
            ready = dict(word.split("=", 1) for word in line.split()[1:])
            image.env["CALIBRANT_HTTP"] = ready["http"]
            require(healthy(), "the health check fails while the server runs")
            values = quantize(image, ready["grpc"])
            require(values == QUANTIZED, f"{TENSOR} became {values}, not {QUANTIZED}")
            server.terminate()
            require(server.wait(30) == 0, "the server did not exit cleanly on SIGTERM")
        finally:
            server.kill()
    require(image.path(image.env["CALIBRANT_STORE"]).exists(), "the server made no store")
    print("==> stopped, so the health check must now fail", flush=True)
    require(not healthy(), "the health check passes without a server")
    print(f"check-image: as user {image.user}, {TENSOR} became {values}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="check-image", description=__doc__)
    parser.add_argument("deb", nargs="?", type=Path, help="a package to use, instead of compiling")
    package = parser.parse_args().deb
    require(package is None or package.is_file(), f"{package} is not a file")
    # /tmp often forbids the device files that a root needs.
    with tempfile.TemporaryDirectory(prefix="calibrant-image-", dir="/var/tmp") as work:
        try:
            check(build(Path(work), package))
        except subprocess.CalledProcessError as error:
            sys.exit(f"check-image: the step above exited with {error.returncode}")


if __name__ == "__main__":
    main()
