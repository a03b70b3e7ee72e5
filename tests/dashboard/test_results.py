"""Success tables, comparisons, and their links to trials."""

import csv
import re

import pytest
from playwright.sync_api import expect

TABLET_VIEWPORT = {"width": 768, "height": 1024}
INJECTION_NAME = """=1+1, "<b>x</b><img src=x onerror=alert(1)>" 箱 صندوق"""


@pytest.fixture(scope="module")
def paired_evaluation(server):
    """Evaluate two policies, then `unitary` again in a setup that differs only in `overrides`."""
    objects = [server.add_object(name=INJECTION_NAME), server.add_object("cylinder", (0.18, 0.02, 0.02))]
    evaluation = server.run_evaluation(
        objects, 8, policies=["adaptive", "unitary"], conditions="rough", seed=0
    )
    server.run_evaluation(
        objects, 4, policies=["unitary"], conditions="rough", overrides={"wall_friction": 2}, seed=0
    )
    return evaluation


def test_failure_count_links_to_failed_trials(server, paired_evaluation, open_page):
    [rate] = server.list_items("/v1/success-rates", evaluation_id=paired_evaluation["id"], policy="unitary")
    failure_count = rate["trials"] - rate["successes"]
    page = open_page(server, "/#/results")
    row = page.get_by_role("row").filter(has_text="unitary").filter(has_not_text="wall_friction")
    interval = f"{rate['ci_low'] * 100:.1f}\N{EN DASH}{rate['ci_high'] * 100:.1f}%"
    expect(row).to_contain_text(re.compile(f"simulated.*{rate['successes']} / 16.*{interval}"))
    row.get_by_role("link", name=f"Replay {failure_count} failure").click()
    expect(page.get_by_role("row").filter(has_text="Failed:")).to_have_count(failure_count)
    assert len(server.list_items("/v1/trials", policy="unitary", success=False)) > failure_count
    page.get_by_role("row").last.get_by_role("link").click()
    expect(page.get_by_role("figure", name="unitary")).to_contain_text("Failed:")


def test_failure_reason_links_to_its_trials(server, paired_evaluation, open_page):
    [rate] = server.list_items("/v1/success-rates", evaluation_id=paired_evaluation["id"], policy="unitary")
    page = open_page(server, f"/#/results?evaluation_id={paired_evaluation['id']}&policy=unitary")
    expect(page.locator(".chart circle")).to_have_count(2)
    reason, reason_count = next(iter(rate["failure_reasons"].items()))
    page.get_by_role("region", name="Failure reasons").get_by_role(
        "link", name=reason.replace("_", " ")
    ).click()
    expect(page.get_by_role("row").filter(has_text="Failed:")).to_have_count(reason_count)


def test_failure_cause_links_to_its_trials(server, open_page):
    heavy_box, light_box = server.add_object(mass_kg=4), server.add_object(mass_kg=0.1)
    overrides = {"force_limit_n": 10, "step_limit": 15}
    evaluation = server.run_evaluation([heavy_box, light_box], 2, overrides=overrides, seed=0)
    [rate] = server.list_items("/v1/success-rates", evaluation_id=evaluation["id"])
    assert (rate["successes"], rate["failure_causes"]["too_heavy"]) == (0, 2)
    page = open_page(server, f"/#/results?evaluation_id={evaluation['id']}")
    item = (
        page.get_by_role("region", name="Failure causes").get_by_role("listitem").filter(has_text="too heavy")
    )
    expect(item).to_contain_text(re.compile("too heavy2.*Raise the force limit"))
    item.get_by_role("link").click()
    expect(page.get_by_role("row").filter(has_text="Failed:")).to_have_text([re.compile("too heavy")] * 2)


def test_comparison_shows_server_verdict(server, paired_evaluation, open_page):
    sides = {"a": f"{paired_evaluation['id']}:adaptive", "b": f"{paired_evaluation['id']}:unitary"}
    comparison = server.request_json("GET", "/v1/comparisons", params=sides)
    assert comparison["verdict"] == "a is better"
    points = rf"{int(comparison['difference'] * 100)}\.\d"
    page = open_page(server, f"/#/results?evaluation_id={paired_evaluation['id']}")
    card = page.get_by_role("region", name="Paired comparison")
    expect(card.get_by_role("status")).to_have_text("adaptive is better")
    expect(card).to_contain_text(re.compile(rf"\+{points} points for adaptive"))
    card.get_by_label("A", exact=True).select_option(sides["b"])
    card.get_by_label("B", exact=True).select_option(sides["a"])
    expect(card).to_contain_text(re.compile(f"\N{MINUS SIGN}{points} points for unitary"))
    expect(card.get_by_role("status")).to_have_text("adaptive is better")


