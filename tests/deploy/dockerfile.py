"""Carries out a Dockerfile in chroots. What it does not know is an error, never passed over."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from string import Template

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Stage:
    base: str
    steps: list[tuple[str, str]] = field(default_factory=list)


def read_stages(text: str, arguments: dict[str, str]) -> dict[str, Stage]:
    """Returns the stages by name, in order. One without a name has its number."""
    text = re.sub(r"(?m)^\s*#.*\n", "", text).replace("\\\n", "")
    stages: dict[str, Stage] = {}
    values: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        instruction, rest = line.split(maxsplit=1)
        if instruction == "ARG" and not stages:
            name, _, default = rest.partition("=")
            values[name] = arguments.get(name, default)
        elif instruction == "FROM":
            base, _, name = Template(rest).substitute(values).partition(" AS ")
            stage = stages[name or str(len(stages))] = Stage(base)
        else:
            stage.steps.append((instruction, rest))
    return stages


def copy_context(source: Path, target: Path) -> None:
    """Copies what .dockerignore lets in: of the patterns that cover a file, the last decides."""
    lines = (source / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    if any("**" in pattern for pattern in patterns):
        raise NotImplementedError("** in .dockerignore")
    for path in source.rglob("*"):
        relative = path.relative_to(source)
        wanted = True
        for pattern in patterns:
            parts = pattern.removeprefix("!").split("/")
            if len(parts) <= len(relative.parts) and all(map(fnmatchcase, relative.parts, parts)):
                wanted = pattern.startswith("!")
        if wanted and path.is_file():
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target / relative)


@dataclass
class Image:
    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    user: str = "0:0"
    workdir: str = "/"
    entrypoint: list[str] = field(default_factory=list)
    health_check: list[str] = field(default_factory=list)

    def path(self, inside: str) -> Path:
        return self.root / Path(self.workdir, inside).relative_to("/")

    def command(self, argv: list[str], binds: dict[str, Path] | None = None) -> list[str]:
        """Returns a command that becomes `argv` inside. Its mounts are its own, and end with it."""
        lines = [["mount", "-t", "proc", "proc", str(self.path("/proc"))]]
        for inside, outside in (binds or {}).items():
            self.path(inside).mkdir(parents=True, exist_ok=True)
            lines.append(["mount", "--bind", str(outside), str(self.path(inside))])
        env = {"HOME": "/root" if self.user == "0:0" else "/", **self.env}
        lines.append(
            ["exec", "chroot", f"--userspec={self.user}", "--groups=", str(self.root)]
            + ["env", "-i", "-C", self.workdir, *(f"{k}={v}" for k, v in env.items()), *argv]
        )
        return ["unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, lines))]


@dataclass
class Builder:
    stages: dict[str, Stage]
    context: Path
    # Makes a fresh root that stands for the named base image.
    pull: Callable[[str], Path]
    # The host's folders for cache mounts, by target. Other caches start empty.
    caches: dict[str, Path]
    built: dict[str, Image] = field(default_factory=dict)

    def build(self, name: str) -> Image:
        if name not in self.built:
            self.built[name] = self._build(name)
        return self.built[name]

    def _build(self, name: str) -> Image:
        if name not in self.stages:
            return Image(self.pull(name))
        image = self._build(self.stages[name].base)
        for instruction, rest in self.stages[name].steps:
            print(f"==> {instruction} {' '.join(rest.split())}", flush=True)
            self._step(image, instruction, rest)
        return image

    def _step(self, image: Image, instruction: str, rest: str) -> None:
        options: dict[str, str] = {}
        while found := re.match(r"--([\w-]+)=(\S+)\s+", rest):
            options[found[1]] = found[2]
            rest = rest[found.end() :]
        match instruction:
            case "RUN" if options.keys() <= {"mount"}:
                target = options.get("mount", "").removeprefix("type=cache,target=")
                if target and not target.startswith("/"):
                    raise NotImplementedError(f"--mount={target}")
                binds = {target: self.caches[target]} if target in self.caches else {}
                subprocess.run(image.command(["/bin/sh", "-c", rest], binds), check=True)
            case "COPY" if options.keys() <= {"from", "chmod"}:
                self._copy(image, options, *rest.split())
            case "ENV":
                for pair in shlex.split(rest):
                    name, value = pair.split("=", 1)
                    image.env[name] = value
            case "WORKDIR":
                image.path(rest).mkdir(parents=True, exist_ok=True)
                image.workdir = str(Path(image.workdir, rest))
            case "USER":
                image.user = rest
            case "ENTRYPOINT":
                image.entrypoint = json.loads(rest)
            case "HEALTHCHECK":
                image.health_check = json.loads(rest.removeprefix("CMD"))
            case "EXPOSE":
                pass
            case _:
                raise NotImplementedError(f"{instruction} {options} {rest}")

    def _copy(self, image: Image, options: dict[str, str], source: str, target: str) -> None:
        origin = self.build(options["from"]).root if "from" in options else self.context
        path = origin / source.lstrip("/")
        if path.is_dir():
            shutil.copytree(path, image.path(target), dirs_exist_ok=True)
        else:
            shutil.copy2(path, image.path(target))
        if "chmod" in options:
            image.path(target).chmod(int(options["chmod"], 8))
