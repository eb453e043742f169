"""Which kind of data a command's options describe, and which of them do not go together."""

from collections.abc import Collection

_FOR_TABLES = {"table", "join"}
_FOR_SETS = {"graphs", "smiles", "graph_id", "columns"}
_FOR_ONE_GRAPH = {"features", "sparsify", "sparsifier", "unit_weights", "keep_connected"}


def are_linked_tables(options: Collection[str]) -> bool:
    """Whether ``nodes`` come without edges or graphs. Options of the other kind are refused."""
    if "nodes" not in options or ({"edges", *_FOR_SETS} - {"columns"}).intersection(options):
        _refuse(
            _FOR_TABLES,
            options,
            "goes with --nodes, and without --edges or --graphs. An edge list can be one more "
            "--table, whose two columns refer to others.",
        )
        return False
    _refuse(_FOR_ONE_GRAPH, options, "needs --edges. Pass them, or leave it out.")
    return True


def are_a_set(options: Collection[str], dataset: str | None, like_a_set: bool = False) -> bool:
    """Whether they describe the user's own set of graphs. Those for one graph are then refused."""
    if not (_FOR_SETS.intersection(options) or (like_a_set and dataset is None)):
        return False
    if dataset is not None:
        raise ValueError("--data takes none of the options for your own set. Leave them out.")
    _refuse(_FOR_ONE_GRAPH, options, "is not for sets of graphs. Leave it out.")
    return True


def _refuse(foreign: set[str], options: Collection[str], reason: str) -> None:
    if given := foreign.intersection(options):
        raise ValueError(f"--{min(given).replace('_', '-')} {reason}")
