"""From settings and a data set to a fitted model, and from one fitted model to the next."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from gnn_limits.data.changes import Changes
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.engine.limit import KINDS, LimitKernel
from gnn_limits.gp.calibrating import calibrated, rescale_for_groups
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.second_stage.inputs import StageInputs
from gnn_limits.gp.second_stage.stage import SecondStage
from gnn_limits.gp.second_stage.trial import FEWEST_LABELS, can_hold_a_stage, earned_stage
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.gp.solvers import Solver, solver_for
from gnn_limits.gp.solvers.base import Timeless
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.default_prior import learn_prior
from gnn_limits.gp.tuning.outliers import amended_targets
from gnn_limits.gp.tuning.selection import LIKELIHOOD, LOSS, SCORE, Hyperparameters
from gnn_limits.likelihoods import Flag, Likelihood, LogReals
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime import progress

_SEARCHED = 1500  # training examples, and as many validation ones, on which a prior is chosen
_AMENDMENTS = 3  # rounds, for a solver that sets its own noise


@torch.inference_mode(False)
def fit(
    settings: Settings,
    dataset: Dataset,
    before_every_label: bool = False,
    foresee: Callable[[Solver, float], None] | None = None,
) -> FittedModel:
    """Settle the prior, fit its values with a solver, and calibrate. No test label is read.

    If ``with_every_label`` is to follow, the model is already of the kind that so many labels get.
    Once the kernel is known, ``foresee`` gets the solver and the operations of any tuning to come.
    """
    prior, criterion, unit = settings.prior, settings.criterion, settings.unit_diagonal
    dataset.require("train", *["val"] * (criterion == SCORE and not settings.learns_prior))
    if dataset.times is not None:
        _refuse_a_look_ahead(settings, dataset)
        dataset = dataset.until_the_test()
    labels = len(dataset.roles.labelled_in_split if before_every_label else dataset.roles.train)
    if settings.approximation == "exact":
        selection.require_exact(labels)  # before a list is searched
    if settings.log_target:
        dataset = replace(dataset, likelihood=_in_logarithms(dataset))
    dataset = dataset.for_fitting()
    scheme = Scheme(dataset)

    if isinstance(settings.architecture, list | tuple):
        criterion = LOSS if criterion == SCORE else criterion
        prior, unit = _best_prior(settings, dataset, criterion)
    kernel = settings.kernel(prior, dataset.examples.graph)
    solver = _solver(settings, kernel, dataset, labels)
    stage = None
    if settings.learns_prior:
        may_warp = settings.log_target is None
        learnt, ridge, likelihood, gram = learn_prior(
            kernel, scheme, criterion, solver.rank, may_warp
        )
        prior = prior._replace(architecture=learnt)
        values = Hyperparameters(learnt.layers, noise=ridge)
        dataset = replace(dataset, likelihood=likelihood).for_fitting()
        if solver.rank is None:  # only now is it known what the kernel costs
            solver = _solver(
                settings, settings.kernel(prior, dataset.examples.graph), dataset, labels
            )
        if foresee:
            foresee(solver, 0.0)
        if gram:
            solver.reuse(gram)
        dataset = _robustly(solver, dataset, scheme, partial(solver.rescale, values=values))
        if scheme.groups is not None:
            rescale_for_groups(solver, scheme)
        if criterion != LIKELIHOOD and can_hold_a_stage(solver, scheme, labels):
            stage = earned_stage(solver, dataset)
    else:
        tuning = dataset, criterion, unit, settings.learnt_variances
        if foresee:
            foresee(solver, solver.tuning_cost(*tuning))
        solver.tune(*tuning)
    allows_for_distance = settings.learns_prior and dataset.times is None
    model = FittedModel(settings, prior, dataset, solver, scheme, allows_for_distance, stage)
    return calibrated(model)


def _refuse_a_look_ahead(settings: Settings, dataset: Dataset) -> None:
    if dataset.examples.links and any(each.layers.reads_both_ways for each in settings.offered):
        raise ValueError(
            "This architecture follows edges backwards, and so would read later nodes. Choose "
            "another adjacency, or leave out the times."
        )


def _solver(settings: Settings, kernel: LimitKernel, dataset: Dataset, labels: int) -> Solver:
    inducing = settings.approximation
    return solver_for(dataset, inducing, labels, kernel).start(kernel, dataset, inducing)


def _in_logarithms(dataset: Dataset) -> Likelihood:
    if targets := dataset.apart():
        flags = (own.likelihood if isinstance(own.likelihood, Flag) else None for own in targets)
        pairs = zip(flags, targets, strict=True)
        return dataset.likelihood.joined([flag or _in_logarithms(own) for flag, own in pairs])
    y, remedy = dataset.y[dataset.roles.train], "Leave out log_target, or --log-target."
    if not y.is_floating_point():
        raise ValueError(f"Classes have no logarithm. {remedy}")
    if (y < 0).any():
        raise ValueError(f"A target of {float(y[y < 0][0]):g} has no logarithm. {remedy}")
    return LogReals.suited_to(y)


def _robustly(
    solver: Solver, dataset: Dataset, scheme: Scheme, settle: Callable[[Dataset], None]
) -> Dataset:
    """The data set with its outliers amended, on which ``settle`` has set the solver's values."""
    solver.retarget(dataset.targets)
    settle(dataset)
    if not isinstance(solver, Timeless):  # it bounds each label as it comes
        return dataset
    given, likelihood, train = dataset, dataset.likelihood, dataset.roles.train
    copies = scheme.copies_among(train)
    for _ in range(_AMENDMENTS * bool(likelihood.may_be_off.any())):
        ridge = solver.noise / solver.values.scale
        table = likelihood.table(given.y[train])
        table = amended_targets(solver.precision, table, likelihood.may_be_off, copies)
        dataset = given.with_table(train, table)
        if dataset.targets.allclose(solver.targets, 0, 0, equal_nan=True):
            break
        solver.retarget(dataset.targets)
        settle(dataset)
        if solver.noise / solver.values.scale > ridge / 2:  # it was not the outliers that set it
            break
    return dataset


