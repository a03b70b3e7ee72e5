"""Adding, editing and rehearsing objects in the dashboard."""

import json
import re

import cv2
import numpy as np
import pytest
import trimesh
from playwright.sync_api import expect

from tests.support.browser import wait_for_object_pixels, wait_for_object_pose
from tests.support.paths import SAMPLES
from tests.support.shapes import create_box_mesh

FILE_INPUT_LABEL = "Depth image, camera file or mesh"
CAMERA = json.loads((SAMPLES / "camera.json").read_text())


def get_displayed_object(page, server):
    expect(page.get_by_role("region", name="Rehearsal")).to_be_visible()
    return server.request_json("GET", "/v1/objects/" + re.search(r"obj_\w+", page.url)[0])


@pytest.fixture(scope="module")
def bracket(server):
    """An object from a mesh that is L-shaped as seen from above."""
    stl = create_box_mesh([((0, 0, 0), (140, 25, 25)), ((0, 25, 0), (25, 90, 25))]).export(file_type="stl")
    return server.request_json("POST", "/v1/objects/from-mesh", files={"mesh": ("bracket.stl", stl)})


def test_dropped_depth_image_is_measured_and_rehearsed(server, open_page):
    page = open_page(server)
    expect(page.get_by_text("Drop a depth image")).to_be_visible()
    files = {name: list((SAMPLES / name).read_bytes()) for name in ("camera.json", "box.png")}
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const name in files)
                transfer.items.add(new File([new Uint8Array(JSON.parse(files[name]))], name));
            return transfer;
        }""",
        {name: json.dumps(data) for name, data in files.items()},
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})
    box = get_displayed_object(page, server)
    expect(page.get_by_text("A box from a depth image · 120 \N{MULTIPLICATION SIGN} 80")).to_be_visible()
    expect(page.get_by_alt_text("height map")).to_have_js_property("naturalHeight", 384)
    feature = [f"{value:.2f}" for value in box["features"]["feature"]]
    expect(page.get_by_label("Feature").get_by_role("listitem")).to_have_text(feature)
    wait_for_object_pose(page, "flat")

    page.get_by_label("Trials").fill("20")
    page.get_by_text("Match your own cell").click()
    page.get_by_label("Wall height (mm)").fill("90")
    page.get_by_label("Seed").fill("0")
    page.get_by_role("button", name="Rehearse").click()
    expect(page.get_by_text("stands up in")).to_have_text(
        "It stands up in 100% of 20 trials (84\N{EN DASH}100%)"
    )
    [row] = server.list_items("/v1/success-rates", object_id=box["id"])
    assert (row["successes"], row["overrides"]) == (20, {"wall_height_m": 0.09})
    page.reload()
    expect(page.get_by_role("region", name="Rehearsal")).to_contain_text(re.compile("100%.*simulated"))


def test_click_selects_one_of_several_objects(server, open_page):
    page = open_page(server, expected_statuses=[422])
    page.get_by_role("button", name="Three objects").click()
    expect(page.get_by_role("button", name=re.compile(r"Object \d"))).to_have_count(3)
    image = page.get_by_alt_text("The depth image")
    image.scroll_into_view_if_needed()
    bounds = image.bounding_box()
    # Click the peg's pixel coordinates, so that a misplaced bounding box fails the test.
    page.mouse.click(bounds["x"] + bounds["width"] * 230 / 848, bounds["y"] + bounds["height"] * 225 / 480)
    assert get_displayed_object(page, server)["shape"] == "peg"


def test_upload_rejects_two_depth_images(server, open_page):
    page = open_page(server)
    page.get_by_label(FILE_INPUT_LABEL).set_input_files([SAMPLES / "box.png", SAMPLES / "several.png"])
    expect(page.get_by_role("alert")).to_contain_text("one object at a time")


def test_depth_upload_prompts_for_intrinsics_and_depth_scale(server, open_page):
    page = open_page(server, expected_statuses=[422])
    file_input = page.get_by_label(FILE_INPUT_LABEL)
    file_input.set_input_files(SAMPLES / "box.png")
    for name in ("fx", "fy", "cx", "cy"):
        page.get_by_label(f"{name} (pixels)").fill(str(CAMERA[name]))
    page.get_by_label("Depth scale").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("depth_scale=0.001")
    page.get_by_label("Depth scale").fill("0.001")
    page.keyboard.press("Enter")
    assert get_displayed_object(page, server)["size_m"] == pytest.approx([0.12, 0.08, 0.035], abs=0.002)


def test_mesh_upload_suggests_unit(server, open_page):
    page = open_page(server, expected_statuses=[422])
    file_input = page.get_by_label(FILE_INPUT_LABEL)
    stl_in_mm = trimesh.creation.box((100, 60, 30)).export(file_type="stl")
    file_input.set_input_files({"name": "part.STL", "mimeType": "model/stl", "buffer": stl_in_mm})
    expect(page.get_by_label("Unit")).to_have_value("mm")
    page.get_by_role("button", name="Measure").click()
    assert get_displayed_object(page, server)["size_m"] == pytest.approx([0.1, 0.06, 0.03])


def test_object_is_created_from_size_edited_and_deleted(server, open_page):
    page = open_page(server)
    page.get_by_text("Type its size").click()
    page.get_by_label("Class").select_option("cylinder")
    page.get_by_label("Length (mm)").fill("110")
    page.get_by_label("Diameter (mm)").fill("30")
    page.keyboard.press("Enter")
    assert get_displayed_object(page, server)["size_m"] == [0.11, 0.03, 0.03]
    for label, text in (("Mass (g)", "57.3"), ("Name", "Roller")):
        page.get_by_role("button", name="Edit").click()
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".heading").first).to_contain_text(text)
    cylinder = get_displayed_object(page, server)
    assert (cylinder["name"], cylinder["mass_kg"], cylinder["revision"]) == (
        "Roller",
        pytest.approx(0.0573),
        2,
    )

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Bottle").click()
    assert get_displayed_object(page, server)["can_stand"]
    assert server.get(f"/v1/objects/{cylinder['id']}").status_code == 404


def test_object_without_mass_shows_its_mass_range(server, open_page):
    box = server.add_object(size=(0.1, 0.05, 0.02), name="No stated mass")
    expected_text = "20\N{EN DASH}100 g (drawn)"
    page = open_page(server)
    card = page.get_by_role("link", name=box["name"])
    expect(card).to_contain_text(expected_text)
    card.click()
    expect(page.locator(".heading").first).to_contain_text(expected_text)


@pytest.mark.parametrize("view", ["thumbnail", "twin"])
def test_concave_mesh_is_drawn_with_its_concavity(server, bracket, open_page, view):
    page = open_page(server, "/#/objects" if view == "thumbnail" else f"/#/objects/{bracket['id']}")
    canvas = page.locator(f"a[href$='{bracket['id']}'] canvas" if view == "thumbnail" else ".canvas canvas")
    pixels = wait_for_object_pixels(canvas)
    assert len(pixels) < 0.85 * cv2.contourArea(cv2.convexHull(pixels.astype(np.int32)))


def test_selected_side_is_turned_toward_the_wall(server, open_page):
    box = server.add_object(size=(0.18, 0.04, 0.03))
    page = open_page(server, f"/#/objects/{box['id']}")
    buttons = page.get_by_role("region", name="Sides").get_by_role("button")
    expect(buttons).to_have_text([re.compile(f"stands {mm} mm tall") for mm in (180, 180, 40, 40)])
    canvas = page.locator(".canvas canvas")
    initial_width_px = np.ptp(wait_for_object_pixels(canvas)[:, 0])
    buttons.nth(2).click()
    expect(page.get_by_role("figure")).to_contain_text(f"Turn {box['sides'][2]['description']} toward")
    # After a quarter turn the box's length is foreshortened.
    wait_for_object_pixels(canvas, lambda pixels: np.ptp(pixels[:, 0]) < 0.85 * initial_width_px)


def test_rehearsal_of_a_mesh_reports_the_best_side(server, bracket, open_page):
    page = open_page(server, f"/#/objects/{bracket['id']}")
    expect(page.get_by_label("Side", exact=True).locator(":checked")).to_have_text("best")
    page.get_by_label("Trials").fill("1")
    page.get_by_role("button", name="Rehearse").click()
    page.get_by_role("button", name="Show this side").click()
    [trial] = server.list_items("/v1/trials", object_id=bracket["id"])
    description = bracket["sides"][trial["side"]]["description"]
    expect(page.get_by_text(f"On side {trial['side']}:")).to_contain_text(description)
    expect(page.get_by_role("figure")).to_contain_text(description)


def test_rehearsal_uses_selected_side_gripper_and_limits(server, open_page):
    box = server.add_object()
    page = open_page(server, f"/#/objects/{box['id']}")
    page.get_by_label("Side", exact=True).select_option("2")
    page.get_by_label("Trials").fill("1")
    page.get_by_text("Match your own cell").click()
    page.get_by_label("Gripper").select_option("franka-hand")
    page.get_by_label("Force limit (N)").fill("25")
    page.get_by_label("Step limit").fill("5")
    page.get_by_role("button", name="Rehearse").click()
    expect(page.get_by_text("stands up in")).to_be_visible()
    [trial] = server.list_items("/v1/trials", object_id=box["id"])
    assert trial["side"] == 2
    assert trial["overrides"] == {"gripper": "franka-hand", "force_limit_n": 25, "step_limit": 5}


def test_depth_picture_is_identical_for_png_and_raw_input(server):
    def post_depth_file(name, data, **extra_files):
        return server.post("/v1/depth-picture", files={"depth": (name, data), **extra_files})

    png = post_depth_file("box.png", (SAMPLES / "box.png").read_bytes()).content
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert image.shape == (480, 848)
    assert image[240, 424] > image[240, 700] + 10
    raw_depth = cv2.imread(str(SAMPLES / "box.png"), cv2.IMREAD_UNCHANGED).tobytes()
    assert post_depth_file("box.raw", raw_depth, camera=("camera.json", json.dumps(CAMERA))).content == png
    assert post_depth_file("notes.png", b"no image").json()["code"] == "not_depth"
