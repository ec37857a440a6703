"""What we race against: the package's default algorithms in numba, NumPy and SciPy. Nothing here imports JAX.

An agent is a function `(p, r, seeds, steps)`, or `(p, r, seeds, horizon, episodes)`, of transitions (S, A, S) and
mean rewards (S, A) in [0, 1]. Runs start in state 0. It returns each seed's visits (S, A) and number of plans.
Agents that play in phases are paid Bernoulli rewards, and the others the means.
"""
