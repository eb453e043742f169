"""The ways to solve a GP's regression on its training examples."""

from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Solver
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.solvers.nystrom import Nystrom

# By the name that a model file stores. Of those that suit a problem, the last solves it.
SOLVERS: dict[str, type[Solver]] = {kind.__name__: kind for kind in (Nystrom, Cholesky)}


def solver_for(kernel: LimitKernel, dataset: Dataset, inducing: Inducing) -> Solver:
    """A solver for the training examples, whose hyperparameters have yet to be set."""
    labels = len(dataset.targets)
    kind = next(kind for kind in reversed(SOLVERS.values()) if kind.suits(inducing, labels))
    return kind.start(kernel, dataset, inducing)
