"""Files for a folder that is not there yet, which one rename puts in place together."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from herma.base.files import Batch, Waiting, make_folder, sync_folder
from herma.base.partials import partial_in, sweep


class NewFolder(Batch):
    """Every path must be directly in `folder`. It spares each file two lookups and a rename."""

    def __init__(self, folder: Path, check: Callable[[Path], None]) -> None:
        super().__init__(check)
        self._folder = Path(os.path.realpath(folder))
        self._partial = partial_in(self._folder.parent)

    def __exit__(self, *error: object) -> None:
        try:
            self._place()
        finally:
            with suppress(OSError):
                self._partial.rmdir()
        if self.placed:
            sync_folder(self._folder)
            sync_folder(self._folder.parent)

    def _prepare(self, path: Path) -> Waiting:
        if not self._folders:
            try:
                make_folder(path.parent.parent)  # As it was typed, which may be through `..`.
                make_folder(self._partial)
            except OSError as error:
                error.filename = str(path.parent)
                raise
            sweep(self._folder.parent)
            self._folders.add(str(self._partial))
        return path, f"{self._partial}{os.sep}{path.name}", path

    def _move(self, waiting: list[Waiting]) -> None:
        if not waiting:
            return
        try:
            self._partial.rename(self._folder)
        except OSError:
            if not self._folder.is_dir():
                raise
            super()._move(waiting)  # Another program has made the folder meanwhile.
        else:
            self.placed += [path for path, _, _ in waiting]
