"""Data that outlives its server: the stores of earlier versions, and backups."""

import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, create_engine, select, true

from tests.support.paths import RELEASED_DOCS, UPEND
from tests.support.snippets import find_snippet
from upend.store import objects, rates, tables
from upend.store.database import build_alembic_config, open_database
from upend.store.geometry import compute_geometry_hash, compute_volume_m3
from upend.store.outcome_counts import update_outcome_counts

STORED_DIRECTORY = Path(__file__).with_name("stored")
REVISIONS = [
    script.revision for script in ScriptDirectory.from_config(build_alembic_config(None)).walk_revisions()
]


def copy_to_postgresql(file, revision, url):
    """Copy an SQLite database at schema `revision` to PostgreSQL, without upgrading it."""
    source, target = create_engine(f"sqlite:///{file}"), create_engine(url)
    with source.connect() as source_db, target.begin() as target_db:
        command.upgrade(build_alembic_config(target_db), revision)
        metadata = MetaData()
        metadata.reflect(target_db, only=lambda name, _: name != "alembic_version")
        for table in metadata.sorted_tables:
            for row in source_db.execute(table.select()):
                target_db.execute(table.insert(), {k: v for k, v in row._asdict().items() if v is not None})
            if "seq" in table.c:
                target_db.exec_driver_sql(
                    f"SELECT setval('{table.name}_seq_seq', max(seq)) FROM {table.name}"
                )
    source.dispose()
    target.dispose()


def project_to_recorded_fields(actual, recorded):
    """Drop fields added since the recording. Features follow the bundle, so only their presence counts."""
    if isinstance(recorded, dict):
        return {
            k: actual[k] and v if k == "features" else project_to_recorded_fields(actual[k], v)
            for k, v in recorded.items()
        }
    if isinstance(recorded, list):
        return [project_to_recorded_fields(*pair) for pair in zip(actual, recorded, strict=True)]
    return pytest.approx(actual, rel=1e-9) if isinstance(recorded, float) else actual


@pytest.mark.parametrize("revision", REVISIONS)
def test_stored_database_of_each_schema_gives_recorded_responses(
    revision, database_url, start_server, tmp_path
):
    (tmp_path / "upend.db").write_bytes(
        gzip.decompress((STORED_DIRECTORY / f"{revision}.db.gz").read_bytes())
    )
    record = json.loads(gzip.decompress((STORED_DIRECTORY / f"{revision}.json.gz").read_bytes()))
    if database_url.startswith("postgresql"):
        copy_to_postgresql(tmp_path / "upend.db", revision, database_url)
    server = start_server("--database-url", database_url)
    for key, repeat in enumerate(record["repeats"]):
        repeated = server.request_json(
            "POST", repeat["path"], json=repeat["body"], headers={"Idempotency-Key": str(key)}
        )
        assert repeated["id"] == repeat["id"]
    for path, expected in record["answers"].items():
        assert project_to_recorded_fields(server.request_json("GET", path), expected) == expected, path
    # A migrated object still accepts a new revision and runs a trial.
    [twin] = (item for item in server.list_items("/v1/objects") if item["source"] == "depth")
    assert server.request_json("PATCH", f"/v1/objects/{twin['id']}", json={"mass_kg": 0.12})["features"]
    assert server.run_trial(twin)["status"] == "finished"


def test_migration_derives_the_geometry_and_tallies_that_the_service_would(database_url, tmp_path):
    (tmp_path / "upend.db").write_bytes(gzip.decompress((STORED_DIRECTORY / "0001.db.gz").read_bytes()))
    if database_url.startswith("postgresql"):
        copy_to_postgresql(tmp_path / "upend.db", "0001", database_url)
    with open_database(database_url) as database, database.begin_write() as db:
        records = objects.fetch_objects(db, db.scalars(select(tables.objects.c.id)).all(), "")
        assert {record.source for record in records} == {"size", "depth", "mesh"}
        for record in records:
            solid = objects.to_solid(record)
            assert record.geometry_hash == compute_geometry_hash(solid)
            assert record.volume_m3 == pytest.approx(compute_volume_m3(solid))
        # Subtracting every trial empties the tallies only if their keys are the service's.
        assert rates.fetch_outcome_counts(db, {})
        update_outcome_counts(db, true(), -1)
        assert not any(db.scalars(select(tables.tallies.c.number)))


def run_backup(*arguments):
    return subprocess.run([UPEND, "backup", *arguments], capture_output=True, text=True)


def test_backup_during_evaluation_restores_and_resumes(
    run_server, plugin_environment, block_file, sample_files, tmp_path
):
    script, _ = find_snippet(RELEASED_DOCS / "operations.md", "upend backup").code.split("upend serve")
    with run_server(tmp_path / "upend-data", env=plugin_environment) as original:
        twin = original.request_json("POST", "/v1/objects/from-depth", files=sample_files)
        paths = [f"/v1/objects/{twin['id']}", f"/v1/trials/{original.run_trial(twin)['id']}/trajectory"]
        responses = [original.request_json("GET", path) for path in paths]
        unfinished = original.run_evaluation(
            [original.add_object("circle", (0.1, 0.1, 0.03))], 4, wait=0, policies=["gated"]
        )
        subprocess.run(["sh", "-ec", script.replace("upend ", f"{UPEND} ")], cwd=tmp_path, check=True)
        block_file.unlink()
    with run_server(tmp_path / "restored", env=plugin_environment) as restored:
        assert [restored.request_json("GET", path) for path in paths] == responses
        assert restored.request_json("GET", f"/v1/evaluations/{unfinished['id']}?wait=300")["done"] == 4


def test_backup_into_directory_writes_one_intact_file(sqlite_server, tmp_path):
    assert run_backup(tmp_path, "--data-dir", sqlite_server.data).returncode == 0
    [backup_path] = tmp_path.iterdir()
    with closing(sqlite3.connect(backup_path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_failed_backup_names_cause_and_writes_nothing(sqlite_server, tmp_path):
    existing_path = tmp_path / "existing.db"
    existing_path.write_text("unchanged")
    for cause, target, *flags in (
        ("never overwritten", existing_path, "--data-dir", sqlite_server.data),
        ("no store at", tmp_path, "--data-dir", tmp_path / "absent"),
        ("not a database", tmp_path / "new.db", "--database-url", f"sqlite:///{__file__}"),
        ("pg_dump", tmp_path, "--database-url", "postgresql://127.0.0.1/upend"),
    ):
        assert cause in run_backup(target, *flags).stderr
    assert list(tmp_path.iterdir()) == [existing_path]
    assert existing_path.read_text() == "unchanged"
