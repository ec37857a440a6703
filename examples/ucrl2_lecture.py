"""The lecture on UCRL2, in one figure: python examples/ucrl2_lecture.py

Pratik Gajane, "Reinforcement Learning in Markov Decision Processes", lecture 5 of 2AMM20, Eindhoven, 2022.
"""

import jax
import numpy as np
from matplotlib import pyplot

import jaxrl_tab as jt

AGENTS = {"UCRL2": jt.agents.UCRL2()}


def draw_regret_and_phases(car_ax, two_states_ax, phases_ax, seeds, steps):
    """On the lecture's two examples, regret and the number of phases stay far under their bounds."""
    examples = {"car": jt.envs.communicating_car(), "two states": jt.envs.two_state()}
    data = jt.sweep(examples, AGENTS, seeds=seeds, steps=steps)
    for name, ax in ("car", car_ax), ("two states", two_states_ax):
        jt.plots.regret(data, ax, env=name, variable="pseudo_regret", log="xy")
        jt.plots.bounds(examples[name], data["step"], ax, which=["regret", "noise", "failure_cost"])
    jt.plots.regret(data, phases_ax, env="car", variable="phases", log="x")
    jt.plots.bounds(examples["car"], data["step"], phases_ax, which="phases")


def draw_optimism(ax, steps):
    """While the true model is plausible, the optimistic gain stays above the true one."""
    car = jt.envs.communicating_car()
    record = jt.simulate(AGENTS["UCRL2"], car, jax.random.key(0), steps=steps, record_phases=True).record
    ax.step(record.start, record.optimistic_gain, ".-", where="post", label="optimistic gain of each phase")
    ax.axhline(jt.solve_average(car).gain[0], color="black", label="optimal gain")
    title = f"car: plausible in {record.plausible.mean():.0%} of phases"
    ax.set(xscale="log", xlabel="steps", ylabel="gain", title=title)
    ax.legend()


def draw_lower_bound(ax, x, label, lengths, diameters, seeds):
    """UCRL2 on the model of the lower bound, which is built anew for each length of run, as in the theorem."""
    lengths, diameters = np.broadcast_arrays(lengths, diameters)
    regrets = []
    for length, diameter in zip(lengths, diameters, strict=True):
        hard = jt.envs.lower_bound(diameter=diameter, steps=length)
        data = jt.sweep({"hard": hard}, AGENTS, seeds=seeds, steps=length)
        regrets.append(data["regret"][..., -1].mean().item())
    sizes = {"n_states": hard.n_states, "n_actions": hard.n_actions, "diameter": diameters}
    ax.loglog(x, regrets, "o-", label="UCRL2")
    ax.loglog(x, jt.theory.ucrl2_regret_bound(lengths, **sizes), "--", color="0.35", label="UCRL2's bound")
    ax.loglog(x, jt.theory.lower_bound(lengths, **sizes), ":", color="0.35", label="lower bound")
    ax.set(xlabel=label, ylabel="mean final regret", title="the lower-bound model")
    ax.legend()


def main(seeds=64, steps=10**6, out="ucrl2_lecture.png"):
    figure, (top, bottom) = pyplot.subplots(2, 3, figsize=(16, 9), layout="constrained")
    draw_regret_and_phases(*top, seeds, steps)
    draw_optimism(bottom[0], steps)
    lengths, diameters = steps // np.array([100, 30, 10, 3, 1]), np.array([24, 48, 96, 192])
    draw_lower_bound(bottom[1], lengths, "T (D = 24)", lengths=lengths, diameters=24, seeds=seeds)
    draw_lower_bound(bottom[2], diameters, f"D (T = {steps:,})", lengths=steps, diameters=diameters, seeds=seeds)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
