"""What would otherwise end in a traceback, a lost file or a wrong result without a word."""

import copy
import pickle

import gpytorch
import pytest
import torch

import gnn_limits as gl
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.primitives import row_tiles
from tests.helpers.architectures import ARCHITECTURES, ATTENTION, VARIANCES
from tests.helpers.graphs import random_graph, suited

IDS = torch.arange(30)


@pytest.fixture
def graph():
    return random_graph(30, 50)


class Exact(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def optimise(model, objective, x, y, steps=15):
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.1), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(-objective(model(x), y))
        losses[-1].backward()
        optimiser.step()
    return losses[0].item(), losses[-1].item()


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("name", [*ARCHITECTURES, "no bias", "no bias, attention"])
def test_gradcheck_with_repeats_twins_and_a_silent_node(name, kind):
    extra = {
        "no bias": gl.SkipGNN(weight_var=1.7),
        "no bias, attention": gl.GATStar(attention_activation="relu"),
    }
    data = random_graph(5, 7)
    data.x = torch.cat([data.x, torch.zeros(1, 4), torch.ones(2, 4)])  # isolated, all three
    architecture = (ARCHITECTURES | extra)[name]
    kernel = gl.NodeKernel(architecture, suited(data, architecture), kind).double()
    rows, cols = torch.tensor([0, 5, 2, 2, 6]), torch.tensor([2, 5, 7, 4])

    def entries(*_):  # gradcheck moves the parameters in place
        blocks = kernel(rows, cols).to_dense(), kernel(rows).to_dense(), kernel(rows, diag=True)
        return torch.cat([block.flatten() for block in blocks])

    assert torch.autograd.gradcheck(entries, list(kernel.parameters()), eps=1e-5, fast_mode=True)


@pytest.mark.parametrize("name", ["skip", "gat-star", "gat-star-sigmoid"])
def test_gradients_survive_tiles_and_a_small_budget(name, monkeypatch):
    data, weights = random_graph(90, 80), torch.randn(90, 90)

    def gradient(**options):
        kernel = gl.NodeKernel(ARCHITECTURES[name], data, **options).double()
        total = (kernel(torch.arange(90)).to_dense() * weights).sum()
        return torch.cat(torch.autograd.grad(total, list(kernel.parameters())))

    expected = gradient()
    monkeypatch.setattr(row_tiles, "TILE_ENTRIES", 2000)
    torch.testing.assert_close(gradient(), expected)
    torch.testing.assert_close(gradient(max_memory="1MB"), expected)


def test_values_follow_the_parameters(graph):
    kernel = gl.NodeKernel(gl.GATStar(), graph, "nngp").double()
    kernel.weight_var, kernel.attention_var = 1.7, 0.6
    expected = gl.GATStar(**ATTENTION | {"bias_var": 0}).kernels(graph).nngp
    torch.testing.assert_close(kernel(IDS).to_dense(), expected)
    torch.testing.assert_close(kernel(IDS, IDS.flip(0), diag=True), expected[IDS, IDS.flip(0)])
    assert kernel.bias_var == 0
    with pytest.raises(ValueError, match="stays fixed"):
        kernel.bias_var = 0.1


def test_a_stock_exact_gp_learns_predicts_and_computes_no_block_twice(graph, monkeypatch):
    prior = gpytorch.priors.LogNormalPrior(0.0, 1.0)
    ours = gl.NodeKernel(gl.GCN(**VARIANCES), graph, bias_var_prior=prior)
    other = gl.NodeKernel(gl.FCN(), graph, "nngp")
    kernel = gpytorch.kernels.ScaleKernel(ours) + other * gl.NodeKernel(gl.SkipGNN(), graph)
    x, y = IDS[:20], graph.x[:20, 0]
    model = Exact(x, y, kernel).double()
    first, last = optimise(
        model, gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y
    )
    assert last < first
    assert ours.bias_var.item() != pytest.approx(0.3)
    assert len(list(model.named_priors())) == 1

    calls, compute = [], LimitKernel.compute
    monkeypatch.setattr(LimitKernel, "compute", lambda *a: calls.append(a) or compute(*a))
    with torch.no_grad():
        mean = model.eval()(IDS[20:]).mean
        first_calls = len(calls)
        assert torch.allclose(model(IDS[22:]).mean, mean[2:])
        assert len(calls) == first_calls <= 9  # for three kernels: train, cross and test
        k, offset = kernel(IDS).to_dense(), model.mean.constant
        noisy = k[:20, :20] + model.likelihood.noise * torch.eye(20)
        torch.testing.assert_close(
            mean, offset + k[20:, :20] @ torch.linalg.solve(noisy, y - offset)
        )


def test_a_variational_gp_learns(graph):
    class Sparse(gpytorch.models.ApproximateGP):
        def __init__(self):
            distribution = gpytorch.variational.CholeskyVariationalDistribution(10)
            super().__init__(
                gpytorch.variational.VariationalStrategy(
                    self, IDS[:10], distribution, learn_inducing_locations=False, jitter_val=1e-6
                )
            )
            self.kernel = gl.NodeKernel(gl.GCN(**VARIANCES), graph)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    model = Sparse()
    elbo = gpytorch.mlls.VariationalELBO(gpytorch.likelihoods.BernoulliLikelihood(), model, 30)
    first, last = optimise(model, elbo, IDS, (graph.x[:, 0] > 0).float())
    assert last < first