def with_every_label(model: FittedModel, dataset: Dataset) -> FittedModel:
    """The model, at its fitted values, with the validation and the test labels of its data set."""
    every = dataset.with_roles(train=dataset.roles.labelled_in_split)
    return model if len(every.roles.train) == len(model.solver.train) else relabelled(model, every)


@torch.inference_mode(False)
def updated(model: FittedModel, later: Dataset) -> tuple[FittedModel, str]:
    """The model with the examples and the labels of ``later``, and what was new in a sentence.

    The prior keeps its fitted values. ``later`` must be matched to the model's schema.
    """
    later.require("train")
    earlier, likelihood = model.dataset, model.dataset.likelihood
    if later.likelihood.task != likelihood.task:
        raise ValueError("Classes and real targets cannot take each other's place. Fit again.")
    if later.y[0].numel() != earlier.y[0].numel():
        raise ValueError("The number of targets is not the fitted one. Fit again.")
    changes = Changes.between(earlier, later)
    label_counts = changes.label_counts(earlier, later)
    news = _news(changes.counts() | label_counts)
    later = _with_groups(later, earlier, changes.places)
    if not any(label_counts.values()):
        return model.moved(later, changes.places), news
    if not likelihood.can_model(later.y[later.roles.train]):
        if later.times is not None:  # a new fit would change the earlier predictions
            raise ValueError("The new labels do not suit the scale of the model's. Fit again.")
        news = "The labels no longer suit its scale, so it was fitted anew."
        return fit(model.settings, later), news
    return relabelled(model, later), news


