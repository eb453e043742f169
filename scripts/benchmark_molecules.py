"""The time and the scores of ``GraphGP()`` on molecules, beside a forest on Morgan counts.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_molecules.py [scores] [library]

Both go from the SMILES of four fifths of the molecules to predictions for the others, each time in
a fresh process. The small sets have five such folds, and the large ones one.
"""

import itertools
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import isolated, timed
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold

import gnn_limits as gl
from gnn_limits.cli.output import print_table

_TARGETS = {"freesolv": "expt", "bace": "Class", "lipophilicity": "exp", "tox21": "NR-|SR-"}
_FOLDS, _SMALL, _LIBRARY = 5, 2000, 100_000
_GROUPS = "C", "F", "Cl", "O", "N", "OC", "C#N", "C(F)(F)F", "C(=O)N", "C1CC1", "c1ccccn1"

Method = Callable[[pd.Series, pd.DataFrame, pd.Series], np.ndarray]


def molecules(name: str) -> tuple[pd.Series, pd.DataFrame]:
    """The valid SMILES of a set, and their targets."""
    table = pd.read_csv(Path(os.environ["GNN_LIMITS_DATA"], f"Tables/molecules/{name}.csv"))
    table = table[table["smiles"].map(Chem.MolFromSmiles).notna()].reset_index(drop=True)
    return table["smiles"], table.filter(regex=f"^({_TARGETS[name]})")


def _are_flags(y: pd.DataFrame) -> bool:
    return bool((y.isin([0, 1]) | y.isna()).all(axis=None))


def gp(smiles: pd.Series, y: pd.DataFrame, new: pd.Series) -> np.ndarray:
    """A column of means, or of probabilities, for each target."""
    prediction = gl.GraphGP().fit(smiles, y.squeeze(axis=1)).predict(new)
    values = prediction.mean if prediction.probabilities is None else prediction.probabilities
    return values.numpy().reshape(len(new), -1)[:, -y.shape[1] :]


def forest(smiles: pd.Series, y: pd.DataFrame, new: pd.Series) -> np.ndarray:
    """The same from 500 trees for each target, on counts of radius 2 and length 2,048."""
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    known, asked = (
        np.stack([morgan.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in each])
        for each in (smiles, new)
    )
    kind, columns = RandomForestClassifier if _are_flags(y) else RandomForestRegressor, []
    for _, target in y.items():
        trees = kind(500, random_state=0, n_jobs=-1).fit(known[target.notna()], target.dropna())
        columns.append(trees.predict_proba(asked)[:, 1] if _are_flags(y) else trees.predict(asked))
    return np.column_stack(columns)


def _folds(smiles: pd.Series, split: str) -> list[np.ndarray]:
    """The places of each tested fold's molecules. A scaffold lies in one fold."""
    groups = smiles.map(MurckoScaffoldSmiles) if split == "scaffold" else smiles.index
    folds = GroupKFold(_FOLDS, shuffle=True, random_state=0).split(smiles, groups=groups)
    by_size = sorted((test for _, test in folds), key=lambda test: abs(len(test) - len(smiles) / 5))
    return by_size if len(smiles) < _SMALL else by_size[:1]


def _run(
    method: Method, smiles: pd.Series, y: pd.DataFrame, test: np.ndarray
) -> tuple[float, np.ndarray]:
    gl.GraphGP  # noqa: B018  (its imports are not timed, as the forest's are not)
    return timed(method, smiles.drop(test), y.drop(test), smiles[test])


def _score(y: pd.DataFrame, predicted: np.ndarray) -> str:
    """The mean AUC or RMSE over the targets, with its standard error by the bootstrap."""
    score, truth = roc_auc_score if _are_flags(y) else root_mean_squared_error, y.to_numpy(float)

    def on(rows: np.ndarray) -> float:
        pairs = zip(truth[rows].T, predicted[rows].T, strict=True)
        return float(np.mean([score(t[~np.isnan(t)], p[~np.isnan(t)]) for t, p in pairs]))

    draws = np.random.default_rng(0).integers(len(y), size=(200, len(y)))
    return f"{on(np.arange(len(y))):.3f} ± {np.std(list(map(on, draws))):.3f}"