def test_csv_download_applies_filters_and_escapes_formulas(server, paired_evaluation, open_page):
    page = open_page(server, "/#/results", viewport=TABLET_VIEWPORT)
    page.get_by_label("Group by").select_option("object")
    page.get_by_label("Policy").select_option("adaptive")
    expect(page.get_by_role("row")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2
    assert f"'{INJECTION_NAME}" in [row["object"] for row in rows]


def test_views_escape_object_name_and_fit_tablet_width(server, paired_evaluation, open_page):
    page = open_page(server, viewport=TABLET_VIEWPORT)
    object_id = paired_evaluation["object_ids"][0]
    [trial] = server.list_items("/v1/trials", object_id=object_id, limit=1)
    views = (
        "results?group_by=object",
        "objects",
        f"objects/{object_id}",
        f"trials?object_id={object_id}",
        f"trials/{trial['id']}",
    )
    for view in views:
        page.goto("about:blank")
        page.goto(f"/#/{view}")
        expect(page.locator("bdi").get_by_text(INJECTION_NAME, exact=True).first).to_be_visible()
        assert page.locator("main img[src=x], bdi *").count() == 0
        overflow = page.locator("html, .scrollable").evaluate_all(
            "all => all.map(e => e.scrollWidth - e.clientWidth)"
        )
        assert not any(overflow), view
    expect(page).to_have_title(f"{INJECTION_NAME} · Upend")


def test_evaluation_shows_progress_and_can_be_cancelled(server, paired_evaluation, open_page):
    page = open_page(server, "/#/results")
    page.get_by_role("button", name="New evaluation").click()
    form = page.get_by_role("region", name="New evaluation")
    form.get_by_label("Objects").select_option(paired_evaluation["object_ids"][0])
    form.get_by_label("Trials for each object").fill("10000")
    form.get_by_label("adaptive").uncheck()
    form.get_by_label("scripted").check()
    form.get_by_role("button", name="Start").click()
    summary = page.get_by_role("region", name="This evaluation")
    expect(summary).to_contain_text(re.compile(r"[1-9][\d,]* of 10,000"))
    summary.get_by_role("button", name="Cancel").click()
    expect(summary).to_contain_text("cancelled")
    [evaluation] = server.list_items("/v1/evaluations", limit=1)
    [rate] = server.list_items("/v1/success-rates", evaluation_id=evaluation["id"])
    expect(page.get_by_role("table")).to_contain_text(f"{rate['successes']:,} / {rate['trials']:,}")
    expect(page.get_by_role("table")).to_contain_text(f"{rate['excluded']:,} cancelled")


def test_failure_counts_open_their_own_trials_after_a_mass_edit(server, open_page):
    box, disc = server.add_object(mass_kg=4), server.add_object("circle", (0.1, 0.1, 0.03), mass_kg=5)
    overrides = {"force_limit_n": 10}
    since = server.run_evaluation([box, disc], 2, overrides=overrides, seed=0)["created_at"]
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 4.5})
    for _ in range(2):
        server.run_evaluation([box], 3, overrides=overrides, seed=0)
    page = open_page(server, f"/#/results?since={since}")
    for mass, failure_count in (("4500\N{EN DASH}5000 g", 5), ("4000 g", 2)):
        row = page.get_by_role("row").filter(has_text=mass)
        row.get_by_role("link", name=f"Replay {failure_count} failures").click()
        expect(page.get_by_role("row").filter(has_text="Failed:")).to_have_count(failure_count)
        page.go_back()


def test_policies_with_different_objects_are_marked_not_comparable(server, open_page):
    since = server.run_trial(server.add_object(), policy="scripted")["created_at"]
    server.run_trial(server.add_object(size=(0.1, 0.05, 0.02)), policy="unitary")
    page = open_page(server, f"/#/results?since={since}")
    expect(page.get_by_role("row").filter(has_text="not comparable")).to_have_count(2)
