"""Names that differ from each other, and as little as they can from what the person wrote.

k, k, k  become  k, k_1, k_2
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Names:
    """The names in use. A subclass for a language says how it spells a name, and which words it keeps for itself."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken: dict[str, tuple[str, int]] = {name: (name, 0) for name in taken}  # with their stems and suffixes
        self._next_suffix: dict[str, int] = {}

    def stem(self, wanted: str) -> str:
        """`wanted`, in letters that the language allows."""
        return wanted

    def escaped(self, name: str) -> str:
        """`name`, changed if the language keeps it for itself."""
        return name

    def fresh(self, wanted: str) -> str:
        """A name like `wanted` that is not in use. From now on it is."""
        stem = self.stem(wanted)
        suffix = self._next_suffix.get(stem, 0)
        while (name := self.escaped(f"{stem}_{suffix}" if suffix else stem)) in self._taken:
            suffix += 1
        self._taken[name] = stem, suffix
        self._next_suffix[stem] = suffix + 1
        return name

    def release(self, name: str) -> None:
        """Let a name be given again, as a loop's counter can be once its loop has ended."""
        stem, suffix = self._taken.pop(name)
        self._next_suffix[stem] = min(self._next_suffix[stem], suffix)

    @contextmanager
    def borrowed(self, wanted: str) -> Iterator[str]:
        """A fresh name, for the length of a block."""
        name = self.fresh(wanted)
        yield name
        self.release(name)
