"""The usual comparison on RiverSwim and the four-room grid: python examples/baselines.py"""

import jaxrl_tab as jt


def main(seeds=256, steps=10**6, out="baselines.png", agents=("ucrl2", "klucrl", "ucrl2b", "ucrl3", "psrl")):
    data = jt.Study(envs=["riverswim", "four-room"], agents=agents, seeds=seeds, steps=steps).run()
    print(jt.statistics.summary(data)[["env", "agent", "mean", "low", "high"]].round().to_string(index=False))
    jt.plots.panels(data, log="y").savefig(out, dpi=110)


if __name__ == "__main__":
    main()
