"""The parent of a salt or a solvate, which is what its measured property is put down to."""

import functools
from typing import Any

# Common acids, bases and solvents of crystallisation. Whatever has no carbon counts too.
_PARTNERS = (
    *("OC=O", "CC(O)=O", "OC(=O)C(F)(F)F", "OC(O)=O", "OC(=O)C(O)=O", "OC(=O)CC(O)=O"),
    *("OC(=O)C=CC(O)=O", "OC(=O)CCC(O)=O", "OC(=O)CCCCC(O)=O", "OC(=O)CC(O)C(O)=O", "CC(O)C(O)=O"),
    *("OC(=O)C(O)C(O)C(O)=O", "OC(=O)CC(O)(CC(O)=O)C(O)=O", "OCC(O)C(O)C(O)C(O)C(O)=O"),
    *("OC(=O)c1ccccc1", "OC(=O)c1ccccc1O", "OC(=O)C(O)c1ccccc1", "OC(=O)c1ccc2ccccc2c1O"),
    "OC(=O)c1cc2ccccc2c(Cc2c(O)c(cc3ccccc23)C(O)=O)c1O",
    *("CS(O)(=O)=O", "CCS(O)(=O)=O", "OCCS(O)(=O)=O", "COS(O)(=O)=O", "OS(=O)(=O)C(F)(F)F"),
    *("OS(=O)(=O)c1ccccc1", "Cc1ccc(cc1)S(O)(=O)=O", "OS(=O)(=O)c1ccc2ccccc2c1"),
    *("CC1(C)C2CCC1(CS(O)(=O)=O)C(=O)C2", "NC(CO)(CO)CO", "CNCC(O)C(O)C(O)C(O)CO", "NCCO"),
    *("OCCNCCO", "C[N+](C)(C)CCO", "CCN(CC)CC", "CCNCC", "CC(C)(C)N", "C1CCC(CC1)NC1CCCCC1"),
    *("CO", "CCO", "CC(C)O", "CC(C)=O", "CS(C)=O"),
)


@functools.cache
def _partners() -> frozenset[str]:
    from rdkit import Chem

    return frozenset(map(Chem.CanonSmiles, _PARTNERS))


def parent(molecule: Any) -> Any:
    """The neutral form of the one component that is no counter-ion or solvent, or else ``None``.

    A mixture of several such components has no parent, and neither has a salt of none.
    """
    from rdkit import Chem
    from rdkit.Chem.MolStandardize.rdMolStandardize import Uncharger

    neutral = map(Uncharger().uncharge, Chem.GetMolFrags(molecule, asMols=True))
    organic = (part for part in neutral if any(a.GetSymbol() == "C" for a in part.GetAtoms()))
    parts = {Chem.MolToSmiles(part, isomericSmiles=False): part for part in organic}
    own = [part for smiles, part in parts.items() if smiles not in _partners()]
    return own[0] if len(own) == 1 else None
