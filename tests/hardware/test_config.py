"""The cell file."""

import pytest

from upend.errors import InvalidInputError
from upend.hardware.config import TEMPLATE_DIRECTORY, load, update_config_file
from upend.perception.tracking.rig import get_recommended_camera_pose


def read_filled_template(robot="assista"):
    return (TEMPLATE_DIRECTORY / f"{robot}.toml").read_text().replace('# host = ""', 'host = "127.0.0.1"')


@pytest.mark.parametrize("robot", ["assista", "ur5e"])
def test_template_needs_only_host_addresses(tmp_path, robot):
    with pytest.raises(InvalidInputError, match=r"arm\.host: Field required; gripper\.host"):
        load(TEMPLATE_DIRECTORY / f"{robot}.toml")
    (path := tmp_path / "cell.toml").write_text(read_filled_template(robot))
    config = load(path)
    assert (config.emulated, config.create_clock().extend_timeout(0), config.limits.speed_m_s) == (
        None,
        0,
        0.05,
    )
    assert config.camera.pose == pytest.approx(get_recommended_camera_pose(), abs=1e-4)
    path.write_bytes(read_filled_template(robot).replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(path) == config


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("format = 1", "format = 2", "reads format 1"),
        ("format = 1", "format = ", "as TOML"),
        ('name = "assista"', 'name = "sim"', "belongs to the simulator"),
        ("speed_m_s = 0.05", "speed_m_s = 50", "limits.speed_m_s"),
        ("speed_m_s = 0.05", "speed_m_s = nan", "limits.speed_m_s"),
        ("speed_m_s = 0.05", "speed = 0.01", "limits.speed: Extra"),
        ("stiffness_n_per_m = 1000.0", "stiffness_n_per_m = 12", "compliance.stiffness_n_per_m"),
        ("tip_m = [0.0, 0.0, 0.18]", "tip_m = [0, 0, 180]", "tool.tip_m.2"),
        ("yaw_deg = 0.0", "yaw_deg = 1e308", "tool.yaw_deg"),
        ('host = "127.0.0.1"', 'host = "robot..invalid"', "arm.host: 'robot..invalid' is not a valid"),
        ("[camera]", "[tags]\ngripper_position_m = [0, 0, 1e308]\n[camera]", "tags.gripper_position_m"),
        pytest.param("format = 1", "format = " + "[" * 5000, "as TOML", id="deep nesting"),
        ("place_m = [0.3,", "place_m = [0.9,", "place_m is outside"),
        ("wall_height_m = 0.06", "wall_height_m = 0.3", "at least 0.35 m high"),
        ('source = "realsense"', 'source = "emulator"\nhost = "127.0.0.1"\nport = 1', r"its \[emulated\]"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, old, new, expected_message):
    (path := tmp_path / "cell.toml").write_text(read_filled_template().replace(old, new))
    with pytest.raises(InvalidInputError, match=expected_message):
        load(path)


def test_emulated_section_is_rejected_with_a_remote_host(tmp_path):
    text = read_filled_template().replace("127.0.0.1", "robot.invalid", 1) + "[emulated]\ncontrol_port = 1"
    (path := tmp_path / "cell.toml").write_text(text)
    with pytest.raises(InvalidInputError, match="loopback"):
        load(path)


def test_update_keeps_comments_and_is_atomic(tmp_path):
    (path := tmp_path / "cell.toml").write_text(read_filled_template())
    assert update_config_file(path, {"frame": {"wall_height_m": 0.1}}).frame.wall_height_m == 0.1
    with pytest.raises(InvalidInputError):
        update_config_file(path, {"frame": {"wall_height_m": 9}})
    assert path.read_text() == read_filled_template().replace("wall_height_m = 0.06", "wall_height_m = 0.1")
