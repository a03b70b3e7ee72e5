"""`upend serve`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import UseAppendAction, arg

from upend.errors import InvalidInputError

if TYPE_CHECKING:
    from upend.service.settings import Settings


def make_setting_flag(metavar: str, variable: str) -> Any:
    """Return the tyro annotation of a flag that is also the variable UPEND_`variable`."""
    return arg(metavar=metavar, help_behavior_hint=f"[UPEND_{variable}]")


@dataclass(frozen=True, kw_only=True)
class Serve:
    """Run the service. Each flag is also an UPEND_* variable; the key is UPEND_API_KEY only."""

    host: Annotated[str | None, make_setting_flag("ADDRESS", "HOST")] = None
    """The address to listen on: 127.0.0.1 by default. Any address off loopback needs UPEND_API_KEY."""
    port: Annotated[int | None, make_setting_flag("PORT", "PORT")] = None
    """The TCP port: 8000 by default, or 0 for a free one."""
    data_dir: Annotated[Path | None, make_setting_flag("DIR", "DATA_DIR")] = None
    """The directory of the database: ./upend-data by default."""
    database_url: Annotated[str | None, make_setting_flag("URL", "DATABASE_URL")] = None
    """postgresql://USER:PASSWORD@HOST/DATABASE, or a file elsewhere as sqlite:///path/to/upend.db."""
    bundle: Annotated[Path | None, make_setting_flag("DIR", "BUNDLE")] = None
    """Networks from `upend-train --out DIR`, in place of the shipped ones."""
    cell: Annotated[tuple[Path, ...], UseAppendAction, make_setting_flag("FILE", "CELL")] = ()
    """Serve this robot cell, which starts disabled. It needs UPEND_API_KEY. Repeat it for more."""
    policy: Annotated[tuple[str, ...], UseAppendAction, make_setting_flag("NAME=module:Class", "POLICY")] = ()
    """Serve a plug-in policy. Repeat it for more."""
    workers: Annotated[int | None, make_setting_flag("N", "WORKERS")] = None
    """The number of worker processes for evaluations: one for each core by default."""
    ray_address: Annotated[str | None, make_setting_flag("HOST:PORT", "RAY_ADDRESS")] = None
    """Run evaluations on this Ray cluster, of which this machine is a node."""

    def build_settings(self) -> Settings:
        from pydantic import ValidationError

        from upend.service.settings import Settings

        flags = {field.name: getattr(self, field.name) for field in fields(Serve)}
        given_flags = {name: value for name, value in flags.items() if value not in (None, ())}
        try:
            return Settings(**given_flags)
        except ValidationError as error:
            # Use only the messages: pydantic's full text quotes the input, which includes the key.
            causes = (
                ": ".join((*map(str, entry["loc"]), entry["msg"].removeprefix("Value error, ")))
                for entry in error.errors()
            )
            raise InvalidInputError("bad_settings", f"{'; '.join(causes)}.") from None

    def run_command(self) -> None:
        settings = self.build_settings()

        from upend.api.server import run_server

        run_server(settings, lambda address: self.on_ready(settings, address))

    def on_ready(self, settings: Settings, address: str) -> None:
        print(f"Serving on {address}, with the API reference at {address}/docs. Ctrl-C stops it.", flush=True)


Command = Serve
