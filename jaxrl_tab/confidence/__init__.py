"""Confidence radii, and the sets of transition probabilities that optimistic planners maximise over."""

from jaxrl_tab.confidence import radii
from jaxrl_tab.confidence.intervals import Intervals
from jaxrl_tab.confidence.kl import kl_ball, max_kl_ball
from jaxrl_tab.confidence.rows import ConfidenceSet, Rows
from jaxrl_tab.confidence.sets import adaptive_box, box, l1_ball, max_box, max_l1_ball

__all__ = [
    "ConfidenceSet",
    "Intervals",
    "Rows",
    "adaptive_box",
    "box",
    "kl_ball",
    "l1_ball",
    "max_box",
    "max_kl_ball",
    "max_l1_ball",
    "radii",
]
