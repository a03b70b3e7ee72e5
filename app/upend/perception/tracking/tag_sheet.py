"""Rendering of the printable tag sheet."""

import io
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFont

from upend.perception.tracking.rig import TagSpec
from upend.perception.tracking.tags import BORDER_TO_TAG_RATIO, generate_tag_pattern

_DOTS_PER_MM = 16
"""Makes a tag's cell a whole number of dots for any tag size that is a multiple of 0.5 mm."""
_MM_PER_INCH = 25.4
# A4's width and Letter's height, so that the page fits both.
_PAGE_WIDTH_DOTS = 210 * _DOTS_PER_MM
_PAGE_HEIGHT_DOTS = 279 * _DOTS_PER_MM
_MARGIN_DOTS = 12 * _DOTS_PER_MM
_HEADER_HEIGHT_DOTS = 34 * _DOTS_PER_MM
_TAG_GAP_DOTS = 3 * _DOTS_PER_MM
_LABEL_HEIGHT_DOTS = 4 * _DOTS_PER_MM
_INSTRUCTIONS = (
    "Upend tags (tag36h11). Print at 100% on matt paper. The bar must measure 100 mm.\n"
    "Cut along the lines: the white border is part of a tag."
)


def _create_page() -> Image.Image:
    """Create a 1-bit page that holds the instructions and the 100 mm scale bar."""
    page = Image.new("1", (_PAGE_WIDTH_DOTS, _PAGE_HEIGHT_DOTS), 1)
    canvas = ImageDraw.Draw(page)
    canvas.text((_MARGIN_DOTS, _MARGIN_DOTS), _INSTRUCTIONS, 0, ImageFont.load_default(3.5 * _DOTS_PER_MM))
    bar_right = _MARGIN_DOTS + 100 * _DOTS_PER_MM - 1
    canvas.rectangle((_MARGIN_DOTS, 24 * _DOTS_PER_MM, bar_right, 26 * _DOTS_PER_MM), 0)
    return page


def render_pages(tags: TagSpec) -> Iterator[Image.Image]:
    """Yield 1-bit pages, at 16 dots per millimetre, with every tag labelled and in order of size."""
    sizes_m = {**tags.sizes_m, tags.gripper_id: tags.gripper_size_m}
    font, page = ImageFont.load_default(2 * _DOTS_PER_MM), _create_page()
    x, y, row_height = _MARGIN_DOTS, _HEADER_HEIGHT_DOTS, 0
    for tag_id in sorted(sizes_m, key=lambda tag_id: (sizes_m[tag_id], tag_id)):
        side = round(sizes_m[tag_id] * BORDER_TO_TAG_RATIO * 1000 * _DOTS_PER_MM)
        if x + side > _PAGE_WIDTH_DOTS - _MARGIN_DOTS:
            x, y = _MARGIN_DOTS, y + row_height + _LABEL_HEIGHT_DOTS + _TAG_GAP_DOTS
        if y + side + _LABEL_HEIGHT_DOTS > _PAGE_HEIGHT_DOTS - _MARGIN_DOTS:
            yield page
            page, x, y = _create_page(), _MARGIN_DOTS, _HEADER_HEIGHT_DOTS
        page.paste(
            Image.fromarray(generate_tag_pattern(tag_id) > 0).resize((side, side), Image.Resampling.NEAREST),
            (x, y),
        )
        canvas = ImageDraw.Draw(page)
        canvas.rectangle((x - 2, y - 2, x + side + 1, y + side + 1), outline=0, width=2)
        prefix = "gripper " if tag_id == tags.gripper_id else ""
        label = f"{prefix}{tag_id}: {sizes_m[tag_id] * 1000:g} mm"
        canvas.text((x, y + side + _DOTS_PER_MM // 2), label, 0, font)
        x, row_height = x + side + _TAG_GAP_DOTS, side
    yield page


def render_tag_sheet_pdf(tags: TagSpec) -> bytes:
    """Render every tag to a PDF that is true to size when printed at 100% on A4 or Letter."""
    first_page, *other_pages = render_pages(tags)
    buffer = io.BytesIO()
    first_page.save(
        buffer,
        "PDF",
        resolution=_MM_PER_INCH * _DOTS_PER_MM,
        save_all=True,
        append_images=other_pages,
        title="Upend tags",
    )
    return buffer.getvalue()
