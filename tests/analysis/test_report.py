import html.parser
import json
import re
import subprocess

import numpy as np
import pytest
from PIL import Image

import tensorferry
from tensorferry.tools.compare import matching
from tensorferry.tools.report.folding import Group, fold

from support import command, graph_of, need_program, normal
from support.analysis import edited_onnx

ODD_NAME = '</script></title></svg><b id="from-the-model">bold</b> & {{ 7 * 7 }}'
CHARTS = {"summary", "graph", "costs", "memory", "layers"}
DRIVER = """<script type="module">
const [one, states] = [(selector) => document.querySelector(selector), []];
const click = (selector) => one(selector).dispatchEvent(new MouseEvent("click"));
const meet = (a, z) => a.left < z.right && z.left < a.right && a.top < z.bottom && z.top < a.bottom;
const look = () => {
  const boxes = [...document.querySelectorAll(".box > rect:first-of-type")].map((box) => box.getBoundingClientRect());
  const inside = boxes.every((box) => meet(box, one("#graph svg").getBoundingClientRect()));
  const overlap = boxes.some((a, place) => boxes.slice(0, place).some((z) => meet(a, z)));
  states.push({ boxes: boxes.length, inside, overlap, width: boxes[0].width, details: one("#graph dl").textContent });
};
click("[name=fold]"), look();
click(".folded"), look();
click(".head"), look();
one("input").value = "7.ATT", one("input").oninput(), one("input").onkeydown({ key: "Enter" }), look();
click("[name=in]"), look();
click("[name=open]"), look();
document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify(states);
</script></body>"""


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
        (["inspect", int8], {*CHARTS, "runtimes"}),
        (["compare", net, int8], compared),
        (
            ["convert", net, tmp_path / "net.tflite", "--quantize", "int8", "--calibration", labelled],
            {*compared, "runtimes"},
        ),
    ]:
        assert command(*arguments, "--report", page, "--json").json
        parsed = Parsed(text := page.read_text())
        assert parsed.ids == sections
        assert not parsed.tags & {"link", "img"} and not parsed.attributes & {"src", "href"}
        assert "url(" not in text and "@import" not in text


def test_the_arena_of_c_is_the_real_one(tmp_path, int8):
    conversion = tensorferry.convert(int8, tmp_path / "net.c", verify=False)
    tensorferry.report(conversion, tmp_path / "page.html")
    text = " ".join(Parsed((tmp_path / "page.html").read_text()).text.split())
    assert f"{conversion.facts['arena_bytes'] / 1000:.1f} kB, as the C code lays it out" in text


def test_a_report_cannot_replace_a_model(tmp_path, net):
    assert command("convert", net, tmp_path / "out.onnx", "--report", net).status == 2
    assert not list(tmp_path.iterdir())


def test_it_lists_what_each_runtime_would_not_take(tmp_path):
    graph = graph_of(lambda b, x: b.Relu(b.Gelu(b.Dense(x, normal(3, 4)))), (1, 4))
    conversion, page = tensorferry.save(graph, tmp_path / "net.tflite", verify=False), tmp_path / "page.html"
    tensorferry.save(graph, tmp_path / "net.onnx", verify=False)
    inspections = [
        tensorferry.inspect(tmp_path / "net.tflite"),
        tensorferry.inspect(tmp_path / "net.onnx", target="tflite"),
    ]
    for result in (conversion, *inspections):
        tensorferry.report(result, page)
        assert "micro 1 GELU TFLite Micro has no GELU" in " ".join(page_text(page).split())
        boxes = json.loads(re.search('application/json">(.*)</script>', page.read_text())[1])["boxes"]
        assert [box["op"].lower() for box in boxes if "micro" in box.get("refusals", ())] == ["gelu"]


def page_text(page):
    return re.sub("<[^>]+>", " ", page.read_text())


