"""Later tables, taken to be linked as those of a fitted model were."""

import warnings

from gnn_limits.reader.tables.links import Keys, Link
from gnn_limits.reader.tables.sources import Sources
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.linkage import Lost, NodeType, Reference
from gnn_limits.schema.schema import Schema


def as_for_the_model(sources: Sources, like: Schema) -> tuple[Keys, list[Link]]:
    """The model's keys and links. ``sources`` gets the model's tables, names and order."""
    assert like.linkage
    kinds = [kind for kind in like.linkage.types if kind.key is not None]
    first, *others = sources.tables
    names = {kinds[0].name: first}
    for kind in sorted(kinds[1:], key=lambda kind: sources.search(kind.name) is None):
        names[kind.name] = _stands_for(kind, like, sources, others)
        others.remove(names[kind.name])
    tables = sources.tables = {kind.name: sources.tables[names[kind.name]] for kind in kinds}
    keys: Keys = {
        kind.name: tables[kind.name].find(kind.key, "the model's ids") if kind.key else None
        for kind in kinds
    }
    links = []
    for own in like.linkage.references:
        if own.target < len(kinds):
            source, target = kinds[own.source].name, kinds[own.target].name
            column = tables[source].find(own.columns[0], "the model's links")
            links.append(
                Link(source, column, target, tables[target].find(own.key, "the model's links"))
            )
    return keys, links


def warn_of_unknown(reference: Reference, lost: Lost, like: Schema) -> None:
    """Warn of the keys that neither the later tables nor the model have."""
    assert like.linkage
    target = like.linkage.types[reference.target]
    is_unknown = places_of(lost.ids, target.ids if reference.target else like.nodes) < 0
    if unknown := list(dict.fromkeys(lost.ids[is_unknown])):
        warnings.warn(
            f"{reference.name} has {listing(unknown)}, which is not in {target.name}. Rows whose "
            f"reference is not followed: {is_unknown.sum():,}.",
            stacklevel=1,
        )


def _stands_for(kind: NodeType, like: Schema, sources: Sources, others: list[str]) -> str:
    """The table with the name of the model's, or else the only one with its columns."""
    assert like.linkage
    if (name := sources.search(kind.name)) in others:
        return str(name)
    place = [own.name for own in like.linkage.types].index(kind.name)
    needed = [column.name for column in like.linkage.own_columns(like.columns)[place]]
    needed += [c for own in like.linkage.references if own.source == place for c in own.columns]
    needed += [kind.key] if kind.key else []
    found = [
        own for own in others if all(sources.tables[own].search(c) is not None for c in needed)
    ]
    if len(found) != 1:
        raise ValueError(
            f"The model needs the table {kind.name!r}. Pass it with --table, under that name."
        )
    return found[0]
