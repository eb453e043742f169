"""The ways to solve a GP's regression on its training examples."""

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Solver
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.solvers.iterative import Iterative
from gnn_limits.gp.solvers.nystrom import Nystrom
from gnn_limits.gp.solvers.patchwork import Patchwork

# By the name that a model file stores. Of those that suit a problem, the last solves it.
SOLVERS: dict[str, type[Solver]] = {
    kind.__name__: kind for kind in (Nystrom, Patchwork, Iterative, Cholesky)
}


def solver_for(inducing: Inducing, labels: int, kernel: LimitKernel) -> type[Solver]:
    """The kind of solver for so many training labels. Too many for it are refused."""
    kind = next(kind for kind in reversed(SOLVERS.values()) if kind.suits(inducing, labels, kernel))
    kind.require(labels)
    return kind
