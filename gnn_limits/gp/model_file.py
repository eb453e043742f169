"""A fitted GP on disk.

Format 6 is a NumPy ``.npz`` without pickles. ``header`` is JSON with ``format``, ``options``,
``hyperparameters``, ``classes``, ``class_names``, ``calibration``, ``tails``, ``logarithm``,
``dtype``, ``layerwise`` and the ``graph``'s fingerprint. ``hyperparameters`` has the fields of
``Hyperparameters``, where ``layers`` pairs the path of each variance with its value. ``train`` and
``y`` are the training nodes and their targets as they are modelled, and ``inducing`` is empty for
an exact model. ``conformity`` has the scores of ``Conformity``, unless the model came from an older
format. ``roles`` is the UTF-8 of the JSON of ``Roles``, with the ids and the columns. The
graph is ``edges_*`` and ``x`` or ``x_*``, where ``*`` stands for the parts of a CSR matrix. If its
edges have types, ``typed_*`` has the fields of ``TypedEdges``. For a set of graphs it is their
disjoint union, ``starts`` is that of ``GraphSet``, and the header's ``unit`` is "graph".

Format 5 has no types, and no sets.
Format 4 also has no graph, ``roles`` or ``conformity``. Its header has ``taken_in``: under ``val``
and ``test``, the nodes of that part that are training nodes too.
Format 3 also has no ``tails``, ``logarithm`` or ``taken_in``, and no ``rate_power``.
Format 2 also has no weights, and its ``layers`` is a mapping of variances for each layer in turn.
Format 1 is also always exact and in float64, with numbers for class names.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.calibration import Calibration
from gnn_limits.gp.conformal import Conformity
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Fitted, Hyperparameters
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.tails import Tails
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph, checked_device, node_ids
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.typed_edges import TypedEdges
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.checks import check_format, check_number
from gnn_limits.runtime.files import atomic

FORMAT = 6
WITH_GRAPH = 5  # the first format that stores it
_UNREADABLE = LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error


def write_model(
    path: Path, state: Fitted, graph: Graph | GraphSet, roles: Roles, own: dict[str, Any]
) -> None:
    """``graph`` is the user's, unscaled. ``own`` is ``NodeGP``'s part of the header."""
    header = {
        "format": FORMAT,
        "unit": state.kernel.unit,
        **own,
        "hyperparameters": vars(state.values)
        | {"layers": list(state.values.layers.variances().items())},
        "classes": state.targets.classes,
        "calibration": state.calibration,
        "tails": [] if state.tails.is_gaussian else state.tails,
        "dtype": str(state.kernel.like.dtype).removeprefix("torch."),
        "layerwise": getattr(state, "layerwise", False),
        "graph": graph.fingerprint(),
    }
    arrays: dict[str, Any] = {
        "header": np.array(json.dumps(header, allow_nan=False)),
        "roles": np.frombuffer(json.dumps(roles.described(), allow_nan=False).encode(), np.uint8),
        "train": state.train,
        "y": state.targets.y.numpy(),
        "inducing": getattr(state, "inducing", state.train[:0]),
        **({"conformity": state.conformity.scores.numpy()} if state.conformity else {}),
        **_graph_arrays(graph),
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def _graph_arrays(graph: Graph | GraphSet) -> dict[str, np.ndarray]:
    if isinstance(graph, GraphSet):
        return _graph_arrays(graph.union) | {"starts": graph.starts}
    x, typed = graph.features.as_matrix(), graph.topology.typed
    arrays = _csr_arrays("edges", graph.topology.weights)
    arrays |= {"x": _compact(x)} if isinstance(x, np.ndarray) else _csr_arrays("x", x)
    if typed:
        arrays |= {f"typed_{name}": _compact(part.numpy()) for name, part in vars(typed).items()}
    return arrays


def _csr_arrays(name: str, matrix: sp.csr_array) -> dict[str, np.ndarray]:
    parts = {"data": _compact(matrix.data), "shape": np.array(matrix.shape)}
    parts |= {"indices": _compact(matrix.indices), "indptr": _compact(matrix.indptr)}
    return {f"{name}_{part}": array for part, array in parts.items()}


def _compact(array: np.ndarray) -> np.ndarray:
    """In 32 bits, if that loses nothing."""
    with np.errstate(over="ignore"):
        smaller = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return smaller if np.array_equal(smaller, array) else array


@contextmanager
def readable(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn what goes wrong with a damaged or an edited file into an error that names it."""
    errors += _UNREADABLE
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{path} is cut short, damaged, edited or no gnn_limits model ({error!r:.100}). Fit "
            "and save it again."
        ) from error


def stored_header(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}. Check the path.")
    with readable(path, ValueError), path.open("rb") as file, np.load(file) as stored:
        header = dict(json.loads(str(stored["header"])))
    check_format("model", header.get("format"), FORMAT)
    return header


def unit_of(header: dict[str, Any]) -> str:
    """What the model predicts: a "node" or a "graph"."""
    return str(header.get("unit", "node"))


