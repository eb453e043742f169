"""The choice of a plan. A block that should not be held whole is put together from smaller ones."""

import math

from gnn_limits.engine import tiling
from gnn_limits.engine.plan import FinishEntrywise, Plan, Request, Whole
from gnn_limits.engine.steps import EdgePairs
from gnn_limits.engine.stream_mix import StreamMix
from gnn_limits.engine.tile_outputs import TileEdges, TileNodes


def plan(request: Request) -> Plan:
    """``Whole`` if that fits and is fastest. Otherwise the kind of the requested step decides."""
    budget, block, evaluator = request.budget, request.block, request.evaluator
    needed = budget.needed(request.schedule, block)
    if needed <= budget.limit and not _is_faster_in_tiles(request):
        return Whole(request, needed)
    if evaluator.learning:
        raise budget.refusal("Gradients of this block need", needed, "Ask for fewer at a time.")
    if isinstance(step := evaluator.program[request.step], EdgePairs):
        return TileEdges(request, step)
    if not evaluator.program.is_entrywise(request.step):
        return StreamMix(request)

    rest, entries = evaluator.schedule(request.step, entrywise=True), math.prod(block.shape(0))
    beside_result = budget.needed(rest, block) - budget.entry_bytes * entries
    if rest.given and (2 * beside_result <= budget.limit or entries == 1):
        return FinishEntrywise(request, beside_result)
    if entries == 1:
        raise MemoryError("The budget leaves no room for a single entry. Raise max_memory.")
    return TileNodes(request)


def _is_faster_in_tiles(request: Request) -> bool:
    """Whether a block that fits should be streamed all the same."""
    schedule, block = request.schedule, request.block
    widest = math.prod(block.shape(schedule.max_hops))
    if widest <= tiling.STREAM_ABOVE or request.evaluator.learning:
        return False
    if request.workers:
        return True
    if not schedule.rounds:  # tiles spare the memory of the NNGP, or of all that pooling drops
        return request.ntk_only or block.cols.pool is not None
    # Below a single linear aggregation, tiles stay in cache and nothing is computed twice.
    narrows = 2 * len(block.rows) * len(block.cols) <= widest
    return schedule.rounds == 1 and not schedule.edge_rules and narrows and request.budget.in_place
