"""Figures. Each function draws on the axes that it is given, or on new ones, and returns them."""

from jaxrl_tab.experiments.plots.curves import against, panels, regret, spread
from jaxrl_tab.experiments.plots.models import graph, grid
from jaxrl_tab.experiments.plots.overlays import bounds

__all__ = ["against", "bounds", "graph", "grid", "panels", "regret", "spread"]
