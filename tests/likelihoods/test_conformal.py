"""Sets and intervals that cover a stated share of the labels."""

import pytest
import torch

import gnn_limits as gl
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.conformal import CannotCover
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import Reals
from tests.helpers.graphs import random_graph, regression


def inside(sets, y):
    if isinstance(sets, torch.Tensor):
        return sets.gather(1, y[:, None])[:, 0]
    return (sets[0] <= y) & (y <= sets[1])


def careless(kind, count):
    """A prediction that is far too sure of itself, and labels."""
    torch.manual_seed(count)
    if kind == "classes":
        logits = 5 * torch.randn(count, 6).double()
        return Prediction.of(Classes((6,)), Moments(logits)), torch.randint(6, (count,))
    mean, variance = torch.randn(count, 2).double(), torch.rand(count, 2).double()
    prediction = Prediction.of(Reals((2,)), Moments(mean, variance, variance))
    return prediction, torch.empty(count, 2).double().cauchy_()


@pytest.mark.parametrize("kind", ["classes", "real"])
@pytest.mark.parametrize(
    ("count", "level", "covered"), [(10, 0.9, 9), (20, 0.55, 11), (23, 0.8, 19)]
)
def test_each_label_against_all_others_is_covered_at_the_exact_rate(kind, count, level, covered):
    prediction, y = careless(kind, count)
    if kind == "classes":  # each class is covered on its own, so it takes so many of one
        y = prediction.probabilities.argmin(1)[0].expand(count)
    hits = 0
    for node in range(count):
        others = torch.arange(count) != node
        sets = prediction[~others].conformal(level, held_out=prediction[others], y=y[others])
        hits += inside(sets, y[~others]).long()
    assert (hits == covered).all()


def test_a_set_holds_the_likeliest_classes_and_grows_with_the_level():
    prediction, y = careless("classes", 200)
    small, large = (prediction.conformal(level, held_out=prediction, y=y) for level in (0.05, 0.7))
    assert torch.equal(small.nonzero()[:, 1], prediction.probabilities.argmax(1))
    assert (large >= small).all()
    p = prediction.probabilities
    is_top = p == p.amax(1, keepdim=True)
    assert (p.where(large & ~is_top, 1).amin(0) > p.where(~large, 0).amax(0)).all()


def test_a_rare_class_is_covered_and_is_not_suspect_for_being_rare():
    data = random_graph(3000, 6000, seed=3)
    data.y = (data.x[:, 0] + 1.5 * torch.randn(3000) > 3).long()
    data.train_mask, rare = torch.arange(3000) < 800, data.y[800:] == 1
    gp = gl.NodeGP().fit(data)
    hits = inside(gp.predict()[800:].conformal(0.9), data.y[800:]).double()
    assert min(hits[rare].mean(), hits[~rare].mean()) > 0.8

    own, y = gp.leave_one_out(), data.y[:800]
    assert (own.probabilities.argmax(1) != y)[y == 1].double().mean() > 0.8
    assert own.likelihood.disagrees(own.moments, y)[y == 1].double().mean() < 0.3


def test_a_gp_sets_the_size_on_its_validation_labels_or_with_few_on_all():
    data = regression(200, 60)
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(data)  # 15 validation labels
    doubts = torch.cat(
        [gp.leave_one_out().doubts(data.y[:60]), gp.predict(data.val_mask).doubts(data.y[60:75])]
    )
    low, high = (p := gp.predict()).conformal(0.8)
    torch.testing.assert_close(high - low, 2 * doubts.sort().values[60] * p.std)

    data.val_mask = ~data.train_mask
    p = gp.fit(data).predict()
    torch.testing.assert_close(p.conformal(), p.conformal(held_out=p[60:], y=data.y[60:]))


@pytest.mark.parametrize("options", [{}, {"inducing": 60}, {"log_target": True}])
def test_intervals_cover_a_heavy_tailed_target_and_survive_a_file(options, tmp_path):
    data = regression(1500, 200)
    data.y = (data.x[:, 0] + 0.3 * torch.distributions.StudentT(2.0).sample([1500])).tanh().exp()
    data.val_mask[200:800] = True
    gp = gl.NodeGP(gl.FCN(), learn=(), **options).fit(data)
    sets = gp.predict()[800:].conformal(0.8)
    assert inside(sets, data.y[800:]).double().mean() == pytest.approx(0.8, abs=0.06)
    gp.save(tmp_path / "model.npz")
    torch.testing.assert_close(
        gl.NodeGP.load(tmp_path / "model.npz").predict()[800:].conformal(0.8), sets
    )


def test_what_cannot_be_promised_is_refused():
    prediction, y = careless("classes", 18)
    with pytest.raises(
        CannotCover, match="95% needs at least 19 held-out labels, and there are 18"
    ):
        prediction.conformal(0.95, held_out=prediction, y=y)
    with pytest.raises(ValueError, match="between 0 and 1"):
        prediction.conformal(90, held_out=prediction, y=y)
    with pytest.raises(ValueError, match="Pass both"):
        prediction.conformal(y=y)
    with pytest.raises(ValueError, match="holds no errors"):
        prediction.conformal()
