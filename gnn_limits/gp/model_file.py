"""A fitted GP on disk.

Format 2 is a NumPy ``.npz`` without pickles. ``header`` is JSON with ``format``, ``options``,
``hyperparameters``, ``classes``, ``class_names``, ``calibration``, ``dtype``, ``layerwise`` and the
``graph``'s fingerprint. ``train`` and ``y`` are the training nodes and their targets, and
``inducing`` is empty for an exact model. The graph itself is not stored.

Format 1 is an exact model in float64, with numbers for class names.
"""

import hashlib
import json
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.checks import check_format
from gnn_limits.files import atomic
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Fitted, Hyperparameters, Targets
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.prediction import Calibration
from gnn_limits.gp.source import layer_variances
from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.sparse import Sparse

FORMAT = 2


def fingerprint(graph: Graph) -> str:
    """A hash of features and edges that does not depend on how they are stored or ordered."""
    x, digest = graph.features.x, hashlib.sha256()
    for matrix in (
        x.csr if isinstance(x, Sparse) else x.detach().cpu().numpy(),
        graph.topology.weights,
    ):
        digest.update(repr(tuple(map(int, matrix.shape))).encode())
        for start in range(0, matrix.shape[0], 2**16):
            rows = sp.csr_array(matrix[start : start + 2**16], dtype=np.float32, copy=True)
            rows.eliminate_zeros()
            rows.sort_indices()
            for part, dtype in ((rows.indptr, "<i8"), (rows.indices, "<i8"), (rows.data, "<f4")):
                digest.update(part.astype(dtype).tobytes())
    return digest.hexdigest()


def write_model(
    path: Path, state: Fitted, graph: Graph, options: dict[str, Any], class_names: list[str]
) -> None:
    """``graph`` is the one that the user gave, before any scaling of its features."""
    variances = list(map(layer_variances, state.found.layers))
    header = {
        "format": FORMAT,
        "options": options,
        "hyperparameters": vars(state.found) | {"layers": variances},
        "classes": state.targets.classes,
        "class_names": class_names,
        "calibration": state.calibration,
        "dtype": str(state.graph.features.like.dtype).removeprefix("torch."),
        "layerwise": getattr(state, "layerwise", False),
        "graph": fingerprint(graph),
    }
    text, inducing = (
        json.dumps(header, allow_nan=False),
        getattr(state, "inducing", state.train[:0]),
    )
    with atomic(path) as temporary, temporary.open("wb") as file:
        y = state.targets.y.numpy()
        np.savez_compressed(file, header=np.array(text), train=state.train, y=y, inducing=inducing)


class StoredModel:
    """A model file of any format, read as the newest."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no model at {path}. Check the path.")
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                header = dict(json.loads(str(stored["header"])))
                self.train, self.y, self.inducing = (
                    stored["train"],
                    stored["y"],
                    stored.get("inducing", []),
                )
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{path} is cut short, damaged or no gnn_limits model. Fit and save it again."
            ) from error
        check_format("model", header.get("format"), FORMAT)
        header.setdefault("class_names", list(map(str, range(header["classes"]))))
        self.path, self.header = path, header
        self.dtype = torch.float32 if header.get("dtype") == "float32" else torch.float64

    def check(self, graph: Graph) -> None:
        if fingerprint(graph) != self.header["graph"]:
            raise ValueError(
                f"{self.path} was fitted on another graph: the features or the edges differ. Load "
                "it with that graph, or fit again. In Python, predict(data=new) then takes another."
            )

    def fitted(
        self, graph: Graph, layers: tuple[Any, ...], max_memory: float | str | None
    ) -> Fitted:
        header = self.header
        pairs = zip(layers, header["hyperparameters"]["layers"], strict=True)
        learnt = tuple(replace(layer, **values) if values else layer for layer, values in pairs)
        found = Hyperparameters(**header["hyperparameters"] | {"layers": learnt})
        targets = Targets(torch.from_numpy(self.y), header["classes"])
        common = graph, header["options"]["kind"], found, self.train, targets, max_memory
        calibration = header["calibration"] and Calibration(*header["calibration"])
        if len(self.inducing):
            return LowRank(*common, self.inducing, header["layerwise"], calibration=calibration)
        return Exact(*common, calibration=calibration)
