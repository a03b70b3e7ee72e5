"""The snippets of release 0.1.0 that need no robot cell run unchanged."""

import json
import re
from importlib.util import find_spec

import pytest
import trimesh
from mcap.reader import make_reader

from tests.support.paths import RELEASED_DOCS
from tests.support.snippets import find_snippet, run_snippet


@pytest.fixture(scope="module")
def server(run_server, tmp_path_factory):
    """Serve the plug-in of policies.md, with that page's command line."""
    page = RELEASED_DOCS / "policies.md"
    directory = tmp_path_factory.mktemp("plugin")
    (directory / "arc.py").write_text(find_snippet(page, "class Arc").code)
    flags = find_snippet(page, "upend serve").split_command("PYTHONPATH=. upend serve")[3:]
    with run_server(directory / "upend-data", *flags, env={"PYTHONPATH": directory}) as started:
        yield started


@pytest.fixture
def run_example(server, tmp_path):
    """Return a function that runs the snippet of a released page, and returns its standard output."""
    return lambda page, containing: run_snippet(
        find_snippet(RELEASED_DOCS / page, containing), tmp_path, server=server
    )


def fetch_latest_rates(server):
    """Return the success rates of the newest evaluation, by policy."""
    evaluation = server.list_items("/v1/evaluations")[0]
    return {
        row["policy"]: row for row in server.list_items("/v1/success-rates", evaluation_id=evaluation["id"])
    }


def test_readme_curl_commands_print_features_and_a_success_table(run_example, server):
    output = run_example("README.md", "curl")
    rates = fetch_latest_rates(server)
    assert rates["adaptive"]["successes"] >= 49
    assert rates["scripted"]["trials"] == 50
    assert '"shape":"box"' in output
    assert re.search(r"\|\s*adaptive\s*\|", output)


def test_api_curl_commands_print_a_table_by_object(run_example):
    header, _, row = (line.split(" | ") for line in run_example("api.md", "curl").splitlines()[-3:])
    cells = dict(zip(header, row, strict=True))
    assert (cells["object"], cells["trials"]) == ("box.png", "20")


def test_curl_uploads_create_objects_from_depth_and_from_a_mesh(run_example, tmp_path):
    trimesh.creation.box((100, 60, 30)).export(tmp_path / "part.stl")
    output = run_example("objects.md", "curl")
    from_depth, end_index = json.JSONDecoder().raw_decode(output)
    assert (from_depth["source"], from_depth["mass_kg"]) == ("depth", 0.2)
    assert json.loads(output[end_index:])["size_m"] == pytest.approx([0.1, 0.06, 0.03], abs=0.002)


def test_plugin_is_evaluated_beside_the_default_policy(run_example, server):
    output = run_example("policies.md", "curl")
    rates = fetch_latest_rates(server)
    assert (rates["arc"]["trials"], rates["adaptive"]["trials"]) == (22, 22)
    assert 0 < rates["arc"]["successes"] < rates["adaptive"]["successes"]
    assert re.search(r"\|\s*arc\s*\|", output)


def test_default_chain_retrieves_95_percent_of_the_suite(run_example, server):
    run_example("chains.md", "curl")
    [row] = fetch_latest_rates(server).values()
    assert row["trials"] == 200
    assert row["rate"] >= 0.95


def test_cli_commands_print_features_a_trial_and_tables(run_example):
    output = run_example("client.md", "upend features")
    for expected in (r"120 x 80 x 3\d mm", r"Result +success", r"adaptive +10/10", r"\| box\.png \|"):
        assert re.search(expected, output)


def test_compare_command_prints_a_verdict(run_example):
    assert re.search("Verdict +adaptive is better", run_example("statistics.md", "upend compare"))


def test_client_example_streams_exports_and_compares(run_example, tmp_path):
    output = run_example("client.md", "client.stream")
    assert re.search(r"hold, 0 degrees.*too few trials\ninvalid_request", output, re.DOTALL)
    with (tmp_path / "trial.mcap").open("rb") as file:
        [metadata] = make_reader(file).iter_metadata()
    assert json.loads(metadata.metadata["trial"])["success"]


def test_remote_policy_drives_a_gymnasium_environment(run_example):
    assert run_example("client.md", "client.policy").startswith("done after")


def test_trajectory_is_readable_with_numpy_alone(server):
    server.run_trial(server.add_object())
    output = run_snippet(find_snippet(RELEASED_DOCS / "service.md", "sqlite3"), server.data.parent)
    assert 0 <= float(output) <= 180


def test_vector_environment_reports_outcomes(tmp_path):
    assert "timeout" in run_snippet(find_snippet(RELEASED_DOCS / "simulation.md", "make_vec"), tmp_path)


def test_custom_skill_is_trained_and_chained(tmp_path):
    short_config = "ChainConfig(steps=1024, checkpoints=1, trials=16, objects=4, validation_objects=2)"
    snippet = find_snippet(RELEASED_DOCS / "chains.md", "class Touch")
    assert re.search(r"\d of 6\n", run_snippet(snippet.substitute("ChainConfig()", short_config), tmp_path))
    assert "to_touch" in json.loads((tmp_path / "my-bundle/manifest.json").read_text())["networks"]


def test_tracker_example_follows_a_box(skip_unless_available, capsys):
    skip_unless_available(find_spec("pupil_apriltags"), "pupil-apriltags")
    exec(find_snippet(RELEASED_DOCS / "tracking.md", "make_tracker").code, namespace := {})
    assert namespace["track"].pose[:3] == pytest.approx(namespace["qpos"][6:9], abs=0.002)
    assert namespace["track"].unseen == 0
    assert "False" in capsys.readouterr().out
