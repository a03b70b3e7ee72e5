"""Chromium against a real server. A console error or a request to another host fails the test."""

import re
import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import TIMEOUT_MS
from upend.api.routes.dashboard import STATIC_DIRECTORY


# Not session-scoped: Playwright runs an event loop in this thread, which makes `asyncio.run` fail.
@pytest.fixture(scope="module")
def browser(skip_unless_available):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    skip_unless_available(chromium, "Chromium")
    skip_unless_available((STATIC_DIRECTORY / "index.html").exists(), "the compiled dashboard")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])


@pytest.fixture(scope="module")
def server(browser, run_server, tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("dashboard"), "--workers", "1") as server:
        yield server


@contextmanager
def _open_checked_page(browser, server, path, expected_statuses, context_options):
    errors = []
    request_urls = []
    # Use a small viewport and no animation, because Chromium renders in software.
    default_options = {"viewport": {"width": 1024, "height": 700}, "reduced_motion": "reduce"}
    with browser.new_context(base_url=str(server.base_url), **default_options | context_options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda error: errors.append(str(error.error)))
        context.on("request", lambda request: request_urls.append(request.url))
        page = context.new_page()
        page.on("websocket", lambda socket: request_urls.append(socket.url))
        page.goto(path)
        yield page
    # Chromium logs every 4xx response as a console error, so each test lists the statuses that it expects.
    status_pattern = "|".join(map(str, expected_statuses))
    expected_error_pattern = re.compile(rf"Failed to load resource: .* status of ({status_pattern}) ")
    assert [error for error in errors if not expected_error_pattern.match(error)] == []
    hosts = {urlsplit(url.removeprefix("blob:")).netloc for url in request_urls}
    assert hosts == {server.base_url.netloc.decode()}


@pytest.fixture
def open_page(browser):
    """Return a function that opens `path` in a new browser context, which receives its other keywords."""
    with ExitStack() as stack:
        yield lambda server, path="/", expected_statuses=(), **context_options: stack.enter_context(
            _open_checked_page(browser, server, path, expected_statuses, context_options)
        )