class StoredModel:
    """A model file of any format, read as the newest."""

    def __init__(self, path: Path) -> None:
        self.path, self.header = path, stored_header(path)
        header = self.header
        with readable(path, ValueError), np.load(path, allow_pickle=False) as stored:
            self.arrays = dict(stored)
            header.setdefault("class_names", list(map(str, range(header["classes"]))))
            if header["format"] < 3:
                values = header["hyperparameters"]
                layers = enumerate(values["layers"])
                variances = [((i, name), v) for i, own in layers for name, v in own.items()]
                values |= {"layers": variances, "weights": []}
        self.dtype = torch.float32 if header.get("dtype") == "float32" else torch.float64

    def graph(
        self, data: Data | None, device: torch.device | str
    ) -> tuple[Graph | GraphSet, Roles]:
        """What it was fitted on. An older format has to be given that as ``data``."""
        if self.header["format"] >= WITH_GRAPH:
            like = torch.empty(0, dtype=self.dtype, device=checked_device(device))
            with readable(self.path, ValueError):
                return self._own_graph(like), Roles.rebuilt(json.loads(bytes(self.arrays["roles"])))
        graph = None if data is None else Graph.read(data, self.dtype, device)
        if graph is None or graph.fingerprint() != self.header["graph"]:
            problem = "Pass that graph" if graph is None else "These features or edges differ"
            raise ValueError(
                f"{self.path} is from an earlier release, and opens only on the graph that it was "
                f"fitted on. {problem}. Saved again from there, it will take another graph."
            )
        return graph, self._older_roles(data)

    def _own_graph(self, like: torch.Tensor) -> Graph | GraphSet:
        dense = self.arrays.get("x")
        x = Sparse(self._csr("x")) if dense is None else torch.from_numpy(dense).to(like)
        nodes = Graph(
            Features(x, like), Topology(self._csr("edges"), typed=self._typed(x.shape[0]))
        )
        graph = GraphSet(nodes, self.arrays["starts"]) if "starts" in self.arrays else nodes
        if graph.fingerprint() != self.header["graph"]:
            raise ValueError("its graph is not the one that was saved")
        return graph

    def _typed(self, nodes: int) -> TypedEdges | None:
        if "typed_types" not in self.arrays:
            return None
        pairs, weights, types = (
            torch.from_numpy(self.arrays[f"typed_{part}"]) for part in ("pairs", "weights", "types")
        )
        return TypedEdges.read(pairs, weights, types, nodes)

    def _csr(self, name: str) -> sp.csr_array:
        data, indices, starts, shape = (
            self.arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr", "shape")
        )
        matrix = sp.csr_array((data.astype(float), indices, starts), tuple(shape))
        matrix.check_format()  # SciPy trusts stored indices
        return matrix

    def _older_roles(self, data: Data) -> Roles:
        """The stored training nodes. Any other node is taken to have played its present part."""
        roles, everyone = Roles.of(data), np.arange(data.num_nodes)
        train = np.isin(everyone, self.arrays["train"])
        held_out = {
            part: (getattr(roles, part) & ~train) | np.isin(everyone, taken_in)
            for part, taken_in in self.header.get("taken_in", {"val": [], "test": []}).items()
        }
        classes = list(dict.fromkeys([*self.header["class_names"], *roles.names.classes]))
        return replace(roles, names=replace(roles.names, classes=classes), train=train, **held_out)

    def fitted(self, kernel: LimitKernel) -> Fitted:
        """The stored GP, given its architecture's kernel."""
        with readable(self.path, ValueError, RuntimeError):
            return self._fitted(kernel)

    def _fitted(self, kernel: LimitKernel) -> Fitted:
        header, stored, arrays = self.header, self.header["hyperparameters"], self.arrays
        for name in ("scale", "noise"):
            check_number(name, stored[name], positive=True)
        variances = {tuple(path): value for path, value in stored["layers"]}
        values = Hyperparameters(**stored | {"layers": kernel.layers.with_values(variances)})
        train, inducing = (
            node_ids(arrays.get(k, []), len(kernel.graph)) for k in ("train", "inducing")
        )
        targets = Targets(torch.from_numpy(arrays["y"]), header["classes"])
        if len(targets.y) != len(train) or not targets.standard.isfinite().all():
            raise ValueError("its labels do not fit its training nodes")
        if header["classes"] not in (0, len(header["class_names"])):
            raise ValueError("its classes do not fit their names")
        calibrated: dict[str, Any] = {
            "calibration": Calibration(*map(float, header["calibration"]))
            if header["classes"]
            else None,
            "tails": Tails(*map(float, header.get("tails", []))),
        }
        if "conformity" in arrays:
            calibrated["conformity"] = Conformity(torch.from_numpy(arrays["conformity"]))
        if len(inducing):
            return LowRank(
                kernel, values, train, targets, inducing, header["layerwise"], **calibrated
            )
        return Exact(kernel, values, train, targets, **calibrated)
