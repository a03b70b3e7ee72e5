"""Drivers that another package registers through an entry point."""

import json
import socketserver
import threading
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from upend.emulator.config import EmulatorConfig
from upend.errors import InvalidInputError
from upend.hardware.config import load, save_config, update_config_file, validate_config
from upend.hardware.drivers.connect import open_arm
from upend.hardware.drivers.devices import DeviceError

ARM_ID = 2
ENTRY_POINTS = """\
[upend.arms]
json-arm = example_arm:JsonArmConfig
not-a-config = example_arm:JsonArm
missing-module = no_such_module:Config
"""


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """Put the example on the import path, with the metadata that installing its package would write."""
    directory = tmp_path / "site-packages"
    metadata_directory = directory / "example_arm-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: example-arm\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    Path(__file__).with_name("example_arm.py").copy_into(directory)
    monkeypatch.syspath_prepend(directory)
    return directory


def build_config(section_name, **changes):
    content = EmulatorConfig().build_cell_config().model_dump(mode="json", exclude_unset=True)
    content[section_name] |= changes
    return validate_config(content)


@contextmanager
def serve_json_controller(emulated_config):
    """Yield the port of a controller that moves the emulated arm, and speaks the example's protocol."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            datagram, server_socket = self.request
            request = json.loads(datagram)
            if request["arm_id"] == ARM_ID:
                arm.send(request["target"] and np.array(request["target"]))
                if feedback := arm.receive(emulated_config.emulated.patience_s):
                    reply = json.dumps({"flange": feedback.flange.tolist()})
                    server_socket.sendto(reply.encode(), self.client_address)

    with (
        closing(open_arm(emulated_config)) as arm,
        socketserver.UDPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_service_pivots_a_box_with_a_registered_arm_driver(
    package_directory, run_emulator, serve_cell, tmp_path
):
    with run_emulator() as control, serve_json_controller(control.config) as port:
        update_config_file(control.path, {"arm": {"kind": "json-arm", "port": port, "arm_id": ARM_ID}})
        with serve_cell(control, tmp_path / "data", package_directory) as served_cell:
            served_cell.client.enable("emulated")
            trial = served_cell.client.run_trial(
                served_cell.box, cell="emulated", policy="scripted", tracker="markerless"
            )
            assert trial.success
            assert control.truth()["alarm"] is None


def test_driver_keys_survive_saving(package_directory, tmp_path):
    config = build_config("arm", kind="json-arm", arm_id=ARM_ID)
    save_config(config, path := tmp_path / "cell.toml")
    assert tomllib.loads(path.read_text())["arm"]["arm_id"] == ARM_ID
    assert load(path) == config


@pytest.mark.parametrize(
    ("section_name", "changes", "expected_message"),
    [
        ("arm", {"kind": "json-arm", "arm_id": 0}, r"arm\.arm_id: Input should be greater"),
        ("arm", {"arm_id": ARM_ID}, r"arm\.arm_id: Extra"),
        ("arm", {"kind": "unknown"}, "Choose from: assista, ur, .*json-arm.*module:Class"),
        ("arm", {"kind": ["ur"]}, "kind is one of"),
        ("arm", {"kind": "not-a-config"}, "must subclass ArmConfig"),
        ("arm", {"kind": "missing-module"}, "cannot be imported from no_such_module:Config"),
        ("gripper", {"kind": "module:Class"}, "Choose from: wsg32"),
        ("force", {"kind": "arm"}, r"force\.host"),
        ("force", {"kind": "arm", "host": None}, "reports no force"),
    ],
)
def test_invalid_driver_section_is_rejected(package_directory, section_name, changes, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        build_config(section_name, **changes)


def test_wsg_section_ignores_robotiq_keys():
    assert build_config("gripper", open_count=3, closed_count=230) == build_config("gripper")


def test_import_path_is_resolved_only_when_the_arm_is_opened():
    config = build_config("arm", kind="no_such_module:Arm")
    with pytest.raises(DeviceError, match="cannot be imported"):
        open_arm(config)
