"""Figures. Each function draws on the axes that it is given, or on new ones, and returns them.

    curves, scaling, maps     a result: `regret` and `spread`, `against`, and `visits`
    arranging                 `panels`: one of those for each environment
    overlays                  `bounds`: the theory's curves
    models                    a model: `graph` and `grid`
    drawing                   the steps that figures of a result share
    canvas, legends, style    sizes and ticks, the shared legend, and colours and text

Matplotlib is imported only when something is drawn, since most commands draw nothing.
"""

from jaxrl_tab.experiments.analysing.plots.arranging import panels
from jaxrl_tab.experiments.analysing.plots.curves import regret, spread
from jaxrl_tab.experiments.analysing.plots.maps import visits
from jaxrl_tab.experiments.analysing.plots.models import graph, grid
from jaxrl_tab.experiments.analysing.plots.overlays import bounds
from jaxrl_tab.experiments.analysing.plots.scaling import against

__all__ = ["against", "bounds", "graph", "grid", "panels", "regret", "spread", "visits"]