def relabelled(model: FittedModel, later: Dataset) -> FittedModel:
    """The model at its fitted values, with the training labels of ``later``."""
    settings = model.settings
    if settings.log_target:
        _in_logarithms(later)  # which refuses a negative label
    fitted = model.dataset
    dataset = replace(later, likelihood=fitted.likelihood, settled=fitted.settled).for_fitting()
    kernel = settings.kernel(model.prior, dataset.examples.graph)
    solver = _solver(settings, kernel, dataset, len(dataset.targets))
    condition, scheme = partial(solver.condition, values=model.solver.values), Scheme(dataset)
    if settings.learns_prior:
        dataset = _robustly(solver, dataset, scheme, condition)
    else:
        condition(dataset)
    stage, labels = model.stage, len(solver.train)
    if stage and labels >= FEWEST_LABELS and can_hold_a_stage(solver, scheme, labels):
        stage = SecondStage.of(stage.values, StageInputs(solver, dataset))
    elif stage:
        stage = None
        progress.say("These labels do not suit the second stage, so it is left out from now on.")
    model = replace(model, dataset=dataset, solver=solver, scheme=scheme, stage=stage)
    return calibrated(model) if dataset.times is None else model  # or the past would change


def _with_groups(later: Dataset, earlier: Dataset, places: np.ndarray) -> Dataset:
    """``later``, with the earlier groups unless it has its own. A new example stands alone."""
    if later.groups is not None or earlier.groups is None:
        return later
    groups = earlier.groups.max() + 1 + np.arange(len(later))
    groups[places[places >= 0]] = earlier.groups[places >= 0]
    return replace(later, groups=groups)


def followed(model: FittedModel, later: Dataset) -> tuple[FittedModel, str]:
    """The model with its own labels on a later state of its graph, and what was new."""
    changes, unit = Changes.between(model.dataset, later), model.schema.unit
    news = _news(changes.counts())
    can_follow = model.schema.has_ids and later.schema.has_ids and changes.is_same
    if (news and not can_follow) or (changes.places[model.solver.train] < 0).any():
        raise ValueError(
            f"The model was fitted on another graph, or on {unit}s that this one lacks. Load it "
            "without data, and call predict(data=...), or update with a graph that has labels."
        )
    theirs = {name: getattr(later.schema, name) for name in ("nodes", "linkage", "captions")}
    schema = replace(model.schema, **theirs)
    roles = model.dataset.roles.carried(schema.places_in(model.schema))
    later = _with_groups(replace(later, schema=schema, roles=roles), model.dataset, changes.places)
    return model.moved(later, changes.places), news


def _news(counts: dict[str, int]) -> str:
    told = "; ".join(f"{what}: {count:,}" for what, count in counts.items() if count)
    return told and f"Taken in at the fitted values. {told.capitalize()}."


def _best_prior(settings: Settings, dataset: Dataset, criterion: str) -> tuple[Prior, bool]:
    """The best of the offered priors on a sample, and whether it wants a unit diagonal.

    It chooses each of ``kind``, ``unit_features`` and ``unit_diagonal`` that is not set.
    """
    dataset = dataset.without_gaps().sampled(_SEARCHED, 0 if criterion == LIKELIHOOD else _SEARCHED)
    train, graph = dataset.roles.train, dataset.examples.graph.as_float32()
    ids = np.concatenate([train, dataset.roles.val])

    def candidates(family: list[Architecture], unit: bool) -> Iterator[selection.Candidate]:
        """The kernels of one recipe's architectures, whose depths share their steps."""
        kernel = settings.kernel(Prior(family[0], settings.kind, unit), graph)  # type: ignore[arg-type]
        results = kernel.compute(ids, ids, [architecture.layers for architecture in family])
        for architecture, kernels in zip(family, results, strict=True):
            for kind in [settings.kind] if settings.kind else KINDS:
                square, prior = getattr(kernels, kind), Prior(architecture, kind, unit)
                entries = square[:, : len(train)], square.diagonal()
                yield from selection.kernel_candidates(*entries, settings.unit_diagonal, prior)

    families = [list(family) for _, family in itertools.groupby(settings.offered, type)]
    jobs = list(itertools.product(families, selection.alternatives(settings.unit_features)))
    every = (c for job in progress.track(jobs, len(jobs), "Choosing") for c in candidates(*job))
    best = selection.choose(every, dataset, criterion).candidate
    return best.label, best.unit_diagonal
