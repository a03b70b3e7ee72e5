"""No control character from a file, a name or an error reaches the terminal."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from upend.common.terminal import escape_control_characters

BIN = Path(sys.executable).parent
SAMPLES = Path(__file__).parents[2] / "samples"
CONTROLS = ("\x1b[2J", "\x9b", "\u202e", "\x07")
PAYLOAD = "a" + "".join(CONTROLS)


def run_in_terminal(*arguments, env=None):
    """Return what the command wrote to a pseudo-terminal on both of its streams."""
    controller, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "200"} | (env or {})
    with subprocess.Popen(list(map(str, arguments)), stdout=terminal, stderr=terminal, env=variables):
        os.close(terminal)
        output = b""
        with os.fdopen(controller, "rb", 0) as reader, suppress(OSError):
            while chunk := reader.read(2**16):
                output += chunk
    return output.decode()


def assert_escaped(output):
    assert [control for control in CONTROLS if control in output] == []
    assert "[2J" in output


def test_escaping_keeps_json_values_and_line_endings():
    document = json.dumps({"name": f"{PAYLOAD} 茶筒"}, ensure_ascii=False)
    assert json.loads(escape_control_characters(document)) == json.loads(document)
    assert escape_control_characters("a\tb\r\nc\rd\n") == "a\tb\r\nc\\u000dd\n"


def test_camera_file_error_is_escaped(tmp_path):
    camera = tmp_path / f"{PAYLOAD}.csv"
    camera.write_text(f"Fx,424\nFx,1{PAYLOAD}\nFy,424\nPPx,423\nPPy,239\n")
    assert_escaped(
        run_in_terminal(BIN / "upend", "features", SAMPLES / "box.png", "--camera", camera, "--local")
    )


def test_usage_error_is_escaped():
    output = run_in_terminal(BIN / "upend", "rates", f"--{PAYLOAD}")
    assert_escaped(output)
    assert "\\u001b[0m" not in output


def test_stored_name_is_escaped_in_tables_and_json(server, execute_sql, box):
    execute_sql("UPDATE objects SET name = ? WHERE id = ?", PAYLOAD, box["id"])
    for flags in ((), ("--json",)):
        command = ("trial", box["id"], "--policy", "idle", "--url", server.base_url, *flags)
        assert_escaped(run_in_terminal(BIN / "upend", *command))


@pytest.mark.parametrize(
    "statement",
    [
        "logs.configure_logging(); logging.warning(text, exc_info=ValueError(text))",
        "logs.configure_logging(); print(text)",
        "sanitize_standard_streams(); install_global_console(); rich.reconfigure(); rich.print(Text(text))",
    ],
    ids=["log", "plug-in's print", "training's console"],
)
def test_process_output_is_escaped(statement):
    imports = (
        "import logging, sys, rich; from rich.text import Text; from upend.common import logs; "
        "from upend.cli.console import install_global_console; "
        "from upend.common.terminal import sanitize_standard_streams; text = sys.argv[1]"
    )
    assert_escaped(run_in_terminal(sys.executable, "-c", f"{imports}; {statement}", PAYLOAD))
