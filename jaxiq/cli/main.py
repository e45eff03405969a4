"""The entry point, and all that the commands have in common.

A command is a module with `add_arguments(parser)`, `run(arguments) -> Report` and `FILES`, the
names of the tables and figures that it may write. It imports JAX only inside `run`.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..io.results import check_replaceable, to_json, write_report
from ..records import InputError
from .terminal import show

COMMANDS = {
    "study": "how well a lesion is detected, for each reconstruction and iteration",
    "tune": "the reconstruction settings and counts that detect a lesion best",
    "noise": "noise metrics and the noise power spectrum of repeated images",
    "observe": "a model observer's performance on signal-absent and signal-present images",
    "roc": "ROC areas and tests from a table of ratings",
    "activity": "the least SPECT activity that keeps image quality",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see `{self.prog} --help`)\n")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="jaxiq", description="Task-based image quality for PET and SPECT.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"Find {summary}.")
        if name in words[:1]:
            importlib.import_module(f".{name}", __package__).add_arguments(command)
        command.add_argument("--json", action="store_true", help="print only the JSON record")
        command.add_argument("--out", type=Path, metavar="DIR", help="save figures, CSV and JSON")
    return parser.parse_args(words)


def _run(arguments: argparse.Namespace) -> None:
    command = importlib.import_module(f".{arguments.command}", __package__)
    folder, record_name = arguments.out, f"{arguments.command}.json"
    settings = {k: v for k, v in vars(arguments).items() if k not in ("json", "out")}
    if folder:
        check_replaceable(folder, [record_name, *command.FILES])
    report = command.run(arguments)
    texts = {"conclusion": report.conclusion, "notes": report.notes}
    record = to_json({**report.record, **texts}, settings)
    written = write_report(folder, report, record_name, record) if folder else []
    if arguments.json:
        print(record)
    else:
        show(report, written)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command line. Returns 0, or 2 for bad input."""
    arguments = _parse(sys.argv[1:] if words is None else [str(word) for word in words])
    try:
        _run(arguments)
    except (InputError, OSError) as error:
        print(f"jaxiq {arguments.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"jaxiq {arguments.command}: interrupted", file=sys.stderr)
        return 130
    return 0
