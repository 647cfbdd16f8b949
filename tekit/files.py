"""Replace a file in one step, so that a full disk or an interrupt cannot spoil the one that was there."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path

from tekit.errors import ArgumentError

File = str | os.PathLike[str]


def write_atomically(path: File, text: str) -> None:
    """Make `text`, in UTF-8, the whole content of a file. If that fails, the file stays as it was."""
    file = Path(path).expanduser()
    try:
        if file.exists() and not file.is_file():  # a pipe or a terminal has no content to lose
            file.write_bytes(text.encode())
        else:
            _replace(file.resolve(), text.encode())
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}.") from None


def _replace(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # a network drive may report a full disk only now
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
