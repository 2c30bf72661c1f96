"""Choosing modules and tensors by name."""

import fnmatch
from collections.abc import Iterable


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `name` is one of the patterns, or fits one as a file name would in a shell."""
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
