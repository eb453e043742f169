"""What would otherwise end in a traceback, a lost file or a wrong result without a word."""

import math

import lightning
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from torch_geometric.nn import GCN

import gnn_limits as gl
from gnn_limits.models.description import describe, rebuild_architecture
from gnn_limits.training.quiet import train, without_advice
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.oracles import relative_error


@pytest.fixture(scope="module")
def karate():
    return gl.GraphDataModule("KarateClub", train_size=27, feature_scale=34**0.5)


@pytest.fixture(autouse=True)
def _quiet():
    with without_advice():
        yield


def module(architecture=None, **options):
    torch.manual_seed(0)
    return gl.GNNModule(architecture or gl.GCN(), 34, 4, **{"width": 16} | options)


def trainer(epochs, *callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", callbacks=list(callbacks), **quiet | options
    )


def all_callbacks():
    return gl.callbacks.WeightDrift(2), gl.callbacks.NTKDrift(3), gl.callbacks.WidthLogger()


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


@pytest.mark.parametrize("recipe", [gl.FCN, gl.GCN, gl.SkipGNN, gl.GAT, gl.GATStar])
def test_callbacks_change_no_bit_of_the_training(recipe, karate):
    results = []
    for callbacks in ((), all_callbacks()):
        model = module(recipe(), dropout=0.5, input_dropout=0.2, batch_norm=True)
        trainer(5, *callbacks).fit(model, karate)
        results.append((model, torch.get_rng_state()))
    assert same_weights(results[0][0], results[1][0])
    assert torch.equal(results[0][1], results[1][1])


def test_callbacks_report_what_they_say(karate, tmp_path):
    start, model, data = module(), module(), karate.data
    weights, ntks, widths = callbacks = all_callbacks()
    trainer(7, *callbacks, logger=CSVLogger(tmp_path)).fit(model, karate)

    before, after = (torch.nn.utils.parameters_to_vector(m.parameters()) for m in (start, model))
    assert [row["step"] for row in weights.history] == [0, 2, 4, 6, 7]
    assert weights.history[-1]["weight_drift"] == pytest.approx(relative_error(after, before))
    assert list(weights.history[-1])[2:] == ["weight_drift/dense_1", "weight_drift/dense_2"]

    first, last = (gl.empirical_ntk(m.network, data, data.train_mask) for m in (start, model))
    limit = gl.GCN().kernels(data, data.train_mask, data.train_mask).ntk
    expected = {
        "step": 7,
        "ntk_drift": relative_error(last, first),
        "ntk_error": relative_error(last, limit),
        "ntk_alignment": gl.analysis.target_alignment(last, data.y[data.train_mask]),
        "ntk_min_eigenvalue": torch.linalg.eigvalsh(last.double())[0].item(),
        "ntk_max_eigenvalue": torch.linalg.matrix_norm(last, 2).item(),
    }
    assert ntks.history[-1] == pytest.approx(expected, rel=1e-4)

    out = start(data.x, data.edge_index)[data.train_mask]
    loss = torch.nn.functional.cross_entropy(out, data.y[data.train_mask]).item()
    assert widths.history[0] == {"step": 0, "loss": pytest.approx(loss), "width": 16}
    header = next(tmp_path.rglob("metrics.csv")).read_text().splitlines()[0].split(",")
    assert {"train_loss", "val_accuracy", "ntk_drift", "weight_drift", "width"} <= set(header)


