"""Measure the chained tasks with the shipped bundle, through the HTTP API of a temporary server."""

from pathlib import Path

import tyro
from harness import run_evaluation, run_temporary_server
from success import TRIALS_PER_SCAN, list_items, print_report, upload_mesh


def main(
    transitions: tuple[str, ...] = ("scripted", "learned"),
    scans: Path | None = None,
    grams: dict[str, float] | None = None,
) -> None:
    """`scans` and `grams` are as in success.py. Only scans that `retrieve` accepts are used."""
    with run_temporary_server() as (client, _):
        twins = (
            [upload_mesh(client, path, grams or {}) for path in sorted(scans.glob("*.obj"))] if scans else []
        )
        requests = [{"object_id": twin["id"], "task": "retrieve"} for twin in twins]
        object_ids = [
            body["object_id"] for body in requests if client.post("/v1/trials", json=body).is_success
        ]
        for kind in transitions:
            for task in ("retrieve", "repeat"):
                evaluation_id = run_evaluation(
                    client, seed=0, suite="chain", trials_per_object=1, task=task, transitions=kind
                )
                print_report(client, f"{task}, {kind}", evaluation_id, "shape")
                (rate,) = list_items(client, "/v1/success-rates", evaluation_id=evaluation_id)
                print(f"    mean score {rate['mean_score']:.2f}")
            if object_ids:
                body = {"object_ids": object_ids, "trials_per_object": TRIALS_PER_SCAN, "task": "retrieve"}
                evaluation_id = run_evaluation(client, seed=0, transitions=kind, **body)
                print_report(client, f"{len(object_ids)} scans, retrieve, {kind}", evaluation_id, "object")


if __name__ == "__main__":
    tyro.cli(main)
