import json

import pytest
from browser import Browser
from conftest import ROOT

GOLDEN = sorted((ROOT / "tests/golden").glob("*schema-1.jsonl"))
CANVASES = "[...document.querySelectorAll('canvas')]"
HOSTILE = "</script><img src=x onerror=document.title=1>\"'" + "long" * 100


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


def brightness(colour):
    return sum(map(int, colour[4:-1].split(","))) / 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_every_kind_of_result_on_one_offline_page(run, browser, tmp_path, scheme, width):
    run("report", *GOLDEN, "--html", "all.html")
    browser.open(tmp_path / "all.html", width, scheme)
    assert browser.value("document.documentElement.scrollWidth") <= width
    style = "getComputedStyle(document.body)"
    page, text = map(brightness, browser.value(f"[{style}.backgroundColor, {style}.color]"))
    assert (page - text) * (1 if scheme == "light" else -1) > 200
    for index in range(count := browser.value(f"{CANVASES}.length")):
        browser.value(f"{CANVASES}[{index}].scrollIntoView()")
    assert (
        browser.value(f"{CANVASES}.filter(c => Chart.getChart(c)?.chartArea.width > 100).length")
        == count
        > 10
    )
    assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] == [
        (tmp_path / "all.html").as_uri()
    ]
    assert browser.complaints() == []


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda path: path.stem)
def test_it_opens_with_a_verdict_and_a_chart_and_no_table_scrolls_sideways(run, browser, tmp_path, golden):
    run("report", golden, "--html", "r.html")
    browser.open(tmp_path / "r.html")
    assert browser.value("document.querySelector('section').className") == "summary"
    summaries = "[...document.querySelectorAll('.summary')]"
    assert all(browser.value(f"{summaries}.map(s => s.querySelector('p').innerText.endsWith('.'))"))
    assert browser.value(f"{summaries}[0].querySelector('canvas').getBoundingClientRect().top") < 300
    browser.value("document.querySelectorAll('details').forEach(d => { d.open = true; })")
    too_wide = "[...document.querySelectorAll('.scroll')].filter(t => t.scrollWidth > t.clientWidth)"
    assert browser.value(f"{too_wide}.map(t => t.innerText.slice(0, 80))") == []


def test_charts_follow_a_change_of_scheme(run, browser, tmp_path):
    run("report", ROOT / "tests/golden/results-schema-1.jsonl", "--html", "r.html")
    browser.open(tmp_path / "r.html")
    colour = f"Chart.getChart({CANVASES}[0]).options.color"
    light = browser.value(colour)
    browser.prefer("dark")
    assert browser.value(colour) != light


def test_users_text_is_shown_and_not_run_in_any_field(run, browser, tmp_path):
    def spoil(value, key=""):
        if isinstance(value, dict):
            return {name: spoil(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [spoil(inner) for inner in value]
        return value + HOSTILE if isinstance(value, str) and key not in ("kind", "status") else value

    lines = [line for path in GOLDEN for line in path.read_text().splitlines()]
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(spoil(json.loads(line))) + "\n" for line in lines))
    run("report", "r.jsonl", "--html", "r.html")
    browser.open(tmp_path / "r.html", 360)
    assert browser.value("[document.title, document.images.length, document.scripts.length]") == [
        "fullwarp report",
        0,
        2,
    ]
    assert HOSTILE in browser.value("document.body.innerText")
    assert browser.value("document.documentElement.scrollWidth") <= 360
    assert browser.complaints() == []


def test_a_million_records_make_a_small_page_that_says_what_it_leaves_out(run, browser, tmp_path):
    with (tmp_path / "r.jsonl").open("w") as file:
        file.write('{"kind":"environment","schema":1}\n')
        for n in range(250_000):
            file.write(f'{{"kind":"request","scheduled_s":{n},"status":200}}\n')
            file.write(f'{{"kind":"second","second":{n},"sent":1,"done":1}}\n')
            status = "failed" if n == 249_999 else "ok"
            file.write(f'{{"kind":"job","name":"j{n}","status":"{status}","start_s":{n},"end_s":{n + 1}}}\n')
            file.write(f'{{"kind":"finding","id":"f{n}","status":"pass"}}\n')
    run("report", "r.jsonl", "--html", "r.html", "--csv", "r.csv")
    with (tmp_path / "r.csv").open() as table:
        assert sum(1 for _ in table) == 1_000_002
    assert (tmp_path / "r.html").stat().st_size < 3_000_000
    browser.open(tmp_path / "r.html")
    text = browser.value("document.body.innerText")
    assert text.count("245000 more rows are left out") == 2
    assert "j249999" in text
    assert browser.complaints() == []
