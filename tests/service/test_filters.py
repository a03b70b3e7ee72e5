"""Validation of filters: each is applied as typed, or rejected."""

import re
import subprocess
from datetime import datetime

import pytest

from tests.support.paths import ROOT, UPEND
from upend.errors import InvalidInputError
from upend.schemas.trials import TrialFilter

ROUTES = ("/v1/trials", "/v1/success-rates")
DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def trial(server):
    return server.run_trial(server.add_object(), policy="idle")


def run_rates_command(server, *flags):
    command = [UPEND, "rates", "--url", str(server.base_url), *flags]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("path", ROUTES)
def test_bundle_prefix_matches_in_either_case(server, trial, path):
    assert (
        len(server.list_items(path, object_id=trial["object_id"], bundle=trial["bundle"][:12].upper())) == 1
    )


def test_ambiguous_bundle_prefix_is_rejected(server, execute_sql, assert_rejected, trial):
    other = server.run_trial(server.add_object(), policy="idle", overrides={"wall_height_m": 0.124})
    prefix = trial["bundle"][:4]
    execute_sql(
        "UPDATE setups SET bundle = ? WHERE id IN (SELECT setup_id FROM trials WHERE id = ?)",
        f"{prefix}x",
        other["id"],
    )
    assert_rejected(422, "ambiguous_bundle", trial["bundle"], "GET", f"/v1/trials?bundle={prefix}")


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize(
    ("name", "value", "valid_value"),
    [
        ("policy", "Adaptive", "adaptive"),
        ("task", "pivoting", "pivot"),
        ("conditions", "ROUGH", "rough"),
        ("cell", "simulated", "sim"),
        ("transitions", "Scripted", "scripted"),
        ("tracker", "AprilTag", "apriltag"),
        ("failure_reason", "not upright", "not_upright"),
        ("failure_reason", "gasp:timeout", "timeout"),
        ("bundle", "xyz", "Choose from"),
        ("setup_id", "xyz", "Choose from"),
    ],
)
def test_unknown_value_is_rejected_with_the_valid_ones(assert_rejected, path, name, value, valid_value):
    assert_rejected(422, f"unknown_{name}", valid_value, "GET", path, params={name: value})


def test_policy_that_is_no_longer_served_still_filters(server, execute_sql):
    stored = server.run_trial(server.add_object(), policy="idle", overrides={"wall_height_m": 0.125})
    execute_sql(
        "UPDATE setups SET policy = 'retired' WHERE id IN (SELECT setup_id FROM trials WHERE id = ?)",
        stored["id"],
    )
    assert [item["id"] for item in server.list_items("/v1/trials", policy="retired")] == [stored["id"]]


def test_documented_failure_reasons_are_valid_before_any_trial_has_them(server, box):
    pages = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    tables = re.findall(
        r"^\| (?:`failure_reason` \| Meaning|Reason \| Cause).*\n(?:\|.*\n)+", pages, re.MULTILINE
    )
    first_cells = [line.split("|")[1] for table in tables for line in table.splitlines()[2:]]
    reasons = re.findall(r"`(\w+)`", "".join(first_cells))
    assert {"timeout", "lost_pose"} <= set(reasons)
    for reason in [*reasons, "grasp:timeout", "to_pivot:over_wall"]:
        assert server.list_items("/v1/trials", object_id=box["id"], failure_reason=reason) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20270108", "2027-01-08T00:00Z"),
        ("2027-01-08", "2027-01-08T00:00Z"),
        ("2027/1/8", "2027-01-08T00:00Z"),
        ("2027-01-08 9:30", "2027-01-08T09:30Z"),
        ("2027-01-08 09:30 UTC", "2027-01-08T09:30Z"),
        ("20270108T093005Z", "2027-01-08T09:30:05Z"),
        ("2027-01-08t09:30:05.25-0500", "2027-01-08T14:30:05.25Z"),
        ("2027-01-08T09:30:00 02:00", "2027-01-08T07:30Z"),
    ],
)
def test_date_is_read_as_typed(text, expected):
    assert TrialFilter(since=text).since == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    "text", ["2027", "202701", "1799413200", "01/08/2027", "08012027", "2027-02-30", "today"]
)
def test_ambiguous_or_impossible_date_is_rejected(assert_rejected, text):
    assert_rejected(422, "invalid_request", "since", "GET", "/v1/trials", params={"since": text})


def test_empty_range_of_time_is_rejected(assert_rejected):
    assert_rejected(
        422, "invalid_request", "exclusive", "GET", "/v1/success-rates?since=2027-01-08&until=2027-01-08"
    )


@pytest.mark.parametrize(
    "path",
    [
        "/v1/trials?policy=idle&policy=scripted",
        "/v1/success-rates?group_by=shape&group_by=object",
        "/v1/evaluations?status=queued&status=running",
        "/v1/comparisons?a=x&a=y&b=z",
    ],
)
def test_repeated_parameter_is_rejected(assert_rejected, path):
    assert_rejected(422, "invalid_request", "more than once", "GET", path)


def test_client_rejects_a_limit_that_it_would_ignore(client):
    with pytest.raises(InvalidInputError, match="limit is not a filter"):
        client.trials(limit=5)


def test_rates_command_takes_the_hash_that_it_prints_and_a_compact_date(server, trial):
    flags = "--object-id", trial["object_id"], "--bundle", trial["bundle"][:12], "--until", "29990101"
    output = run_rates_command(server, *flags).stdout
    assert f"bundle: {trial['bundle'][:12]}" in output
    assert "0/1" in output


def test_rates_command_rejects_a_repeated_filter(server):
    result = run_rates_command(server, "--policy", "idle", "--policy", "scripted")
    assert result.returncode != 0
    assert "policy: given more than once" in result.stderr