def groups_in(group):
    return [group, *(inner for member in group.members if isinstance(member, Group) for inner in groups_in(member))]


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_small_runs_of_an_order_of_execution(seed):
    random = np.random.default_rng(seed)
    count, reach = random.integers(2, 400), random.choice([1, 3, 100])
    names = ["/".join(random.choice(list("ab0"), random.integers(seed % 5 + 1))) for _ in range(count)]
    reads = [sorted(set(random.integers(max(n - reach, 0), n, 2).tolist())) if n else [] for n in range(count)]
    tree = fold(names, reads, 1)
    order = {operator: place for place, operator in enumerate(tree.operators())}
    assert sorted(tree.operators()) == list(range(count))
    assert all(order[source] < order[reader] for reader in order for source in reads[reader])
    assert max(len(group.members) for group in groups_in(tree)) <= 33


def test_a_module_stays_whole_though_its_layers_are_listed_apart_or_lack_a_path():
    names = ["x", "net.stem.0.conv", "net.head.a", "net.stem.1.conv", "node_Split", "net.stem.1.act", "net.head.b"]
    tree = fold(names, [[], [0], [1], [1], [3], [4], [2, 5]], 1)
    assert tree.members == [0, 1, Group("stem.1", [3, 4, 5]), Group("head", [2, 6])]


def test_in_a_deep_model_each_layer_is_held_against_a_few_others(monkeypatch):
    def chain(b, x):
        for _ in range(400):
            x = b.Sin(b.Add(x, x))
        return x

    graphs = [graph_of(chain, (1, 9)) for _ in range(2)]
    for side, graph in zip("ab", graphs, strict=True):
        for place, node in enumerate(graph.nodes):
            node.output.name = f"{side}{place}"
    monkeypatch.setattr(matching, "WEIGHTED", {"Sin"})
    seen = [{node.output: [normal(1, 9, seed=n)] for n, node in enumerate(graph.nodes)} for graph in graphs]
    rows, distances = [], matching.distances
    monkeypatch.setattr(matching, "distances", lambda *given: rows.extend(distances(*given)) or rows)
    matches = matching.match_layers(graphs, *seen, [])
    assert [(match.ours, match.theirs) for match in matches] == list(zip(*seen, strict=True))
    assert max(len(row) for _, row in rows) < 200


def shown_in_chromium(page, *flags):
    flags += ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run")
    flags += (f"--user-data-dir={page.with_name('profile')}", "--window-size=1280,1400", "--dump-dom")
    command = [need_program("chromium"), *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def test_in_a_browser_the_graph_fits_and_folds_and_can_be_searched(tmp_path):
    def blocks(b, x):
        for number in range(12):
            b.name = f"blocks.{number}.attention"
            y = b.Add(b.Sin(x), b.Cos(x))
            b.name = f"blocks.{number}.out"
            x = b.Mul(x, y)
        return x

    page = tmp_path / "page.html"
    tensorferry.report(tensorferry.save(graph_of(blocks, (1, 4)), tmp_path / "net.onnx", verify=False), page)
    page.write_text(re.sub("<meta http-equiv.*", "", page.read_text()).replace("</body>", DRIVER))
    states = json.loads(re.search("<pre>(.*)</pre>", shown_in_chromium(page))[1])
    assert [state["boxes"] for state in states] == [13, 14, 13, 16, 16, 49]
    assert not any(state["overlap"] for state in states)
    assert states[0]["inside"] and states[-1]["inside"] and states[3]["details"].startswith("nameblocks.7.attention")
    assert states[4]["width"] == pytest.approx(1.4 * states[3]["width"], rel=0.01)


def test_in_a_browser_names_stay_text_and_the_charts_show(tmp_path, oddly_named, int8):
    page, picture = tmp_path / "page.html", tmp_path / "page.png"
    tensorferry.report(tensorferry.compare(oddly_named, int8), page)
    parsed = Parsed(shown := shown_in_chromium(page, f"--screenshot={picture}"))
    assert ODD_NAME in parsed.text and 'class="box weighted"' in shown
    assert "from-the-model" not in parsed.ids
    pixels = np.asarray(Image.open(picture).convert("RGB"))
    for colour in ((0xE0, 0x9B, 0x2D), (0x3A, 0x76, 0xC4), (0x2A, 0x9D, 0x8F)):
        assert (pixels == colour).all(-1).sum() > 1000
