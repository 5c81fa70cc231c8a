"""The page of `--dump-format html`, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import kcc
from kcc.compiler.ir.snapshot import Snapshot
from kcc.views.page import to_html
from support.cli import DIGITS, kcc_command
from support.golden import case_named
from support.graphs import Sketch
from support.passes import dense, relu

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(not BROWSER, reason="needs Chromium")
HOSTILE = '<!--</script><img src=x onerror="window.hit=1">$x'

HELPERS = """
    const all = (selector) => [...document.querySelectorAll(selector)];
    const one = (selector) => document.querySelector(selector);
    const place = (element) => element.querySelector("rect").getBoundingClientRect();
    const named = (kind, name) => all(kind).find((e) => e.firstChild.textContent === name);
    const mouse = (target, type, clientX, clientY) =>
        target.dispatchEvent(new PointerEvent(type, {bubbles: true, clientX, clientY}));
    const click = (e) => ["pointerdown", "pointerup", "click"].forEach((type) => mouse(e, type));
    const press = (target, key) =>
        target.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    const find = (text) => {
        one("#search").value = text;
        one("#search").dispatchEvent(new Event("input"));
        press(one("#search"), "Enter");
    };
    const inSight = (element) => {
        const [box, frame] = [place(element), one("#canvas").getBoundingClientRect()];
        return box.top >= frame.top && box.bottom <= frame.bottom
            && box.left >= frame.left && box.right <= frame.right;
    };
    const overlaps = () => all(".node, .closed").map(place).flatMap((a, i, boxes) => boxes.filter(
        (b, j) => j < i && a.left < b.right && b.left < a.right
            && a.top < b.bottom && b.top < a.bottom
    )).length;
    const seen = {};
"""


def in_browser(page, script):
    """What `script` has put in `seen`, once the page has loaded."""
    code = f"try {{ {HELPERS}{script}; document.title = JSON.stringify(seen) }}"
    code += " catch (error) { document.title = JSON.stringify(error.stack) }"
    Path("page.html").write_text(
        page.replace("</body>", f"<script>{code}</script></body>"), "utf-8"
    )
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--disable-component-update", f"--user-data-dir={Path.cwd() / 'profile'}"]
    flags += ["--window-size=1400,900"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium will not start as root with it
    command = [BROWSER, *flags, "--dump-dom", Path("page.html").absolute().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r"<title>(.*?)</title>", dom, re.S)[1]))


def page_of(model, *words):
    return kcc_command(model, "--dump-format=html", *words).out


def data_of(page):
    return json.loads(re.search(r"^const DATA = (.*);$", page, re.M)[1])


def test_the_page_stands_alone_and_holds_each_distinct_graph_once(monkeypatch):
    monkeypatch.setenv("PATH", "")
    page = page_of(DIGITS)
    assert not re.search(r"\b(src|href)=|@import|fetch\(", page)
    data = data_of(page)
    titles = re.findall(r">([\w-]+)<small>", page)
    graphs = dict(zip(titles, (step["graph"] for step in data["steps"]), strict=True))
    assert graphs["fuse-batchnorm"] == graphs["canonicalize"] != graphs["trim"]
    assert len(data["graphs"]) < len(titles) / 2


def test_a_layer_that_is_called_on_its_own_result_is_a_group_for_each_call():
    g = Sketch()
    x = g.batch(3)
    for name in ("shared", "shared", "between", "shared", "shared"):
        x = relu(g, x, name)
    (nodes,) = data_of(to_html([(None, Snapshot.of(g.finish(x)))]))["graphs"]
    groups = [node["group"] for node in nodes[1:-1]]
    assert groups[0] == groups[1] != groups[3] == groups[4]


@needs_browser
def test_steps_pan_zoom_search_and_details():
    script = """
        const look = () => [
            one("[aria-current=true]").firstChild.textContent,
            one("figure").textContent.includes("BatchNorm"),
            all(".changed").map((e) => e.firstChild.textContent),
            all("section").find((e) => e.offsetHeight).querySelectorAll(".altered").length,
        ];
        seen.first = look();
        all("nav button").find((b) => b.textContent.startsWith("trim")).click();
        press(document.body, "ArrowRight");
        seen.later = look();

        const conv = () => named(".node", "conv"), before = place(conv());
        mouse(conv(), "pointerdown", 500, 300);
        ["pointermove", "pointerup", "click"].forEach((type) => mouse(conv(), type, 530, 340));
        const dragged = place(conv());
        seen.pan = [dragged.x - before.x, dragged.y - before.y].map(Math.round);
        seen.dragSelects = !one("#details").hidden;
        const wheel = {deltaY: -300, clientX: dragged.x, clientY: dragged.y};
        one("#canvas").dispatchEvent(new WheelEvent("wheel", wheel));
        const zoomed = place(conv());
        seen.zoom = [zoomed.width > 1.5 * before.width, Math.abs(zoomed.x - dragged.x) < 2];

        click(conv());
        const rows = all("#details tr").map((row) => [...row.children].map((e) => e.textContent));
        seen.details = Object.fromEntries(rows.reverse());
        seen.histograms = all(".histogram").filter((e) => e.children.length).length;
        find("softmax");
        seen.found = [one("#found").textContent, one("h2").textContent, inSight(one(".selected"))];
    """
    seen = in_browser(page_of(DIGITS), script)
    kernel = kcc.optimize(kcc.load(DIGITS))["conv"].operands[1].weight.read()
    details = seen.pop("details")
    assert (details["op"], details["pads"]) == ("Conv", "[[1,1],[1,1]]")
    assert details["min, max"] == f"{kernel.min():.4g}, {kernel.max():.4g}"
    assert seen == {
        "first": ["lower", True, [], 0],
        "later": ["fuse-batchnorm", False, ["conv"], 1],
        "pan": [30, 40],
        "dragSelects": False,
        "zoom": [True, True],
        "histograms": 2,
        "found": ["1 of 1", "scores/softmax", True],
    }


@needs_browser
def test_an_unrolled_layer_is_one_box_that_opens():
    case = case_named("keras3/gru")
    page = page_of(case.model, "--target=barracuda", "--dump-after=legalize")
    script = """
        seen.closed = all(".node, .closed").length;
        const layer = all(".closed").find((e) => /\\d+ nodes/.test(e.textContent));
        seen.promised = Number(layer.querySelector(".title").textContent.match(/\\d+/));
        click(layer);
        seen.open = all(".node, .closed").length;
        click(one(".open"));
        seen.closedAgain = all(".node, .closed").length;
        one("#open-all").click();
        one("#fit").click();
        seen.fits = all(".node").every(inSight);
        seen.overlaps = overlaps();
    """
    seen = in_browser(page, script)
    assert seen["promised"] > 30 > seen["closed"] == seen["closedAgain"]
    assert seen["open"] == seen["closed"] - 1 + seen["promised"]
    assert (seen["fits"], seen["overlaps"]) == (True, 0)


@needs_browser
def test_a_name_is_not_run_by_the_page():
    g = Sketch()
    g.output(HOSTILE, relu(g, dense(g, g.batch(3, name=HOSTILE), HOSTILE), HOSTILE))
    page = to_html([(None, replace(Snapshot.of(g.graph, HOSTILE), name=HOSTILE))])
    script = """
        find("onerror");
        seen.name = one("h2").textContent;
        one("#open-all").click();
        all(".node").forEach(click);
        seen.foreign = [document.scripts.length, all("img").length, "hit" in window];
    """
    assert in_browser(page, script) == {"name": HOSTILE, "foreign": [2, 0, False]}
