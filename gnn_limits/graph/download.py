"""Fetching the raw files of a data set."""

import http.client
import shutil
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from gnn_limits.files import atomic

_TIMEOUT_SECONDS = 30


def ensure_files(folder: Path, urls: dict[str, str], optional: Collection[str] = ()) -> None:
    """Download those of the named files that ``folder`` lacks.

    Files that share a URL are members of the zip archive there, as ``optional`` ones may be.
    """
    for url in dict.fromkeys(urls[name] for name in urls if not (folder / name).is_file()):
        names = [name for name in urls if urls[name] == url]
        try:
            _fetch(url, folder, names, optional)
        except (OSError, KeyError, http.client.HTTPException, zipfile.BadZipFile) as error:
            missing = ", ".join(name for name in urls if not (folder / name).is_file())
            raise FileNotFoundError(
                f"Could not download {url} ({error}). Put {missing} in {folder}, or point --root "
                "or GNN_LIMITS_DATA at a folder that has this data set."
            ) from error


def _fetch(url: str, folder: Path, names: list[str], optional: Collection[str]) -> None:
    with tempfile.TemporaryFile() as body:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            print(f"Downloading {url}", file=sys.stderr)
            shutil.copyfileobj(response, body)
            if getattr(response, "length", None):
                raise OSError(f"the connection closed {response.length} bytes early")
        body.seek(0)
        archive = zipfile.ZipFile(body) if len(names) > 1 else None
        members = {PurePosixPath(m).name: m for m in archive.namelist()} if archive else {}
        for name in [*(name for name in optional if name in members), *names]:
            with atomic(folder / name) as temporary, temporary.open("wb") as out:
                shutil.copyfileobj(archive.open(members[name]) if archive else body, out)
