"""The store and the queue, without a server, on both databases."""

import secrets
from collections import Counter

import numpy as np
import pytest
from alembic import command
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sqlalchemy import select

from upend.errors import ConflictError, InvalidInputError
from upend.service.context import open_service
from upend.service.settings import Settings
from upend.store import evaluations, frames, objects, queue, rates, tables, trials
from upend.store.database import build_alembic_config, open_database
from upend.task.objects import Solid


def add_trials(db, cell_kind, trial_count=1, evaluation=None, realtime=False):
    """Queue trials on a new object, under a new setup of `cell_kind`."""
    name = secrets.token_hex(4)
    objects.insert_object(db, name, Solid("box", (0.1, 0.05, 0.03)), name=name, source="size")
    setup = dict.fromkeys(("cell", "task", "policy", "conditions", "bundle"), "any")
    trials.insert_setup(db, name, setup | {"cell_kind": cell_kind, "overrides": {}})
    shared_columns = {"setup_id": name, "created_at": tables.get_utc_now()}
    if evaluation:
        evaluations.insert_evaluation(
            db,
            id=evaluation,
            policies=[],
            trials_per_object=trial_count,
            seed=0,
            total=trial_count,
            **shared_columns,
        )
    shared_columns |= {
        "object_id": name,
        "object_revision": 1,
        "evaluation_id": evaluation,
        "realtime": realtime,
    }
    trials.insert_trials(
        db, [{"id": f"{name}-{i}"} for i in range(trial_count)], service_version="0", **shared_columns
    )


def fetch_statuses(db):
    return db.scalars(select(tables.trials.c.status).order_by(tables.trials.c.seq)).all()


def test_migrations_build_declared_schema(database_url):
    with open_database(database_url) as database, database.begin_read() as db:
        command.check(build_alembic_config(db))


def test_tallies_equal_recount_after_every_kind_of_ending(database_url):
    def make_result(row):
        success = (row.seed or row.seq) % 3 > 0
        result = {"status": "finished", "success": success, "failure_reason": None if success else "timeout"}
        return result | {"score": int(success)}

    rng = np.random.default_rng(0)
    with open_database(database_url) as database, database.begin_write() as db:
        for name in "abc":
            add_trials(db, "simulated", 60, name)
        db.execute(tables.trials.update().values(seed=1 + tables.trials.c.seq * 7 % 11))
        add_trials(db, "real", 6, "robot")
        batches = [queue.claim_evaluation_batch(db, 8, 1) for _ in range(15)]
        for index in rng.permutation(12):
            queue.finish_trials(db, {row.seq: make_result(row) for row in batches[index]}, {})
        queue.retry_trials(db, [row.seq for row in batches[12]], "Lost.", 1)
        queue.cancel_trial(db, batches[13][0].id, batches[13][0].evaluation_id)
        for _ in range(2):
            queue.cancel_evaluation(db, "a")
        queue.mark_setup_interrupted(db, evaluations.fetch_evaluation(db, "b").setup_id, "Gone.")
        for row in db.execute(select(tables.trials).where(tables.trials.c.seed.is_(None)).limit(4)).all():
            queue.start_robot_trial(db, row)
            queue.finish_trials(db, {row.seq: make_result(row)}, {})
            for verdict in (True, None, False)[: row.seq % 4]:
                trials.update_operator_success(db, row.id, verdict)
        queue.stop_remaining_trials(db, "robot", "interrupted", "Stopped.")

        tallies = rates.fetch_outcome_counts(db, {})
        assert {row.status for row in tallies} == {"finished", "error", "cancelled", "interrupted"}
        assert sum(row.repeats for row in tallies) > 30
        for filters in ({}, {"success": False}, {"failure_reason": "timeout"}, {"status": "cancelled"}):
            assert Counter(rates.fetch_outcome_counts(db, filters)) == Counter(
                rates.count_trial_outcomes(db, filters)
            )


def test_durable_commit_syncs_after_non_durable_commit(database_url):
    expected_settings = {"PRAGMA synchronous": 2, "PRAGMA journal_mode": "wal", "PRAGMA foreign_keys": 1}
    if database_url.startswith("postgresql"):
        database_url += "?options=-csynchronous_commit%3Doff"
        expected_settings = {"SHOW synchronous_commit": "on"}
    with open_database(database_url) as database:
        for durable in (False, True):
            with database.begin_write(durable) as db:
                assert durable == all(
                    db.exec_driver_sql(statement).scalar() == expected
                    for statement, expected in expected_settings.items()
                )


def test_open_rejects_newer_schema_without_changing_it(database_url):
    with open_database(database_url) as database, database.begin_write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    for _ in range(2):
        with pytest.raises(InvalidInputError, match=r"newer Upend.*9999"), open_database(database_url):
            pass


