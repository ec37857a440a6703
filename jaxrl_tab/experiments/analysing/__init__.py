"""Analysing a result: tables and figures. Nothing here plays a run.

samples        the values of a variable, for each family and agent
statistics     `jt.statistics`: means with intervals, comparisons and exponents
latex          a mean with its interval, rounded and set as a paper sets it
labels         what tables and figures call things
plots/         `jt.plots`: the figures
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plots", "statistics"])
