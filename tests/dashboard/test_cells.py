"""The Cells view, operated against an emulated cell."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import KEY_ENVIRONMENT, OPERATOR_KEY, VIEWER_KEY, sign_in, wait_for_object_pose
from upend.emulator.control import emulate


@pytest.fixture
def control(browser, tmp_path):
    with emulate(tmp_path / "cell.toml", "--lockstep", "--patience-s", 60) as control:
        yield control


def test_operator_runs_overrules_and_stops_trials(control, start_server, open_page, tmp_path):
    server = start_server("--cell", tmp_path / "cell.toml", env=KEY_ENVIRONMENT)
    server.headers["Authorization"] = f"Bearer {OPERATOR_KEY}"
    page = open_page(server, "/#/cells", expected_statuses=[401])
    sign_in(page, OPERATOR_KEY)
    stop_button = page.get_by_role("button", name="Stop", exact=True)
    expect(page.get_by_alt_text("The camera's view of emulated")).to_have_js_property("naturalWidth", 848)
    expect(stop_button).to_be_hidden()
    page.get_by_role("button", name="Enable").dblclick(delay=100)
    expect(stop_button).to_be_visible()

    page.get_by_role("button", name="Capture only").click()
    page.get_by_label("Cell", exact=True).select_option("emulated")
    page.get_by_label("Tracker").select_option("markerless")
    page.get_by_label("Trials", exact=True).fill("2")
    page.mouse.wheel(0, 2000)
    expect(stop_button).to_be_in_viewport()
    page.get_by_role("button", name="Evaluate on the robot").click()
    expect(page.get_by_text("Lay down box from emulated")).to_be_visible()
    page.get_by_role("button", name="Object is in place").click()
    page.get_by_role("button", name="Overrule as failure").click()
    expect(page.get_by_text("Failed, by the operator")).to_be_visible()
    [first_trial] = server.list_items("/v1/trials", status="finished")
    assert (first_trial["success"], first_trial["operator_success"], first_trial["tracker"]) == (
        True,
        False,
        "markerless",
    )

    # The second_trial trial has the same initial state, so the emulator can pause 1.5 s after first contact.
    [second_trial] = server.list_items("/v1/trials", status="queued")
    history = control.history(0)
    time_to_contact_s = (
        history["time"][history["touched"] > 0][0] - history["time"][history["speed"] > 1e-3][0]
    )
    control.place(tagged=False)
    control.resume(until_time=control.truth()["time"] + time_to_contact_s + 1.5)
    page.get_by_role("button", name="Object is in place").click()
    page.get_by_role("link", name="Watch in 3D").click()
    expect(page).to_have_url(re.compile(second_trial["id"]))
    pause_time_s = control.await_pause()
    wait_for_object_pose(page, "flat")
    stop_button.click()
    expect(stop_button).to_be_hidden()
    control.resume()
    expect(page.get_by_text("Failed: stopped")).to_be_visible()
    assert control.history(pause_time_s + 0.05)["speed"].max() < 1e-4
    page.get_by_role("link", name="Cells").click()
    expect(page.get_by_text("The cell was told to stop.").first).to_be_visible()

    page.get_by_role("button", name="Enable").click()
    page.get_by_role("button", name="Go home").click()
    server.wait_until("/v1/cells/emulated", lambda _: control.truth()["encoders"][2] > 0.249)
    expect(page.get_by_text("Enabled", exact=True)).to_be_visible()
    page.get_by_label("Policy").select_option("scripted")
    control.place()
    control.resume(until_time=control.truth()["time"] + 2)
    page.get_by_role("button", name="Capture and run").click()
    expect(page.get_by_text("pivot · scripted policy")).to_be_visible()
    stop_button.click()
    expect(stop_button).to_be_hidden()
    control.resume()

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, VIEWER_KEY)
    expect(page.get_by_text("Failed, by the operator")).to_be_visible()
    expect(page.get_by_role("button")).to_have_text(["Sign out"])
    page.close()
