"""The lecture on episodic MDPs, in one figure: python examples/episodic_lecture.py

Alekh Agarwal, "Reinforcement Learning", lecture 10.
"""

import numpy as np
from matplotlib import pyplot

import jaxrl_tab as jt


def main(seeds=128, episodes=20_000, out="episodic_lecture.png"):
    figure, axes = pyplot.subplots(2, 3, figsize=(16, 9), layout="constrained")

    # Three rewards for one task. The shaped one pays for leaving the goal and coming back.
    for ax, reward in zip(axes[0], ["once", "loop", "shaped"], strict=True):
        mdp = jt.envs.navigation(reward)
        solution = jt.solve_finite_horizon(mdp, 10)
        # With five steps left there is no time to dawdle, so the arrows from the start are not ties.
        jt.plots.grid(mdp, solution.values[5], solution.policy[5], ax)
        ax.set_title(f"{reward}: the optimum earns {solution.values[0, 0]:.0f} (drawn with 5 steps left)")
    down, right, stop = 1, 3, 4
    walk_and_stop = np.array([right, right, down, right, right, down, right, right, stop, stop])
    intended = jt.evaluate_finite_horizon(mdp, walk_and_stop, 10).values[0, 0]
    ax.set_xlabel(f"walking to the goal and stopping earns {intended:.0f}")

    # Judged as a contextual bandit, neither action has any regret, since the visited states are taken as given.
    fork = jt.envs.rl_vs_bandit()
    good, bad = (jt.evaluate_finite_horizon(fork, np.full(3, action), 10).values[0, 0] for action in (0, 1))
    jt.plots.graph(fork, ax=axes[1, 0]).set_title(f"RL is no bandit: the first action is worth {good:.0f} or {bad:.0f}")

    # Too small an m trusts a wrong model for ever; too large an m explores for long.
    agents = {f"m = {m}": jt.agents.RMaxE(m=m) for m in (1, 3, 10, 30, 100, 300, 1000, 3000)}
    data = jt.sweep({"riverswim": jt.envs.riverswim()}, agents, seeds=seeds, horizon=20, episodes=episodes, epsilon=0.2)
    jt.plots.regret(data.sel(agent=["m = 3", "m = 30", "m = 300"]), axes[1, 1], variable="known_states", log="x")
    jt.plots.against(data, "m", axes[1, 2], variable="bad_episodes", log="xy")
    axes[1, 2].set_title(f"episodes that lose over 0.2; the theory's m is {jt.theory.rmax_m(6, 2, 20, 0.2):.0e}")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
