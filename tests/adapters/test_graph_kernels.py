"""Kernels between whole graphs, in GPyTorch and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import gnn_limits as gl
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import GRAPHS, random_graph, rings_and_paths
from tests.helpers.oracles import assert_same


def test_the_gpytorch_kernel_has_the_values_and_their_gradients():
    kernel = gl.GraphKernel(ARCHITECTURES["gin"], GRAPHS, "ntk", "mean").double()
    rows, cols = torch.tensor([3, 0, 3]), torch.tensor([1, 3])

    def exact(weight_var=1.7, bias_var=0.3):
        architecture = gl.GIN(3, weight_var=weight_var, bias_var=bias_var)
        return architecture.graph_kernels(GRAPHS, pooling="mean").ntk[rows][:, cols]

    block = kernel(rows, cols).to_dense()
    assert_same([block], [exact()], 1e-6)
    block.sum().backward()
    for name, value in VARIANCES.items():
        raw = getattr(kernel, f"raw_{name}")
        slope = (exact(**{name: value + 1e-4}) - exact(**{name: value - 1e-4})).sum() / 2e-4
        assert (raw.grad / raw.sigmoid()).item() == pytest.approx(slope.item(), rel=1e-4)


def test_a_scikit_learn_pipeline():
    graphs, y = rings_and_paths()
    transformer = gl.GraphKernelTransformer(gl.GIN())
    np.testing.assert_allclose(
        transformer.fit_transform(graphs)[:5], transformer.transform(graphs[:5])
    )
    search = GridSearchCV(
        make_pipeline(transformer, SVC(kernel="precomputed")), {"svc__C": [1, 100]}, cv=2
    )
    assert search.fit(graphs[:30], y[:30]).score(graphs[30:], y[30:]) == 1


@pytest.mark.filterwarnings("error")
def test_the_transformer_warns_when_it_hides_what_the_target_follows():
    graphs, sizes = [random_graph(size, size) for size in range(2, 8)], np.arange(2.0, 8)
    with pytest.warns(UserWarning, match="follows the size of the graphs"):
        gl.GraphKernelTransformer(gl.GIN()).fit_transform(graphs, -sizes)
    gl.GraphKernelTransformer(gl.GIN(), normalize=False).fit(graphs, sizes)
    gl.GraphKernelTransformer(gl.GIN()).fit(graphs, (sizes - 4.5) ** 2)
