"""The entry point. It imports a command only once that command is chosen."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

# name: (module, summary)
_COMMANDS = {
    "compare": ("compare", "score models side by side on a data set"),
    "gp": ("gp", "fit a GP and predict every node or graph with uncertainty"),
    "links": ("links", "predict the edges that a graph lacks"),
    "fit": ("training", "train a finite network"),
    "validate": ("training", "score a trained network on the validation nodes"),
    "test": ("training", "score a trained network on the test nodes"),
    "predict": ("training", "write a trained network's predictions"),
    "sweep": ("sweep", "train at many widths, and say whether that is the NTK regime"),
    "examples": ("examples", "copy the shipped configs and example files into this folder"),
}
_USER_ERRORS = (ValueError, IndexError, MemoryError, OverflowError, FloatingPointError, OSError)


class Stopped(BaseException):
    """A command was ended by the signal of this number, and has said so."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    if argv is None:
        _tune_the_process()
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # as stderr does, where a console lacks a sign
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="gnn-limits",
        description="Infinitely wide graph neural networks.",
        epilog="Each command has its own --help. GNN_LIMITS_DEBUG=1 shows tracebacks.",
    )
    parser.add_argument("--version", action="version", version=version("gnn-limits"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        from gnn_limits.cli.data import merged
        from gnn_limits.cli.examples import with_shipped_files
        from gnn_limits.cli.options import check_configs

        check_configs(arguments := with_shipped_files(arguments))
        import_module(f"gnn_limits.cli.{_COMMANDS[command][0]}").run(command, merged(arguments[1:]))
    except Stopped as stop:
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("GNN_LIMITS_DEBUG") or (message := _explained(error)) is None:
            raise
        print(f"error: {' '.join(message.split())}", file=sys.stderr)
        return 1
    return 0


def _tune_the_process() -> None:
    """Settings that a library must leave to its user, and that a command's own process can take."""
    # The imports make a million objects that stay. Searching them for cycles, again and again and
    # once more at the exit, takes over a second.
    gc.set_threshold(20_000, 10, 100)
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages fill several times faster


def _explained(error: Exception) -> str | None:
    """One line for an error that the user can mend, or ``None`` for a fault of ours."""
    if isinstance(error, _USER_ERRORS):
        return str(error).strip() or repr(error)
    import torch

    if isinstance(error, torch.OutOfMemoryError):
        return (
            "The device ran out of memory. Lower --max-memory for a kernel, or the width of a "
            "network, or use --device cpu."
        )
    return None
