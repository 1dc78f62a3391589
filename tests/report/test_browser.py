import csv

import pytest

import sheetlab


@pytest.fixture(scope="module")
def pages(data, run):
    sheetlab.analyze(data / "predictions", data / "labels", out=data / "analysis", workers=0)
    return {"report": run.path / "report.html", "analysis": data / "analysis" / "analysis.html"}


@pytest.mark.parametrize("width", [360, 1200])
@pytest.mark.parametrize("name", ["report", "analysis"])
def test_a_page_shows_offline_and_fits_the_window(pages, open_page, hostile_id, name, width):
    page = open_page(pages[name], width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && image.alt != '')")
    assert len(drawn) >= 2 and all(drawn)
    assert page.locator("th", has_text=hostile_id).count() == 1
    assert page.locator("script, th > b, h3 > b, header i").count() == 0


def test_the_report_leads_with_the_answer(pages, run, open_page):
    page = open_page(pages["report"])
    answer, (gain,) = page.locator("header"), run.gains
    assert answer.bounding_box()["height"] < 600
    text = answer.inner_text().replace("\N{MINUS SIGN}", "-")
    for fact in (run.winner.name, f"{gain.gain:+.4f}", *(f"{end:+.4f}" for end in gain.interval), "sheetlab apply"):
        assert fact in text
    assert "<i>run; x" in page.title()
    assert page.locator("section.case").count() == 3
    assert page.locator("section.case .mark.prediction").first.is_visible()


def test_a_hostile_id_is_text_in_the_spreadsheets(pages, hostile_id):
    for table in (pages["report"].with_name("scores.csv"), pages["analysis"].with_suffix(".csv")):
        with table.open(encoding="utf-8-sig", newline="") as file:
            assert hostile_id in {cell for row in csv.reader(file) for cell in row}
