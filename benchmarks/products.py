"""Measure success on scans of retail products, through the HTTP API of a temporary server.

A product that the service refuses, or that has no side, fails all its trials.
"""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import httpx
import numpy as np
import tyro
from harness import get_json, run_evaluation, run_temporary_server
from success import list_items

from upend.service.statistics.intervals import compute_wilson_interval

Protocol = Literal["best", "rough", "every_side", "released_end"]
_MAX_LIGHT_MASS_KG = 0.5

type Json = dict[str, Any]


def upload_products(client: httpx.Client, catalog: Path) -> list[tuple[float, Json | None]]:
    """Return each product's mass in kilograms and its object, or None if it was refused."""
    products = []
    for row in csv.DictReader(catalog.read_text().splitlines()):
        path = catalog.with_suffix("") / row["file"]
        response = client.post(
            "/v1/objects/from-mesh",
            files={"mesh": (path.name, path.read_bytes())},
            data={"mass_kg": row["mass_kg"]},
        )
        is_accepted = response.is_success and response.json()["can_stand"]
        products.append((float(row["mass_kg"]), response.json() if is_accepted else None))
    return products


def run_product_trials(client: httpx.Client, objects: Sequence[Json], **request: Any) -> list[Json]:
    evaluation_id = run_evaluation(client, seed=0, object_ids=[item["id"] for item in objects], **request)
    return list_items(client, "/v1/trials", evaluation_id=evaluation_id, limit=10_000)


def print_rate(label: str, trials: Sequence[Json], trial_count: int) -> None:
    """`trial_count` includes the trials of refused products."""
    success_count = sum(trial["success"] for trial in trials)
    low, high = compute_wilson_interval(success_count, trial_count)
    causes = Counter(trial["failure_cause"] for trial in trials if not trial["success"])
    causes["refused"] = trial_count - len(trials)
    gentle_fraction = np.mean([trial["peak_force_n"] < 2 * trial["force_limit_n"] for trial in trials])
    print(
        f"| {label} | {success_count}/{trial_count} | {100 * success_count / trial_count:.1f} "
        f"({100 * low:.1f}-{100 * high:.1f}) | {gentle_fraction:.1%} | "
        f"{', '.join(f'{cause} {count}' for cause, count in (+causes).most_common())} |",
        flush=True,
    )


def measure_every_side(
    client: httpx.Client, objects: Sequence[Json], product_count: int, **request: Any
) -> float:
    """Return the mean over products of the mean over their sides."""
    outcomes: dict[str, list[bool]] = {item["id"]: [] for item in objects}
    for side in range(max(len(item["sides"]) for item in objects)):
        with_side = [item for item in objects if side < len(item["sides"])]
        for trial in run_product_trials(client, with_side, side=side, **request):
            outcomes[trial["object_id"]].append(trial["success"])
    return float(sum(np.mean(successes) for successes in outcomes.values()) / product_count)


def main(
    catalog: Path,
    /,
    policies: tuple[str, ...] = ("adaptive", "scripted"),
    protocols: tuple[Protocol, ...] = ("best", "rough", "every_side", "released_end"),
    starts: int = 10,
) -> None:
    """Print a table row for each policy and protocol.

    Args:
        catalog: A CSV file with `file` and `mass_kg` columns, beside a directory of its name with the meshes.
        policies: The policies to measure.
        protocols: The best side under `nominal` or `rough`, every side, or side 0 of light products at 10 N.
        starts: Trials for each product and side.
    """
    with run_temporary_server() as (client, _):
        print("Bundle", get_json(client, "/v1/skills")["bundle"])
        products = upload_products(client, catalog)
        objects = [item for _, item in products if item]
        light_products = [item for mass_kg, item in products if mass_kg <= _MAX_LIGHT_MASS_KG]
        side_count = sum(len(item["sides"]) for item in objects)
        print(f"{len(objects)} of {len(products)} products accepted, with {side_count} sides")
        for protocol in protocols:
            for policy in policies:
                label, request = (
                    f"{protocol}, `{policy}`",
                    {"policies": [policy], "trials_per_object": starts},
                )
                if protocol == "every_side":
                    print(
                        f"| {label} | {measure_every_side(client, objects, len(products), **request):.1%} |",
                        flush=True,
                    )
                elif protocol == "released_end":
                    accepted = [item for item in light_products if item]
                    trials = run_product_trials(
                        client, accepted, side=0, overrides={"force_limit_n": 10}, **request
                    )
                    print_rate(label, trials, starts * len(light_products))
                else:
                    conditions = "rough" if protocol == "rough" else "nominal"
                    print_rate(
                        label,
                        run_product_trials(client, objects, conditions=conditions, **request),
                        starts * len(products),
                    )


if __name__ == "__main__":
    tyro.cli(main)
