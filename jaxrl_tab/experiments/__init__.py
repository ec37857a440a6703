"""Sweeps and studies, their results, and the statistics and figures drawn from them."""
