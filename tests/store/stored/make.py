"""Record a store of the present schema, with the responses that its server gave: `python make.py`.

Run it once for each new migration. A record from a released version is never regenerated.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import cv2
import httpx
import trimesh

OUTPUT_DIRECTORY = Path(__file__).parent
SAMPLES = OUTPUT_DIRECTORY.parents[2] / "samples"
UPEND = Path(sys.executable).with_name("upend")


def populate_database(send_request):
    """Add rows to every table, and return the requests that must stay idempotent."""
    camera = json.loads((SAMPLES / "camera.json").read_text())
    depth = cv2.imread(SAMPLES / "box.png", cv2.IMREAD_UNCHANGED)[::3, ::3]
    image = {"depth": ("box.png", cv2.imencode(".png", depth)[1].tobytes())}
    twin = send_request(
        "POST",
        "/v1/objects/from-depth",
        files=image,
        data={k: camera[k] / 3 for k in ("fx", "fy", "cx", "cy")},
    )
    mesh = {"mesh": ("box.stl", trimesh.creation.box((110, 70, 30)).export(file_type="stl"))}
    scan = send_request(
        "POST", "/v1/objects/from-mesh", files=mesh, data={"unit": "mm", "name": "Schachtel ü 箱"}
    )
    box = send_request(
        "POST", "/v1/objects", json={"shape": "box", "size_m": [0.12, 0.08, 0.035], "mass_kg": 0.1}
    )
    repeats = [
        ("/v1/trials?wait=600", {"object_id": box["id"], "seed": 1, "overrides": {"wall_friction": 0.4}}),
        ("/v1/trials?wait=600", {"object_id": box["id"], "seed": 2, "task": "retrieve"}),
        ("/v1/evaluations?wait=600", {"object_ids": [twin["id"], scan["id"]], "trials_per_object": 1}),
    ]
    created_ids = [
        send_request("POST", path, json=body, headers={"Idempotency-Key": str(key)})["id"]
        for key, (path, body) in enumerate(repeats)
    ]
    send_request("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.2})
    cancelled = send_request("POST", "/v1/trials", json={"object_id": box["id"], "realtime": True})
    send_request("POST", f"/v1/trials/{cancelled['id']}/cancel")
    send_request(
        "POST",
        "/v1/trials?wait=600",
        json={"object_id": box["id"], "conditions": "rough", "policy": "unitary"},
    )
    send_request("DELETE", f"/v1/objects/{scan['id']}")
    return [
        {"path": path, "body": body, "id": name}
        for (path, body), name in zip(repeats, created_ids, strict=True)
    ]


def main():
    with tempfile.TemporaryDirectory() as data:
        database_flags = ("--database-url", f"sqlite:///{data}/upend.db")
        with subprocess.Popen(
            [UPEND, "serve", "--port", "0", *database_flags], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                address = re.search(r"http://[^,]+", server.stdout.readline())[0]

                def send_request(method, path, **request):
                    response = httpx.request(method, address + path, timeout=None, trust_env=False, **request)
                    return response.raise_for_status().content and response.json()

                repeats = populate_database(send_request)
                paths = [
                    "/v1/objects",
                    "/v1/objects?archived=true",
                    "/v1/trials",
                    "/v1/evaluations",
                    "/v1/success-rates",
                ]
                paths += [
                    f"/v1/trials/{trial['id']}/trajectory"
                    for trial in send_request("GET", "/v1/trials")["items"]
                ]
                answers = {path: send_request("GET", path) for path in paths}
                subprocess.run([UPEND, "backup", f"{data}/copy.db", *database_flags], check=True)
            finally:
                server.terminate()
        with closing(sqlite3.connect(f"{data}/copy.db")) as db:
            [(revision,)] = db.execute("SELECT version_num FROM alembic_version")
        record = json.dumps({"answers": answers, "repeats": repeats}).encode()
        for suffix, content in (("db", Path(data, "copy.db").read_bytes()), ("json", record)):
            (OUTPUT_DIRECTORY / f"{revision}.{suffix}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main()
