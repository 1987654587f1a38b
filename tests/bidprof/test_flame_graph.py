# SPDX-License-Identifier: GPL-2.0
"""The flame graph, in Chromium. Needs the packages in configs/packages/browser.txt."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from recordings import of_names
from support import bidprof

# Debian's selenium is outside the virtual environment that pytest runs in.
sys.path.append("/usr/lib/python3/dist-packages")
from selenium import webdriver  # noqa: E402
from selenium.webdriver import ActionChains, Keys  # noqa: E402

STACKS = [
    (["main", "parse", "lex"], 200),
    (["main", "parse", "parse_item"], 95),
    (["main", "parse", "rare"], 5),
    (["main", "render"], 700),
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "window-size=1200,600",
        *(["no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Graph:
    def __init__(self, browser, recording):
        self.browser = browser
        bidprof("report", recording.save(), "--format=svg", "-o", "graph.svg")
        browser.get(Path("graph.svg").absolute().as_uri())

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def box(self, name):
        index = self.texts(".frame text").index(name)
        return self.browser.find_elements("css selector", ".frame rect")[index]

    def width(self, name):
        """As drawn, in percent of the graph."""
        script = "return arguments[0].getBoundingClientRect().width"
        part, whole = (self.browser.execute_script(script, self.box(it)) for it in (name, "all"))
        return pytest.approx(100 * part / whole, abs=0.2)

    def click(self, element):
        ActionChains(self.browser).click(element).perform()

    def type(self, keys):
        ActionChains(self.browser).send_keys(keys).perform()


def test_zoom_and_reset(browser):
    graph = Graph(browser, of_names(STACKS))
    assert (graph.width("parse"), graph.width("lex"), graph.width("render")) == (30, 20, 70)
    assert graph.texts(".narrow text") == ["rare"]

    graph.click(graph.box("parse"))
    assert (graph.width("parse"), graph.width("lex"), graph.width("render")) == (100, 66.7, 0)
    assert graph.texts(".narrow text") == []
    assert graph.texts("#details") == ["parse (300 samples, 30.00%)"]

    graph.click(graph.find("#reset"))
    assert (graph.width("parse"), graph.width("render")) == (30, 70)
    assert browser.get_log("browser") == []


def test_search_counts_nested_matches_once(browser):
    graph = Graph(browser, of_names(STACKS))
    plain = graph.box("parse").value_of_css_property("fill")
    graph.type("/PARSE")
    assert graph.texts(".match text") == ["parse", "parse_item"]
    assert graph.texts("#matched") == ["Matched: 30.0%"]
    assert graph.box("parse").value_of_css_property("fill") != plain

    graph.type(Keys.ESCAPE)
    assert graph.texts(".match") == []


def test_names_stay_text(browser):
    names = [
        "</text><script>document.title='ran'</script>",
        "]]><!-- &amp; &#0; <?xml",
        "\" onclick=\"document.title='ran'",
        "Vec<(&'a [u8; 4], *mut T)>::push\\{}",
        "größe 函数 🔥",
    ]
    stacks = [([name], 1) for name in [*names, b"\0\x1b\xff\xef\xbf\xbf"]]
    graph = Graph(browser, of_names(stacks, subject=names[0]))
    shown = graph.texts(".frame text")
    assert sorted(shown) == sorted(["all", "thread", r"\u{0}\u{1b}\xff\u{ffff}", *names])
    for name in names:
        graph.click(graph.box(name))
        assert graph.texts("#details") == [f"{name} (1 sample, 16.67%)"]
        graph.type(Keys.ESCAPE)
    graph.type("/[u8; 4], *")
    assert graph.texts(".match text") == [names[3]]
    assert browser.title == names[0] and len(graph.texts("script")) == 1
    assert browser.get_log("browser") == []
