import html.parser
import subprocess

import numpy as np
import pytest
from PIL import Image

import tensorferry
from tensorferry.tools.report.drawing import draw

from support import command, need_program
from support.analysis import edited_onnx

ODD_NAME = '</title></svg><b id="from-the-model">bold</b> & {{ 7 * 7 }}'
CHARTS = {"summary", "graph", "costs", "memory", "layers"}


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.ids, self.text = set(), set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(dict(attrs))
        self.ids.update(value for key, value in attrs if key == "id")

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def oddly_named(net):
    def rename(graph):
        graph.node[0].name = graph.node[1].name = graph.node[0].output[0] = graph.node[1].input[0] = ODD_NAME

    return edited_onnx(net, rename)


def test_each_command_writes_a_page_that_needs_nothing_else(tmp_path, net, int8, labelled):
    page, compared = tmp_path / "page.html", {*CHARTS, "errors", "worst"}
    for arguments, sections in [
        (["inspect", int8], CHARTS),
        (["compare", net, int8], compared),
        (["convert", net, tmp_path / "net.tflite", "--quantize", "int8", "--calibration", labelled], compared),
    ]:
        assert command(*arguments, "--report", page, "--json").json
        parsed = Parsed(text := page.read_text())
        assert parsed.ids == sections
        assert not parsed.tags & {"script", "link", "img"} and not parsed.attributes & {"src", "href"}
        assert "url(" not in text and "@import" not in text


def test_the_arena_of_c_is_the_real_one(tmp_path, int8):
    conversion = tensorferry.convert(int8, tmp_path / "net.c", verify=False)
    tensorferry.report(conversion, tmp_path / "page.html")
    text = " ".join(Parsed((tmp_path / "page.html").read_text()).text.split())
    assert f"{conversion.facts['arena_bytes'] / 1000:.1f} kB, as the C code lays it out" in text


def test_a_report_cannot_replace_a_model(tmp_path, net):
    assert command("convert", net, tmp_path / "out.onnx", "--report", net).status == 2
    assert not list(tmp_path.iterdir())


def test_boxes_never_overlap_and_edges_run_down(net):
    operators = tensorferry.inspect(net).operators
    spots = draw(operators[::-1], {}).spots
    assert len(spots) == len(operators) + 1
    for place, spot in enumerate(spots):
        assert all(parent.row == spot.row - 1 for parent in spot.parents)
        assert all(other.row != spot.row or abs(other.x - spot.x) >= spot.width for other in spots[:place])


def test_in_a_browser_names_stay_text_and_the_charts_show(tmp_path, oddly_named, int8):
    browser = need_program("chromium")
    page, picture = tmp_path / "page.html", tmp_path / "page.png"
    tensorferry.report(tensorferry.compare(oddly_named, int8), page)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1280,1200", f"--screenshot={picture}"]
    shown = subprocess.run([browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120)
    parsed = Parsed(shown.stdout)
    assert ODD_NAME in parsed.text
    assert "from-the-model" not in parsed.ids
    pixels = np.asarray(Image.open(picture).convert("RGB"))
    for colour in ((0xE0, 0x9B, 0x2D), (0x3A, 0x76, 0xC4), (0x2A, 0x9D, 0x8F)):
        assert (pixels == colour).all(-1).sum() > 1000
