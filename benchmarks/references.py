"""Check that a refactoring changes no behaviour: record digests before it, and compare them after.

    python benchmarks/references.py record references.json
    python benchmarks/references.py compare references.json

It covers trajectories of every policy, task, condition and transition, and the answers for the depth images
and meshes in samples/ and ../shared/data. It uses only HTTP, so one copy of it runs against any commit.
Results are bit-identical only on one kind of processor, so the file is not committed.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from harness import SAMPLES_DIRECTORY, run_server

SHARED_DATA = SAMPLES_DIRECTORY.parents[1] / "shared" / "data"
_OUTCOME_FIELDS = ("seed", "success", "failure_reason", "score", "steps", "final_tilt_deg", "peak_force_n")
_OVERRIDES = {
    "pace": 2,
    "stiffness_n_per_m": 5000,
    "wall_height_m": 0.07,
    "finger_size_m": [0.022, 0.0075, 0.06],
}
_KINECT_INTRINSICS = {"fx": 525, "fy": 525, "cx": 319.5, "cy": 239.5}


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_answer(response: httpx.Response) -> str:
    """Hash the numbers or the error code. Ids, times and the wording of messages may change."""
    answer = response.json()
    if response.is_error:
        return f"{answer['code']} {hash_json(answer.get('boxes'))}"
    features = answer.get("features", answer)
    geometry = [answer.get(name) for name in ("vertices_m", "up", "can_stand", "shape")]
    return hash_json([features | {"warnings": len(features["warnings"])}, geometry])


def iter_upload_digests(client: httpx.Client, object_ids: list[str]) -> Iterator[tuple[str, str]]:
    """Register each file, and append the ids of those that can stand to `object_ids`."""
    camera = {"camera": (SAMPLES_DIRECTORY / "camera.json").read_bytes()}
    uploads: list[tuple[Path, str, dict[str, Any], dict[str, Any]]] = []
    uploads += [(path, "depth", camera, {}) for path in sorted(SAMPLES_DIRECTORY.glob("*.png"))]
    uploads += [(path, "depth", camera, {}) for path in sorted(SHARED_DATA.glob("cases/*.png"))]
    uploads += [
        (path, "depth", {}, _KINECT_INTRINSICS) for path in sorted(SHARED_DATA.glob("scenes/*_depth.png"))
    ]
    uploads += [(path, "mesh", {}, {}) for path in sorted(SHARED_DATA.glob("meshes/*.obj"))]
    for path, kind, files, fields in uploads:
        response = client.post(
            f"/v1/objects/from-{kind}", files={kind: (path.name, path.read_bytes()), **files}, data=fields
        )
        if response.is_success and response.json()["can_stand"] and kind == "mesh":
            object_ids.append(response.json()["id"])
        yield path.name, hash_answer(response)


def iter_trial_digests(client: httpx.Client, name: str, **request: Any) -> Iterator[tuple[str, str]]:
    body = {"trials_per_object": 1, "seed": 0, **request}
    evaluation = client.post("/v1/evaluations?wait=600", json=body).raise_for_status().json()
    trials = client.get("/v1/trials", params={"evaluation_id": evaluation["id"], "limit": 200}).json()[
        "items"
    ]
    for index, trial in enumerate(trials):
        frames = client.get(f"/v1/trials/{trial['id']}/trajectory").raise_for_status().json()["frames"]
        yield (
            f"{name} {trial['policy']} {index}",
            hash_json([[trial[field] for field in _OUTCOME_FIELDS], frames]),
        )


def compute_digests(client: httpx.Client) -> dict[str, str]:
    scan_ids: list[str] = []
    digests = dict(iter_upload_digests(client, scan_ids))
    policies = client.get("/v1/skills").json()["policies"]
    chain_ids = [
        client.post("/v1/objects", json={"shape": shape, "size_m": size_m}).json()["id"]
        for shape, size_m in (
            ("box", [0.12, 0.08, 0.035]),
            ("circle", [0.11, 0.11, 0.02]),
            ("box", [0.16, 0.05, 0.03]),
        )
    ]
    for conditions in ("nominal", "rough"):
        digests.update(
            iter_trial_digests(client, conditions, suite="bench", policies=policies, conditions=conditions)
        )
    digests.update(iter_trial_digests(client, "overrides", suite="bench", overrides=_OVERRIDES))
    if scan_ids:
        digests.update(iter_trial_digests(client, "scans", object_ids=scan_ids, conditions="rough"))
    for task in ("retrieve", "repeat"):
        for transitions in ("scripted", "learned", "none"):
            request = {"object_ids": chain_ids, "task": task, "transitions": transitions}
            digests.update(
                iter_trial_digests(
                    client, f"{task} {transitions}", policies=["adaptive", "scripted"], **request
                )
            )
    return digests


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["record", "compare"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    with (
        TemporaryDirectory() as data_directory,
        run_server(data_directory, WORKER_NICENESS="0") as (client, _),
    ):
        digests = compute_digests(client)
    if arguments.mode == "record":
        arguments.path.write_text(json.dumps(digests, indent=1))
        print(f"Recorded {len(digests)} references")
        return
    expected = json.loads(arguments.path.read_text())
    changed = sorted(name for name in expected | digests if expected.get(name) != digests.get(name))
    print(f"{len(changed)} of {len(expected)} references changed", *changed, sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
