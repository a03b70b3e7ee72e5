"""A tiny run of every stage, through the command line, exported and then served."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import trimesh
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from upend.sim.camera import render_and_measure
from upend.skills.bundle import SHIPPED, Bundle, OnnxModel
from upend.task.suites import get_suite
from upend_training.algorithms.networks import build_unitary_actor, wrap_for_numpy
from upend_training.chain import comparison
from upend_training.cli import main
from upend_training.envs.rewards import REWARD_TERMS
from upend_training.export import load_weights
from upend_training.run import Run, read_history
from upend_training.stages.encoder import Encoder
from upend_training.stages.projection import Projections
from upend_training.studies import ablations

SAC_FLAGS = "--checkpoints 2 --trials 8 --batch 32 --warm-up 64 --replay 1000"
CHAIN_FLAGS = "--steps 4096 --checkpoints 2 --trials 16 --objects 4 --validation-objects 1"
COMMANDS = {
    "unitary": f"unitary --steps 400 --validation-trials 2 {SAC_FLAGS}",
    "encoder": "encoder --steps 256 --batch 16 --objects 10 --views 2 --validation-objects 4 --checkpoints 2",
    "projection": "projection --steps 600 --starts 4 --repeats 2 --views 1 --checkpoints 2",
    "adaptive": f"adaptive --steps 800 --objects 10 --validation-objects 2 --demonstrations 100 {SAC_FLAGS}",
}
MIN_FIGURE_BYTES = 50_000


def run_training(command, output_directory, *arguments):
    """Run `upend-train` in this process, and return `output_directory`."""
    with pytest.MonkeyPatch.context() as patch:
        command_line = ["upend-train", *command.split(), "--out", output_directory, *arguments]
        patch.setattr(sys, "argv", list(map(str, command_line)))
        main()
    return output_directory


def have_equal_weights(directory, other_directory, name):
    weights, other_weights = (
        load_file(path / f"{name}.safetensors") for path in (directory, other_directory)
    )
    return all(torch.equal(weights[key], other_weights[key]) for key in weights)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    for command in COMMANDS.values():
        run_training(command, directory)
    return directory


@pytest.fixture(scope="module")
def ablations_directory(tmp_path_factory):
    directory = shutil.copytree(SHIPPED, tmp_path_factory.mktemp("ablations") / "bundle")
    command = "ablations --steps 2400 --seeds 0 --checkpoints 1 --views 1 --trials-per-object 1"
    return run_training(command, directory)


@pytest.fixture(scope="module")
def chain_directory(tmp_path_factory):
    return run_training(f"chain {CHAIN_FLAGS}", tmp_path_factory.mktemp("chain"), "--from", "shipped")


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    command = f"transitions {CHAIN_FLAGS} --seeds 0 --scored-objects 2"
    return run_training(command, tmp_path_factory.mktemp("comparison"), "--from", "shipped")


def test_trained_bundle_is_served(trained_directory, start_server):
    server = start_server("--bundle", trained_directory)
    skills = server.request_json("GET", "/v1/skills")
    assert (skills["bundle"], skills["default_policy"]) == (Bundle.load(trained_directory).hash, "adaptive")
    evaluation = server.run_evaluation(
        [server.add_object()], 1, policies=["unitary", "projection", "adaptive"]
    )
    trials = server.list_items("/v1/trials", evaluation_id=evaluation["id"])
    assert [trial["status"] for trial in trials] == ["finished"] * 3


@pytest.mark.parametrize("stage", COMMANDS)
def test_stage_writes_tensorboard_log(trained_directory, stage):
    assert list((trained_directory / "runs" / stage).glob("events.out.tfevents.*"))


def test_adaptive_logs_each_reward_term(trained_directory):
    tags = EventAccumulator(str(trained_directory / "runs" / "adaptive")).Reload().Tags()["scalars"]
    assert {tag.removeprefix("reward/") for tag in tags if tag.startswith("reward/")} == set(REWARD_TERMS)


def test_manifest_records_best_checkpoint(trained_directory):
    for name, network in Bundle.load(trained_directory).manifest.networks.items():
        best_score = max(entry["score"] for entry in read_history(trained_directory, name))
        assert network.recipe["validation"]["score"] == best_score


@pytest.mark.parametrize("is_shipped", [False, True])
def test_exported_policies_match_torch_on_new_inputs(trained_directory, is_shipped):
    directory = SHIPPED if is_shipped else trained_directory
    networks = {"unitary": build_unitary_actor(), "projection": Projections(build_unitary_actor())}
    for name, network in networks.items():
        load_weights(network, directory, name)
        sample = np.load(directory / f"{name}.sample.npz")["inputs"].repeat(9, axis=0)
        inputs = (sample + np.random.default_rng(0).normal(0, 0.02, sample.shape)).astype(np.float32)
        expected = wrap_for_numpy(network)(inputs)
        assert OnnxModel(directory / f"{name}.onnx")(inputs) == pytest.approx(expected, abs=1e-4)


def test_int8_encoder_matches_torch(trained_directory):
    encoder = Encoder().eval()
    encoder.load_state_dict(load_file(trained_directory / "runs/encoder/best.safetensors"))
    solids = get_suite("bench").values()
    height_maps = np.stack([render_and_measure(solid).height_map for solid in solids])[:, None]
    expected = wrap_for_numpy(encoder)(height_maps)
    error = np.abs(OnnxModel(trained_directory / "encoder.onnx")(height_maps) - expected)
    assert error.mean() < 0.1 * expected.std(axis=0).mean()


def test_projection_trains_heads_and_keeps_unitary_frozen(trained_directory):
    unitary = load_file(trained_directory / "unitary.safetensors")
    projection = load_file(trained_directory / "projection.safetensors")
    assert all(torch.equal(weight, projection[f"unitary.{key}"]) for key, weight in unitary.items())
    assert projection["state_head.log_std"].exp() != pytest.approx(0.2, abs=1e-5)


def test_same_seed_gives_same_weights(trained_directory, tmp_path):
    assert have_equal_weights(trained_directory, run_training(COMMANDS["unitary"], tmp_path), "unitary")


@pytest.fixture(scope="module")
def retrained_directory(trained_directory, tmp_path_factory):
    """A copy of the trained bundle, with `unitary` trained again from another seed."""
    directory = tmp_path_factory.mktemp("retrained")
    return run_training(COMMANDS["unitary"], directory, "--from", trained_directory, "--seed", 1)


def test_other_seed_gives_other_weights(trained_directory, retrained_directory):
    assert not have_equal_weights(trained_directory, retrained_directory, "unitary")


def test_retraining_unitary_removes_its_projection(retrained_directory):
    assert set(Bundle.load(retrained_directory).policy_names) == {"adaptive", "unitary", "scripted"}


@pytest.mark.parametrize("stage", COMMANDS)
def test_interrupted_run_resumes_only_with_same_settings(trained_directory, tmp_path, monkeypatch, stage):
    arguments = (COMMANDS[stage], tmp_path, *(("--from", trained_directory) if stage == "projection" else ()))
    save_checkpoint = Run.save_checkpoint

    def save_and_interrupt(*save_arguments):
        save_checkpoint(*save_arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="last checkpoint"):
        patch.setattr(Run, "save_checkpoint", save_and_interrupt)
        run_training(*arguments)
    [first_entry] = read_history(tmp_path, stage)
    with pytest.raises(SystemExit, match="other settings"):
        run_training(*arguments, "--seed", 1)
    run_training(*arguments)
    assert read_history(tmp_path, stage)[:-1] == [first_entry]
    # Adam's update count shows that the optimiser's state was restored too.
    resumed = load_file(tmp_path / "runs" / stage / "last.safetensors")
    uninterrupted = load_file(trained_directory / "runs" / stage / "last.safetensors")
    update_count_key = next(key for key in uninterrupted if key.endswith("/step"))
    assert resumed[update_count_key] > 0.7 * uninterrupted[update_count_key]


def test_missing_prerequisite_error_names_its_stage(tmp_path):
    with pytest.raises(SystemExit, match="Run `upend-train unitary"):
        run_training(COMMANDS["projection"], tmp_path)


def test_fine_tuning_rejects_directory_without_meshes(tmp_path):
    (mesh_directory := tmp_path / "meshes").mkdir()
    with pytest.raises(SystemExit, match="no OBJ, STL, PLY or GLB"):
        run_training(COMMANDS["adaptive"], tmp_path / "out", "--from", "shipped", "--meshes", mesh_directory)


def test_shipped_policy_is_fine_tuned_on_user_meshes(tmp_path):
    (mesh_directory := tmp_path / "meshes").mkdir()
    trimesh.creation.box((0.11, 0.07, 0.03)).export(mesh_directory / "pack.STL")
    directory = tmp_path / "out"
    run_training(COMMANDS["adaptive"], directory, "--from", "shipped", "--meshes", mesh_directory)
    assert not have_equal_weights(directory, SHIPPED, "adaptive")
    assert read_history(directory, "adaptive")[-1]["nominal"] > 0.8
    assert set(Bundle.load(directory).policy_names) == set(Bundle.load().policy_names)


def test_every_ablation_is_scored_and_exported(ablations_directory):
    results = json.loads((ablations_directory / ablations.RESULTS_PATH).read_text())
    trial_counts = {result["column"]: result["trials"] for result in results}
    assert trial_counts == dict.fromkeys(ablations.PAPER_SUCCESS_COUNTS, 40)
    for column in trial_counts:
        Bundle.load(ablations_directory / "ablations" / f"{column}-0").verify()


def test_pearl_ablation_is_served(ablations_directory, start_server):
    server = start_server("--bundle", ablations_directory / "ablations/pearl-0")
    assert server.run_trial(server.add_object(), policy="pearl")["status"] == "finished"


def test_figures_stage_plots_ablations(ablations_directory):
    assert (run_training("figures", ablations_directory) / "figure4.png").stat().st_size > MIN_FIGURE_BYTES


def test_chain_stage_replaces_transitions(chain_directory):
    assert not have_equal_weights(chain_directory, SHIPPED, "to_push")


def test_finished_chain_run_is_not_trained_again(chain_directory):
    history = read_history(chain_directory, "chain")
    assert read_history(run_training(f"chain {CHAIN_FLAGS}", chain_directory), "chain") == history


def test_slower_learned_transitions_are_served_only_on_request(chain_directory, start_server):
    server = start_server("--bundle", chain_directory)
    assert server.run_trial(server.add_object(), task="retrieve")["transitions"] == "scripted"
    trial = server.run_trial(server.add_object(), task="retrieve", transitions="learned")
    assert trial["status"] == "finished"


def test_retraining_pivot_removes_learned_transitions(chain_directory, tmp_path):
    directory = shutil.copytree(chain_directory, tmp_path / "bundle")
    run_training(COMMANDS["adaptive"], directory, "--from", "shipped")
    assert Bundle.load(directory).transition_kinds == ("scripted", "none")


def test_comparison_scores_every_transition_variant(comparison_directory):
    results = json.loads((comparison_directory / comparison.RESULTS_PATH).read_text())
    assert {result["variant"] for result in results if "curve" in result} == set(comparison.LEARNED_VARIANTS)
    assert [len(result["repeat"]["scores"]) for result in results] == [2] * 6


def test_comparison_trains_each_reward_separately(comparison_directory):
    directory = comparison_directory / "transitions"
    assert not have_equal_weights(directory / "task-0", directory / "sparse-0", "to_push")


def test_comparison_is_plotted(comparison_directory):
    assert (comparison_directory / "transitions.png").stat().st_size > MIN_FIGURE_BYTES
