"""The site in headless Chromium, opened from files."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from aigibench import evaluate, files, query
from test_boards import HOSTILE, named
from toys import images, write

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser, cli, monkeypatch):
    """The published rows and one of the user's own. Any error or outside request fails the test."""
    monkeypatch.setattr(files, "PUBLISHED", Path(__file__).parents[1] / "leaderboards" / "results")
    evaluate(named(HOSTILE), dataset=images(8), attacks="pgd,worst_case", protocol="quick")
    assert cli("leaderboard --site site").code == 0
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda fault: faults.append(fault))
    page.goto(Path("site/index.html").resolve().as_uri())
    yield page
    page.context.close()
    assert not faults


def column(page, i):
    return page.locator(".standings").first.locator(
        f"tbody tr:visible:not(.baseline) td:nth-child({i})"
    )


def test_a_board_sorts_filters_plots_and_leads_to_its_entries(page):
    ranked = query("FROM leaderboard WHERE rank IS NOT NULL")
    page.click("main >> text=cifake, standard protocol")
    assert [text.strip() for text in column(page, 3).all_inner_texts()] == list(ranked["defense"])
    assert page.locator("figure").first.locator("circle.ranked").count() == len(ranked)
    assert page.locator("figure").count() == 2

    for descending in (True, False):
        page.locator(".standings button", has_text="clean").first.click()
        shown = [float(text) for text in column(page, 6).all_inner_texts()]
        assert shown == sorted((round(100 * c, 1) for c in ranked["clean"]), reverse=descending)

    page.fill("input", "NPR.cifake fsqueeze")
    assert (
        column(page, 3).count()
        == 1
        == page.locator("figure").first.locator("a:not(.faded)").count()
    )
    column(page, 2).locator("a").click()
    assert page.inner_text("h1") == "npr.cifake with fsqueeze"
    assert "aigibench eval --model npr.cifake --defense fsqueeze" in page.inner_text("pre")
    page.go_back()
    page.fill("input", "no such entry")
    assert page.inner_text("output") == "Nothing matches."


def test_a_name_stays_text_in_html(page):
    page.click("main >> text=tensors, quick protocol")
    assert column(page, 2).locator("a").inner_text() == HOSTILE
    assert page.locator("svg title").first.text_content().startswith(HOSTILE)
    column(page, 2).locator("a").click()
    assert page.inner_text("h1") == f"{HOSTILE} with none" and page.locator("script").count() == 1


def test_it_fits_a_phone_and_follows_dark_mode(page):
    page.set_viewport_size({"width": 375, "height": 700})
    entry = next(Path("site/entries").iterdir())
    for path in (*Path("site").glob("*.html"), entry, Path("site/cifake-standard.html")):
        page.goto(path.resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    box = column(page, 4).first.bounding_box()
    assert box["x"] + box["width"] <= 375

    def brightness():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1")

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50


def test_a_page_of_the_users_own_is_not_overwritten(cli):
    evaluate(named("model"), dataset=images(8), attacks="clean")
    own = write("site/index.html", "My page")
    assert "Choose another folder" in cli("leaderboard --site site").err
    assert list(Path("site").iterdir()) == [own] and own.read_text() == "My page"
