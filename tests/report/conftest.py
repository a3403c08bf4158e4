import shutil

import numpy as np
import polars as pl
import pytest

import scoresweep as ss


@pytest.fixture
def written(tmp_path):
    """`written(data, **options)` is the text of the page. The columns default to y and s."""

    def write(data, **options):
        options = {"label": "y", "score": "s", "output": tmp_path / "report.html"} | options
        return ss.report(data, **options).read_text("utf-8")

    return write


@pytest.fixture(scope="session")
def cases():
    """Two models of which `t` is better, and cohorts from 4 to 12,000 rows, `weak` being weak."""
    random = np.random.default_rng(0)
    sizes = {"large": 12_000, "weak": 7_000, "small": 900, "tiny": 96, "secret": 4}
    cohort = np.repeat(list(sizes), list(sizes.values()))
    labels = random.random(len(cohort)) < 0.06
    signal = np.where(cohort == "weak", 0.8, 1.8) * labels + random.standard_normal(len(cohort))
    return pl.DataFrame(
        {
            "y": labels,
            "s": 1 / (1 + np.exp(3.5 - signal - 0.7 * random.standard_normal(len(cohort)))),
            "t": 1 / (1 + np.exp(3.3 - signal)),
            "g": cohort,
            "w": random.lognormal(size=len(cohort)),
            "k": random.integers(1, 4, len(cohort)),
            "id": random.integers(2000, size=len(cohort)),
        }
    )


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def opened(browser):
    """Opens a file, and fails the test if the page logs anything or asks the network for it."""
    context, trouble = browser.new_context(offline=True), []

    def open_page(path, width=1280):
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield open_page
    context.close()
    assert not trouble
