"""The README's job as a script: 256 seeds of UCRL2 on RiverSwim, a results file and a figure."""

import sys

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from opponents.baseline import load_baseline
from opponents.ucrl2 import ucrl2


def main(model: str, seeds: str, steps: str, baseline: str | None = None) -> None:
    p, r, gain = np.load(model).values()
    visits, _ = (load_baseline(baseline) if baseline else ucrl2)(p, r, int(seeds), int(steps))
    regret = (visits * (gain - r)).sum((1, 2))
    xr.Dataset({"regret": ("seed", regret)}).to_netcdf("run.nc", engine="h5netcdf")
    figure = Figure(layout="constrained")
    figure.add_subplot().hist(regret)
    figure.savefig("run.png", dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
