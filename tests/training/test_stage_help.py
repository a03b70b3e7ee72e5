"""The help text of `upend-train`."""

import re

import pytest
import tyro

from upend_training.commands import COMMANDS

DEFAULT_OR_STYLE = re.compile(r"\x1b\[[\d;]*m|\((?:default:[^)]*|required)\)")

pytestmark = pytest.mark.filterwarnings("ignore:.*get_parser:DeprecationWarning")


def get_flag_descriptions(stage):
    """Return each flag's help, without the default that tyro appends."""
    parser = tyro.extras.get_parser(tyro.conf.configure(tyro.conf.OmitArgPrefixes)(COMMANDS[stage]))
    return {
        action.option_strings[-1]: DEFAULT_OR_STYLE.sub("", str(action.help or "")).strip()
        for action in parser._actions
    }


@pytest.mark.parametrize("stage", COMMANDS)
def test_help_describes_every_flag(stage):
    descriptions = get_flag_descriptions(stage)
    assert "--out" in descriptions
    assert [flag for flag, description in descriptions.items() if not description] == []


def test_redeclared_field_keeps_inherited_description():
    assert get_flag_descriptions("adaptive")["--discount"] == "The discount factor for each step."
