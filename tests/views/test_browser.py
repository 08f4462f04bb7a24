"""The layer explorer, in Chromium."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from twinlens import show
from twinlens.views.report.explorer import TEMPLATES, explorer_data
from twinlens.views.theme import drawable

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
MARKUP = '</script><img src=x onerror="document.title=1"><!--'


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 375, "height": 700}, offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert not errors
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def decoded(outputs, item=0):
    return pd.DataFrame(
        {"item": item, "layer": range(len(outputs)), "output": outputs, "truncated": False}
    )


def test_outputs_stay_text_and_changes_are_marked(page):
    outputs = ["the cat sat", "the dog sat", "the sat", MARKUP, "مرحبا بالعالم", "今天" * 200]
    page.set_content(show(decoded(outputs), [MARKUP], MARKUP).html)
    rows = page.locator(".output")
    assert rows.all_text_contents() == outputs
    assert page.locator("img").count() == 0
    assert rows.nth(1).locator("mark").all_text_contents() == ["dog"]
    assert rows.nth(2).locator("del").count() == 1
    assert rows.nth(4).evaluate("node => getComputedStyle(node).direction") == "rtl"


def test_tokens_take_their_stages_colour_in_a_notebook(page):
    columns = {
        "tokens": [[" a", MARKUP]] * 2,
        "target": 7,
        "contribution": [2.0, -1.0],
        "stage": ["Self Emphasis", None],
    }
    page.set_content(show(pd.DataFrame({"item": 0, "layer": [0, 1], **columns}))._repr_html_())
    frame = page.frame_locator("iframe")
    first, second = (frame.locator(".layer").nth(place) for place in (0, 1))
    assert first.locator(".token").first.text_content() == "·a"
    assert first.evaluate("node => node.style.getPropertyValue('--colour')") == "#029e73"
    assert [row.locator("i").get_attribute("style") for row in (first, second)] == [
        "width: 50%; left: 50%;",
        "width: 25%; right: 50%;",
    ]


def test_choosing_and_filtering(page):
    rows = pd.concat(
        [
            decoded(["x", "Lima"], 0).assign(prompt="Peru", right=True),
            decoded(["x", "Nice"], 1).assign(prompt="France", right=False),
        ]
    )
    rows = rows.assign(model="m", dataset="d", reference="r", label="", out_of=193)
    data = explorer_data({"first": rows.head(2), "second": rows.assign(model="other")})
    page.set_content(TEMPLATES.get_template("layers.html").render(title="t", explorer=data))
    page.select_option("#study", "second")
    assert page.input_value("#model") == "other"
    assert page.text_content("#count") == "2 of 2 items, a seeded sample of the run's 193."
    page.select_option("#verdict", "false")
    assert page.locator(".output").last.text_content() == "Nice"
    page.fill("#text", "LIMA")
    assert page.locator(".layer").count() == 0
    page.select_option("#verdict", "")
    assert page.locator("#item option").all_text_contents() == ["Peru"]


def test_figures_escape_what_no_font_can_draw():
    assert drawable("я$\n\U0010fffd") == r"я$\n\U0010fffd"
