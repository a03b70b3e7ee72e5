"""The manual's snippets run, its links resolve, and its generated pages are current."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs.generate_reference import PAGE_RENDERERS, REFERENCE_DIRECTORY
from tests.support.paths import RELEASED_DOCS, ROOT
from tests.support.snippets import find_snippet, read_snippets, run_snippet

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXTENDING_GUIDE = ROOT / "docs" / "guides" / "extending.md"
TASK_MODULE = find_snippet(EXTENDING_GUIDE, "class TiltEpisodeBatch")
TASK_REGISTRATION = find_snippet(EXTENDING_GUIDE, '"upend.tasks"')
TASK_COMMAND = find_snippet(EXTENDING_GUIDE, "--task tilt")
ARM_MODULE = find_snippet(EXTENDING_GUIDE, "class JsonArmConfig")
ARM_REGISTRATION = find_snippet(EXTENDING_GUIDE, '"upend.arms"')
HARDWARE_TESTS = ROOT / "tests" / "hardware"


def list_link_targets(page: Path) -> list[str]:
    """Return the target of each link and image in `page`."""
    tokens = MarkdownIt().enable("table").parse(page.read_text())
    return [
        str(child.attrs.get("href") or child.attrs["src"])
        for token in tokens
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]


def list_anchors(page: Path) -> list[str]:
    """Return the anchor that GitHub gives each heading of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page: Path, target: str) -> bool:
    relative_path, _, anchor = target.partition("#")
    path = page.parent / relative_path if relative_path else page
    return path.exists() and (not anchor or anchor in list_anchors(path))


def write_distribution(directory: Path, pyproject_text: str) -> None:
    """Write the metadata that installing a package with the entry points of `pyproject_text` would."""
    metadata_directory = directory / "example-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1.0\n")
    lines = []
    for group, references in tomllib.loads(pyproject_text)["project"]["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {reference}" for name, reference in references.items())]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))


def test_every_snippet_has_a_test():
    """tests/released runs the released snippets. A new snippet needs a test in this file."""
    tested = {snippet for page in RELEASED_DOCS.glob("*.md") for snippet in read_snippets(page)}
    tested |= {TASK_MODULE, TASK_REGISTRATION, TASK_COMMAND, ARM_MODULE, ARM_REGISTRATION}
    untested = [
        (page.name, snippet.code)
        for page in PAGES
        for snippet in read_snippets(page)
        if snippet.language != "text" and snippet not in tested
    ]
    assert untested == []


def test_links_resolve():
    links = [(page, target) for page in PAGES for target in list_link_targets(page)]
    assert [(page.name, target) for page, target in links if not is_valid_link(page, target)] == []


def test_readme_links_to_every_page():
    readme, *other_pages = PAGES
    assert set(other_pages) <= {ROOT / target for target in list_link_targets(readme)}


def test_named_source_files_exist():
    pattern = r"`((?:app|benchmarks|samples|tests|training)/[\w./]+)"
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("file_name", PAGE_RENDERERS)
def test_generated_page_is_current(file_name):
    committed = (REFERENCE_DIRECTORY / file_name).read_text()
    assert committed == PAGE_RENDERERS[file_name](), "Run `python docs/generate_reference.py`."


def test_example_task_is_evaluated_by_the_service(start_server, tmp_path):
    (tmp_path / "tilt_task.py").write_text(TASK_MODULE.code)
    write_distribution(tmp_path, TASK_REGISTRATION.code)
    server = start_server("--workers", "1", env={"PYTHONPATH": tmp_path})

    [row] = json.loads(run_snippet(TASK_COMMAND, tmp_path, server=server))["rates"]

    assert (row["task"], row["trials"]) == ("tilt", 22)
    assert row["successes"] >= 20
    trial = server.list_items("/v1/trials", task="tilt", success=True)[0]
    frames = server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
    assert frames[-1]["tilt_deg"] <= 45 < frames[-2]["tilt_deg"]


def test_example_arm_is_the_driver_that_the_hardware_tests_serve():
    assert ARM_MODULE.code == (HARDWARE_TESTS / "example_arm.py").read_text()
    [(name, reference)] = tomllib.loads(ARM_REGISTRATION.code)["project"]["entry-points"][
        "upend.arms"
    ].items()
    assert f"{name} = {reference}" in (HARDWARE_TESTS / "test_driver_registry.py").read_text()
