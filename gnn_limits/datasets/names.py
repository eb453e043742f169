"""The names of the data sets, which a command checks before it imports their readers."""

import re

from gnn_limits.runtime.checks import check_choice

GRAPHS = (
    *("KarateClub", "Cora", "CiteSeer", "PubMed", "Wiki", "Chameleon", "Squirrel", "Crocodile"),
    *("Cornell", "Texas", "Wisconsin", "Facebook", "Physics", "Photo", "Minesweeper", "Tolokers"),
    *("Chameleon-filtered", "Squirrel-filtered", "BlockModel"),
)
SETS = ("MUTAG", "PTC_MR", "PROTEINS", "IMDB-BINARY", "NCI1")
_ALIASES = {"karate": "karateclub", "amazonphoto": "photo"}


def resolved(name: str) -> tuple[str, str]:
    """A data set's key and what follows a colon, such as ``("tu", "MUTAG")``. Else an error."""
    key, _, detail = _key(name).partition(":")
    sets = {_key(own): own for own in SETS}
    if key in sets or (key == "tu" and re.fullmatch(r"tu:[\w-]+", name, re.IGNORECASE)):
        return "tu", sets.get(detail or key, name[3:])
    key = _ALIASES.get(key, key)
    if not (key == "blockmodel" and detail.isdigit()):
        check_choice("data set", name if detail else key, [*map(_key, GRAPHS), *sets])
    return key, detail


def _key(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
