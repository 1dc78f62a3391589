import shutil
from pathlib import Path

import pytest

import sheetlab
from sheetlab.simulate import write_cases

# Without these, Chromium calls home as it starts.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def hostile_id():
    return "<b>=1+1 $x^$ 巻"


@pytest.fixture(scope="session")
def data(tmp_path_factory, hostile_id):
    """Four small cases, one with an id that is markup, a formula and mathtext, in a folder that a shell would split."""
    folder = tmp_path_factory.mktemp("report") / "my $data's"
    write_cases(folder, count=4, size=40, seed=1)
    for path in list(folder.glob("*/case01.*")):
        path.rename(path.with_stem(hostile_id))
    return folder


@pytest.fixture(scope="session")
def sweep(data):
    def run(out, folder=data, **changes):
        steps = [{"threshold": {"level": {"min": 0.1, "max": 0.95}}}, {"remove_small_objects": {"min_size": [20, 200]}}]
        config = {"steps": steps, "baselines": ["raw"], "trials": 2, "holdout": 0.5, "prune": False, **changes}
        return sheetlab.sweep(config, out, predictions=folder / "predictions", labels=folder / "labels", workers=0)

    return run


@pytest.fixture(scope="session")
def run(data, sweep):
    return sweep(data / "<i>run; x", trials=16)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def open_page(browser):
    """Open a file with every section unfolded. The test fails if the page complains, or asks for anything."""
    context, trouble = browser.new_context(offline=True), []

    def open_(path: Path, width=1200):
        page, address = context.new_page(), path.resolve().as_uri()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda r: r.is_navigation_request() or r.url.startswith("data:") or trouble.append(r.url))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
        return page

    yield open_
    context.close()
    assert trouble == []
