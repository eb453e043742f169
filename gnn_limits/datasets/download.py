"""Fetching the raw files of a data set."""

import functools
import hashlib
import shutil
import tempfile
import tomllib
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from gnn_limits.runtime.files import atomic
from gnn_limits.runtime.progress import say

_TIMEOUT_SECONDS = 30
# A busy host is asked again, for about 15 seconds. Without any host, there is no waiting.
_RETRY = Retry(
    4, connect=0, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1, retry_after_max=60
)


class Remote(NamedTuple):
    """A file's address, and its git hash if its host keeps versions."""

    url: str
    git_hash: str | None = None


@functools.cache
def _pinned() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("pinned.toml").read_text())


def on_github(repository: str, path: str) -> Remote:
    """A file at the commit that ``pinned.toml`` names."""
    files = _pinned()[repository]
    url = f"https://raw.githubusercontent.com/{repository}/{files['commit']}/{path}"
    return Remote(url, files[path])


def ensure_files(folder: Path, remotes: dict[str, Remote], optional: Collection[str] = ()) -> None:
    """Download those of the named files that ``folder`` lacks.

    Files that share a remote are members of the zip archive there, as ``optional`` ones may be.
    """
    for remote in dict.fromkeys(remotes[name] for name in remotes if not (folder / name).is_file()):
        names = [name for name in remotes if remotes[name] == remote]
        try:
            _fetch(remote, folder, names, optional)
        except (OSError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            missing = ", ".join(name for name in remotes if not (folder / name).is_file())
            raise FileNotFoundError(
                f"Could not download {remote.url} ({error}). Put {missing} in {folder}, or point "
                "--root or GNN_LIMITS_DATA at a folder that has this data set."
            ) from error


def _fetch(remote: Remote, folder: Path, names: list[str], optional: Collection[str]) -> None:
    with tempfile.TemporaryFile() as body, requests.Session() as session:
        session.mount(remote.url, HTTPAdapter(max_retries=_RETRY))
        with session.get(remote.url, timeout=_TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            unchecked = "" if remote.git_hash else " (no hash is known for it, so none is checked)"
            say(f"Downloading {remote.url}{unchecked}")
            body.writelines(response.iter_content(2**20))
        if remote.git_hash and (found := _git_hash(body)) != remote.git_hash:
            raise OSError(f"its hash is {found}, and should be {remote.git_hash}")
        body.seek(0)
        archive = zipfile.ZipFile(body) if len(names) > 1 else None
        if archive and (damaged := archive.testzip()):  # before any member is written
            raise OSError(f"{damaged} in it is damaged")
        members = {PurePosixPath(m).name: m for m in archive.namelist()} if archive else {}
        for name in [*(name for name in optional if name in members), *names]:
            with atomic(folder / name) as temporary, temporary.open("wb") as out:
                shutil.copyfileobj(archive.open(members[name]) if archive else body, out)


def _git_hash(file: IO[bytes]) -> str:
    file.seek(0)
    content = file.read()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
