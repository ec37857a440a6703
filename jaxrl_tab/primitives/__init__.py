"""Loops, array operations and random numbers, each in the form that is fast on the device at hand."""
