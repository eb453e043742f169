"""Check importances and the effects of atoms against effects that were planted.

    python scripts/importances.py --root DATA [--seeds 10]

The reference for a column is the test score that a fresh fit loses without it.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from rdkit import Chem
from sklearn.metrics import roc_auc_score

import gnn_limits as gl
from gnn_limits.cli.output import print_table

ROWS, TEST_ROWS, MOLECULES, DRAWN = 500, 3000, 400, 40
PLANTED = ["line", "wave", "factor", "colour"]
GROUPS = {"chlorine": "[Cl]", "nitrogen": "[#7]", "carbonyl": "[CX3]=[OX1]"}


def planted_table(seed: int, are_classes: bool) -> tuple[pd.DataFrame, pd.Series]:
    """Four columns that matter, one of them only through another, and five that do not."""
    random, count = np.random.default_rng(seed), ROWS + TEST_ROWS
    names = ["line", "wave", "factor", *(f"noise {k}" for k in range(4))]
    table = pd.DataFrame(random.normal(size=(count, len(names))), columns=names)
    table["colour"], table["noise 4"] = random.choice(list("abcde"), (2, count))
    y = table["line"] * (1 + 0.6 * table["factor"]) + np.sin(2 * table["wave"])
    y += 0.8 * table["colour"].isin(["a", "b"]) + 0.5 * random.normal(size=count)
    return table, y > 0.3 if are_classes else y


def test_score(table: pd.DataFrame, y: pd.Series) -> float:
    prediction = gl.NodeGP().fit(table[:ROWS], y[:ROWS]).predict(table[ROWS:])
    return prediction.scores(y[ROWS:])["auc" if y.dtype == bool else "r2"]


def check_columns(seeds: int, are_classes: bool) -> None:
    found = []
    for seed in range(seeds):
        table, y = planted_table(seed, are_classes)
        own, whole = gl.NodeGP().fit(table[:ROWS], y[:ROWS]).importances(), test_score(table, y)
        refitted = {c: whole - test_score(table.drop(columns=c), y) for c in (*PLANTED, "noise 0")}
        found.append(own.assign(refitted=pd.Series(refitted)))
    every = pd.concat(found).assign(is_clear=lambda own: own["importance"] > 2 * own["error"])
    every = every.rename(index=lambda name: name if name in PLANTED else "noise")
    rows = [
        [
            name,
            *(f"{own[column].mean():.3f}" for column in ("importance", "refitted", "error")),
            f"{own['importance'].std():.3f}",
            f"{own['is_clear'].sum()} of {len(own)}",
        ]
        for name, own in every.groupby(level=0)
    ]
    header = ["column", "importance", "by a fresh fit", "error", "spread", "above two errors"]
    print_table(f"{found[0].columns.name}, {ROWS} rows, {seeds} seeds", header, rows)


def check_atoms(root: Path) -> None:
    """Each occurrence of a group adds 1 to the target, beside noise of 0.3."""
    smiles = pd.read_csv(root / "Tables/molecules/freesolv.csv")["smiles"].sample(
        frac=1, random_state=0
    )
    rows = []
    for name, pattern in GROUPS.items():
        group = Chem.MolFromSmarts(pattern)
        matches = [Chem.MolFromSmiles(own).GetSubstructMatches(group) for own in smiles]
        y = np.array(list(map(len, matches))) + np.random.default_rng(0).normal(0, 0.3, len(smiles))
        gp, areas, tops = gl.GraphGP().fit(smiles[:MOLECULES], y[:MOLECULES]), [], []
        unseen = [
            k for k in range(MOLECULES, len(smiles)) if matches[k] and len(smiles.iloc[k]) > 2
        ]
        for k in unseen[:DRAWN]:
            effects = gp.atom_effects(smiles.iloc[k]).effects
            if not (is_planted := np.isin(np.arange(len(effects)), matches[k])).all():
                areas.append(roc_auc_score(is_planted, effects))
                tops.append(is_planted[effects.argmax()])
        rows.append([name, f"{np.mean(areas):.2f}", f"{sum(tops)} of {len(tops)}"])
    print_table("Atoms of unseen molecules", ["planted", "mean AUC", "first atom right"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="the data folder")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for are_classes in (False, True):
        check_columns(options.seeds, are_classes)
    check_atoms(options.root)


if __name__ == "__main__":
    main()
