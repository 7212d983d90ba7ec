"""Keeps small files in memory, and writes many of them in a row.

Going to the kernel between two sessions drives the exporter out of the CPU's cache.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from herma.base.files import Batch

HELD_BYTES = 1024 * 1024


class Spool:
    """Takes one file after another: `begin`, `write`, `finish`. They reach the batch in that order.

    Leaving the `with` block hands over every finished file, even after an error.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._finished: list[tuple[Path, list[bytes]]] = []
        self._size = 0
        self._open = ExitStack()
        self._stream: BinaryIO | None = None

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)
        self._hand_over()

    def begin(self, path: Path) -> None:
        self._path = path
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> None:
        """The file that fills the spool is streamed from then on."""
        if self._stream:
            self._stream.write(piece)
            return
        self._pieces.append(bytes(piece))
        self._size += len(piece)
        if self._size > HELD_BYTES:
            self._hand_over()
            self._stream = self._open.enter_context(self._batch.file(self._path))
            self._stream.writelines(self._pieces)

    def finish(self) -> None:
        if self._stream:
            self._stream = None
            self._open.close()
        else:
            self._finished.append((self._path, self._pieces))

    def _hand_over(self) -> None:
        finished, self._finished, self._size = self._finished, [], 0
        for path, pieces in finished:
            with self._batch.file(path) as stream:
                stream.writelines(pieces)
