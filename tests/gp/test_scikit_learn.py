"""The estimators inside scikit-learn's tools, on rows, molecules and nodes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_iris
from sklearn.ensemble import StackingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gnn_limits as gl
from tests.helpers import ROOT
from tests.helpers.tables import FILES

FOLDS = KFold(3, shuffle=True, random_state=0)
MOLECULES = pd.read_csv(ROOT / "docs/example/molecules.csv").dropna()
CANNOT_APPLY = {  # docs/python.md gives the reasons
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_scikit_learns_own_checks(task):
    gp = gl.NodeGP(gl.FCN(bias_var=1.0), learn=(), unit_diagonal=False, task=task)
    results = check_estimator(gp, on_fail=None)
    assert len(results) > 50
    failed = {each["check_name"] for each in results if each["status"] == "failed"}
    assert failed == CANNOT_APPLY | ({"check_supervised_y_2d"} if is_classifier(gp) else set())


def test_sorted_classes_are_stratified_and_scored_by_any_metric():
    flowers, numbers = load_iris(return_X_y=True, as_frame=True)
    y = numbers.map({0: "setosa", 1: "versicolor", 2: "virginica"})
    pipeline = make_pipeline(StandardScaler(), gl.NodeGP(task="classification"))
    assert is_classifier(pipeline)
    assert cross_val_score(pipeline, flowers, y, cv=3, scoring="roc_auc_ovr").min() > 0.98
    prediction = pipeline.fit(flowers[::2], y[::2]).predict(flowers[1::2])
    assert pipeline.score(flowers[1::2], y[1::2]) == metrics.accuracy_score(y[1::2], prediction)
    assert pipeline.classes_.tolist() == ["setosa", "versicolor", "virginica"]


def test_a_sparse_matrix_of_words_is_a_table():
    words = np.random.default_rng(0).choice([f"word{k}" for k in range(80)], (90, 6))
    y = np.arange(90) % 2 == 0
    texts = [" ".join([*own, "good" if k else "bad"]) for own, k in zip(words, y, strict=True)]
    pipeline = make_pipeline(TfidfVectorizer(), gl.NodeGP())
    chances = cross_val_predict(pipeline, texts, y, cv=FOLDS, method="predict_proba")
    assert metrics.log_loss(y, chances) < 0.2


def test_molecules_are_searched_over_a_recipes_depth():
    pipeline = make_pipeline(FunctionTransformer(np.asarray), gl.GraphGP(gl.GIN(), learn=()))
    search = GridSearchCV(pipeline, {"graphgp__architecture__depth": [1, 2]}, cv=FOLDS)
    search.fit(smiles := MOLECULES["smiles"], y := MOLECULES["boiling point"])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.score(smiles, y) == pytest.approx(metrics.r2_score(y, search.predict(smiles)))
    assert search.best_score_ > 0.5


def test_a_fold_of_nodes_is_a_mask_on_the_whole_graph():
    data = gl.read_graph(FILES["nodes"], FILES["edges"], "salary")
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    gp = gl.NodeGP(gl.GCN(), learn=(), graph=data)
    found = cross_val_predict(gp, nodes["id"], nodes["salary"], cv=FOLDS)
    train, test = next(FOLDS.split(nodes))
    data.train_mask, data.val_mask, data.test_mask = torch.tensor(train), None, None
    assert found[test] == pytest.approx(gl.NodeGP(gl.GCN(), learn=()).fit(data).predict(test).mean)


@pytest.mark.parametrize("recoded", [False, True])
def test_the_attribute_that_holds_the_labels_is_no_feature(recoded):
    graph, random = nx.gnm_random_graph(90, 200, seed=0), np.random.default_rng(0)
    y = random.choice(["a", "b"], 90)
    nx.set_node_attributes(graph, dict(enumerate(y)), "side")
    y = y == "a" if recoded else pd.Series(y, name="side")
    gp = gl.NodeGP(gl.GCN(adjacency="identity"), learn=(), graph=graph)
    assert cross_val_score(gp, list(graph), y, cv=FOLDS).mean() < 0.7
    with pytest.raises(ValueError, match="the target among its features, as side"):
        gp.set_params(graph=gl.read_graph(edges=graph)).fit(list(graph), y)


def test_the_target_is_known_among_few_labels_and_on_another_scale():
    graph, random = nx.path_graph(16), np.random.default_rng(0)
    sides, prices = ["a", "b"] * 8, random.lognormal(size=16)
    nx.set_node_attributes(graph, {k: {"side": sides[k], "price": prices[k]} for k in graph})
    gp = gl.NodeGP(gl.GCN(), learn=(), graph=graph)
    assert gp.fit(range(6), sides[:6]).names.features == ["price"]
    assert gp.fit(range(16), -np.log(prices)).names.features == ["side=a", "side=b"]
    assert gp.fit(range(16), ["side", "price"]).names.features == []


def test_probabilities_are_in_the_order_that_metrics_expect():
    rows = np.arange(60.0)[:, None]
    y = np.repeat(["10", "2", "1"], 20)
    gp = gl.NodeGP(gl.FCN(bias_var=1.0), learn=(), task="classification").fit(rows, y)
    assert gp.classes_.tolist() == ["1", "10", "2"]
    assert metrics.roc_auc_score(y, gp.predict_proba(rows), multi_class="ovr") > 0.99


def test_folds_never_mix_accuracy_and_r_squared():
    rows, counts = np.arange(60.0)[:, None], np.arange(60) // 4
    gp = gl.NodeGP(gl.FCN(bias_var=1.0), learn=())
    with pytest.raises(ValueError, match="may be classes or amounts"):
        gp.fit(rows, counts).score(rows, counts)
    inner = gp.set_params(task="regression")
    for outer in TransformedTargetRegressor(inner), StackingRegressor([("gp", inner)], cv=FOLDS):
        assert outer.fit(rows, counts).score(rows, counts) > 0.9


def test_arguments_change_together_and_survive_a_clone():
    gp = gl.GraphGP().set_params(pooling="mean", architecture=gl.GIN(), task="regression")
    assert clone(gp).get_params() == gp.get_params()
    assert "pooling='mean'" in repr(gp)
    with pytest.raises(ValueError, match="Unknown parameter"):
        gp.set_params(depth=2)
    with pytest.raises(NotFittedError, match="Call fit"):
        gp.predict(["CCO"])
