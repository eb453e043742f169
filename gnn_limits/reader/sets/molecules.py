"""A column of SMILES as graphs of atoms and bonds. RDKit does the chemistry."""

from array import array
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.encode.edges import Edges
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.formats.opening import Opened
from gnn_limits.reader.infer.ids import checked_ids, with_id_column
from gnn_limits.reader.infer.split import SCAFFOLD
from gnn_limits.reader.infer.targets import target_columns
from gnn_limits.reader.inputs import node_table
from gnn_limits.reader.options import Options
from gnn_limits.reader.sets.members import Members
from gnn_limits.reader.sets.salts import parent
from gnn_limits.reader.table import Table, texts
from gnn_limits.runtime.text import key

_ATOM_COLUMNS = [
    *("element", "atom's degree", "atom's charge", "atom's hydrogens"),
    *("atom's hybridisation", "atom's ring"),
]
_SALTS = "Salts and solvates, read as their neutral parent"
_MIXTURES = "SMILES of several components without one parent, read whole"
_MOST_CHARACTERS = 10_000  # of a SMILES. A kernel between two such molecules takes gigabytes.


def read_molecules(source: Opened, smiles: str | None, options: Options) -> Members:
    """The molecules of a table's column ``smiles``. Hydrogens are counted, and are no nodes."""
    earlier = options.like and options.like.smiles
    if isinstance(source.value, pd.DataFrame):  # in which an empty row still has its place
        table = from_frame(source.name, source.value, keeps_rows=True)
    else:
        table = node_table(source, options, smiles or earlier or options.target_name or "smiles")
    if smiles is None and earlier and table.search(earlier) is not None:
        smiles = earlier
    column = _smiles_column(table, smiles)
    kinds: dict[tuple[str, ...], int] = {}  # of atoms, which are few among millions
    atoms, ends = array("q"), array("q")
    fates, scaffolds = Counter[str](), [""] * len(table)
    by_scaffold = options.split == SCAFFOLD and table.search(SCAFFOLD) is None
    sizes, bonds, problems = np.zeros(len(table), int), [], {}
    for row, text in enumerate(table.text(column).to_pylist()):
        if isinstance(molecule := _parsed(text), str):
            problems[row] = f"{text[:80]!r} in {table.label(column)} {molecule}"
            continue
        molecule, fate = _simplified(molecule)
        fates[fate] += 1
        if by_scaffold:
            scaffolds[row] = _scaffold(molecule)
        for first, second, kind in _bonds(molecule):
            ends.extend((len(atoms) + first, len(atoms) + second))
            bonds.append(kind)
        sizes[row] = count = molecule.GetNumAtoms()
        described = map(_described, map(molecule.GetAtomWithIdx, range(count)))
        atoms.extend(kinds.setdefault(own, len(kinds)) for own in described)

    options.notes += [f"{fate}: {count:,}" for fate, count in fates.items() if fate]
    origin = f"the SMILES in {table.source}, {table.label(column)}"
    cells = [
        pa.array(each, pa.large_string()).take(np.array(atoms)) for each in zip(*kinds, strict=True)
    ]
    types, every = texts(pa.array(bonds, pa.large_string())), range(len(_ATOM_COLUMNS))
    table, id_column = _with_ids(table, column, options)
    if by_scaffold:
        table = table.beside(SCAFFOLD, pa.array(scaffolds, pa.large_string()))
    return Members(
        graphs=table,
        id_column=id_column,
        nodes=Table(table.source, _ATOM_COLUMNS, cells),
        features=every,
        categorical=every,
        owners=np.repeat(np.arange(len(sizes)), sizes),
        edges=Edges(np.array(ends).reshape(-1, 2).T, None, "their bonds", True, types),
        problems=problems,
        origin=origin,
        smiles=table.label(column),
    )


class Drawing(NamedTuple):
    """Each atom's element and its place in the plane, and each bond's atoms and kind."""

    elements: list[str]
    places: np.ndarray
    bonds: list[tuple[int, int, str]]


def drawing_of(smiles: str) -> Drawing:
    """The layout of the molecule that ``read_molecules`` makes of a valid SMILES."""
    from rdkit.Chem.rdDepictor import Compute2DCoords

    molecule, _ = _simplified(_parsed(smiles))
    places = molecule.GetConformer(Compute2DCoords(molecule)).GetPositions()[:, :2]
    return Drawing([atom.GetSymbol() for atom in molecule.GetAtoms()], places, _bonds(molecule))


