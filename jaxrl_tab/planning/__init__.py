"""Exact planners, policy evaluation, hardness measures and extended value iteration."""
