"""Libraries that only a robot cell needs, imported when one is first used."""

import importlib
from typing import Any

from upend.errors import UpendError


def import_robot_extra(module: str, purpose: str) -> Any:
    """Import `module`, or raise `missing_extra` with the command that installs what `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = (
            "apt install libusb-1.0-0" if "libusb" in str(error) else "pip install 'upend-robotics[robot]'"
        )
        detail = f"{purpose} needs {module}, which does not load ({error}). Run `{remedy}`."
        raise UpendError("missing_extra", detail) from error
