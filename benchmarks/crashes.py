"""Kill a server at random points of an evaluation, and compare the results with an uninterrupted run's."""

import hashlib
import random
import tempfile
import time
from collections import Counter
from typing import Any

import tyro
from harness import (
    PAPER_OBJECT_COUNT,
    get_json,
    post_json,
    print_metric,
    require_condition,
    run_server,
    start_server_process,
)
from sqlalchemy import select

from upend.store.database import open_database
from upend.store.tables import trajectories, trials

RESULT_COLUMNS = (
    "object_id",
    "seed",
    "status",
    "success",
    "failure_reason",
    "final_tilt_deg",
    "steps",
    "peak_force_n",
)
IDEMPOTENCY_HEADERS = {"Idempotency-Key": "crashes"}
START_UP_KILL_PROBABILITY = 0.2


def read_stored_results(database_url: str, evaluation_id: str) -> Counter[tuple[Any, ...]]:
    query = select(*trials.c[RESULT_COLUMNS], trajectories.c.data).outerjoin(trajectories)
    with open_database(database_url) as database, database.begin_read() as db:
        rows = db.execute(query.where(trials.c.evaluation_id == evaluation_id))
        return Counter((*row[:-1], row.data and hashlib.sha256(row.data).digest()) for row in rows)


def run_with_kills(
    body: dict[str, Any], database_url: str | None, kill_counts: list[int], rng: random.Random
) -> Counter[Any]:
    """Kill the server after each count of finished trials. Each restart repeats the request, as a retry."""
    with tempfile.TemporaryDirectory() as directory:
        evaluation_ids = set()
        done_count = 0
        kill_labels = []
        for kill_count in kill_counts:
            if rng.random() < START_UP_KILL_PROBABILITY:  # while it starts, migrates or recovers
                with start_server_process(directory, database_url) as process:
                    time.sleep(rng.uniform(0.2, 2))
                    process.kill()
                kill_labels.append("start")
                continue
            with run_server(directory, database_url) as (client, process):
                evaluation = post_json(client, "/v1/evaluations", json=body, headers=IDEMPOTENCY_HEADERS)
                evaluation_ids.add(evaluation["id"])
                message = f"{done_count} results were reported, and {evaluation['done']} survived"
                require_condition(evaluation["done"] >= done_count, message)
                while evaluation["done"] < kill_count and not evaluation["ended_at"]:
                    evaluation = get_json(client, f"/v1/evaluations/{evaluation['id']}", wait=0.02)
                time.sleep(rng.uniform(0, 0.3))
                evaluation = get_json(client, f"/v1/evaluations/{evaluation['id']}")
                process.kill()
                done_count = evaluation["done"]
                kill_labels.append("too late" if evaluation["ended_at"] else str(done_count))
        with run_server(directory, database_url) as (client, _):
            evaluation = post_json(
                client, "/v1/evaluations?wait=3600", json=body, headers=IDEMPOTENCY_HEADERS
            )
        if kill_counts:
            print_metric("  Killed with this many done", ", ".join(kill_labels))
        require_condition(
            evaluation_ids <= {evaluation["id"]}, "the repeated request made a second evaluation"
        )
        require_condition(
            (evaluation["status"], evaluation["done"], evaluation["errors"])
            == ("finished", evaluation["total"], 0),
            str(evaluation),
        )
        return read_stored_results(database_url or f"sqlite:///{directory}/upend.db", evaluation["id"])


def main(trials: int = 5000, kills: int = 20, seed: int = 0, database_url: str | None = None) -> None:
    """`database_url` is an empty database, by default SQLite. The uninterrupted run is always on SQLite."""
    trials_per_object = trials // PAPER_OBJECT_COUNT
    body = {"suite": "paper", "trials_per_object": trials_per_object, "seed": seed}
    rng = random.Random(seed)
    expected = run_with_kills(body, None, [], rng)
    print_metric("Undisturbed", f"{expected.total()} results")
    kill_counts = sorted(rng.randrange(int(0.8 * trials)) for _ in range(kills))
    results = run_with_kills(body, database_url, kill_counts, rng)
    print_metric(f"After {kills} kills", f"{results.total()} results, {(results & expected).total()} equal")
    require_condition(
        results == expected and results.total() == trials_per_object * PAPER_OBJECT_COUNT,
        "the results differ",
    )


if __name__ == "__main__":
    tyro.cli(main)
