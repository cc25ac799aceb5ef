"""Run features beside their peers, and print time, ratio, cost and peak memory."""

import argparse
import sys

from . import (
    corners,
    faults,
    formats,
    gpu,
    judging,
    kmeans,
    out_of_core,
    quality,
    scaling,
    trees,
    workflows,
)
from .harness import Settings

SUITES = {
    "lloyd": kmeans.lloyd,
    "default": kmeans.default,
    "minibatch": kmeans.minibatch,
    "quick": kmeans.quick,
    "many-centres": kmeans.many_centres,
    "small": kmeans.small,
    "corners": corners.corners,
    "commands": corners.commands,
    "gpu": gpu.lloyd,
    "gpu-streaming": gpu.streaming,
    "store": out_of_core.store,
    "store-pass": out_of_core.store_pass,
    "store-default": out_of_core.store_default,
    "limits": out_of_core.limits,
    "exact-trees": trees.exact,
    "summary-trees": trees.summarised,
    "store-tree": trees.store,
    "formats": formats.passes,
    "csv": formats.csv_fit,
    "metrics": formats.metrics,
    "workflows": workflows.workflows,
    "workers": scaling.workers,
    "overheads": scaling.overheads,
    "faults": faults.faults,
    "scores": judging.scores,
    "choosing": judging.choosing,
    "seeding": quality.seeding,
    "breathing": quality.breathing,
    "recovery": quality.recovery,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"{name:15}{suite.__doc__}" for name, suite in SUITES.items())
    parser.add_argument("suites", nargs="+", choices=SUITES, metavar="SUITE")
    parser.add_argument("--only", default="", help="run the cases whose title holds this text")
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    settings = Settings(arguments.only, arguments.without, arguments.repeats)
    for name in arguments.suites:
        SUITES[name](settings)
    sys.exit(f"\nMissed: {'; '.join(settings.missed)}" if settings.missed else 0)


if __name__ == "__main__":
    main()
