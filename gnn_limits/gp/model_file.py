"""A fitted GP on disk.

Format 1 is a NumPy ``.npz`` without pickles. ``header`` is JSON with ``format``, ``options``,
``hyperparameters``, ``classes``, ``calibration`` and the ``graph``'s fingerprint, and perhaps
``class_names``. ``train`` and ``y`` are the training nodes and their targets. The graph itself is
not stored.
"""

import hashlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnn_limits.checks import check_format
from gnn_limits.files import atomic
from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.sparse import Sparse

FORMAT = 1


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


def write_model(path: Path, header: dict[str, Any], train: np.ndarray, y: np.ndarray) -> None:
    text = json.dumps({"format": FORMAT} | header, allow_nan=False)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, header=np.array(text), train=train, y=y)


def read_model(path: Path) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}. Check the path.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            header, train, y = dict(json.loads(str(stored["header"]))), stored["train"], stored["y"]
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is cut short, damaged or no gnn_limits model. Fit and save it again."
        ) from error
    check_format("model", header.get("format"), FORMAT)
    return header, train, y
