"""`upend-train`: each stage writes into the bundle at --out, which `upend serve --bundle` then serves."""

import sys

from upend.cli.console import install_global_console
from upend.common.terminal import sanitize_standard_streams
from upend.errors import UpendError


def main() -> None:
    sanitize_standard_streams()
    install_global_console()

    import tyro

    try:
        from upend_training.commands import COMMANDS
    except ModuleNotFoundError as error:
        sys.exit(f"Training needs {error.name}. Install Upend with its `train` extra: pip install '.[train]'")
    try:
        tyro.extras.subcommand_cli_from_dict(
            COMMANDS, description=__doc__, config=(tyro.conf.OmitArgPrefixes,)
        )
    except UpendError as error:
        sys.exit(error.detail)
    except KeyboardInterrupt:
        sys.exit("Interrupted. Repeat the command to resume from the last checkpoint.")
