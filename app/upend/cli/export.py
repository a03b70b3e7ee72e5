"""`upend export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from upend.cli.arguments import make_optional_flag
from upend.cli.connection import BooleanFlag, ConnectionOptions
from upend.errors import ConflictError


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions):
    """Save a trial's frames. Foxglove plays an MCAP file in 3D."""

    trial: Annotated[Positional[str], make_optional_flag("TRIAL")]
    """The trial's id."""
    file: Annotated[Positional[Path], make_optional_flag("FILE")]
    """The file to write, whose name ends in .mcap, .csv or .json."""
    overwrite: BooleanFlag = False
    """Replace the file if it exists."""

    def run_command(self) -> None:
        with self.open_client() as client:
            try:
                client.export(self.trial, self.file, overwrite=self.overwrite)
            except FileExistsError:
                raise ConflictError(
                    "file_exists", f"{self.file} exists. Give --overwrite to replace it."
                ) from None
