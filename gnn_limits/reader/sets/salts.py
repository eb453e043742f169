"""The parent of a salt or a solvate, which is what its measured property is put down to."""

import functools
from typing import Any

# Common acids and bases that salts are made with.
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
)
_SOLVENTS = (
    *("CO", "CCO", "CC(C)O", "CC(C)=O", "CS(C)=O", "ClCCl", "ClC(Cl)Cl", "CCOC(C)=O", "CC#N"),
    *("CN(C)C=O", "C1CCOC1", "C1COCCO1", "CCOCC", "c1ccccc1", "Cc1ccccc1"),
)


@functools.cache
def _canonical(smiles: tuple[str, ...]) -> frozenset[str]:
    from rdkit import Chem

    return frozenset(map(Chem.CanonSmiles, smiles))


def parent(molecule: Any) -> Any:
    """The neutral form of the main component, or ``None`` if there are several or none.

    Components without carbon are dropped, then solvents and then counter-ions, until one is left.
    """
    from rdkit import Chem
    from rdkit.Chem.MolStandardize.rdMolStandardize import Uncharger

    neutral = map(Uncharger().uncharge, Chem.GetMolFrags(molecule, asMols=True))
    organic = (part for part in neutral if any(a.GetSymbol() == "C" for a in part.GetAtoms()))
    parts = {Chem.MolToSmiles(part, isomericSmiles=False): part for part in organic}
    for passed_over in ((), _SOLVENTS, _SOLVENTS + _PARTNERS):
        if len(own := parts.keys() - _canonical(passed_over)) == 1:
            return parts[own.pop()]
    return None
