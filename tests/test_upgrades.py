"""What each release stored opens, and gives what it gave then."""

import json
import shutil

import lightning
import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.training.quiet import without_advice
from gnn_limits.workflows.sweep.runner import Sweep
from tests.helpers import FIXTURES
from tests.helpers.commands import run_cli, run_gp
from tests.helpers.shop import frames, read
from tests.helpers.tables import FILES


def stored(name):
    return torch.load(FIXTURES / name, weights_only=True)


def resumed(path, served, callbacks):
    """The module after going on to the fourth epoch."""
    module = gl.GNNModule.load_from_checkpoint(path)
    with without_advice():
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=4, callbacks=callbacks, barebones=True
        )
        trainer.fit(module, served, ckpt_path=path)
    return module.eval()


def predictions(folder):
    return pd.read_csv(FIXTURES / folder / "predictions.csv")


@pytest.mark.parametrize(("folder", "inducing"), [("gp-1", None), ("gp-2", 12)])
def test_models_1_and_2_open_on_their_graph_and_then_save_it(folder, inducing, tmp_path):
    path = FIXTURES / folder / "model.npz"
    with pytest.raises(ValueError, match="opens only on the graph that it was fitted on"):
        gl.NodeGP.load(path)
    gl.NodeGP.load(path, gl.load_dataset("KarateClub")).save(tmp_path / "model.npz")
    gp, expected = gl.NodeGP.load(tmp_path / "model.npz"), predictions(folder)
    np.testing.assert_allclose(gp.predict().probabilities, expected.filter(like="probab"), 1e-6)
    assert gp.fitted_values.get("inducing") == inducing

    assert run_cli("gp", "--data=KarateClub", "--load", path, "--out", tmp_path / "out") == 0
    written = pd.read_csv(tmp_path / "out/predictions.csv")
    untrained = written["split"] != "train"  # these files predicted a label from itself too
    pd.testing.assert_frame_equal(written[list(expected)][untrained], expected[untrained])


def test_model_6_opens_with_its_graphs_and_their_types():
    gp, expected = gl.GraphGP.load(FIXTURES / "gp-6/model.npz"), predictions("gp-6")
    table = pd.DataFrame({"smiles": ["CCCCCCCCC", "Cc1ccc(C)cc1", "CCCCCO", "COC(C)=O"]})
    new, expected = gp.predict(gl.read_graphs(table, like=gp)), expected[expected["given"].isna()]
    np.testing.assert_allclose(new.mean, expected["prediction"], rtol=1e-6)
    np.testing.assert_allclose(new.std, expected["std"], rtol=1e-6)
    assert torch.equal(gp.predict(table["smiles"].tolist()).mean, new.mean)
    assert gp.get_params()["architecture"] is None  # so that it learns its prior anew in a fit


@pytest.mark.parametrize("folder", ["gp-6-log", "gp-7", "gp-8"])
def test_a_model_of_logarithms_with_inducing_nodes_writes_what_it_wrote(folder, tmp_path):
    written, _ = run_gp(tmp_path, "--load", FIXTURES / folder / "model.npz", "--coverage=0.8")
    pd.testing.assert_frame_equal(written.astype({"id": int}), predictions(folder), rtol=1e-6)


def test_model_9_opens_with_its_patches_its_solution_and_its_second_stage():
    gp, expected = gl.NodeGP.load(FIXTURES / "gp-9/model.npz"), predictions("gp-9")
    found = gp.predict(expected["id"].tolist())
    np.testing.assert_allclose(found.probabilities[:, 1], expected["probability_1"], rtol=1e-3)
    np.testing.assert_allclose(found.variance[:, 1], expected["variance"], rtol=1e-6)
    assert {"second_stage", "residual"} < set(gp.fitted_values)


def test_model_6_with_several_targets_predicts_what_it_predicted():
    found = gl.NodeGP.load(FIXTURES / "gp-6-several/model.npz").predict()
    shown = torch.cat([found.mean, found.std, *found.interval(), *found.conformal(0.8)], 1)
    np.testing.assert_allclose(shown, predictions("gp-6-several"), rtol=1e-6)


def test_model_10_opens_with_its_tables_its_times_and_its_targets():
    gp = gl.NodeGP.load(FIXTURES / "gp-10/model.npz")
    tables = frames(70)
    tables["orders"] = tables["orders"][60:].reset_index(drop=True)
    found = gp.predict(data=read(tables, None, like=gp))
    np.testing.assert_allclose(
        torch.cat([found.mean, found.std], 1), predictions("gp-10"), rtol=1e-5
    )


def test_model_12_keeps_its_integer_ids_its_classes_and_its_smiles():
    gp, expected = gl.GraphGP.load(FIXTURES / "gp-12/model.npz"), predictions("gp-12")
    found = gp.predict(expected["id"].tolist()).to_frame().reset_index()
    pd.testing.assert_frame_equal(found[list(expected)], expected, rtol=1e-6)
    assert gp.atom_effects(101).to_frame()["element"].tolist() == ["C", "C"]


