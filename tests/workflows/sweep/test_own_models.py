"""Sweeps from Python, of users' own models, under cross-entropy and under muP."""

from functools import partial

import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg

import gnn_limits as gl
from gnn_limits.models.network import seeded
from gnn_limits.training.dynamics import Descent, descend
from gnn_limits.training.supervised import loss_of
from tests.helpers import ROOT
from tests.helpers.commands import run_cli
from tests.helpers.pyg_models import MODELS, Residual, Tutorial

SHORT = {"widths": [8, 16], "seeds": 1, "steps": 2}
SHORT_COMMAND = "sweep", "--data=KarateClub", "--widths=[8,16]", "--seeds=1", "--steps=2"


@pytest.fixture(scope="module")
def karate():
    data = gl.load_dataset("KarateClub")
    part = torch.arange(34) % 3
    return data.update({f"{n}_mask": part == k for k, n in enumerate(("train", "val", "test"))})


def test_descent_step_by_step_is_the_closed_form():
    features, y = torch.randn(7, 9).double(), torch.randn(5, 2).double()
    ntk, start = features @ features[:5].T, torch.randn(7, 2).double()
    closed = Descent(ntk[:5], lr=None)
    losses, end = descend(ntk, start, partial(loss_of, y=y, name="half_sse"), closed.lr, 12)
    assert losses == pytest.approx(closed.loss(range(13), y - start[:5]).tolist())
    torch.testing.assert_close(end, start + ntk @ closed.coefficients(12, y - start[:5]))


def test_a_run_is_a_plain_training_loop(karate):
    options = {"seeds": [7], "steps": 6, "learning_rates": 0.3, "loss": "cross_entropy"}
    (run,) = gl.sweep(Residual, karate, [16], **options).runs.itertuples()
    with seeded(7):
        model = Residual(34, 16, 4)
    start = gl.empirical_ntk(model, karate, karate.train_mask)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(7):
        optimizer.step()
        optimizer.zero_grad()
        out = model(karate.x, karate.edge_index)
        loss = nn.functional.cross_entropy(out[karate.train_mask], karate.y[karate.train_mask])
        loss.backward()
    is_right = (out.argmax(1) == karate.y).double()
    drift = (gl.empirical_ntk(model, karate, karate.train_mask) - start).norm() / start.norm()
    expected = loss, drift, is_right[karate.val_mask].mean(), is_right[karate.test_mask].mean()
    measured = run.loss, run.ntk_drift, run.val_score, run.test_score
    assert measured == pytest.approx([value.item() for value in expected], rel=1e-3)


@pytest.mark.parametrize("loss", ["half_sse", "cross_entropy"])
def test_a_linear_model_follows_its_prediction_exactly(loss, karate):
    result = gl.sweep(gl.GCN(depth=1, bias_var=0.3), karate, [8], loss=loss, seeds=1, steps=15)
    (run,) = result.runs.itertuples()
    assert run.loss == pytest.approx(run.predicted_loss, rel=1e-4)
    assert run.loss < 0.9 * result.curves["loss"][0]
    assert (run.val_score, run.test_score) == (run.predicted_val_score, run.predicted_test_score)
    assert repr(result).startswith("GCN: in the NTK regime. The NTK does not move")


def test_lazy_training_beside_feature_learning(karate):
    scaled = karate.clone().update({"x": 6 * karate.x})
    options = {"parameterization": ["ntk", "mup"], "seeds": 2, "steps": 10}
    result = gl.sweep(gl.GCN(activation="gelu"), scaled, [128, 1024, 8192], **options)
    assert result.verdicts[["model", "verdict"]].to_numpy().tolist() == [
        ["GCN ntk", "in the NTK regime"],
        ["GCN mup", "not in the NTK regime"],
    ]
    limits = {
        ax.get_title(): [line for line in ax.lines if line.get_linestyle() == "--"]
        for ax in result.width_figure().axes
    }
    assert len(limits["training loss"]) == len(limits["test accuracy"]) == 1