def scores() -> None:
    rows = []
    for name, split in itertools.product(_TARGETS, ("random", "scaffold")):
        smiles, y = molecules(name)
        folds, cells, seconds = _folds(smiles, split), [], []
        runs = [[isolated(_run, own, smiles, y, test) for own in (gp, forest)] for test in folds]
        for own in zip(*runs, strict=True):
            times, predictions = zip(*(result for result, _ in own), strict=True)
            cells.append(_score(y.loc[np.concatenate(folds)], np.concatenate(predictions)))
            seconds.append(np.median(times))
        figures = *seconds, seconds[0] / seconds[1], max(ours[1] for ours, _ in runs)
        rows.append([name, split, *cells, *(f"{figure:.3g}" for figure in figures)])
        print(*rows[-1], file=sys.stderr)
    header = ["", "split", "GP", "forest", "GP, s", "forest, s", "ratio", "GB"]
    print_table("AUC or RMSE, and the median time", header, rows)


def _analogue(smiles: str, random: np.random.Generator) -> Chem.Mol:
    """The molecule with two random groups, each in the place of a hydrogen on a carbon."""
    molecule = Chem.MolFromSmiles(smiles)
    for group in random.choice(_GROUPS, 2):
        places = molecule.GetSubstructMatches(Chem.MolFromSmarts("[#6;!H0;!$([*;X4;H1])]"))
        joined = Chem.RWMol(Chem.CombineMols(molecule, Chem.MolFromSmiles(group)))
        if places:
            place = places[random.integers(len(places))][0]
            joined.AddBond(place, molecule.GetNumAtoms(), Chem.BondType.SINGLE)
            if not Chem.SanitizeMol(joined, catchErrors=True):
                molecule = joined.GetMol()
    return molecule


def _log_p(molecule: Chem.Mol) -> float:
    return rdMolDescriptors.CalcCrippenDescriptors(molecule)[0]


def _fit_library(table: pd.DataFrame) -> list[str]:
    new, known = table[: len(table) // 10], table[len(table) // 10 :]
    fitting, model = timed(gl.GraphGP().fit, known["smiles"], known["y"])
    predicting, prediction = timed(model.predict, new["smiles"])
    print(model.summary, file=sys.stderr)
    error, values = root_mean_squared_error(new["y"], prediction.mean.numpy()), model.fitted_values
    of_kernel = values["kernel_error"], values["missed_variance"]
    return [f"{figure:.3g}" for figure in (fitting, predicting, error, new["y"].std(), *of_kernel)]


def library() -> None:
    """Analogues of Lipophilicity's molecules. Each has its parent's value, moved as its logP is."""
    random, (parents, measured) = np.random.default_rng(0), molecules("lipophilicity")
    offsets = measured["exp"] - parents.map(Chem.MolFromSmiles).map(_log_p)
    chosen = random.integers(len(parents), size=_LIBRARY)
    analogues = (_analogue(smiles, random) for smiles in parents[chosen])
    table = pd.DataFrame(
        [(Chem.MolToSmiles(m), _log_p(m)) for m in analogues], columns=["smiles", "y"]
    )
    table["y"] += offsets[chosen].to_numpy()
    cells, gigabytes = isolated(_fit_library, table)
    header = ["fit, s", "predict a tenth, s", "RMSE", "spread of the target"]
    header += ["kernel error", "missed variance", "GB"]
    print_table(f"{_LIBRARY:,} molecules", header, [[*cells, f"{gigabytes:.2g}"]])


warnings.filterwarnings("ignore", "No training graph has")
rdBase.DisableLog("rdApp.*")

if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, library)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
