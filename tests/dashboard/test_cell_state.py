"""What the dashboard shows and requests when a cell's server is slow, hung or dead."""

import re
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browser import KEY_ENVIRONMENT, OPERATOR_KEY, TIMEOUT_MS, VIEWER_KEY
from upend.emulator.control import emulate

CELL_PATH = "/v1/cells/emulated"


@pytest.fixture(scope="module")
def cell_file(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("cell") / "cell.toml"
    with emulate(path, "--lockstep", "--patience-s", 60):
        yield path


@pytest.fixture(scope="module")
def shared_server(cell_file, run_server, tmp_path_factory):
    with run_server(
        tmp_path_factory.mktemp("data"), "--cell", cell_file, "--workers", "1", env=KEY_ENVIRONMENT
    ) as server:
        server.headers["Authorization"] = f"Bearer {OPERATOR_KEY}"
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.request_json("POST", f"{CELL_PATH}/stop")
    return shared_server


@pytest.fixture
def open_cells_view(browser, server):
    """Like `open_page`, but allow the console errors that a failed connection causes."""
    script_errors = []
    with browser.new_context(base_url=str(server.base_url), reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: script_errors.append(error.error))

        def open_view(key=OPERATOR_KEY):
            context.request.post("/v1/session", data={"key": key})
            page = context.new_page()
            page.goto("/#/cells")
            return page

        yield open_view
    assert script_errors == []


@contextmanager
def suspend_server(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_state_tag(page, text):
    return page.get_by_role("status").get_by_text(text, exact=True)


def test_stop_rejects_a_capture_and_run_whose_capture_was_delayed(server, open_cells_view):
    page, delayed_routes = open_cells_view(), []
    page.route("**/capture", lambda route: delayed_routes.append(route))
    get_button(page, "Enable").click()
    with page.expect_request("**/capture"):
        get_button(page, "Capture and run").click()
    get_button(page, "Stop").click()
    get_button(page, "Enable").click()
    expect(get_state_tag(page, "Enabled")).to_be_visible()
    with page.expect_response("**/v1/trials") as trial_response:
        delayed_routes[0].continue_()
    assert trial_response.value.status == 409
    expect(page.get_by_text("was stopped after this request was made")).to_be_visible()


def test_state_is_pushed_while_http_replies_hang(server, open_cells_view):
    page = open_cells_view()
    page.route("**/v1/cells", lambda route: None)
    page.reload()
    expect(get_state_tag(page, "Disabled")).to_be_visible()
    server.request_json("POST", f"{CELL_PATH}/enable")
    expect(get_state_tag(page, "Enabled")).to_be_visible()
    expect(get_button(page, "Stop")).to_be_visible()


def test_delayed_messages_do_not_count_as_current(server, open_cells_view):
    page = open_cells_view()

    def delay_first_message(socket):
        messages = []

        def forward_message(text):
            messages.append(text)
            if len(messages) == 1:
                page.wait_for_timeout(2500)
                socket.send(text)

        socket.connect_to_server().on_message(forward_message)

    page.route("**/v1/cells", lambda route: None)
    page.route_web_socket("**/v1/cells/stream", delay_first_message)
    page.reload()
    page.get_by_role("heading", name="emulated").wait_for()
    assert get_state_tag(page, "Unknown").is_visible()
    assert get_button(page, "Stop").is_visible()


@pytest.mark.parametrize("state", ["Disabled", "Enabled"])
def test_hung_server_shows_stop_and_an_unknown_state_with_its_age(server, open_cells_view, state):
    if state == "Enabled":
        server.request_json("POST", f"{CELL_PATH}/enable")
    page = open_cells_view()
    expect(get_state_tag(page, state)).to_be_visible()
    with suspend_server(server):
        expect(page.get_by_role("banner")).to_contain_text(re.compile(r"Cell state unknown for \d+ s"))
        expect(get_state_tag(page, "Unknown")).to_be_visible()
        expect(page.get_by_role("button")).to_have_text(["Stop", "Sign out"])
        get_button(page, "Stop").click()
        expect(page.get_by_text("No answer. Use the emergency stop.")).to_be_visible()
    expect(get_button(page, "Enable")).to_be_visible()
    expect(get_button(page, "Stop")).to_be_hidden()


def test_trial_setup_persists_across_trials_and_views(server, open_cells_view):
    setup = {"Policy": "scripted", "Task": "retrieve", "Tracker": "markerless"}
    page = open_cells_view()
    get_button(page, "Enable").click()
    for label, value in setup.items():
        page.get_by_label(label).select_option(value)
    get_button(page, "Capture and run").click()
    expect(page.get_by_text("retrieve · scripted policy")).to_be_visible()
    get_button(page, "Stop").click()
    page.get_by_role("link", name="Objects").click()
    page.get_by_role("link", name="Cells").click()
    get_button(page, "Enable").click()
    expect(get_button(page, "Capture and run")).to_be_visible()
    assert {label: page.get_by_label(label).input_value() for label in setup} == setup


def test_dead_server_shows_a_viewer_an_unknown_state(server, open_cells_view):
    """This terminates the module's server, so it must be the last test."""
    page = open_cells_view(VIEWER_KEY)
    expect(get_state_tag(page, "Disabled")).to_be_visible()
    server.process.terminate()
    server.process.wait()
    expect(page.get_by_role("banner")).to_contain_text("Cell state unknown")
    expect(get_state_tag(page, "Unknown")).to_be_visible()
    expect(page.get_by_text("A cell is enabled")).to_be_hidden()
