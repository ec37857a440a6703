"""Sweeps and studies, their results, and the statistics and figures drawn from them.

Imports point down this list:

    study          `Study`, which turns a description into a sweep
    running/       playing the runs of a sweep on devices and hosts
    analysing/     tables and figures from a result (independent of `running`)
    storing/       the layout of a result, its file, and resuming from it
    describing/    the strings, grids and files that name models and agents

A *run* is one agent on one model with one seed, and a *pairing* is one agent on one model. Both are numbered in the
order of a result's axes (env, agent, seed):

    pairing = env index * number of agents + agent index
    run = pairing * number of seeds + seed index

A *frame* is a result without its variables: only the coordinates and attributes that say what each run is.
"""
