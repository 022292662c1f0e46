"""The ways to name many inputs at once: globs, ranges in braces, and list files."""

import itertools
import re
from collections.abc import Callable, Iterator

from oop_dist.sources import file_kinds
from oop_dist.storage import urls
from oop_kernels.errors import UsageError

_MAX_BRACE_EXPANSION = 1_000_000


def folder_of(pattern: str) -> str:
    """The folder that comes before a glob's first wildcard."""
    return urls.parent(re.split(r"[*?[]", pattern)[0])


def glob_test(pattern: str) -> Callable[[str], object]:
    """A test of relative paths. As in a shell, a folder that matches brings everything in it."""
    from fsspec.utils import glob_translate

    try:
        expression = glob_translate(pattern)
    except ValueError:
        raise UsageError(f"In {pattern}, ** must stand alone between slashes.") from None
    return re.compile(re.sub(r"\\[Zz]$", r"(?:/|\\Z)", expression)).match


def expand_braces(pattern: str) -> list[str]:
    from braceexpand import braceexpand

    too_many = UsageError(f"{pattern} stands for more than {_MAX_BRACE_EXPANSION:,} names; name their folder instead.")
    if any(abs(int(b) - int(a)) > _MAX_BRACE_EXPANSION for a, b in re.findall(r"\{-?(\d+)\.\.-?(\d+)", pattern)):
        raise too_many
    try:
        expanded = list(itertools.islice(braceexpand(pattern, escape=False), _MAX_BRACE_EXPANSION + 1))
    except ValueError:  # unbalanced
        return [pattern]
    if len(expanded) > _MAX_BRACE_EXPANSION:
        raise too_many
    return expanded


def not_utf8(url: str) -> UsageError:
    return UsageError(f"{url} is not UTF-8 text; save the list as UTF-8.")


def lines_of_list(url: str, content: bytes) -> Iterator[str]:
    # Undecodable bytes are kept, as they are in file names.
    text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise not_utf8(url)
    for line in re.split(r"[\r\n]+", text):
        if (line := line.strip()) and (not line.startswith("#") or (file_kinds.is_image(line) and line[1] != " ")):
            yield line[1:-1] if line[0] == line[-1] == '"' else line
