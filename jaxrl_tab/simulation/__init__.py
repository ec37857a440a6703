"""One agent on one model. `driver` is the place to start: it picks one of three loops, and reads the regret.

| Files | Job |
|---|---|
| `simulate`, `contract`, `environment`, `rollout` | What users call |
| `schedule`, `methods`, `reference`, `sampler`, `run` | What is settled before a run, and what a run carries |
| `step_loop`, `average_loop`, `episodic_loop` | The loops: for a step agent, and for a phased one in each setting |
| `agent_calls`, `observing`, `phases` | Calling the agent, showing it what it has seen, and checking its plans |
| `walker`, and the files that it names | Drawing the counts of one phase |
| `regret`, `gaps`, `rewards`, `noise`, `switches` | From counts to regret |
"""
