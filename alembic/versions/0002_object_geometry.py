"""Add geometry, sides, limits and failure causes, and count the first-queued trial of each seed."""

import hashlib
import json
import math

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

BOUNDING_BOX_FILL = {
    "box": 1.0,
    "circle": math.pi / 4,
    "cylinder": math.pi / 4,
    "peg": (1 + math.pi / 4 * 0.7**2) / 2,
}
TALLY_KEY = (
    "setup_id",
    "object_id",
    "object_revision",
    "status",
    "success",
    "operator_success",
    "failure_reason",
    "score",
    "side",
    "force_limit_n",
    "failure_cause",
)
NULLABLE_COLUMNS = {
    "objects": {"true_shape": sa.JSON, "sides": sa.JSON},
    "features": {"side_features": sa.JSON},
    "setups": {"side": sa.Text},
    "trials": {
        "side": sa.Integer,
        "force_limit_n": sa.Double,
        "step_limit": sa.Integer,
        "failure_cause": sa.Text,
    },
    "tallies": {"side": sa.Integer, "force_limit_n": sa.Double, "failure_cause": sa.Text},
}


def upgrade() -> None:
    _add_geometry_columns()
    op.drop_index("ix_trials_object_id_seed", "trials")
    for table_name, column_types in NULLABLE_COLUMNS.items():
        for column_name, column_type in column_types.items():
            op.add_column(table_name, sa.Column(column_name, column_type()))
    _create_partial_index("success", "setup_id", "seed", "seq")
    _create_partial_index("failure_cause", "failure_cause", "seq")
    _create_best_sides_table()
    _backfill_limits()
    _rebuild_tallies()


def _create_partial_index(non_null_column: str, *columns: str) -> None:
    condition = sa.text(f"{non_null_column} IS NOT NULL")
    name = f"ix_trials_{'_'.join(columns)}"
    op.create_index(name, "trials", list(columns), sqlite_where=condition, postgresql_where=condition)


def _create_best_sides_table() -> None:
    op.create_table(
        "best_sides",
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("setup_hash", sa.Text(), nullable=False),
        sa.Column("side", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("object_id", "revision", "setup_hash", name="pk_best_sides"),
        sa.ForeignKeyConstraint(
            ["object_id", "revision"],
            ["revisions.object_id", "revisions.revision"],
            name="fk_best_sides_object_id",
            ondelete="CASCADE",
        ),
    )


def _reflect_table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def _derive_geometry(shape: str, size_m: list[float], vertices_m: list[list[float]] | None) -> dict:
    """Return what `upend.store.geometry` computes at this revision of the schema."""
    from scipy.spatial import ConvexHull

    size_um = np.rint(np.multiply(size_m, 1e6)).astype(int).tolist()
    vertices_um = np.rint(np.multiply(vertices_m or [], 1e6)).astype(int).tolist()
    geometry = json.dumps([shape, size_um, sorted(vertices_um)])
    volume_m3 = ConvexHull(vertices_m).volume if vertices_m else BOUNDING_BOX_FILL[shape] * math.prod(size_m)
    return {"geometry_hash": hashlib.sha256(geometry.encode()).hexdigest()[:32], "volume_m3": volume_m3}


def _add_geometry_columns() -> None:
    op.add_column("objects", sa.Column("geometry_hash", sa.Text()))
    op.add_column("objects", sa.Column("volume_m3", sa.Double()))
    db, objects = op.get_bind(), _reflect_table("objects")
    for seq in db.scalars(sa.select(objects.c.seq)).all():
        geometry = db.execute(
            sa.select(*objects.c["shape", "size_m", "vertices_m"]).where(objects.c.seq == seq)
        )
        db.execute(objects.update().where(objects.c.seq == seq).values(_derive_geometry(*geometry.one())))
    with op.batch_alter_table("objects") as batch:
        batch.alter_column("geometry_hash", nullable=False)
        batch.alter_column("volume_m3", nullable=False)


def _backfill_limits() -> None:
    """State the limits of stored simulated trials, which were fixed. A robot's were not recorded."""
    db, trials, setups = op.get_bind(), _reflect_table("trials"), _reflect_table("setups")
    query = sa.select(*setups.c["id", "task", "conditions"]).where(setups.c.cell_kind == "simulated")
    for setup_id, task, conditions in db.execute(query).all():
        if task in ("pivot", "retrieve", "repeat"):
            step_limit = {"nominal": 60, "rough": 100}[conditions] if task == "pivot" else 300
            statement = trials.update().where(trials.c.setup_id == setup_id)
            db.execute(statement.values(force_limit_n=10.0, step_limit=step_limit))


def _rebuild_tallies() -> None:
    """Recount: revision 0001 counted the trial of a seed that finished first, not the one queued first."""
    db, trials, tallies = op.get_bind(), _reflect_table("trials"), _reflect_table("tallies")
    earlier = trials.alias()
    is_repeat = trials.c.success.is_not(None) & sa.exists().where(
        *(earlier.c[name] == trials.c[name] for name in ("setup_id", "seed", "object_id", "object_revision")),
        earlier.c.success.is_not(None),
        earlier.c.seq < trials.c.seq,
    )
    groups = db.execute(
        sa.select(*trials.c[TALLY_KEY], sa.func.count(), sa.func.sum(sa.case((is_repeat, 1), else_=0)))
        .where(trials.c.status.not_in(("queued", "running")))
        .group_by(*trials.c[TALLY_KEY])
    )
    records = [
        dict(zip(TALLY_KEY, key, strict=True), key=json.dumps(key), number=total - repeats, repeats=repeats)
        for *key, total, repeats in groups
    ]
    db.execute(tallies.delete())
    if records:
        db.execute(tallies.insert(), records)
