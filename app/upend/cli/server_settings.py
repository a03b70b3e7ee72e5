"""Whether a running server honours the `UPEND_*` variables that a command's own run would apply."""

import os
import sys
from typing import TYPE_CHECKING

from upend.errors import ConflictError

if TYPE_CHECKING:
    from upend.service.settings import Settings

WORKER_VARIABLES = ("UPEND_WORKERS", "UPEND_WORKER_TIMEOUT_S", "UPEND_WORKER_NICENESS")


def _read_settings() -> Settings:
    from upend.cli.serve import Serve

    return Serve().build_settings()


def find_policy_mismatch(url: str) -> str | None:
    """Describe how the server at `url` differs from `UPEND_BUNDLE` or `UPEND_POLICY`, if it does."""
    if not (os.environ.get("UPEND_BUNDLE") or os.environ.get("UPEND_POLICY")):
        return None
    from upend.client import Client
    from upend.skills.registry import PolicyRegistry

    settings = _read_settings()
    expected = PolicyRegistry.load(settings.bundle, settings.plugins)
    with Client(url) as client:
        served = client.skills()
    if settings.bundle and expected.bundle.hash != served.bundle:
        return (
            f"UPEND_BUNDLE names the bundle {expected.bundle.hash[:12]}, "
            f"but the server at {url} has {served.bundle[:12]}."
        )
    for name, plugin in expected.plugins.items():
        if (served_version := served.policy_versions.get(name)) != plugin.version:
            return (
                f"UPEND_POLICY names {name}={plugin.version}, "
                f"but the server at {url} has {served_version or 'no such plug-in'}."
            )
    return None


def find_data_directory_mismatch(url: str) -> str | None:
    """Describe a `UPEND_DATA_DIR` that no server has open, and so is not that of the one at `url`."""
    if not os.environ.get("UPEND_DATA_DIR") or os.environ.get("UPEND_DATABASE_URL"):
        return None
    from upend.store.database import open_database

    settings = _read_settings()
    if (settings.data_dir / "upend.db").exists():
        try:
            with open_database(settings.resolved_database_url):
                pass
        except ConflictError:
            return None
    return f"UPEND_DATA_DIR is {settings.data_dir}, which the server at {url} does not use."


def report_unapplied_variables(*names: str) -> None:
    """Print which of the variables `names` are set. None of them can change a result."""
    if unapplied := [name for name in names if os.environ.get(name)]:
        print(f"The server uses its own value of {', '.join(unapplied)}.", file=sys.stderr)
