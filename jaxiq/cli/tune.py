"""`jaxiq tune`."""

import argparse

from ..records import Report
from .task_options import add_task_arguments, recipes_of, tasks_of

FILES = ("tune.csv", "tune.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    parser.epilog = "Defaults are in brackets. The reconstruction's options are the starting ones."
    add_task_arguments(parser, several=False)
    parser.add_argument(
        "--target-auc", type=float, metavar="N", help="also find the counts that reach this area"
    )


def run(arguments: argparse.Namespace) -> Report:
    """Tune one reconstruction for one task."""
    from ..design.tuning import tune

    (start,), (task,) = recipes_of(arguments), tasks_of(arguments)
    names = "target_auc", "realizations", "seed", "internal_noise", "search"
    return tune(task, start, **{name: getattr(arguments, name) for name in names}).report()
