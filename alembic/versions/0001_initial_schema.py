"""Initial schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "idempotency_keys",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=False),
        sa.Column("resource_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "key", name="pk_idempotency_keys"),
    )
    op.create_table(
        "objects",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("shape", sa.Text(), nullable=False),
        sa.Column("size_m", sa.JSON(), nullable=False),
        sa.Column("up", sa.JSON(), nullable=False),
        sa.Column("can_stand", sa.Boolean(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("archived_at", sa.DateTime(), nullable=True),
        sa.Column("vertices_m", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("seq", name="pk_objects"),
        sa.UniqueConstraint("id", name="uq_objects_id"),
    )
    op.create_table(
        "setups",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("cell", sa.Text(), nullable=False),
        sa.Column("cell_kind", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("policy_version", sa.Text(), nullable=True),
        sa.Column("conditions", sa.Text(), nullable=False),
        sa.Column("overrides", sa.JSON(), nullable=False),
        sa.Column("transitions", sa.Text(), nullable=True),
        sa.Column("tracker", sa.Text(), nullable=True),
        sa.Column("bundle", sa.Text(), nullable=False),
        sa.Column("simulator_version", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_setups"),
    )
    op.create_table(
        "evaluations",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("setup_id", sa.Text(), nullable=False),
        sa.Column("policies", sa.JSON(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=True),
        sa.Column("object_ids", sa.JSON(), nullable=True),
        sa.Column("trials_per_object", sa.Integer(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=True),
        sa.Column("served_at", sa.DateTime(), nullable=True),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["setup_id"], ["setups.id"], name="fk_evaluations_setup_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_evaluations"),
        sa.UniqueConstraint("id", name="uq_evaluations_id"),
    )
    with op.batch_alter_table("evaluations", schema=None) as batch_op:
        batch_op.create_index("ix_evaluations_status", ["status"], unique=False)

    op.create_table(
        "revisions",
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("mass_kg", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["object_id"], ["objects.id"], name="fk_revisions_object_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("object_id", "revision", name="pk_revisions"),
    )
    op.create_table(
        "uploads",
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("camera", sa.LargeBinary(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["object_id"], ["objects.id"], name="fk_uploads_object_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("object_id", name="pk_uploads"),
    )
    op.create_table(
        "features",
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("bundle", sa.Text(), nullable=False),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["object_id", "revision"],
            ["revisions.object_id", "revisions.revision"],
            name="fk_features_object_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("object_id", "revision", "bundle", name="pk_features"),
    )
    op.create_table(
        "trials",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("evaluation_id", sa.Text(), nullable=True),
        sa.Column("setup_id", sa.Text(), nullable=False),
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("object_revision", sa.Integer(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=True),
        sa.Column("realtime", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("workers_lost", sa.Integer(), nullable=False),
        sa.Column("success", sa.Boolean(), nullable=True),
        sa.Column("operator_success", sa.Boolean(), nullable=True),
        sa.Column("failure_reason", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("score", sa.Integer(), nullable=True),
        sa.Column("final_tilt_deg", sa.Double(), nullable=True),
        sa.Column("steps", sa.Integer(), nullable=True),
        sa.Column("peak_force_n", sa.Double(), nullable=True),
        sa.Column("service_version", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=True),
        sa.Column("ended_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["evaluation_id"], ["evaluations.id"], name="fk_trials_evaluation_id"),
        sa.ForeignKeyConstraint(
            ["object_id", "object_revision"],
            ["revisions.object_id", "revisions.revision"],
            name="fk_trials_object_id",
        ),
        sa.ForeignKeyConstraint(["setup_id"], ["setups.id"], name="fk_trials_setup_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_trials"),
        sa.UniqueConstraint("id", name="uq_trials_id"),
    )
    with op.batch_alter_table("trials", schema=None) as batch_op:
        batch_op.create_index("ix_trials_evaluation_id_seq", ["evaluation_id", "seq"], unique=False)
        batch_op.create_index(
            "ix_trials_evaluation_id_status_seq", ["evaluation_id", "status", "seq"], unique=False
        )
        batch_op.create_index("ix_trials_object_id_seq", ["object_id", "seq"], unique=False)
        batch_op.create_index("ix_trials_status_seq", ["status", "seq"], unique=False)
        batch_op.create_index("ix_trials_setup_id_seq", ["setup_id", "seq"], unique=False)
        batch_op.create_index("ix_trials_created_at", ["created_at"], unique=False)
        for present, columns in (
            ("failure_reason", ["failure_reason", "seq"]),
            ("operator_success", ["operator_success", "seq"]),
            ("success", ["object_id", "seed"]),
        ):
            known = sa.text(f"{present} IS NOT NULL")
            name = f"ix_trials_{'_'.join(columns)}"
            batch_op.create_index(name, columns, sqlite_where=known, postgresql_where=known)

    op.create_table(
        "tallies",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("setup_id", sa.Text(), nullable=False),
        sa.Column("object_id", sa.Text(), nullable=False),
        sa.Column("object_revision", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("success", sa.Boolean(), nullable=True),
        sa.Column("operator_success", sa.Boolean(), nullable=True),
        sa.Column("failure_reason", sa.Text(), nullable=True),
        sa.Column("score", sa.Integer(), nullable=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("repeats", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_tallies"),
    )

    op.create_table(
        "trajectories",
        sa.Column("trial_seq", SERIAL, nullable=False),
        sa.Column("first_step", sa.Integer(), nullable=False),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["trial_seq"], ["trials.seq"], name="fk_trajectories_trial_seq"),
        sa.PrimaryKeyConstraint("trial_seq", "first_step", name="pk_trajectories"),
    )
