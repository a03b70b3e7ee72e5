"""The enums behave as the plain strings that released programs received."""

import json

import pytest

from upend.common.enums import CellKind, ObjectSource, Status


@pytest.mark.parametrize("member", [Status.QUEUED, CellKind.REAL, ObjectSource.MESH])
def test_member_compares_and_prints_as_plain_string(member):
    text = member.value
    assert member == text
    assert (f"{member}", str([member]), json.dumps(member)) == (text, str([text]), json.dumps(text))