def test_callbacks_serve_a_users_own_module(karate):
    class Mine(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.gcn = GCN(34, 8, 2, 4)

        def forward(self, x, edge_index):
            return self.gcn(x, edge_index)

        def training_step(self, data):
            return torch.nn.functional.cross_entropy(self(data.x, data.edge_index), data.y)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    callbacks = *all_callbacks()[:2], gl.callbacks.WidthLogger(width=8)
    trainer(3, *callbacks).fit(Mine(), karate.train_dataloader())
    assert callbacks[0].history[-1]["weight_drift/gcn.convs.0"] > 0  # a bias that starts at 0
    assert callbacks[1].history[-1]["ntk_drift"] > 0
    assert "ntk_error" not in callbacks[1].history[-1]


def test_a_resumed_run_equals_an_unbroken_one(karate, tmp_path):
    whole, unbroken = module(dropout=0.5), all_callbacks()
    trainer(12, *unbroken).fit(whole, karate)
    half = trainer(6, *all_callbacks())
    half.fit(module(dropout=0.5), karate)
    half.save_checkpoint(tmp_path / "half.ckpt")
    resumed, callbacks = module(dropout=0.5), all_callbacks()
    trainer(12, *callbacks).fit(
        resumed, karate, ckpt_path=tmp_path / "half.ckpt", weights_only=True
    )
    assert same_weights(resumed, whole)
    assert [c.history for c in callbacks] == [c.history for c in unbroken]


def test_float64_survives_a_checkpoint(karate, tmp_path):
    model, run = module(ARCHITECTURES["custom"], heads=2), trainer(2, precision="64-true")
    run.fit(model, karate)
    run.save_checkpoint(tmp_path / "model.ckpt")
    loaded = gl.GNNModule.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    assert loaded.architecture == model.architecture
    assert next(loaded.parameters()).dtype == torch.float64
    assert same_weights(loaded, model)


def test_a_users_activation_is_asked_for_again(karate, tmp_path):
    model, run = module(gl.GCN(activation=torch.atan)), trainer(1)
    run.fit(model, karate)
    run.save_checkpoint(path := tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match=r"atan.*Pass architecture="):
        gl.GNNModule.load_from_checkpoint(path)
    loaded = gl.GNNModule.load_from_checkpoint(path, architecture=model.architecture)
    assert same_weights(loaded, model)


@pytest.mark.parametrize("name", [name for name in [*ARCHITECTURES, "gat"] if name != "own-layer"])
def test_descriptions_round_trip(name):
    architecture = ARCHITECTURES.get(name, gl.GAT())
    assert rebuild_architecture(describe(architecture)) == architecture


def test_regression_on_two_targets():
    data = gl.load_dataset("BlockModel:400")
    data.x = data.x[:, :4]
    data.y = torch.stack([data.x[:, 0] + 3, data.x[:, 1].abs()], dim=1)
    served = gl.GraphDataModule(data)
    sizes = served.num_features, served.num_outputs, served.task
    model = gl.GNNModule(gl.FCN(), *sizes, 32, "standard", optimizer="torch.optim.NAdam", lr=0.03)
    train(model, served, 400)
    assert trainer(0).test(model, served, verbose=False)[0]["test_r2"] > 0.9


@pytest.mark.parametrize("sparse", [False, True])
def test_feature_normalisation_leaves_the_users_graph_alone(sparse):
    data = gl.load_dataset("BlockModel:50")
    data.x[3] = 0
    data.x = before = data.x.to_sparse() if sparse else data.x
    sums = gl.GraphDataModule(data, normalize_features=True).data.x.to_dense().abs().sum(1)
    torch.testing.assert_close(sums, torch.ones(50).index_fill(0, torch.tensor(3), 0))
    assert data.x is before


def test_divergence_is_an_error(karate):
    with pytest.raises(FloatingPointError, match="learning rate below 1000"):
        train(module(gl.GCN(depth=1), loss="half_sse", optimizer="SGD", lr=1000.0), karate, 50)


def test_a_wide_gcn_follows_the_closed_form(karate):
    data, architecture = karate.data, gl.GCN()
    lr = gl.TrainingDynamics(architecture, data).lr
    model = module(architecture, width=4096, loss="half_sse", optimizer="SGD", lr=lr)
    dynamics = gl.TrainingDynamics(architecture, data, lr, model(data.x, data.edge_index))
    train(model, karate, 200, [log := gl.callbacks.WidthLogger()])
    measured = torch.tensor([row["loss"] for row in log.history])
    assert (measured / dynamics.loss(range(200)) - 1).abs().max() < 0.05
    assert relative_error(model(data.x, data.edge_index), dynamics.predict(200)) < 0.05


def test_dynamics_equal_descent_on_the_kernel(karate):
    data, architecture = karate.data, gl.SkipGNN(**VARIANCES)
    mask, (nngp, ntk) = data.train_mask, architecture.kernels(data)
    dynamics = gl.TrainingDynamics(architecture, data)
    starts = torch.linalg.cholesky(nngp + 1e-12 * torch.eye(34)) @ torch.randn(4000, 34, 4).double()
    out, y = starts - starts.mean(0), torch.eye(4)[data.y[mask]]
    for _ in range(5):
        out = out + dynamics.lr * ntk[:, mask] @ (y - out[:, mask])
    torch.testing.assert_close(dynamics.predict([0, 5])[1], out.mean(0))
    loss = (out[:, mask] - y).square().sum((1, 2)).mean() / 2
    assert dynamics.loss(5).item() == pytest.approx(loss.item(), rel=0.02)
    covariance = dynamics.covariance(5)
    assert relative_error((out - out.mean(0)).transpose(0, 1).flatten(1).cov(), covariance) < 0.04
    torch.testing.assert_close(dynamics.covariance(5, diag=True), covariance.diag())


def test_the_stability_limit_is_sharp(karate):
    def dynamics(share):
        limit = gl.TrainingDynamics(gl.FCN(), karate.data).max_stable_lr
        return gl.TrainingDynamics(gl.FCN(), karate.data, share * limit)

    fitted = dynamics(0.99).predict(math.inf, karate.data.train_mask)
    torch.testing.assert_close(fitted, torch.eye(4).double()[karate.data.y[karate.data.train_mask]])
    with pytest.raises(OverflowError, match="diverges"):
        dynamics(1.01).loss(10**6)


def test_a_standard_network_beside_the_limit_gets_a_warning():
    module = gl.GNNModule(gl.GCN(), 34, 4, width=4, parameterization="standard")
    with pytest.warns(UserWarning, match="standard parameterisation"):
        train(module, gl.GraphDataModule(), 1, [gl.callbacks.NTKDrift(architecture=gl.GCN())])
