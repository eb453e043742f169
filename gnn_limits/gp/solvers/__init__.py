"""The ways to solve a GP's regression on its training examples."""

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Solver
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.solvers.chronological import Chronological
from gnn_limits.gp.solvers.gapped import Gapped
from gnn_limits.gp.solvers.iterative import Iterative
from gnn_limits.gp.solvers.nystrom import Nystrom
from gnn_limits.gp.solvers.patchwork import Patchwork

# By the name that a model file stores. Of those that suit a problem, the last solves it.
SOLVERS: dict[str, type[Solver]] = {
    kind.__name__: kind for kind in (Nystrom, Patchwork, Iterative, Cholesky, Gapped, Chronological)
}


def solver_for(
    dataset: Dataset, inducing: Inducing, labels: int, kernel: LimitKernel
) -> type[Solver]:
    """The kind of solver for so many training labels. Too many for it are refused."""
    kinds = (kind for kind in reversed(SOLVERS.values()) if kind.serves(dataset))
    kind = next(kind for kind in kinds if kind.suits(inducing, labels, kernel))
    kind.require(labels)
    return kind
