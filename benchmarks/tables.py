"""Time success tables and trial lists over HTTP, with 10,000 trials stored and with many more.

The outcomes are synthetic, since simulating a million would take over an hour.
"""

import math
import tempfile
from datetime import timedelta
from functools import partial
from typing import Any

import httpx
import numpy as np
import tyro
from harness import get_json, measure_interleaved, post_json, run_server
from sqlalchemy import Engine, case, create_engine, delete, func, insert, literal, select, true, update

from upend.store.database import parse_database_url
from upend.store.outcome_counts import update_outcome_counts
from upend.store.tables import evaluations, trials
from upend.store.tables import tallies as tally_table

INITIAL_TRIAL_COUNT = 10_000
FAILURE_THRESHOLDS = ((400, "timeout"), (700, "dropped"), (900, "over_force"), (901, "unstable"))
"""A sample in [0, 10007) fails with the first reason whose threshold it is below."""


def build_outcome_columns(sample: Any) -> dict[str, Any]:
    sample %= 10007
    reason = case(*((sample < threshold, name) for threshold, name in FAILURE_THRESHOLDS))
    return {"success": sample > 900, "score": case((sample > 900, 1), else_=0), "failure_reason": reason}


def insert_initial_trials(client: httpx.Client, engine: Engine) -> None:
    """Queue 10,000 trials, nearly all of two policies on 400 objects, and store synthetic outcomes."""
    for suite, policies, trials_per_object in (
        ("paper", ["unitary"], 10),
        ("unseen", ["adaptive", "scripted"], 12),
    ):
        body = {"suite": suite, "policies": policies, "trials_per_object": trials_per_object, "seed": 0}
        post_json(client, f"/v1/evaluations/{post_json(client, '/v1/evaluations', json=body)['id']}/cancel")
    with engine.begin() as db:
        db.execute(update(trials).values(status="finished", **build_outcome_columns(trials.c.seed)))
        db.execute(update(evaluations).values(status="finished", done=evaluations.c.total))
        db.execute(delete(tally_table))
        update_outcome_counts(db, true())


def replicate_trials(engine: Engine, trial_count: int) -> None:
    """Repeat the larger evaluation with other seeds, a minute apart, until there are `count` trials."""
    with engine.connect() as db:
        template = (
            db.execute(select(evaluations).order_by(evaluations.c.total.desc()).limit(1)).one()._asdict()
        )
    del template["seq"]
    for copy_number in range(1, math.ceil((trial_count - INITIAL_TRIAL_COUNT) / template["total"]) + 1):
        evaluation_id = f"{template['id']}_{copy_number}"
        created_at = template["created_at"] + timedelta(minutes=copy_number)
        columns = {column.name: column for column in trials.c if column.name != "seq"} | {
            "id": literal(f"trial_{copy_number:03}_") + trials.c.id,
            "evaluation_id": literal(evaluation_id),
            "seed": trials.c.seed + copy_number,
            "created_at": literal(created_at, trials.c.created_at.type),
            **build_outcome_columns(trials.c.seed + 7919 * copy_number),
        }
        originals = (
            select(*columns.values()).where(trials.c.evaluation_id == template["id"]).order_by(trials.c.seq)
        )
        with engine.begin() as db:
            db.execute(insert(evaluations), template | {"id": evaluation_id, "created_at": created_at})
            db.execute(insert(trials).from_select(list(columns), originals))
            update_outcome_counts(db, trials.c.evaluation_id == evaluation_id)


def measure_queries_ms(client: httpx.Client, engine: Engine, round_count: int) -> dict[str, float]:
    with engine.begin() as db:
        if engine.name == "postgresql":  # as autovacuum would have, while a million trials ran
            db.exec_driver_sql("ANALYZE")
        last_seq = db.execute(select(func.max(trials.c.seq))).scalar_one()
        oldest, middle, newest = (
            db.execute(select(trials).where(trials.c.seq == seq)).one()
            for seq in (1, last_seq // 2, last_seq)
        )
    filters = {
        "everything": {},
        "a policy": {"policy": "adaptive"},
        "an old policy": {"policy": "unitary"},
        "a task without trials": {"task": "repeat"},
        "a shape": {"shape": "peg"},
        "an object": {"object_id": newest.object_id},
        "an evaluation": {"evaluation_id": middle.evaluation_id},
        "failures": {"success": False},
        "a rare failure": {"failure_reason": "unstable"},
        "a policy's rare failure": {"policy": "adaptive", "failure_reason": "unstable"},
        "an old policy's failures": {"policy": "unitary", "success": False},
        "overruled": {"failure_reason": "overruled"},
        "cancelled": {"status": "cancelled"},
        "the last evaluation's time": {"since": newest.created_at.isoformat()},
        "the first one's time": {"until": (oldest.created_at + timedelta(milliseconds=1)).isoformat()},
        "the later half of the time": {"since": middle.created_at.isoformat()},
    }
    get_rates, list_trials = (
        partial(get_json, client, f"/v1/{path}") for path in ("success-rates", "trials")
    )
    requests = {f"Table: {name}": partial(get_rates, **query) for name, query in filters.items()}
    requests |= {f"Table: by {key}": partial(get_rates, group_by=key) for key in ("shape", "object")}
    requests |= {f"List: {name}": partial(list_trials, **query) for name, query in filters.items()}
    requests["List: a page half way"] = partial(list_trials, cursor=last_seq // 2)
    return dict(
        zip(
            requests,
            np.median(measure_interleaved(round_count, *requests.values()), axis=1) * 1000,
            strict=True,
        )
    )


def main(count: int = 1_000_000, rounds: int = 3, database_url: str | None = None) -> None:
    """`database_url` is an empty PostgreSQL database, which is left filled. The default is SQLite."""
    with tempfile.TemporaryDirectory() as directory, run_server(directory, database_url) as (client, _):
        engine = create_engine(parse_database_url(database_url or f"sqlite:///{directory}/upend.db"))
        insert_initial_trials(client, engine)
        small_ms = measure_queries_ms(client, engine, rounds)
        replicate_trials(engine, count)
        large_ms = measure_queries_ms(client, engine, rounds)
    print(f"| {engine.name}, median ms | {INITIAL_TRIAL_COUNT:,} trials | {count:,} or just over | Ratio |")
    print("|---|---|---|---|")
    for name, initial_ms in small_ms.items():
        print(f"| {name} | {initial_ms:.0f} | {large_ms[name]:.0f} | {large_ms[name] / initial_ms:.1f} |")


if __name__ == "__main__":
    tyro.cli(main)
