# SPDX-License-Identifier: GPL-2.0
"""The flame graph, in Chromium."""

import random
import re
from pathlib import Path

import chromium
import pytest
from chromium import ActionChains, Keys
from recordings import of_names
from support import bidprof
from timed_recordings import WAITS, TimedRecording

STACKS = [
    (["main", "parse", "lex"], 200),
    (["main", "parse", "parse_item"], 95),
    (["main", "parse", "rare"], 5),
    (["main", "render"], 700),
]


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as driver:
        yield driver


class Graph:
    def __init__(self, browser, recording, *options, name="graph.svg"):
        self.browser = browser
        bidprof("report", recording.save(), "-o", name, *options)
        browser.get(Path(name).absolute().as_uri())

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


@pytest.mark.parametrize("file", ["graph.svg", "graph.html"])
def test_zoom_and_reset(browser, file):
    graph = Graph(browser, of_names(STACKS), name=file)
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


@pytest.mark.parametrize("file", ["graph.svg", "graph.html"])
def test_names_stay_text(browser, file):
    names = [
        "</text><script>document.title='ran'</script>",
        "]]><!-- &amp; &#0; <?xml",
        "\" onclick=\"document.title='ran'",
        "Vec<(&'a [u8; 4], *mut T)>::push\\{}",
        "größe 函数 🔥",
    ]
    stacks = [([name], 1) for name in [*names, b"\0\x1b\xff\xef\xbf\xbf"]]
    graph = Graph(browser, of_names(stacks, subject=names[0]), name=file)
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


def test_a_large_graph_is_small_and_opens_on_its_root_and_its_warnings(browser):
    rng, recording = random.Random(1), TimedRecording()
    names = [f"library::{'Component<T>::' * 6}function_{number}" for number in range(3000)]
    for _ in range(3000):
        recording.sample(["main", *rng.choices(names[:4], k=3), *rng.choices(names, k=30)])
    recording.sample(["main", *["deep"] * 120, recording.frame(recording.binary("ab" * 20), 1)], 99)
    graph = Graph(browser, recording)
    assert Path("graph.svg").stat().st_size < 1_000_000
    in_view = "const it = arguments[0].getBoundingClientRect(); return it.bottom < innerHeight"
    for element in (graph.box("all"), graph.box("main"), graph.box(names[0]), graph.find(".note")):
        assert browser.execute_script(in_view, element)
    assert "symbols are missing for program (in 99 samples)" in "".join(graph.texts(".note"))


def test_boxes_too_narrow_to_draw_are_found_and_appear_on_zoom(browser):
    stacks = [(["big"], 9900), (["small"], 90), (["small", "<tiny>"], 10)]
    graph = Graph(browser, of_names(stacks))
    assert "<tiny>" not in graph.texts(".frame text")
    graph.type("/tiny")
    assert graph.texts("#matched") == ["Matched: 0.1%"]
    graph.click(graph.box("small"))
    assert graph.width("<tiny>") == 10 and graph.texts(".match text") == ["<tiny>"]
    graph.click(graph.box("<tiny>"))
    assert graph.texts("#details") == ["<tiny> (10 samples, 0.10%)"]
    assert browser.get_log("browser") == []


def test_unnamed_code_shows_its_binary_and_keeps_its_id(browser):
    recording = TimedRecording()
    recording.sample([recording.frame(recording.binary("ab" * 20, path="/lib/a<b.so"), 16)])
    graph = Graph(browser, recording)
    graph.click(graph.box("a<b.so+0x10"))
    assert graph.texts("#details") == [f"a<b.so+0x10 (1 sample, 100.00%) {'ab' * 20}+0x10"]


def test_a_java_box_starts_with_its_method_and_keeps_its_whole_name(browser):
    recording = TimedRecording()
    serve, price = "java.util.List com.shop.Cart.serve()", "long com.shop.Cart.price(int)"
    recording.sample(["other"], 990).sample([recording.generated(serve)], 9)
    recording.sample([recording.generated(serve), recording.generated(price)])
    graph = Graph(browser, recording)
    graph.click(graph.box("Cart.serve()"))
    assert graph.texts("#details") == [f"{serve} (10 samples, 1.00%)"]
    graph.click(graph.box("Cart.price(int)"))
    assert graph.texts("#details") == [f"{price} (1 sample, 0.10%)"]
    graph.type("/com.shop")
    assert graph.texts(".match text") == ["Cart.serve()", "Cart.price(int)"]


def test_a_gap_is_grey_like_unnamed_code(browser):
    recording = TimedRecording()
    graph = Graph(browser, recording.sample([recording.gap(), recording.generated("work")]))
    fills = [graph.box(name).get_attribute("fill") for name in ("[gap]", "work")]
    assert [fill.startswith("hsl(30,8%") for fill in fills] == [True, False]


def test_waits_are_drawn_by_their_length(browser):
    recording = TimedRecording(WAITS).sample(["long"], wait=3).sample(["short"], 100, wait=0.01)
    graph = Graph(browser, recording)
    assert graph.width("long") == 75 and "long (3.000 s, 75.00%)" in graph.texts(".frame title")


def test_a_differential_graph(browser):
    of_names([(["grew"], 1), (["same"], 3), (["shrank"], 4), (["gone"], 2)]).save("base.bid")
    graph = Graph(
        browser, of_names([(["grew"], 60), (["same"], 30), (["shrank"], 10)]), "--diff=base.bid"
    )

    def redness(name):
        red, _, blue = map(int, re.findall(r"\d+", graph.box(name).value_of_css_property("fill")))
        return red - blue

    assert redness("grew") > redness("same") == 0 > redness("shrank")
    assert graph.width("grew") == 60
    assert "grew (60 samples, 60.00%; base 10.00%, +50.00)" in graph.texts(".frame title")
    assert "20% of the base is in stacks that no longer occur" in graph.texts(".note")[0]
