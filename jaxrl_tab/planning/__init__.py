"""Exact planners, policy evaluation, hardness measures and extended value iteration.

Where to look:

    public functions     solvers, finite_horizon, total, evaluation, hardness, gradient, extended
    their results        solutions
    one backup           backups, outcomes, policies
    the algorithms       iteration (value iteration), statewise, multichain and stopping (policy iteration)
    what those rest on   linear (a policy's equations), graph (which states reach which)
    without compiling    host, dispatch, search, sparse_graph, sparse_lu

An *iteration* is one pass of an algorithm over all the states, and a *backup* is r + P @ values. A *chain* is a model
with one action, such as a policy leaves. The *host* is NumPy and SciPy, as opposed to compiled JAX code.
"""
