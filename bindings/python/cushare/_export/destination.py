"""Puts a file in place whole, or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import cushare


def check_destination(path: Path) -> None:
    """Finds the usual mistakes before any work is done."""
    if path.exists() and not path.is_file():
        raise cushare.InvalidArgumentError(f"`{path}` is not a regular file: name one, such as model.onnx")
    if not path.parent.is_dir():
        raise cushare.NotFoundError(f"there is no folder `{path.parent}` to write `{path.name}` in")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise cushare.InvalidArgumentError(f"the folder `{path.parent}` cannot be written to")


@contextlib.contextmanager
def staged(path: Path, contents: bytes) -> Iterator[Path]:
    """Writes a temporary file beside `path`. It takes the place of `path` if the block ends without an error."""
    # `tempfile` would make it readable by its owner alone, and a service often runs as another user.
    temporary = path.with_name(f".cushare-{secrets.token_hex(8)}.onnx")
    try:
        try:
            with temporary.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise cushare.InvalidArgumentError(f"`{path}` cannot be written: {error.strerror}") from error
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
