"""What a saved GP makes of the graph that ``gnn-limits gp --load`` is given."""

from dataclasses import replace

import numpy as np
from torch_geometric.data import Data

from gnn_limits.gp.model import NodeGP
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.likeness import reappear, row_hashes
from gnn_limits.graph.roles import Roles


def is_its_own_graph(gp: NodeGP, data: Data) -> bool:
    """Whether ``data`` is the graph of ``gp``, perhaps grown. If that is unclear, an error asks."""
    changes = gp._changes(graph := gp._read(data, gp._reads_types), data)
    if isinstance(graph, Graph) and not changes.is_same_graph:
        earlier, later = (row_hashes(g.features.as_matrix(), rounds=3) for g in (gp._graph, graph))
        stays = (changes.places >= 0) & (earlier == later[changes.places])
        if reappear(earlier[~stays], np.delete(later, changes.places[stays])):
            raise ValueError(
                "These nodes have the features of the model's own, under other ids, as when a "
                "spreadsheet turns 007 into 7. Restore the ids. If they are other nodes, pass "
                "--graph other."
            )
    if changes.is_same_graph is None:
        shared = int((changes.places >= 0).sum())
        raise ValueError(
            f"This may or may not be the graph that the model was fitted on. It has {shared:,} of "
            f"the model's {len(changes.places):,} nodes, {changes.changed_nodes:,} of them with "
            f"other features, and {changes.kept_edges:,} of the "
            f"{changes.kept_edges + changes.cut_edges:,} edges between them. Pass --graph same if "
            "an id means the same node as before, or else --graph other."
        )
    return changes.is_same_graph


def under_the_models_split(gp: NodeGP, data: Data) -> tuple[Data, int]:
    """``data`` under the model's split, and the number of labels that only the model still has.

    A node keeps its part, and a newly labelled one trains. Only a split that the table itself
    states can put a node in another part, and none can take a label away from the model.
    """
    now = Roles.of(data)
    before, y = gp._roles.carried_to(now.names), data.y.clone()
    places = gp.names.places_in(now.names)[gp.training_nodes.numpy()]
    forgotten = np.flatnonzero(np.isin(places, np.flatnonzero(~now.labelled)))
    y[places[forgotten]] = gp._training_labels[forgotten].to(y).reshape(-1, *y.shape[1:])

    if now.names.split:
        train = before.train | now.train
        val, test = (
            np.where(before.train, getattr(before, part), getattr(now, part))
            for part in ("val", "test")
        )
    else:
        train = before.train | (now.labelled & ~before.labelled)
        val, test = before.val & now.labelled, before.test & now.labelled
    roles = replace(now, train=train, val=val, test=test)
    return roles.masking(data).update({"y": y}), len(forgotten)


def all_tested(data: Data) -> Data:
    """Another graph, in which the model has seen no label, so that all of them can score it."""
    roles = Roles.of(data)
    nobody = np.zeros_like(roles.labelled)
    return replace(roles, train=nobody, val=nobody, test=roles.labelled).masking(data)
