import math
import os

import pytest
import torch
from hypothesis import settings

from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block
from tests.helpers.graphs import random_graph

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def tiny():
    return random_graph(6, 11)


@pytest.fixture
def held(monkeypatch):
    """The entries of the widest block of each evaluation that starts from the features."""
    sizes, evaluate = [], Evaluator.evaluate

    def recording(self, schedule, pairs, *given):
        if isinstance(pairs, Block) and not schedule.given:
            sizes.append(math.prod(pairs.shape(schedule.max_hops)))
        return evaluate(self, schedule, pairs, *given)

    monkeypatch.setattr(Evaluator, "evaluate", recording)
    return sizes


@pytest.fixture
def data_root():
    if not (root := os.environ.get("GNN_LIMITS_DATA")):
        pytest.skip("set GNN_LIMITS_DATA to run the tests on real data")
    return root