def _bonds(molecule: Any) -> list[tuple[int, int, str]]:
    return [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), _name(bond.GetBondType(), lower=True))
        for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))  # GetBonds is slow
    ]


@lru_cache(typed=True)
def _name(constant: Any, lower: bool = False) -> str:
    """The name of one of RDKit's constants, as one string for all atoms or bonds that have it."""
    return str(constant).lower() if lower else str(constant)


def _smiles_column(table: Table, name: str | None) -> int:
    """The column of that name, or else the only one with "smiles" in its name."""
    if name is not None:
        return table.find(name, "--smiles")
    if len(found := [i for i, own in enumerate(table.names) if "smiles" in key(own)]) == 1:
        return found[0]
    raise ValueError(
        f"{table.source} has {'several columns' if found else 'no column'} called SMILES. Name the "
        "molecules' column with --smiles. Other graphs come from --edges and --graph-id."
    )


def _chemistry() -> Any:
    try:
        from rdkit import Chem
    except ImportError as error:
        raise ValueError(
            "Reading SMILES needs RDKit. Install it with: pip install rdkit"
        ) from error
    return Chem


def _parsed(smiles: str) -> Any:
    """RDKit's molecule, or as text what is wrong."""
    chem = _chemistry()
    if not smiles:
        return "is empty"
    if len(smiles) > _MOST_CHARACTERS:
        return f"is longer than the limit of {_MOST_CHARACTERS:,} characters"
    options = chem.SmilesParserParams()
    options.parseName = False  # or a stray space would cut the molecule short
    with chem.rdBase.BlockLogs():
        if smiles.isascii() and (molecule := chem.MolFromSmiles(smiles, options)) is not None:
            return molecule
        options.sanitize = False
        unchecked = chem.MolFromSmiles(smiles, options) if smiles.isascii() else None
        problems = () if unchecked is None else chem.DetectChemistryProblems(unchecked)
    return f"is no valid molecule ({problems[0].Message().strip()})" if problems else "is no SMILES"


def _simplified(molecule: Any) -> tuple[Any, str]:
    """The molecule without hydrogen atoms, or a salt's parent, and words if it had parts."""
    chem, fate = _chemistry(), ""
    with chem.rdBase.BlockLogs():
        if len(chem.GetMolFrags(molecule)) > 1:
            own = parent(molecule)
            molecule, fate = (molecule, _MIXTURES) if own is None else (own, _SALTS)
        heavy = chem.RemoveAllHs(molecule)  # even isotopes, and those that only mark a geometry
    return heavy if heavy.GetNumAtoms() else molecule, fate


def _scaffold(molecule: Any) -> str:
    """Bemis and Murcko's scaffold: the rings, and the chains between them."""
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    return MurckoScaffoldSmiles(mol=molecule) or "no ring"


def _described(atom: Any) -> tuple[str, ...]:
    """An atom's value in each of ``_ATOM_COLUMNS``."""
    ring = "aromatic" if atom.GetIsAromatic() else "aliphatic" if atom.IsInRing() else "none"
    counts = atom.GetDegree(), atom.GetFormalCharge(), atom.GetTotalNumHs()
    return atom.GetSymbol(), *map(str, counts), _name(atom.GetHybridization()), ring


def _with_ids(table: Table, smiles: int, options: Options) -> tuple[Table, int]:
    """The table and its ids: a model's column, the first or the SMILES if distinct, or numbers."""
    name, known, targets = options.id, options.like, target_columns(table, options)
    if name is None:
        earlier = table.search(known.id_column) if known and known.id_column else None
        offered = (c for c in (earlier, 0, smiles) if c is not None and c not in targets)
        usable = (c for c in offered if _can_be_ids(table.text(c)))
        if (column := next(usable, None)) is not None:
            return table, column
    table, column = with_id_column(table, name or "none", targets, None)
    checked_ids(table, column, "molecule")
    return table, column


def _can_be_ids(cells: pa.Array) -> bool:
    is_blank_or_measured = pc.match_substring_regex(cells, r"^$|^[+-]?\d*[.,]\d+$")
    return (
        pc.count_distinct(cells).as_py() == len(cells) and not pc.any(is_blank_or_measured).as_py()
    )
