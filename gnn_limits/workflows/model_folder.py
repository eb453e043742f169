"""An output folder that has a GP's model among its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gnn_limits.gp import model_file
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.runtime.results import ResultFolder

MODEL, UPDATED_MODEL = "model.npz", "model-updated.npz"


def result_folder(
    out: Path, names: Sequence[str], inputs: Sequence[Path], loaded_from: Path | None
) -> ResultFolder:
    """The output folder. If the model was loaded from there, its ``model.npz`` is left alone."""
    results, loaded = ResultFolder(out, names, inputs), [loaded_from] if loaded_from else []
    if results.holds(MODEL, loaded) or results.holds(UPDATED_MODEL, loaded):
        return replace(results, names=[name for name in names if name != MODEL])
    return results


@contextmanager
def with_model(results: ResultFolder, model: FittedModel, is_updated: bool) -> Iterator[Path]:
    """``results.replacing``, with the model saved unless it was loaded from there unchanged."""
    name = MODEL if MODEL in results.names else UPDATED_MODEL
    with results.replacing(keep=[name]) as folder:
        if name == MODEL or is_updated:
            model_file.save(model, folder / name)
        yield folder
