"""Time jaxrl_tab beside the fastest alternatives, print the tables, and save them as JSON."""

import argparse
import json
import os
import platform
import tempfile
from collections.abc import Iterable
from pathlib import Path

import jax
import leaps
import races
import surveys
from agreement import agreement
from at_scale import agents_at_scale
from changing import changing
from cores import cores
from everything import everything
from replacements import replacements
from slow_mixing import slow_mixing
from timing import Row, Settings
from waiting import waiting

from jaxrl_tab.cli.output import number

_SINGLE = agreement, agents_at_scale, slow_mixing, waiting, cores, changing, everything, replacements
PARTS = leaps.ALL | races.ALL | surveys.ALL | {part.__name__: part for part in _SINGLE}
_WIDTHS = {"work": 72, "against": 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose name holds this, in any case")
    parser.add_argument("--seed", type=int, default=0, help="draws fresh models and shapes")
    parser.add_argument("--baseline", type=Path, help="a file with another ucrl2(p, r, seeds, steps) to race")
    parser.add_argument("--gpu-baseline", type=Path, help="the same, for the races on a GPU")
    parser.add_argument("--earlier", type=Path, help="an earlier release to race: its Python, or its checkout")
    parser.add_argument("--out", type=Path, default=Path("speed.json"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts).difference(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    if arguments.earlier and not arguments.earlier.exists():
        parser.error(f"{arguments.earlier} does not exist")
    options = {name: value for name, value in vars(arguments).items() if name not in ("parts", "out")}
    settings = Settings(**options, repeats=1 if arguments.quick else 3)
    machine = {
        "python": platform.python_version(),
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
    }
    print(machine)

    results: dict[str, object] = {"format_version": 2, "machine": machine, "seed": arguments.seed}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # Programs kept from another day would make first calls look fast.
        for part in arguments.parts or PARTS:
            print(f"\n{part}", flush=True)
            results[part] = rows = []
            for row in PARTS[part](settings):
                _print_row(row, with_header=not rows or list(row) != list(rows[-1]))
                rows.append(row)
                arguments.out.write_text(json.dumps(results, indent=1))
            if not rows:
                print("Nothing measured: no row is wanted, or this machine lacks what they need.")


def _print_row(row: Row, with_header: bool) -> None:
    """Columns have fixed widths, as the rows to come are not known yet."""

    def line(cells: Iterable[str]) -> str:
        aligned = (
            (str.ljust if isinstance(value, str) else str.rjust)(cell, _WIDTHS.get(name, max(len(name), 8)))
            for cell, (name, value) in zip(cells, row.items(), strict=True)
        )
        return "  ".join(aligned).rstrip()

    if with_header:
        print(line(row))
    cells = (
        "n/a" if value is None else value if isinstance(value, str) else number(value, 3) for value in row.values()
    )
    print(line(cells), flush=True)


if __name__ == "__main__":
    main()
