"""Authentication, empty and missing pages, the API reference and the content security policy."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import KEY_ENVIRONMENT, OPERATOR_KEY, VIEWER_KEY, sign_in, wait_for_object_pose


@pytest.fixture(scope="module")
def authenticated_server(browser, run_server, tmp_path_factory):
    with run_server(
        tmp_path_factory.mktemp("authenticated_server"), "--workers", "1", env=KEY_ENVIRONMENT
    ) as server:
        server.headers["Authorization"] = f"Bearer {OPERATOR_KEY}"
        yield server


def test_empty_and_missing_pages_show_guidance(server, open_page):
    page = open_page(server, expected_statuses=[404])
    for view in ("Objects", "Trials", "Results"):
        page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")
        expect(page.get_by_text(f"No {view.lower()} yet")).to_be_visible()
        expect(page).to_have_title(f"{view} · Upend")
    for view in ("objects/gone", "trials/gone", "results?evaluation_id=gone"):
        page.goto(f"/#/{view}")
        expect(page.get_by_role("alert").first).to_contain_text(re.compile(rf"No {view[:5]}|No evaluation"))
    page.goto("/#/constructor")
    expect(page.get_by_text("no such page")).to_be_visible()


def test_operator_session_covers_live_trial_until_sign_out(authenticated_server, open_page):
    box = authenticated_server.add_object(size=(0.15, 0.075, 0.03))
    page = open_page(authenticated_server, f"/#/objects/{box['id']}", expected_statuses=[401])
    sign_in(page, "not-the-key")
    expect(page.get_by_role("alert")).to_contain_text("That key is wrong")
    sign_in(page, OPERATOR_KEY)
    page.get_by_text("Match your own cell").click()
    page.get_by_label("Seed").fill("0")
    page.get_by_role("button", name="Watch one trial").click()
    expect(page.get_by_role("figure")).to_contain_text(re.compile("Success.*hold"))
    wait_for_object_pose(page, "upright")
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]

    # Simulate a server restart: the next request shows the sign-in form, and the route is preserved.
    page.context.clear_cookies()
    page.get_by_role("navigation").get_by_role("link", name="Results").click()
    sign_in(page, OPERATOR_KEY)
    expect(page.get_by_role("table")).to_contain_text("1 / 1")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Key")).to_be_visible()
    assert page.request.get("/v1/objects").status == 401


def test_viewer_sees_no_modifying_controls(authenticated_server, open_page):
    box = authenticated_server.add_object()
    page = open_page(authenticated_server, "/docs", expected_statuses=[401])
    sign_in(page, VIEWER_KEY)
    expect(page.get_by_text("Read only")).to_be_visible()
    for view, expected_text in (
        ("objects", box["name"]),
        (f"objects/{box['id']}", "Only an operator"),
        ("results", "No evaluations"),
    ):
        page.goto(f"/#/{view}")
        expect(page.get_by_text(expected_text)).to_be_visible()
        # A side's button only turns the 3D view.
        labels = {
            label.partition(" ")[0]
            for label in page.get_by_role("button").all_inner_texts()
            if label != "Sign out"
        }
        assert labels <= {"Side", "Length", "Width", "Height"}
        assert page.locator("input").count() == 0


def test_only_static_files_are_served_without_the_key(authenticated_server):
    def get_without_key(path):
        return authenticated_server.get(path, headers={"Authorization": ""})

    index_page = get_without_key("/")
    script = get_without_key(re.search(r'src="\.(/assets/[^"]+)', index_page.text)[1])
    for response in (index_page, script):
        assert response.status_code == 200
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert [
        get_without_key(path).status_code for path in ("/openapi.json", "/v1/objects", "/assets/gone.js")
    ] == [
        401,
        401,
        404,
    ]


def test_api_reference_works_offline(server, open_page):
    page = open_page(server, "/docs")
    page.get_by_text("/healthz", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
