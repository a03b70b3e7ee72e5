"""Server configuration. Each field is also the environment variable `UPEND_<FIELD>`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from upend.common.network import is_loopback

MAX_WORKERS = 256
_PLUGIN_ENTRY = re.compile(r"[\w.-]{1,64}=[\w.]+:[\w.]+")


def _split_words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _split_paths(value: Any) -> Any:
    """Split a string at commas only, because a path may contain spaces."""
    return [path.strip() for path in value.split(",") if path.strip()] if isinstance(value, str) else value


def _get_default_worker_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_WORKERS)


CommaSeparatedList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_words)]
CommaSeparatedPaths = Annotated[tuple[Path, ...], NoDecode, BeforeValidator(_split_paths)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseSettings):
    """The settings reference is generated from the fields' docstrings."""

    model_config = SettingsConfigDict(
        env_prefix="UPEND_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on. Any address other than loopback requires an API key."""
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on. 0 selects a free port."""
    data_dir: Path = Path("upend-data")
    """The directory of the default SQLite database, `upend.db`."""
    database_url: str | None = Field(None, repr=False)
    """`postgresql://USER:PASSWORD@HOST/DATABASE`, or `sqlite:///PATH` for an SQLite file elsewhere."""
    bundle: Path | None = None
    """A bundle directory written by `upend-train`. The default is the shipped bundle."""
    cell: CommaSeparatedPaths = ()
    """Robot cell files, comma-separated. Requires an API key."""
    policy: CommaSeparatedList = ()
    """Plug-in policies as `NAME=module:Class`, comma-separated. The server must be able to import them."""
    workers: int = Field(default_factory=_get_default_worker_count, ge=1, le=MAX_WORKERS)
    """Evaluation processes, one per core by default. Set it in a container, which sees the host's cores."""
    worker_timeout_s: float = Field(120, gt=0, le=86_400)
    """The time limit for one batch of trials. Raise it for a slow plug-in."""
    worker_niceness: int = Field(19, ge=0, le=19)
    """The niceness of evaluation processes, from 0 to 19. Higher values yield more to other work."""
    upload_timeout_s: float = Field(30, gt=0, le=3600)
    """The time limit for decoding and measuring one upload."""
    upload_memory_mb: int = Field(1024, ge=512, le=2**20)
    """The memory limit of a process that decodes uploads."""
    ray_address: str | None = None
    """The Ray cluster that runs evaluations, as `HOST:PORT` or `auto`."""
    max_queued: int = Field(1_000_000, ge=1)
    """The maximum number of queued trials of evaluations."""
    max_queued_singles: int = Field(10_000, ge=1)
    """The maximum number of queued single trials."""
    max_websockets: int = Field(256, ge=1)
    """The maximum number of open streams per key, and also of open policy connections."""
    log_level: LogLevel | None = None
    """`debug`, `info`, `warning` or `error`. The default is `warning` at a terminal, otherwise `info`."""
    allowed_hosts: CommaSeparatedList = ()
    """Additional host names to accept, as behind a proxy, comma-separated. Requires an API key."""
    api_key: SecretStr | None = None
    """The key that grants full access."""
    viewer_key: SecretStr | None = None
    """A second key that grants read-only access."""

    @field_validator("api_key", "viewer_key")
    @classmethod
    def _strip_key(cls, key: SecretStr | None) -> SecretStr | None:
        """Remove the line ending of a key that was read from a file, which no HTTP header can carry."""
        if key is not None and not (key := SecretStr(key.get_secret_value().strip())):
            raise ValueError("a key cannot be blank")
        return key

    @field_validator("policy")
    @classmethod
    def _validate_plugin_entries(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        names = [entry.partition("=")[0] for entry in entries]
        for entry, name in zip(entries, names, strict=True):
            if not _PLUGIN_ENTRY.fullmatch(entry):
                raise ValueError(f"{entry!r} is not NAME=module:Class")
            if names.count(name) > 1:
                raise ValueError(f"two policies have the same name, {name!r}")
        return entries

    @model_validator(mode="after")
    def _require_api_key(self) -> Self:
        hosts = (self.host, *self.allowed_hosts)
        if self.api_key is None and not all(map(is_loopback, hosts)):
            raise ValueError(
                f"other machines could reach {', '.join(map(repr, hosts))}. "
                "Set UPEND_API_KEY to a long random secret, or serve on 127.0.0.1 alone"
            )
        if self.api_key is None and self.cell:
            raise ValueError(
                "any program on this machine could move the robot. A server with a cell needs UPEND_API_KEY, "
                "even on loopback: set it to a long random secret"
            )
        if self.viewer_key and self.api_key in (None, self.viewer_key):
            raise ValueError(
                "UPEND_VIEWER_KEY restricts nobody unless UPEND_API_KEY is set to another secret"
            )
        return self

    @property
    def plugins(self) -> dict[str, str]:
        """Each plug-in's `module:Class`, by policy name."""
        return dict(entry.split("=") for entry in self.policy)

    @property
    def resolved_database_url(self) -> str:
        return self.database_url or f"sqlite:///{quote(str(self.data_dir / 'upend.db'))}"
