"""Rewrite images/report.png: the start of the demo's report, beside its case map and first slices."""

import shutil
import tempfile
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import sheetlab

WIDTH, GUTTER, PICTURE_WIDTH = 1000, 12, 1400
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def photograph(markup: str) -> Image.Image:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=2)
        page.set_content(markup)
        top = page.locator("#map").bounding_box()["y"] - 24
        height = page.locator("section.case").nth(1).bounding_box()["y"] - top
        clips = [{"x": 0, "y": y, "width": WIDTH, "height": height} for y in (0, top)]
        left, right = (Image.open(BytesIO(page.screenshot(full_page=True, clip=clip))) for clip in clips)
    picture = Image.new("RGB", (2 * left.width + GUTTER, left.height), "#dfe4ea")
    picture.paste(left)
    picture.paste(right, (left.width + GUTTER, 0))
    picture.thumbnail((PICTURE_WIDTH, PICTURE_WIDTH), Image.Resampling.BOX)
    return picture


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        report = sheetlab.demo(folder / "sheetlab-demo").report_page.read_text(encoding="utf-8")
    photograph(report.replace(f"{folder}/", "")).save(Path(__file__).parent / "images" / "report.png", optimize=True)
