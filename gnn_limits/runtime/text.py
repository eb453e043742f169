"""Comparing and listing names as people type them."""

import re
import unicodedata
from collections.abc import Sequence

# As in age:int, vector:float[], personId:ID(Person) and :START_ID(Person).
_NEO4J_TYPE = r"(?<=.):(ID|int|long|short|byte|float|double|boolean|string)(\[\])?(\(.*\))?$"
_NEO4J_GROUP = r"(?<=[:_]ID)\(.*\)$"


def key(name: str) -> str:
    """A column's name without its letter case, its spacing, a comment's mark or Neo4j's type."""
    return re.sub(rf"{_NEO4J_TYPE}|{_NEO4J_GROUP}|^[#%:]|[\s_-]+", "", name).casefold()


def spelling(category: str) -> str:
    """A category without what differs between two people who type it."""
    return " ".join(unicodedata.normalize("NFKC", category).casefold().rstrip(".").split())


def listing(names: Sequence[str], most: int = 8) -> str:
    """The first of ``names`` with commas between, and how many more there are."""
    shown = [
        name if name.isprintable() and len(name) < 200 else repr(name[:40]) for name in names[:most]
    ]
    return ", ".join(shown) + f" and {len(names) - most:,} more" * (len(names) > most)
