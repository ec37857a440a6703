"""Gajane's lecture on UCRL2, in one figure: python examples/ucrl2_lecture.py"""

import jax
import numpy as np
from matplotlib import pyplot

import jaxrl_tab as jt


def main(seeds=64, steps=10**6, out="ucrl2_lecture.png"):
    figure, axes = pyplot.subplots(2, 3, figsize=(16, 9), layout="constrained")
    agents = {"UCRL2": jt.agents.UCRL2()}

    # Regret on the two examples, far under the bound.
    examples = {"car": jt.envs.communicating_car(), "two states": jt.envs.two_state()}
    data = jt.sweep(examples, agents, seeds=seeds, steps=steps)
    for ax, (name, mdp) in zip(axes[0], examples.items(), strict=False):
        jt.plots.regret(data, ax, env=name, variable="pseudo_regret", log="xy")
        jt.plots.bounds(mdp, data["step"], ax, which=["regret", "noise", "failure_cost"])
    jt.plots.regret(data, axes[0, 2], env="car", variable="phases", log="x")
    jt.plots.bounds(examples["car"], data["step"], axes[0, 2], which="phases")

    # Optimism: while the true model is plausible, the optimistic gain stays above the true one.
    record = jt.simulate(agents["UCRL2"], examples["car"], jax.random.key(0), steps=steps, record_phases=True).record
    ax = axes[1, 0]
    ax.step(record.start, record.optimistic_gain, ".-", where="post", label="optimistic gain of each phase")
    ax.axhline(jt.solve_average(examples["car"]).gain[0], color="black", label="optimal gain")
    ax.set(
        xscale="log", xlabel="steps", ylabel="gain", title=f"car: plausible in {record.plausible.mean():.0%} of phases"
    )
    ax.legend()

    # The lower-bound model is built anew for each length of run, as the theorem builds it.
    def final_regret(diameter, length):
        hard = jt.envs.lower_bound(diameter=diameter, steps=length)
        return jt.sweep({"hard": hard}, agents, seeds=seeds, steps=length)["regret"][..., -1].mean().item()

    lengths, diameters = steps // np.array([100, 30, 10, 3, 1]), np.array([24, 48, 96, 192])
    for ax, x, label, settings in [
        (axes[1, 1], lengths, "T (D = 24)", [(24, length) for length in lengths]),
        (axes[1, 2], diameters, f"D (T = {steps:,})", [(diameter, steps) for diameter in diameters]),
    ]:
        d, t = np.transpose(settings)
        ax.loglog(x, [final_regret(*setting) for setting in settings], "o-", label="UCRL2")
        ax.loglog(x, jt.theory.ucrl2_regret_bound(t, 10, 10, d), "--", color="0.35", label="UCRL2's bound")
        ax.loglog(x, jt.theory.lower_bound(t, 10, 10, d), ":", color="0.35", label="lower bound")
        ax.set(xlabel=label, ylabel="mean final regret", title="the lower-bound model")
        ax.legend()
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
