"""A command's output folder, in which it replaces only what an earlier command wrote.

The folder's hidden record has a ``format``, and under ``files`` the SHA-256 of each such file.
"""

import errno
import hashlib
import json
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gnn_limits.runtime.checks import check_format
from gnn_limits.runtime.files import parsing, prepare_folder, staging_prefix, write_json
from gnn_limits.runtime.text import listing

_RECORD, _FORMAT = ".gnn-limits.json", 1


@dataclass(frozen=True)
class ResultFolder:
    """The folder ``path``, and the ``names`` of the files that a command may write or delete.

    Attributes:
        inputs: The files that the command reads.
    """

    path: Path
    names: Sequence[str]
    inputs: Sequence[Path] = ()

    def check(self) -> None:
        """Refuse the folder if a result would replace an input, or a file of the user's own."""
        for name in self.names:
            if self.holds(name, self.inputs):
                raise ValueError(
                    f"{self.path / name} is an input, and a result would replace it. Choose "
                    "another --out, or rename the file."
                )
        recorded, found = self._recorded(), self._digests(self.path)
        if own := [name for name in found if found[name] != recorded.get(name)]:
            raise ValueError(
                f"The results would replace {listing(own)} in {self.path}, which gnn-limits has no "
                "record of writing, or which changed since. Move or delete that, or choose another "
                "--out."
            )

    def prepare(self) -> None:
        """Check and create the folder, so that a bad one fails before the work and not after it."""
        self.check()
        prepare_folder(self.path)

    def holds(self, name: str, files: Iterable[Path]) -> bool:
        """Whether the file of this name is one of ``files``, by whatever path or link."""
        own = self.path / name
        return own.exists() and any(file.exists() and file.samefile(own) for file in files)

    def adopt(self) -> None:
        """Take the files in a folder that has no record for the results of an earlier command."""
        if not (self.path / _RECORD).exists():
            self._record(self._digests(self.path))

    @contextmanager
    def replacing(self, keep: Collection[str] = ()) -> Iterator[Path]:
        """Yield a temporary folder, whose files replace all earlier results once all are written.

        An earlier result that is not written again is deleted, unless ``keep`` names it.
        """
        prepare_folder(self.path)
        try:
            with tempfile.TemporaryDirectory(prefix=staging_prefix(), dir=self.path) as staging:
                yield Path(staging)
                self.check()  # the user may have saved a file in the meantime
                if written := self._digests(Path(staging)):
                    self._record(self._recorded() | written)
                for name in self.names:
                    if name in written:
                        Path(staging, name).replace(self.path / name)
                    elif name not in keep:
                        (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                f"Cannot write in {self.path}: {error.strerror}. Earlier results there are "
                "unchanged. Free some space, or choose another output folder."
            ) from error

    def _digests(self, folder: Path) -> dict[str, str]:
        """The SHA-256 of each of ``names`` that ``folder`` has, and "" for what is no file."""
        return {name: _digest(folder / name) for name in self.names if (folder / name).exists()}

    def _recorded(self) -> dict[str, str]:
        if not (record := self.path / _RECORD).is_file():
            return {}
        with parsing(f"{record} is damaged", "Delete it, or choose another --out.", ValueError):
            stored = json.loads(record.read_bytes())
            check_format("record of results", stored["format"], _FORMAT)
            return dict(stored["files"])

    def _record(self, digests: dict[str, str]) -> None:
        write_json(self.path / _RECORD, {"format": _FORMAT, "files": digests})


def _digest(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