def test_a_format_that_no_release_wrote_is_named(tmp_path):
    arrays = dict(np.load(FIXTURES / "gp-7/model.npz"))
    header = json.loads(str(arrays["header"])) | {"format": 4}
    np.savez(tmp_path / "model.npz", **arrays | {"header": json.dumps(header)})
    with pytest.raises(ValueError, match="format 4, which no release wrote"):
        gl.NodeGP.load(tmp_path / "model.npz")


@pytest.mark.parametrize("folder", ["sweep-1-files", "sweep-2"])
def test_a_sweep_on_a_users_files_goes_on_without_training_again(folder, tmp_path, monkeypatch):
    out = shutil.copytree(FIXTURES / folder, tmp_path / "out")
    if folder == "sweep-1-files":
        (out / "runs.csv").write_text("a table of that release, which kept no record of them")
    monkeypatch.setattr(Sweep, "_train", None)
    command = "sweep", "--nodes", FILES["nodes"], "--edges", FILES["edges"], "--out", out
    command += "--widths=[4,8,16]", "--seeds=1", "--steps=2"
    assert run_cli(*command, "--target=office") == 1
    assert run_cli(*command, "--target=team") == 0
    assert pd.read_csv(out / "runs.csv")["width"].tolist() == [4, 8, 16]


def test_record_1_of_an_output_folder_lets_its_results_be_replaced(tmp_path):
    out = shutil.copytree(FIXTURES / "results-1", tmp_path / "out")
    assert run_cli("compare", "--data=KarateClub", "--models=ntk", "--no-report", "--out", out) == 0
    assert pd.read_csv(out / "results.csv")["model"].tolist() == ["ntk"]


def test_model_11_of_links_predicts_what_it_predicted():
    expected = pd.read_csv(FIXTURES / "gp-11/predictions.csv", dtype={"source": str, "target": str})
    found = gl.LinkGP.load(FIXTURES / "gp-11/model.npz").predict(expected[["source", "target"]])
    np.testing.assert_allclose(found.probabilities[:, 1], expected["chance"], rtol=1e-4)


def test_checkpoint_3_predicts_what_it_predicted(tmp_path):
    files = "--nodes", FILES["nodes"], "--edges", FILES["edges"], "--out", tmp_path
    assert run_cli("predict", "--ckpt_path", FIXTURES / "checkpoint-3/last.ckpt", *files) == 0
    (written,) = tmp_path.rglob("predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(written), predictions("checkpoint-3"), rtol=1e-4)


def test_checkpoint_1_opens_and_resumes():
    path = FIXTURES / "checkpoint-1.ckpt"
    served = gl.GraphDataModule("KarateClub", train_size=27, feature_scale=34**0.5)
    callbacks = [gl.callbacks.WeightDrift(2), gl.callbacks.NTKDrift(3), gl.callbacks.WidthLogger()]
    with pytest.warns(UserWarning, match="knows neither its columns nor its training nodes"):
        module = gl.GNNModule.load_from_checkpoint(path).eval()
    outputs = module.predict_step(served.data, 0)
    torch.testing.assert_close(outputs, stored("checkpoint-1-outputs.pt"))
    resumed(path, served, callbacks)
    assert [row["step"] for row in callbacks[2].history] == [0, 1, 2, 3]


def test_a_checkpoint_that_does_not_know_its_data_asks_for_it(tmp_path, capsys):
    command = "predict", "--ckpt_path", FIXTURES / "checkpoint-1.ckpt", "--out", tmp_path
    assert run_cli(*command) == 1
    assert "does not say which data" in capsys.readouterr().err
    assert run_cli(*command, "--data=KarateClub") == 0


def test_checkpoint_2_keeps_the_weights_the_momentum_and_the_drift_of_its_branches():
    path, served = FIXTURES / "checkpoint-2-branches.ckpt", gl.GraphDataModule()
    expected = stored("checkpoint-2-branches-outputs.pt")
    module = gl.GNNModule.load_from_checkpoint(path).eval()
    torch.testing.assert_close(module.predict_step(served.data, 0), expected["outputs"])
    module = resumed(path, served, [drift := gl.callbacks.WeightDrift()])
    torch.testing.assert_close(module.predict_step(served.data, 0), expected["resumed"])
    assert drift.history[-1]["weight_drift"] == pytest.approx(expected["drift"], rel=1e-4)


def test_a_command_opens_the_checkpoint_of_a_sum(tmp_path):
    with without_advice():
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        trainer.fit(gl.GNNModule(gl.GCN() + gl.FCN(), 34, 4, width=4), gl.GraphDataModule())
    trainer.save_checkpoint(path := tmp_path / "sum.ckpt")
    described = torch.load(path, weights_only=True)["hyper_parameters"]["architecture"]
    assert described["class_path"] == "gnn_limits.architecture.Sum"  # as 0.2.0 named it
    assert run_cli("predict", "--ckpt_path", path, "--out", tmp_path) == 0
