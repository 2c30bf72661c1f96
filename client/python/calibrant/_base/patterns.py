"""Choosing a model's modules and a graph's tensors by name.

These are the framework's names, among which `x` and `x:0` differ. The service's own are matched by
`_native.matches`.
"""

import fnmatch
from collections.abc import Iterable


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `name` is one of the patterns, or fits one as a file name would in a shell."""
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
