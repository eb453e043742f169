"""What a limit says beyond its scores: of its spectrum, of depth, and of more labels."""

from gnn_limits.analysis.depth import DepthProfile, PhaseDiagram, depth_profile, phase_diagram
from gnn_limits.analysis.learning import LearningCurve, learning_curve
from gnn_limits.analysis.spectra import alignment, condition_number, spectrum, target_alignment

__all__ = [
    "DepthProfile",
    "LearningCurve",
    "PhaseDiagram",
    "alignment",
    "condition_number",
    "depth_profile",
    "learning_curve",
    "phase_diagram",
    "spectrum",
    "target_alignment",
]