def test_open_rejects_non_database_file_without_changing_it(tmp_path):
    notes = tmp_path / "notes.db"
    notes.write_text("someone's notes\n" * 100)
    with pytest.raises(InvalidInputError, match="not a database"), open_database(f"sqlite:///{notes}"):
        pass
    assert notes.read_text() == "someone's notes\n" * 100


def test_open_rejects_second_server_until_first_closes(database_url):
    in_use = pytest.raises(ConflictError, match="Another Upend server")
    with open_database(database_url), in_use, open_database(database_url):
        pass
    with open_database(database_url):
        pass


def test_startup_error_names_database_without_password(postgres, get_startup_error):
    message = get_startup_error("--database-url", postgres.get_url("absent"))
    assert '"absent" does not exist' in message
    assert postgres.password not in message


def test_robot_trials_are_never_claimed_retried_or_resumed(database_url):
    with open_database(database_url) as database, database.begin_write() as db:
        add_trials(db, "real", 2, evaluation="bench")
        add_trials(db, "emulated")
        add_trials(db, "real", realtime=True)
        assert not queue.claim_evaluation_batch(db, 64, 1)
        assert not any(queue.claim_single_trials(db, realtime, 64) for realtime in (False, True))
        db.execute(tables.trials.update().where(tables.trials.c.seq.in_([1, 3])).values(status="running"))
        queue.requeue_running_trials(db)
        queue.retry_trials(db, [3], "Its process died.", max_attempts=3)
        assert fetch_statuses(db) == ["running", "queued", "interrupted", "queued"]
    with open_service(Settings(database_url=database_url)) as service, service.database.begin_read() as db:
        assert fetch_statuses(db) == ["interrupted"] * 4
        assert evaluations.fetch_evaluation(db, "bench").status == "interrupted"
        assert "never resumes by itself" in trials.fetch_trial_page(db, {}, 1, None)[0][0].error


def test_duplicate_or_late_result_counts_once(database_url):
    with open_database(database_url) as database, database.begin_write() as db:
        add_trials(db, "simulated", 3, evaluation="three")
        first, second, third = queue.claim_evaluation_batch(db, 64, 1)
        queue.cancel_trial(db, second.id, "three")
        queue.requeue_running_trials(db, excluded_seqs=[first.seq])
        results = {row.seq: {"status": "finished"} for row in (first, second, third)}
        ended = [queue.finish_trials(db, results, dict.fromkeys(results, b"frames")) for _ in range(2)]
        assert [[trial["id"] for trial in batch] for batch in ended] == [[first.id], []]
        assert (fetch_statuses(db), evaluations.fetch_evaluation(db, "three").done) == (
            ["finished", "cancelled", "queued"],
            1,
        )


def test_appended_chunks_return_any_step_range(database_url):
    times = np.arange(20, dtype=np.float32)
    with open_database(database_url) as database, database.begin_write() as db:
        add_trials(db, "real")
        for start, stop in ((0, 1), (1, 8), (1, 8), (8, 20)):
            trials.append_chunk(db, 1, start, {"t": times[start:stop]})
        for steps in (
            *(range(a, a + n) for a in (0, 1, 5, 8, 19, 20) for n in (1, 7, 30)),
            range(2**70, 2**71),
        ):
            decoded = [
                pair
                for first_step, chunk in trials.fetch_trajectory_chunks(db, 1, steps)
                for pair in enumerate(chunk["t"], first_step)
            ]
            assert decoded == [(step, step) for step in range(20) if step in steps]


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.data(), st.integers(0, 5), st.sets(st.text("abc_", min_size=1, max_size=4), max_size=3))
def test_frame_codec_round_trips_bit_for_bit(data, count, names):
    shapes = array_shapes(min_dims=0, max_dims=2).map(lambda shape: (count, *shape))
    original = {
        name: data.draw(arrays(st.sampled_from(["f4", "f8", "u1"]), shapes)) for name in ("t", *sorted(names))
    }
    decoded = frames.decode_frames(frames.encode_frames(original), frames.FRAME_FORMAT_VERSION)
    contents = [
        {k: (v.dtype, v.shape, v.tobytes()) for k, v in frame_arrays.items()}
        for frame_arrays in (original, decoded)
    ]
    assert contents[0] == contents[1]


def test_decode_rejects_newer_frame_format():
    with pytest.raises(ConflictError, match="Upgrade Upend"):
        frames.decode_frames(b"", frames.FRAME_FORMAT_VERSION + 1)


def test_tallies_count_the_first_queued_trial_of_a_seed_even_if_it_finishes_last(database_url):
    with open_database(database_url) as database, database.begin_write() as db:
        add_trials(db, "simulated", 2, evaluation="twice")
        db.execute(tables.trials.update().values(seed=1))
        first, second = queue.claim_evaluation_batch(db, 2, 1)
        queue.finish_trials(db, {second.seq: {"status": "finished", "success": False}}, {})
        queue.finish_trials(db, {first.seq: {"status": "finished", "success": True}}, {})
        assert [tally.success for tally in rates.fetch_outcome_counts(db, {}) if tally.number] == [True]
