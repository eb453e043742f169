"""What ``gnn-limits gp`` has to tell of single graphs in a set."""

import numpy as np
from torch_geometric.data import Data

from gnn_limits.gp.graph_model import GraphGP
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.set_contents import graph_hashes, unseen_in_words
from gnn_limits.runtime.text import listing
from gnn_limits.workflows.gp.columns import Columns
from gnn_limits.workflows.gp.runs import Outcome

_REPEAT = "the model has a label for this graph"


def with_notes(outcome: Outcome) -> Outcome:
    """With a note for each graph, and a remark on each kind of note. Nodes get none."""
    gp, data = outcome.gp, outcome.given
    if not isinstance(gp, GraphGP):
        return outcome
    novel = gp._unseen(gp._located(None, None if outcome.is_own_graph else data))
    notes = [f"no training graph has {listing(each)}" if each else "" for each in novel]
    remarks = list(outcome.remarks)
    if remark := unseen_in_words(novel):
        remarks.append(f"{remark} See the column note.")
    if outcome.is_own_graph and (count := _repeated_labels(gp, data)):
        remarks.append(
            f"Labelled graphs that repeat an earlier one: {count:,}. A graph that is scored with "
            "its twin's label in training flatters the score. Keep twins together with --split."
        )
    if not outcome.is_own_graph and (repeats := _among_the_labelled(gp, data)).any():
        notes = [_REPEAT if is_repeat else n for n, is_repeat in zip(notes, repeats, strict=True)]
        remarks.append(
            f"The model has labels for {repeats.sum():,} of these graphs, and their predictions "
            "use them. That flatters any score."
        )
    if "left_out" in data and (count := len(data.left_out.rows)):
        remarks.append(
            f"Rows that give no graph, and so no prediction: {count:,}. See the column note."
        )
    return outcome._replace(notes=notes, remarks=remarks)


def _repeated_labels(gp: GraphGP, data: Data) -> int:
    """How many labelled graphs of the model's own set look to it like an earlier one."""
    hashes = graph_hashes(gp._graph)[np.asarray(Roles.of(data).labelled)]
    return len(hashes) - len(np.unique(hashes))


def _among_the_labelled(gp: GraphGP, data: Data) -> np.ndarray:
    """Whether each graph is one of the model's training graphs, under whatever id."""
    labelled = graph_hashes(gp._graph)[gp.training_nodes.numpy()]
    return np.isin(graph_hashes(gp._read(data, gp._reads_types)), labelled)


def with_rows_left_out(table: Columns, data: Data) -> Columns:
    """With a row, in its old place, for each that gave no graph. It has only an id and a note."""
    if "left_out" not in data:
        return table
    rows, cells = data.left_out.rows, {"id": data.left_out.ids, "note": data.left_out.reasons}
    places = np.array(rows, int) - np.arange(len(rows))
    return {
        name: np.insert(np.array(column.tolist(), object), places, cells.get(name, ""))
        for name, column in table.items()
    }
