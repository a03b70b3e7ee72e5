"""Measure every success rate in docs/results.md, through the HTTP API of a temporary server."""

from pathlib import Path
from typing import Any

import httpx
import numpy as np
import tyro
from harness import get_json, post_json, run_evaluation, run_temporary_server

POLICIES = ("adaptive", "projection", "scripted", "unitary")
SUITE_RUNS = (
    ("unitary", "nominal", 500),
    ("paper", "nominal", 10),
    ("unseen", "nominal", 5),
    ("unseen", "rough", 5),
    ("bench", "nominal", 10),
)
TRIALS_PER_SCAN = 50


def list_items(client: httpx.Client, path: str, **query: Any) -> list[dict[str, Any]]:
    return get_json(client, path, **query)["items"]


def print_report(client: httpx.Client, title: str, evaluation_id: str, group_by: str) -> None:
    print(f"\n### {title}\n")
    groups = list_items(client, "/v1/success-rates", evaluation_id=evaluation_id, group_by=group_by)
    for rate in list_items(client, "/v1/success-rates", evaluation_id=evaluation_id):
        policy = rate["policy"]
        trials = list_items(client, "/v1/trials", evaluation_id=evaluation_id, policy=policy, limit=10_000)
        forces_n = np.array([trial["peak_force_n"] for trial in trials])
        reasons = ", ".join(f"{reason} {count}" for reason, count in rate["failure_reasons"].items())
        breakdown = ", ".join(
            f"{group[group_by]} {group['successes']}/{group['trials']}"
            for group in groups
            if group["policy"] == policy
        )
        print(
            f"| `{policy}` | {rate['successes']}/{rate['trials']} | {100 * rate['rate']:.1f} "
            f"({100 * rate['ci_low']:.1f}-{100 * rate['ci_high']:.1f}) | {reasons} |\n"
            f"    median steps {np.median([trial['steps'] for trial in trials]):.0f}; peak force: median "
            f"{np.median(forces_n):.1f} N, under 20 N in {(forces_n < 20).mean():.2%}\n    {breakdown}",
            flush=True,
        )


def upload_mesh(client: httpx.Client, path: Path, grams_by_stem: dict[str, float]) -> dict[str, Any]:
    form = {"name": path.stem} | (
        {"mass_kg": grams_by_stem[path.stem] / 1000} if path.stem in grams_by_stem else {}
    )
    return post_json(
        client, "/v1/objects/from-mesh", files={"mesh": (path.name, path.read_bytes())}, data=form
    )


def main(
    policies: tuple[str, ...] = POLICIES,
    suites: bool = True,
    scans: Path | None = None,
    grams: dict[str, float] | None = None,
) -> None:
    """`scans` is a directory of OBJ files in metres, and `grams` the known masses, by file stem."""
    with run_temporary_server() as (client, _):
        print("Bundle", client.get("/v1/skills").json()["bundle"])
        for suite, conditions, trials_per_object in SUITE_RUNS if suites else ():
            body = {"suite": suite, "conditions": conditions, "trials_per_object": trials_per_object}
            evaluation_id = run_evaluation(client, seed=0, policies=policies, **body)
            print_report(
                client, f"{suite}, {conditions}", evaluation_id, "object" if suite == "bench" else "shape"
            )
        if scans:
            twins = [upload_mesh(client, path, grams or {}) for path in sorted(scans.glob("*.obj"))]
            object_ids = [twin["id"] for twin in twins if twin["can_stand"]]
            evaluation_id = run_evaluation(
                client, seed=0, policies=policies, object_ids=object_ids, trials_per_object=TRIALS_PER_SCAN
            )
            print_report(client, f"{len(object_ids)} of {len(twins)} scans, nominal", evaluation_id, "object")


if __name__ == "__main__":
    tyro.cli(main)
