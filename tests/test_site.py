"""The site in headless Chromium. What its pages say is in test_pages.py."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import made_up
from aigibench import evaluate
from aigibench.report import site
from test_boards import HOSTILE, named
from toys import images, write

ROOT = Path(__file__).parents[1]
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
BOARD, PHONE = "cifake-standard.html", {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A site of made-up published rows and three of the user's own, in the folder `aigibench`."""
    top = tmp_path_factory.mktemp("site")
    published, own = top / "results", top / "own"
    made_up.thumbnails(published), made_up.published_detectors(published)
    for name in ("reported.toml", "papers.toml"):
        shutil.copy(ROOT / "leaderboards" / name, top)
    made_up.add(own, HOSTILE, right=made_up.held(90, 9, 9), dataset="photos", official_n=None)
    for eps in (4 / 255, 9 / 255):
        right = made_up.held(60, 0, round(eps * 255))
        made_up.add(own, "mine", right=right, eps=eps, official_n=None, weights="private")
    return site.write(top / "aigibench", own, published, "").parent


@pytest.fixture
def visit(browser, built):
    """Opens a page. Any error, or a request that leaves the site, fails the test."""
    page, faults, places = browser.new_page(), [], [built.as_uri(), "data:"]
    page.set_default_timeout(10_000)
    page.on("request", lambda r: r.url.startswith(tuple(places)) or faults.append(r.url))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda fault: faults.append(fault))

    def go(path, at=places[0]):
        places.append(at)
        page.goto(f"{at}/{path}")
        return page

    yield go
    page.context.close()
    assert not faults


def column(page, header):
    table = page.locator("table:visible").first
    i = 1 + table.locator("th").all_text_contents().index(header)
    return table.locator(f"tbody tr:visible:not(.guess) td:nth-child({i})")


def texts(page, header):
    return [text.strip() for text in column(page, header).all_inner_texts()]


def test_the_front_page_pictures_the_ladder_of_the_published_detectors(visit):
    page = visit("index.html")
    panels = page.locator(".panel")
    assert sorted(panels.locator("a").all_inner_texts()) == [
        "ferretnet.progan",
        "ladeda.progan",
        "univfd.progan",
    ]
    panel = panels.filter(has_text="univfd")
    assert panel.locator("span").all_inner_texts() == [
        *("no attack", "image editor", "other detectors", "its answers", "its weights")
    ]
    assert panel.locator("b").all_inner_texts() == ["99.0", "82.0", "61.0", "33.0", "0.0"]
    track, bar = (panel.locator("svg").nth(1).locator("rect").nth(i).bounding_box() for i in (0, 1))
    assert bar["width"] / track["width"] == pytest.approx(0.82, abs=0.01)
    assert panel.bounding_box()["y"] < page.locator("#boards").bounding_box()["y"]


def test_a_view_survives_going_back_and_reloading_and_has_an_address(visit):
    page = visit(BOARD)
    page.locator("button", has_text="clean").first.click()
    assert texts(page, "clean") == ["95.0", "95.0", "94.0", "90.0", "80.0", "70.0"]
    page.locator("button", has_text="clean").first.click()
    page.fill("input", "npr")

    def view():
        return page.input_value("input"), texts(page, "defense"), page.inner_text("output")

    expected, address = ("npr", ["trim", "jpeg", "none"], "3 of 10 entries match"), page.url
    assert view() == expected
    column(page, "model").locator("a").first.click()
    assert page.inner_text("h1") == "npr.cifake with trim"
    for move in (page.go_back, page.reload, lambda: visit("index.html").goto(address)):
        move()
        assert view() == expected


def test_sorting_by_cost_puts_a_defense_that_runs_twice_after_its_detector(visit):
    page = visit(BOARD)
    page.locator("button", has_text="MFLOPs").first.click()
    assert texts(page, "MFLOPs") == ["9.0", "70.1", "70.1", "74.0", "140.2", "-"]
    assert texts(page, "defense")[4] == "trim"


def test_the_filter_takes_the_words_that_people_use_and_hides_what_it_empties(visit):
    page = visit(BOARD)
    for words, count, defenses in (
        ("NPR with TRIM", 1, ["trim"]),
        ("resnet-18", 2, ["none", "fsqueeze"]),
        ("feature squeezing", 1, ["fsqueeze"]),
        ("recipe", 4, ["none", "fsqueeze"]),
        ("yours 9/255", 1, ["none"]),
    ):
        page.fill("input", words)
        assert page.inner_text("output") == f"{count} of 10 entries match"
        assert texts(page, "defense") == defenses
    assert page.locator("h2:visible").all_inner_texts() == ["Not ranked", "Plots", "Key"]
    page.fill("input", "no such entry")
    assert page.inner_text("output") == "0 of 10 entries match"
    assert page.locator("h2:visible").all_inner_texts() == ["Key"]


