"""A task from the `upend.tasks` entry point, while it is installed and after it is removed."""

from types import SimpleNamespace

import pytest

TASK_MODULE = """
from dataclasses import replace
from functools import partial

from upend.task.retrieval import REPEAT_TASK, RetrievalEpisodeBatch, to_chain_conditions

TASK = replace(
    REPEAT_TASK,
    name="twice",
    round_count=2,
    create_episode_batch=partial(RetrievalEpisodeBatch, round_count=2),
    adapt_conditions=lambda conditions: replace(
        to_chain_conditions(conditions), wall_height_range_m=(0.055, 0.055)
    ),
)
"""


def install_task(directory):
    metadata_directory = directory / "twice-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: twice\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[upend.tasks]\ntwice = twice_task:TASK\n")
    (directory / "twice_task.py").write_text(TASK_MODULE)


@pytest.fixture(scope="module")
def responses(run_server, open_stream, tmp_path_factory):
    """The responses about one finished trial, from a server with its task and then from one without."""
    package_directory = tmp_path_factory.mktemp("package")
    data_directory = tmp_path_factory.mktemp("data")
    install_task(package_directory)

    def read_responses(server):
        [trial] = server.list_items("/v1/trials", task="twice", status="finished")
        [row] = server.list_items("/v1/success-rates", task="twice", status="finished")
        with open_stream(server, trial["id"]) as messages:
            scene, *frames, _ = messages
        markdown = server.get("/v1/success-rates?task=twice&status=finished&format=markdown").text
        return SimpleNamespace(trial=trial, row=row, scene=scene, frames=frames, markdown=markdown)

    with run_server(data_directory, env={"PYTHONPATH": package_directory}) as server:
        box = server.add_object(size=(0.14, 0.1, 0.03))
        server.run_evaluation([box], 1, task="twice", policies=["adaptive"], seed=0)
        installed = read_responses(server)
        unfinished = server.run_trial(box, wait=0, task="twice", realtime=True, overrides={"pace": 5})
    with run_server(data_directory) as server:
        removed = read_responses(server)
        unfinished = server.request_json("GET", f"/v1/trials/{unfinished['id']}")
    return SimpleNamespace(installed=installed, removed=removed, unfinished=unfinished)


def test_plugin_task_is_scored_by_its_round_count(responses):
    assert responses.installed.trial["score"] == responses.installed.row["mean_score"] == 2
    assert "| mean score |" in responses.installed.markdown


def test_scene_of_plugin_task_has_its_conditions(responses):
    assert responses.installed.scene["wall"]["height_m"] == 0.055


@pytest.mark.parametrize("name", ["trial", "row", "frames", "markdown"])
def test_removing_task_keeps_stored_results(responses, name):
    assert getattr(responses.removed, name) == getattr(responses.installed, name)


def test_scene_of_removed_task_omits_sampled_mass_and_friction(responses):
    scene = responses.removed.scene
    assert scene["object"]["parts"] == responses.installed.scene["object"]["parts"]
    assert (scene["object"]["mass_kg"], scene["wall"]["friction"]) == (None, None)


def test_unfinished_trial_of_removed_task_is_interrupted(responses):
    assert responses.unfinished["status"] == "interrupted"
