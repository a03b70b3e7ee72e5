"""The schema, in types that SQLite and PostgreSQL share. A change here needs a migration in `alembic/`."""

import secrets
import time
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from upend.common.enums import CellKind, ObjectSource, Status


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def generate_id(kind: str) -> str:
    """Return a unique id that starts with the time, so that inserts append to its index."""
    return f"{kind}_{time.time_ns() // 1000:013x}{secrets.token_hex(4)}"


class UtcDateTime(TypeDecorator[datetime]):
    """UTC, stored without a zone because SQLite would drop it."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class SanitizedText(TypeDecorator[str]):
    """Text from third-party code, with each NUL replaced because PostgreSQL rejects it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class EnumText(TypeDecorator[StrEnum]):
    """A `StrEnum` stored as its value, with no constraint, so that a new member needs no migration."""

    impl = Text
    cache_ok = True

    def __init__(self, enum_type: type[StrEnum]) -> None:
        super().__init__()
        self.enum_type = enum_type
        self._members = {member.value: member for member in enum_type}

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> StrEnum | None:
        return None if value is None else self._members[value]


class RequestedSideText(TypeDecorator[int | str]):
    """A side's index, or the word "best"."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: int | str | None, dialect: Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> int | str | None:
        return int(value) if value and value.isdecimal() else value


def _make_partial_index(non_null_column: str, *columns: str) -> Index:
    """Index only the rows with a value in `non_null_column`, so that queueing a trial skips the index."""
    condition = text(f"{non_null_column} IS NOT NULL")
    return Index(None, *columns, sqlite_where=condition, postgresql_where=condition)


# SQLite auto-increments only a key of exactly this type.
SerialInteger = BigInteger().with_variant(Integer, "sqlite")
NullableJson = JSON(none_as_null=True)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

objects = Table(
    "objects",
    metadata,
    Column("seq", SerialInteger, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("source", EnumText(ObjectSource), nullable=False),
    Column("suite", Text),
    Column("revision", Integer, nullable=False),
    Column("shape", Text, nullable=False),
    Column("size_m", NullableJson, nullable=False),
    Column("up", NullableJson, nullable=False),
    Column("can_stand", Boolean),
    Column("created_at", UtcDateTime, nullable=False),
    Column("archived_at", UtcDateTime),
    Column("vertices_m", NullableJson),
    # Equal for copies of one object. See `upend.store.geometry`.
    Column("geometry_hash", Text, nullable=False),
    Column("volume_m3", Double, nullable=False),
    Column("true_shape", NullableJson),
    Column("sides", NullableJson),
)

revisions = Table(
    "revisions",
    metadata,
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("mass_kg", Double),
)

# An object's uploaded file, unmodified, so that a new bundle can measure it again.
uploads = Table(
    "uploads",
    metadata,
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), primary_key=True),
    Column("options", NullableJson, nullable=False),
    Column("camera", LargeBinary),
    Column("data", LargeBinary, nullable=False),
)

features = Table(
    "features",
    metadata,
    Column("object_id", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("bundle", Text, primary_key=True),
    Column("features", NullableJson, nullable=False),
    Column("side_features", NullableJson),
    ForeignKeyConstraint(
        ["object_id", "revision"], ["revisions.object_id", "revisions.revision"], ondelete="CASCADE"
    ),
)

# Everything, besides its object and seed, that a trial's outcome depends on. The id is a hash of the rest.
setups = Table(
    "setups",
    metadata,
    Column("id", Text, primary_key=True),
    Column("cell", Text, nullable=False),
    Column("cell_kind", EnumText(CellKind), nullable=False),
    Column("task", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("policy_version", Text),
    Column("conditions", Text, nullable=False),
    Column("overrides", NullableJson, nullable=False),
    Column("transitions", Text),
    Column("tracker", Text),
    Column("bundle", Text, nullable=False),
    Column("simulator_version", Text),
    # An index or "best", as requested. Null leaves each object on its default side.
    Column("side", RequestedSideText),
)

# The side that a rehearsal chose. `setup_hash` omits the requested side, since "best" can be a default.
best_sides = Table(
    "best_sides",
    metadata,
    Column("object_id", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("setup_hash", Text, primary_key=True),
    Column("side", Integer, nullable=False),
    ForeignKeyConstraint(
        ["object_id", "revision"], ["revisions.object_id", "revisions.revision"], ondelete="CASCADE"
    ),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("seq", SerialInteger, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    # The first policy's setup. The other setups differ from it only in their policy.
    Column("setup_id", ForeignKey("setups.id"), nullable=False),
    Column("policies", NullableJson, nullable=False),
    Column("suite", Text),
    Column("object_ids", NullableJson),
    Column("trials_per_object", Integer, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("status", EnumText(Status), nullable=False, index=True),
    Column("total", Integer, nullable=False),
    Column("done", Integer, nullable=False, default=0),
    Column("errors", Integer, nullable=False, default=0),
    Column("created_at", UtcDateTime, nullable=False),
    Column("started_at", UtcDateTime),
    # When a batch of it was last claimed. Evaluations are served round-robin.
    Column("served_at", UtcDateTime),
    Column("ended_at", UtcDateTime),
)

trials = Table(
    "trials",
    metadata,
    Column("seq", SerialInteger, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("evaluation_id", ForeignKey("evaluations.id")),
    Column("setup_id", ForeignKey("setups.id"), nullable=False),
    Column("object_id", Text, nullable=False),
    Column("object_revision", Integer, nullable=False),
    # Null where no seed determines the outcome, as on a robot.
    Column("seed", BigInteger),
    Column("realtime", Boolean, nullable=False),
    Column("status", EnumText(Status), nullable=False),
    Column("workers_lost", Integer, nullable=False, default=0),
    Column("success", Boolean),
    # Kept beside the measured verdict where a robot's operator overrules it.
    Column("operator_success", Boolean),
    Column("failure_reason", Text),
    Column("error", SanitizedText),
    Column("score", Integer),
    Column("final_tilt_deg", Double),
    Column("steps", Integer),
    Column("peak_force_n", Double),
    Column("service_version", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("started_at", UtcDateTime),
    Column("ended_at", UtcDateTime),
    # Null until a rehearsal or a robot's tracker determines it. So are the limits, which depend on it.
    Column("side", Integer),
    Column("force_limit_n", Double),
    Column("step_limit", Integer),
    Column("failure_cause", Text),
    ForeignKeyConstraint(["object_id", "object_revision"], ["revisions.object_id", "revisions.revision"]),
    Index(None, "evaluation_id", "status", "seq"),
    Index(None, "evaluation_id", "seq"),
    Index(None, "object_id", "seq"),
    Index(None, "status", "seq"),
    Index(None, "setup_id", "seq"),
    Index(None, "created_at"),
    _make_partial_index("failure_reason", "failure_reason", "seq"),
    _make_partial_index("failure_cause", "failure_cause", "seq"),
    _make_partial_index("operator_success", "operator_success", "seq"),
    _make_partial_index("success", "setup_id", "seed", "seq"),
)

# How many ended trials share a setup, an object revision and an outcome. The key is those columns as JSON.
tallies = Table(
    "tallies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("setup_id", Text, nullable=False),
    Column("object_id", Text, nullable=False),
    Column("object_revision", Integer, nullable=False),
    Column("status", EnumText(Status), nullable=False),
    Column("success", Boolean),
    Column("operator_success", Boolean),
    Column("failure_reason", Text),
    Column("score", Integer),
    Column("number", BigInteger, nullable=False, default=0),
    # Finished trials whose seed an earlier-queued one has too. They are not in `number`.
    Column("repeats", BigInteger, nullable=False, default=0),
    Column("side", Integer),
    Column("force_limit_n", Double),
    Column("failure_cause", Text),
)

# Stored in chunks, so that a robot's trial, which cannot be rerun, is saved while it runs. A simulated
# trial has one chunk.
trajectories = Table(
    "trajectories",
    metadata,
    Column("trial_seq", SerialInteger, ForeignKey("trials.seq"), primary_key=True),
    Column("first_step", Integer, primary_key=True),
    Column("format", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("request_hash", Text, nullable=False),
    Column("resource_id", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
)
