"""The page is self-contained, keeps source text as text, and its pictures are right."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tkc.backends.nvidia import atoms
from tkc.driver import Settings
from tkc.layout import bits, distributed
from tkc.layout.distributed import Threads
from tkc.tools.explain import explain
from tkc.tools.explain.markup import tag
from tkc.tools.explain.page import render_page
from tkc.tools.explain.pictures import figure

HOSTILE = '</pre><script>alert("&amp;")</script><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(write):
    name = "<script>\"'&.tk"
    source = f"""
        kernel k(x: f32[n], out: f32[n], NOTE: const = '{HOSTILE}'):
            '''{HOSTILE}'''
            first = load(x[1:257])  # {HOSTILE}
            store(out[:256], first + load(x[:256], mask='<b>' == '<b>'))
        """
    html = render_page(explain(write(source, name), Settings()))
    return name, html, Page(html)


def test_source_text_stays_text(page):
    name, _, parsed = page
    assert not {"script", "img"} & {name for name, _ in parsed.elements}
    assert f"first = load(x[1:257])  # {HOSTILE}" in parsed.text
    assert f"'''{HOSTILE}'''" in parsed.text
    assert "mask='<b>' == '<b>'" in parsed.text
    assert parsed.text.count(name) >= 3  # the title, the heading and the excerpt


def test_the_page_needs_nothing_else(page):
    _, html, parsed = page
    attributes = [each for _, each in parsed.elements]
    assert not any(key in ("src", "href") or key.startswith("on") for x in attributes for key in x)
    assert not re.search(r"url\(|@import", html)
    opened = {each["popovertarget"] for each in attributes if "popovertarget" in each}
    assert opened == {each["id"] for each in attributes if "popover" in each} != set()
    assert "Missed" in parsed.text


def test_the_page_has_the_schedule_and_every_cause(write):
    source = """
        kernel k(a: f16[64, K], b: f16[K, 64], c: f32[64, 64]):
            acc = zeros((64, 64), f32)
            for k in range(0, K, 64):
                acc = dot(load(a[:, k : k + 64]), load(b[k : k + 64, :]) * 2, acc)
            store(c[:, :], acc)
        """
    report = explain(write(source), Settings(targets=("sm_90",), fast_only=True))
    text, entry = Page(render_page(report)).text, report.variants[0].fastest
    rows = [*entry.schedule, *(row for miss in entry.misses for row in miss.rows)]
    assert {"computing", "loading", "channel", "cause"} <= {heading for heading, _ in rows}
    assert all(sentence.replace("`", "") in text for _, sentence in rows)


def test_attributes_are_escaped_too():
    assert Page(tag("p", title=HOSTILE).html).elements == [("p", {"title": HOSTILE})]


@pytest.mark.parametrize(
    "layout",
    [
        distributed.blocked((512,), Threads(32, 4), 0, 1),
        distributed.blocked((1280,), Threads(32, 2), 0, 8),
        distributed.blocked((8,), Threads(32, 4)),
        distributed.blocked((12, 24), Threads(32, 2), 0, 2),
        distributed.blocked((3, 4, 16), Threads(32, 4), 2, 4),
        distributed.blocked((16, 32), Threads(64, 2), 1, 2),
        atoms.MmaSync().result_layout((16, 32), Threads(32, 4)),
    ],
    ids=lambda layout: str(layout.shape),
)
def test_each_cell_names_the_thread_that_holds_its_elements(layout):
    holders = {}
    for thread in reversed(range(1 << len(layout.thread))):
        holders.update(
            dict.fromkeys((layout.position(r, thread) for r in layout.registers), thread)
        )

    views = ElementTree.fromstring(tag("div", figure(layout)).html).iter("figure")
    for view, threads in zip(views, (1, 1 << len(layout.lane)), strict=True):
        # Read the picture as a person does: the caption's cell size, and the rows' labels.
        caption = "".join(view.find("figcaption").itertext())
        *high, wide = map(int, re.search(r"cells of ([\dx]+)", caption)[1].split("x"))
        labels = [x.text.split(",") for x in view.iter("text") if x.get("class") == "row"]
        cells = {
            (int(box.get("y")), int(box.get("x"))): int(number.text)
            for group in view.iter("g")
            for box, number in zip(group.findall("rect"), group.findall("text"), strict=False)
        }
        ys, xs = (sorted(set(side)) for side in zip(*cells, strict=True))
        drawn = {}
        for (y, x), number in cells.items():
            where = [*map(int, labels[ys.index(y)]), *[0] * len(high)]
            first = bits.position_of(layout.shape, where) + xs.index(x) * wide
            rows = (first + row * bits.padded(layout.shape[-1]) for row in range(max([1, *high])))
            drawn.update(dict.fromkeys((row + i for row in rows for i in range(wide)), number))
        inside = [position for position in holders if bits.is_inside(layout.shape, position)]
        assert "whole block" in caption
        assert [drawn[x] for x in inside] == [holders[x] // threads for x in inside]
