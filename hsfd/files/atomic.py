"""Replacing a file so that the old one stays whole until the new one is."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def destination(path: str | os.PathLike[str]) -> Path:
    """Return the file that writing to `path` would make or replace, if that is possible."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Give a file name, not a folder", str(target))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Cannot replace what is not a regular file", str(target))
    for place in (target.parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(errno.EACCES, "No permission to write", str(place))
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    target = destination(path)
    # A folder, so that a task that outlives an interrupt cannot make the draft anew.
    with TemporaryDirectory(".part", ".hsfd-", target.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "draft.nc")
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
