"""Fuzz the cell-file loader: a file must be rejected as `bad_cell_file`, or give a usable configuration."""

import copy
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from fuzzing import instrument_imports, run_fuzzer

with instrument_imports():
    from upend.errors import InvalidInputError
    from upend.hardware import config
    from upend.hardware.transforms import CellTransforms

MUTATE_TEXT = 0
MUTATE_VALUE = 1
OPTIONAL_TABLES = """
[tags]
sets = [{first = 0, last = 5, size_m = 0.02}]
gripper_id = 100
gripper_size_m = 0.03
gripper_position_m = [0.0, 0.0, 0.1]
"""
TEMPLATES = [
    path.read_text().replace('# host = ""', 'host = "127.0.0.1"') + OPTIONAL_TABLES
    for path in sorted(config.TEMPLATE_DIRECTORY.glob("*.toml"))
]
CONTENT = tomllib.loads(TEMPLATES[0])
KEY_PATHS = [(name, key) for name, table in CONTENT.items() if isinstance(table, dict) for key in table]
VALUES = ['"robot.local"', "1e308", "[1e308, 1e308, 1e308]", "true", "2027-01-01", "[" * 600, "{a = 1}"]


def load_text(data: bytes) -> config.CellConfig:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return config.load(Path(file.name))


def load_with_value(data: bytes) -> config.CellConfig:
    """Replace the key that the first byte selects, which reaches the validators far more often than text."""
    table, key = KEY_PATHS[data[0] % len(KEY_PATHS)]
    content: dict[str, Any] = copy.deepcopy(CONTENT)
    try:
        content[table][key] = tomllib.loads(f"value = {data[1:].decode()}")["value"]
    except ValueError, RecursionError:
        return load_text(b"value = " + data[1:])
    return config.validate_config(content)


def fuzz_cell_file(data: bytes) -> None:
    if len(data) < 2:
        return
    try:
        cell = load_text(data[1:]) if data[0] == MUTATE_TEXT else load_with_value(data[1:])
    except InvalidInputError as error:
        assert error.code == "bad_cell_file"
        return
    assert np.isfinite(
        CellTransforms(cell.frame, cell.tool).compute_flange_pose((*cell.poses.home_m, 0, 0, 0))
    ).all()
    assert np.isfinite(cell.rig.camera).all()
    assert np.isfinite(np.square(cell.rig.tags.gripper_position_m)).all()
    for host in filter(None, (cell.arm.host, cell.gripper.host, cell.force.host)):
        host.encode("idna")  # As `socket` does before any lookup.


if __name__ == "__main__":
    text_seeds = [bytes([MUTATE_TEXT]) + template.encode() for template in TEMPLATES]
    value_seeds = [
        bytes([MUTATE_VALUE, index]) + value.encode()
        for index, (table, key) in enumerate(KEY_PATHS)
        for value in (repr(CONTENT[table][key]), *VALUES)
    ]
    run_fuzzer(fuzz_cell_file, text_seeds + value_seeds)
