"""``gnn-limits examples``, and the configs and example files that come with the package."""

import shutil
from pathlib import Path

from gnn_limits.cli.options import Parser
from gnn_limits.runtime.files import atomic, prepare_folder
from gnn_limits.runtime.progress import say

_FOLDERS = "configs/", "docs/example/"


def _shipped() -> dict[str, Path]:
    """The shipped files, by their paths in a clone. A wheel holds them inside the package."""
    package = Path(__file__).parents[1]
    root = package / "shipped" if (package / "shipped").is_dir() else package.parent
    files = (path for folder in _FOLDERS for path in sorted((root / folder).rglob("*.*")))
    return {path.relative_to(root).as_posix(): path for path in files}


def with_shipped_files(words: list[str]) -> list[str]:
    """A command line in which the package's own copy stands for a shipped file that is not here."""
    shipped = _shipped()

    def found(word: str) -> str:
        flag, equals, value = word.rpartition("=")
        name = Path(value).as_posix()
        if name not in shipped or Path(name).exists():
            return word
        say(f"Using the {name} that comes with gnn_limits.")
        return f"{flag}{equals}{shipped[name]}"

    return [found(word) for word in words]


def run(command: str, arguments: list[str]) -> None:
    parser = Parser(
        prog=f"gnn-limits {command}",
        description="Copy configs/ and docs/example/ to where you can read and edit them. A file "
        "that is already there is left as it is.",
    )
    parser.add_argument("--out", type=str, default=".", help="the folder to copy them into")
    prepare_folder(out := Path(parser.parse_args(arguments).out))
    shipped = _shipped()
    missing = [name for name in shipped if not (out / name).exists()]
    for name in missing:
        with atomic(out / name) as temporary:
            shutil.copyfile(shipped[name], temporary)
    folders = " and ".join(str(out / folder) for folder in _FOLDERS)
    kept = len(shipped) - len(missing)
    print(
        f"Wrote {len(missing)} files to {folders}." + f" Kept {kept} that were there." * (kept > 0)
    )
