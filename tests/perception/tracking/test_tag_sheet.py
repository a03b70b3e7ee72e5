"""The printable tag sheet."""

import re

import numpy as np
import pytest

from upend.perception.tracking.rig import TagSpec
from upend.perception.tracking.tag_sheet import render_pages, render_tag_sheet_pdf
from upend.perception.tracking.tags import detect_tags

A4_WIDTH_PT = 595.3
LETTER_HEIGHT_PT = 792
METRES_PER_POINT = 0.0254 / 72
DOWNSCALE = 4


@pytest.fixture(scope="module")
def page_sizes_pt():
    """The (width, height) of each page of the default PDF."""
    media_boxes = re.findall(rb"/MediaBox \[ ?0 0 ([\d.]+) ([\d.]+)", render_tag_sheet_pdf(TagSpec()))
    return [(float(width), float(height)) for width, height in media_boxes]


def test_pages_fit_both_a4_and_letter(page_sizes_pt):
    assert max(width for width, _ in page_sizes_pt) <= A4_WIDTH_PT
    assert max(height for _, height in page_sizes_pt) <= LETTER_HEIGHT_PT


def test_every_tag_is_detected_upright_at_its_true_size(page_sizes_pt):
    tags, measured_sizes_m = TagSpec(), {}
    for page, (width_pt, _) in zip(render_pages(tags), page_sizes_pt, strict=True):
        metres_per_dot = width_pt * METRES_PER_POINT / page.width
        for tag in detect_tags(np.array(page.convert("RGB").reduce(DOWNSCALE))):
            (left, bottom), _, (right, top), _ = tag.corners * DOWNSCALE * metres_per_dot
            assert right - left == pytest.approx(bottom - top, abs=0.0002)
            measured_sizes_m[tag.id] = right - left
    assert measured_sizes_m == pytest.approx(
        {**tags.sizes_m, tags.gripper_id: tags.gripper_size_m}, abs=0.0002
    )
