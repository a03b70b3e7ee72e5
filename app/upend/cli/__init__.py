"""The `upend` command. Each subcommand is the `Command` of a module, imported only when it is chosen."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version

from upend.common.terminal import sanitize_standard_streams
from upend.errors import UpendError

EXIT_INTERRUPTED = 130
COMMANDS = {
    "serve": "Run the service.",
    "demo": "Run the service, and pivot the object in one depth image.",
    "features": "Measure the object in a depth image.",
    "trial": "Run one trial of a policy on an object.",
    "eval": "Run policies on the same initial states of objects, or of a suite.",
    "rates": "Print a success table.",
    "compare": "Compare two policies on the same initial states.",
    "export": "Save a trial's frames as MCAP, CSV or JSON.",
    "backup": "Copy a SQLite store, even while it is served.",
    "cell": "Emulate, check, calibrate and operate a robot cell, and print its tags.",
}


def main() -> None:
    sanitize_standard_streams()
    parser = argparse.ArgumentParser(
        "upend", description="Stand an unseen object up against a wall, from one depth image."
    )
    parser.add_argument("--version", action="version", version=f"upend {version('upend-robotics')}")
    subparsers = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary, add_help=False)
    name = parser.parse_args(sys.argv[1:2]).name

    import tyro

    command_type = import_module(f"upend.cli.{name}").Command
    try:
        tyro.cli(command_type, prog=f"upend {name}", args=sys.argv[2:]).run_command()
    except (UpendError, OSError) as error:
        sys.exit(" ".join([f"upend: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt as interrupt:
        print("upend: Interrupted.", *getattr(interrupt, "__notes__", []), file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)
