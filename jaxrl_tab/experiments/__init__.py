"""Sweeps and studies, their results, and the statistics and figures drawn from them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plots", "statistics"])