def test_a_click_on_the_bright_dot_opens_its_entry_and_dots_have_labels(visit):
    page = visit(BOARD)
    plot = page.locator(".plot").first
    labels = plot.locator("a text:visible")
    assert {"smoothcnn.cifake", "mine (9/255, yours)"} <= {*labels.all_text_contents()}
    page.fill("input", "npr trim")  # two dots of higher rank are drawn over this one
    assert labels.all_text_contents() == ["npr.cifake with trim"]
    dot = plot.locator("a:not(.faded) circle")
    dot.scroll_into_view_if_needed()
    box = dot.bounding_box()
    with page.expect_navigation():
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert page.inner_text("h1") == "npr.cifake with trim"


def test_rows_that_overlap_or_can_be_attacked_again_look_different(visit):
    page = visit(BOARD)
    assert texts(page, "rank") == ["1", "≈2 (2-3)", "≈3 (2-3)", "≈4 (4-6)", "≈5 (4-6)", "≈6 (4-6)"]

    def styles(cells, name):
        return cells.evaluate_all(f"all => all.map(one => getComputedStyle(one).{name})")

    assert styles(column(page, "rank"), "borderTopWidth") == [
        "0px",
        "1px",
        "0px",
        "1px",
        "0px",
        "0px",
    ]
    bold = [weight != "400" for weight in styles(column(page, "model").locator("a"), "fontWeight")]
    assert bold == [word == "public" for word in texts(page, "weights")]
    assert bold == [True, False, False, True, True, True]


def test_the_keyboard_reaches_the_table_in_three_presses_and_passes_the_dots_by(visit):
    page = visit(BOARD)
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.closest('table th')?.textContent") == "rank"
    page.keyboard.press("Enter"), page.keyboard.press("Enter")
    assert texts(page, "rank")[-1] == "1"
    assert set(page.locator(".plot a").evaluate_all("all => all.map(a => a.tabIndex)")) == {-1}


def test_a_phone_shows_the_main_figure_at_once_and_keeps_names_and_headers(visit):
    page = visit(BOARD)
    page.set_viewport_size(PHONE)
    figure = column(page, "best known").first.bounding_box()
    assert figure["x"] + figure["width"] <= 390 and figure["y"] + figure["height"] <= 700
    assert texts(page, "model")[-1].split() == ["npr.cifake", "trim"]

    page.set_viewport_size(PHONE | {"height": 250})
    frame = page.locator(".scroll").first
    moved = frame.evaluate("f => (f.scrollTo(9999, 9999), [f.scrollLeft, f.scrollTop])")
    corner, header = frame.bounding_box(), frame.locator("th").last.bounding_box()
    name = column(page, "model").last.bounding_box()
    assert min(moved) > 50
    assert (name["x"], header["y"]) == pytest.approx((corner["x"], corner["y"]), abs=1)


def test_every_kind_of_page_fits_a_phone_and_follows_dark_mode(visit, built):
    visit("index.html").set_viewport_size(PHONE)
    some = [*built.glob("*.html"), min(built.glob("entries/*")), built / "manual/findings.html"]
    for path in some:
        page = visit(path.relative_to(built).as_posix())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path

    def brightness():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1")

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50


def test_a_name_stays_text_in_html(visit):
    page = visit("photos-standard.html")
    assert column(page, "model").locator("a").inner_text() == HOSTILE
    assert page.locator("svg title").first.text_content().startswith(HOSTILE)
    column(page, "model").locator("a").click()
    assert page.inner_text("h1") == f"{HOSTILE} with none (yours)"
    assert page.locator("script").count() == 1


def test_it_works_under_a_sub_path_as_on_github_pages(visit, built):
    handler = partial(SimpleHTTPRequestHandler, directory=built.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            page = visit("", at=f"http://127.0.0.1:{server.server_port}/aigibench")
            page.click("main >> text=cifake, standard protocol")
            page.fill("input", "trim")
            column(page, "model").locator("a").click()
            page.click("main p >> text=adaptive")
            assert page.inner_text(":target") == "adaptive"
            page.click("nav >> text=Download")
            tables = []
            for kind, read in (("CSV", pd.read_csv), ("Parquet", pd.read_parquet)):
                with page.expect_download() as started:
                    page.get_by_role("link", name=kind).first.click()
                tables.append(read(started.value.path()))
        finally:
            server.shutdown()
    for table in tables:
        assert len(table) == 15 and sum(table["published"]) == 12
        assert table.query("model == 'smoothcnn.cifake'")["worst_case"].tolist() == [0.75]
    assert f"'{HOSTILE}" in set(tables[0]["model"]) and HOSTILE in set(tables[1]["model"])


def test_a_page_of_the_users_own_is_not_overwritten(cli):
    evaluate(named("model"), dataset=images(8), attacks="clean")
    own = write("site/index.html", "My page")
    assert "Choose another folder" in cli("leaderboard --site site").err
    assert list(Path("site").iterdir()) == [own] and own.read_text() == "My page"
