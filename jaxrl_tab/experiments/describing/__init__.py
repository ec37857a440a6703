"""Describing a study: from files, grids and strings to models and agents. Nothing here plays a run.

study_file     reads a YAML study into plain lists, dicts and text
entries        spreads each entry of `envs` and `agents`, such as a grid, into its settings
specs          a name with parameters, as in `riverswim:n_states=12`
model_specs    the model that a spec names (`gym_specs` for Gymnasium's)
agent_specs    the agent that a spec names
names          looking a name up in a catalogue, and checking the names of parameters
importing      finding a user's `module:name`
seeds          the seeds of a study, and the JAX key of each
"""
