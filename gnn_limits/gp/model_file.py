"""A fitted GP on disk.

Format 4 is a NumPy ``.npz`` without pickles. ``header`` is JSON with ``format``, ``options``,
``hyperparameters``, ``classes``, ``class_names``, ``calibration``, ``tails``, ``logarithm``,
``taken_in``, ``dtype``, ``layerwise`` and the ``graph``'s fingerprint. ``train`` and ``y`` are the
training nodes and their targets as they are modelled, and ``inducing`` is empty for an exact model.
The graph itself is not stored. ``hyperparameters`` has the fields of ``Hyperparameters``, where
``layers`` pairs the path of each variance with its value.

Format 3 has no ``tails``, ``logarithm`` or ``taken_in``, and no ``rate_power`` in its calibration.
Format 2 also has no weights, and its ``layers`` is a mapping of variances for each layer in turn.
Format 1 is also always exact and in float64, with numbers for class names.
"""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnn_limits.checks import check_format
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.files import atomic
from gnn_limits.gp.calibration import Calibration
from gnn_limits.gp.exact import Exact
from gnn_limits.gp.fitted import Fitted, Hyperparameters
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.tails import Tails
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.graph import Graph

FORMAT = 4


def write_model(path: Path, state: Fitted, graph: Graph, own: dict[str, Any]) -> None:
    """``graph`` is the user's, unscaled. ``own`` is ``NodeGP``'s part of the header."""
    header = {
        "format": FORMAT,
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
        if header["format"] < 3:
            values = header["hyperparameters"]
            layers = enumerate(values["layers"])
            variances = [((i, name), value) for i, own in layers for name, value in own.items()]
            values |= {"layers": variances, "weights": []}
        self.path, self.header = path, header
        self.dtype = torch.float32 if header.get("dtype") == "float32" else torch.float64

    def check(self, graph: Graph) -> None:
        if graph.fingerprint() != self.header["graph"]:
            raise ValueError(
                f"{self.path} was fitted on another graph: the features or the edges differ. Load "
                "it with that graph, or fit again. In Python, predict(data=new) then takes another."
            )

    def fitted(self, kernel: LimitKernel) -> Fitted:
        """The stored GP, given its architecture's kernel."""
        header, stored = self.header, self.header["hyperparameters"]
        variances = {tuple(path): value for path, value in stored["layers"]}
        values = Hyperparameters(**stored | {"layers": kernel.layers.with_values(variances)})
        targets = Targets(torch.from_numpy(self.y), header["classes"])
        common = kernel, values, self.train, targets
        calibrated: dict[str, Any] = {
            "calibration": header["calibration"] and Calibration(*header["calibration"]),
            "tails": Tails(*header.get("tails", [])),
        }
        if len(self.inducing):
            return LowRank(*common, self.inducing, header["layerwise"], **calibrated)
        return Exact(*common, **calibrated)
