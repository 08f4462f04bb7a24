"""Fixtures for the tests of pages: Chromium through Playwright, and Firefox through Marionette."""

import shutil

import pytest
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright

PHONE = {"width": 375, "height": 700}


def installed(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"needs {names[0]}")
    return path


@pytest.fixture(scope="module")
def browser():
    chromium = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def firefox(tmp_path):
    program = installed("firefox-esr", "firefox")
    driver = Marionette(bin=program, headless=True, port=0, gecko_log=str(tmp_path / "gecko.log"))
    driver.start_session()
    driver.timeout.implicit = 60
    yield driver
    driver.cleanup()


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
