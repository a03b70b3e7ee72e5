"""Watching, replaying and comparing trials."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import wait_for_object_pose


@pytest.fixture(scope="module")
def box(server):
    return server.add_object(size=(0.15, 0.075, 0.03))


def get_frames(server, trial_id):
    return server.request_json("GET", f"/v1/trials/{trial_id}/trajectory")["frames"]


def test_live_trial_resumes_after_disconnection(server, box, open_page):
    page = open_page(server, f"/#/objects/{box['id']}")
    sockets = []

    def proxy_socket(socket):
        """Forward only the scene and the first four frames on the first connection."""
        sockets.append(socket)
        if len(sockets) > 1:
            return socket.connect_to_server()
        upstream = socket.connect_to_server()
        upstream.on_close(lambda *_: None)
        upstream.on_message(
            lambda text: (
                socket.send(text)
                if (message := json.loads(text))["type"] == "scene" or message.get("step", 4) < 4
                else None
            )
        )

    page.route_web_socket(re.compile("/v1/trials/.*/stream"), proxy_socket)
    page.reload()
    page.get_by_text("Match your own cell").click()
    page.get_by_label("Seed").fill("0")
    page.get_by_role("button", name="Watch one trial").click()
    seek_slider = page.get_by_label("Step", exact=True)
    expect(seek_slider).to_have_attribute("max", "3")
    wait_for_object_pose(page, "flat")

    sockets[0].close()
    expect(page.get_by_role("figure")).to_contain_text(re.compile("simulated.*Success"))
    [trial] = server.list_items("/v1/trials", object_id=box["id"], limit=1)
    last_frame_index = str(len(get_frames(server, trial["id"])) - 1)
    assert trial["realtime"]
    assert [socket.url.partition("?")[2] for socket in sockets] == ["from_step=0", "from_step=4"]
    expect(seek_slider).to_have_attribute("max", last_frame_index)
    expect(seek_slider).to_have_value(last_frame_index)
    wait_for_object_pose(page, "upright")


def test_replay_seeks_steps_and_plays_by_keyboard(server, box, open_page):
    trial = server.run_trial(box, seed=1)
    frames = get_frames(server, trial["id"])
    page = open_page(server, f"/#/trials/{trial['id']}")
    seek_slider, tilt = page.get_by_label("Step", exact=True), page.locator("[data-reading=tilt]")
    expect(page.get_by_label("Skills").get_by_role("listitem")).to_have_text(["pivot", "withdraw", "hold"])
    expect(seek_slider).to_have_attribute("max", str(len(frames) - 1))

    slider_bounds = seek_slider.bounding_box()
    seek_slider.click(position={"x": slider_bounds["width"] - 1, "y": 10})
    wait_for_object_pose(page, "upright")
    page.keyboard.press("Home")
    wait_for_object_pose(page, "flat")
    page.get_by_role("heading", level=1).click()
    for key in ("Shift+ArrowRight", "Shift+ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(seek_slider).to_have_value("19")
    expect(tilt).to_have_text(f"{frames[19]['tilt_deg']:.1f}°")
    expect(page.get_by_role("region", name="Tilt")).to_contain_text(f"{frames[19]['tilt_deg']:.1f}°")

    expect(page).to_have_url(re.compile(r"\?t=1\.90$"))
    page.reload()
    expect(seek_slider).to_have_value("19")
    page.get_by_label("Speed").select_option("4")
    page.get_by_role("heading", level=1).click()
    page.keyboard.press("Space")
    expect(seek_slider).to_have_value(str(len(frames) - 1))


def test_paired_view_uses_same_initial_state(server, box, open_page):
    trial = server.run_trial(box, seed=2, conditions="rough", overrides={"table_friction": 0.4})
    page = open_page(server, f"/#/trials/{trial['id']}", color_scheme="dark")
    for _ in range(2):
        page.get_by_role("button", name="adaptive").click()
        expect(page.get_by_role("figure", name="adaptive")).to_contain_text(re.compile("Success|Failed"))
        expect(page.locator(".canvas canvas")).to_have_count(2)
        expect(page.get_by_text("do not share a start")).to_have_count(0)
        page.get_by_role("button", name="adaptive").click()
        expect(page.get_by_role("figure")).to_have_count(1)
    [paired_trial] = server.list_items(
        "/v1/trials", object_id=box["id"], policy="adaptive", conditions="rough"
    )
    assert (
        get_frames(server, paired_trial["id"])[0]["object_pose"]
        == get_frames(server, trial["id"])[0]["object_pose"]
    )

    page.goto(f"/#/trials/{trial['id']}?vs={server.run_trial(box, seed=3)['id']}")
    expect(page.get_by_text("do not share a start")).to_be_visible()


def test_chained_trial_shows_skills_and_proximity(server, box, open_page):
    page = open_page(server, f"/#/objects/{box['id']}")
    page.get_by_label("Task").select_option("retrieve")
    page.get_by_label("Transitions").select_option("scripted")
    page.get_by_label("Trials").fill("1")
    page.get_by_text("Match your own cell").click()
    page.get_by_label("Seed").fill("0")
    page.get_by_role("button", name="Rehearse").click()
    expect(page.get_by_text("It is retrieved in")).to_be_visible()
    page.get_by_role("link", name="Replay").click()
    page.get_by_role("row").filter(has_text="transitions scripted").get_by_role("link").click()
    expect(page.get_by_label("Skills")).to_contain_text(
        re.compile("to push.*push.*to pivot.*pivot.*to grasp")
    )
    expect(page.get_by_role("region", name="Proximity")).to_be_visible()


def test_same_start_uses_the_trials_revision_and_stores_one_trial(server, open_page):
    box = server.add_object(mass_kg=0.1)
    [trial] = server.list_items("/v1/trials", evaluation_id=server.run_evaluation([box], 1)["id"])
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.3})
    page = open_page(server, f"/#/trials/{trial['id']}")
    for figure_count in (2, 1, 2):
        page.get_by_role("button", name="unitary").click()
        expect(page.get_by_role("figure")).to_have_count(figure_count)
    paired_trials = server.list_items("/v1/trials", object_id=box["id"], policy="unitary")
    assert [(paired["object_revision"], paired["seed"]) for paired in paired_trials] == [(1, trial["seed"])]


def test_failed_trial_shows_its_cause_and_remedy(server, open_page):
    trial = server.run_trial(server.add_object(mass_kg=4), seed=0, overrides={"force_limit_n": 10})
    page = open_page(server, f"/#/trials/{trial['id']}")
    expect(page.get_by_role("note")).to_have_text(re.compile("cannot raise .* Raise the force limit"))


def test_trial_shows_its_side_and_force_limit(server, open_page):
    trial = server.run_trial(server.add_object(mass_kg=1.2), seed=0, side=1)
    page = open_page(server, f"/#/trials/{trial['id']}")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Side\s*1.*Force limit\s*24 N"))
    expect(page.get_by_role("region", name="Wrist force")).to_contain_text("limit 24 N")


def test_same_start_uses_the_trials_side(server, open_page):
    box = server.add_object()
    page = open_page(server, f"/#/trials/{server.run_trial(box, seed=0, side=2)['id']}")
    page.get_by_role("button", name="unitary").click()
    expect(page.get_by_role("figure", name="unitary")).to_contain_text(re.compile("Success|Failed"))
    assert [trial["side"] for trial in server.list_items("/v1/trials", object_id=box["id"])] == [2, 2]


def test_live_trial_shows_the_best_side_once_it_is_chosen(server, open_page):
    box = server.add_object(size=(0.13, 0.07, 0.03))
    page = open_page(server, f"/#/objects/{box['id']}")
    page.get_by_label("Side", exact=True).select_option("best")
    page.get_by_role("button", name="Watch one trial").click()
    expect(page.get_by_role("figure")).to_contain_text(re.compile("Success|Failed"))
    [trial] = server.list_items("/v1/trials", object_id=box["id"])
    length_mm = round(box["sides"][trial["side"]]["standing_height_m"] * 1000)
    expect(page.locator(".facts")).to_contain_text(
        re.compile(rf"Side{trial['side']} \(best\).*Size{length_mm} ")
    )