def test_a_wide_model_of_ones_own_follows_its_limit(karate):
    result = gl.sweep(
        lambda width: pyg.GraphSAGE(34, width, 2, 4), karate, [2048], seeds=1, steps=9
    )
    (run,) = result.runs.itertuples()
    assert run.ntk_error < 0.1
    assert run.loss_distance < 0.03
    assert run.loss < 0.7 * result.curves["loss"][0]


def test_a_model_that_takes_the_graph_and_drops_out(karate):
    with pytest.warns(UserWarning, match="Tutorial acts differently in training"):
        runs = gl.sweep(Tutorial, karate, **SHORT).runs
    assert runs[["ntk_drift", "ntk_error", "test_score"]].notna().all(axis=None)
    assert runs["predicted_loss"].isna().all()


def test_the_command_sweeps_a_model_that_has_no_limit(tmp_path):
    place = f"{ROOT / 'tests/helpers/pyg_models.py'}:Ranked"
    with pytest.warns(UserWarning, match="Ranked is swept without a limit.*softmax"):
        assert run_cli(*SHORT_COMMAND, f"--models=[gcn,'{place}']", "--out", tmp_path) == 0
    runs = pd.read_csv(tmp_path / "runs.csv").set_index("model")
    assert (runs["ntk_drift"] > 0).all()
    assert runs["ntk_error"].isna().tolist() == [False, False, True, True]


def test_files_of_one_name_stay_apart_and_an_edit_is_noticed(tmp_path, capsys):
    def written(folder, kind):
        (file := tmp_path / folder / "model.py").parent.mkdir(exist_ok=True)
        file.write_text(f"from torch_geometric import nn\nnet = lambda w: nn.{kind}(34, w, 2, 4)")
        return f"'{file}:net'"

    models = f"--models=[{written('a', 'GCN')},{written('b', 'GraphSAGE')}]"
    assert run_cli(*SHORT_COMMAND, models, "--out", tmp_path / "out") == 0
    assert pd.read_csv(tmp_path / "out/runs.csv")["loss"].nunique() == 4
    written("b", "GIN")
    assert run_cli(*SHORT_COMMAND, models, "--out", tmp_path / "out") == 1
    assert "has changed since its runs" in capsys.readouterr().err
    assert run_cli(*SHORT_COMMAND, "--models=['missing.py:net']", "--out", tmp_path / "new") == 1
    assert "Cannot import missing.py:net" in capsys.readouterr().err


def test_a_folder_grows_from_python(karate, tmp_path):
    first = gl.sweep(Residual, karate, **SHORT, out=tmp_path).runs
    more = gl.sweep(
        Residual, karate, **SHORT | {"seeds": 2}, parameterization=["ntk"], out=tmp_path
    )
    pd.testing.assert_frame_equal(more.runs[::2].reset_index(drop=True), first)
    assert len(pd.read_csv(tmp_path / "runs.csv")) == 4


def _mlp(width, *last, outputs=4):
    return nn.Sequential(nn.Linear(34, width), nn.ReLU(), nn.Linear(width, outputs), *last)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (_mlp(8), {}, "needs a new model at each width"),
        (lambda features, width: _mlp(width), {}, "needs 2 arguments"),
        (lambda width: _mlp(8), {}, "at both width 8 and 16"),
        (lambda width: _mlp(width, nn.LogSoftmax(1)), {}, "ends in a softmax"),
        (lambda width: _mlp(width, outputs=3), {}, r"returns shape \(34, 3\)"),
        (lambda width: MODELS["GCN"](5, width, 4), {}, "fails on this graph of 34 features"),
        (lambda width: None, {}, "must return a torch module"),
        (_mlp, {"parameterization": "mup"}, "keeps its own parameterisation"),
        (_mlp, {"optimizer": "Adam"}, "'auto' is for SGD"),
        (gl.GCN(), {"loss": "mse"}, "half_sse"),
        (gl.GCN(), {"parameterization": []}, "number of parameterisations"),
    ],
)
def test_mistakes_are_named_before_training(model, options, message, karate):
    with pytest.raises((TypeError, ValueError), match=message):
        gl.sweep(model, karate, **SHORT, **options)
