"""The usual comparison on RiverSwim and the four-room grid: python examples/baselines.py"""

import jaxrl_tab as jt

AGENTS = "ucrl2", "klucrl", "ucrl2b", "ucrl3", "psrl", "random"


def main(seeds=256, steps=10**7, out="baselines.png", agents=AGENTS):
    data = jt.Study(envs=["riverswim", "four-room"], agents=agents, seeds=seeds, steps=steps).run()
    print(
        jt.statistics.summary(data, "gap_regret")[["env", "agent", "mean", "low", "high"]]
        .round()
        .to_string(index=False)
    )
    jt.plots.panels(data, variable="gap_regret", log="xy").savefig(out, dpi=110)


if __name__ == "__main__":
    main()