def test_batches_of_parameters_and_of_inputs(graph):
    kernel = gl.NodeKernel(gl.GCN(**VARIANCES), graph, batch_shape=torch.Size([2])).double()
    kernel.weight_var = torch.tensor([[0.5], [2.0]])
    expected = torch.stack(
        [gl.GCN(weight_var=w, bias_var=0.3).kernels(graph).ntk for w in (0.5, 2.0)]
    )
    torch.testing.assert_close(kernel(IDS).to_dense(), expected)
    torch.testing.assert_close(kernel(IDS)[1, :5].to_dense(), expected[1, :5])
    torch.testing.assert_close(kernel(IDS, diag=True), expected.diagonal(dim1=1, dim2=2))
    batched = kernel(IDS.view(3, 1, 10, 1)).to_dense()
    torch.testing.assert_close(batched[2], expected[:, 20:, 20:])


def test_copies_and_state(graph):
    kernel = gl.NodeKernel(gl.GCN(**VARIANCES), graph)
    twin, before = copy.deepcopy(kernel), kernel(IDS).to_dense()
    twin.weight_var = 3.0
    assert not torch.allclose(twin(IDS).to_dense(), before)
    assert torch.equal(kernel(IDS).to_dense(), before)
    assert all(value.numel() == 1 for value in twin.state_dict().values())
    kernel.load_state_dict(twin.state_dict())
    assert torch.equal(kernel(IDS).to_dense(), twin(IDS).to_dense())
    assert torch.equal(pickle.loads(pickle.dumps(twin))(IDS).to_dense(), twin(IDS).to_dense())
    assert kernel.to(torch.float64)(IDS.float()).to_dense().dtype == torch.float64


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([-1], "Node -1"),
        ([30], "Node 30"),
        ([0.5], "0.5 is no node id"),
        ([2.0**24], "Pass float64"),
        ([[1, 2]], "one column"),
    ],
)
def test_bad_ids(graph, ids, message):
    with pytest.raises((ValueError, IndexError), match=message):
        gl.NodeKernel(gl.GCN(), graph)(torch.tensor(ids)).to_dense()


def test_gradients_reach_the_features_and_their_lengthscales():
    data, ids = random_graph(6, 11, features=3), torch.tensor([0, 2, 5])
    architecture = gl.GCN(weight_var=1.7, bias_var=0.3)
    data.x.requires_grad_()
    kernel = gl.NodeKernel(architecture, data, ard_num_dims=3).double()
    kernel.lengthscale = scales = torch.tensor([0.5, 1.0, 3.0]).double()
    expected = architecture.kernels(data.clone().update({"x": data.x / scales}), ids, ids).ntk
    torch.testing.assert_close(kernel(ids).to_dense(), expected, rtol=1e-6, atol=0)
    torch.testing.assert_close(kernel(ids, diag=True), expected.diag(), rtol=1e-6, atol=0)
    # gradcheck moves its inputs in place, as an optimiser does.
    inputs = data.x, kernel.raw_lengthscale, kernel.raw_weight_var
    assert torch.autograd.gradcheck(lambda *_: kernel(ids).to_dense(), inputs)
    with pytest.raises(ValueError, match="has 3 features"):
        gl.NodeKernel(architecture, data, ard_num_dims=2)


class Model(gpytorch.models.ExactGP):
    def __init__(self, data, ids):
        super().__init__(ids, data.x[ids, 0].float(), gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(gl.NodeKernel(gl.GCN(), data))

    def forward(self, ids):
        return gpytorch.distributions.MultivariateNormal(torch.zeros(len(ids)), self.kernel(ids))


def test_gpytorch_solves_exactly_above_800_rows_unless_the_user_set_a_size():
    data, ids, few = random_graph(1700, 2000), torch.arange(900), torch.arange(900, 904)
    size = gpytorch.settings.max_cholesky_size
    with torch.no_grad(), size(800):
        with size(100):
            Model(data, ids).eval()(few)
            assert size.value() == 100
        Model(data, few).kernel(ids).to_dense()
        assert size.value() == 800

        model = Model(data, ids).double().eval()
        model.kernel.outputscale, model.likelihood.noise = 1e3, 2e-4
        found, kernel = model(few).variance, model.kernel(torch.arange(904)).to_dense()
        noisy = kernel[:900, :900] + model.likelihood.noise * torch.eye(900)
        explained = kernel[few, :900] @ torch.linalg.solve(noisy, kernel[:900, few])
    torch.testing.assert_close(found, (kernel[few][:, few] - explained).diag())


def test_float64_ids_serve_leave_one_out_and_inducing_points(graph):
    ids, y = IDS.double(), graph.x[:, 0].double()
    model = Exact(ids, y, gl.NodeKernel(gl.GCN(), graph)).double()
    model.mean = gpytorch.means.ZeroMean()
    noisy = model.likelihood(model(ids)).covariance_matrix
    precision = noisy.inverse()
    left_out = torch.distributions.Normal(0, precision.diag().rsqrt())
    expected = left_out.log_prob(precision @ y / precision.diag()).mean()
    pseudo = gpytorch.mlls.LeaveOneOutPseudoLikelihood(model.likelihood, model)
    torch.testing.assert_close(pseudo(model(ids), y), expected)

    model.kernel = gpytorch.kernels.InducingPointKernel(
        model.kernel, ids[:8].clone(), model.likelihood
    )
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    first, last = optimise(model, bound, ids, y, steps=5)
    assert last < first
    assert model.kernel.inducing_points.flatten().tolist() == list(range(8))
