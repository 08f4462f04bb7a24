"""One Chromium for all tests of pages."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

NAMES = "chromium", "chromium-browser", "google-chrome"
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="package")
def browser():
    if not (chromium := next(filter(None, map(shutil.which, NAMES)), None)):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens HTML from a file, offline on a phone. The page must fit it, and raise no error."""
    page, errors = browser.new_page(viewport=PHONE, offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: errors.append(error))

    def open_page(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    assert not errors
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
