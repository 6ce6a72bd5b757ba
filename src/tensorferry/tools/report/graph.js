// The graph's pane: folding, zooming and searching. Names reach the page only as text.

const data = JSON.parse(document.querySelector("script[type='application/json']").textContent);
const pane = document.getElementById("graph");
const [svg, drawing, search, tally, runtime, details] = ["svg", "g", "input", "output", "select", "dl"].map((tag) =>
  pane.querySelector(tag),
);
const [MOST_OPENED_AT_FIRST, MOST_NAMED_IN_A_GROUP, LEGIBLE, LARGEST, SLACK] = [48, 4, 0.55, 1.15, 4];

const boxes = data.boxes;
const ordered = [];
const groups = [];
for (const box of boxes) box.readers = [];
for (const box of boxes) for (const source of (box.reads = box.reads.map((n) => boxes[n]))) source.readers.push(box);
const root = grow(data.tree, []);
for (const item of [...boxes, ...groups]) {
  item.boxes = ordered.slice(item.first, item.last + 1);
  item.sources = [...new Set(item.boxes.flatMap((box) => box.reads))].filter((box) => !holds(item, box));
  item.results = item.boxes.filter((box) => box.readers.some((reader) => !holds(item, reader)));
}
const sum = (item, key) => item.boxes.reduce((total, box) => total + (box[key] ?? 0), 0);
const measure = sum(root, "ticks") ? "ticks" : "macs";
const totals = { ticks: sum(root, "ticks"), macs: sum(root, "macs") };
const view = { x: 0, y: 0, scale: 1, isFitted: true };
let found = new Set();
let chosen = null;

function grow(node, above) {
  const item = typeof node === "number" ? boxes[node] : node;
  Object.assign(item, { parent: above.at(-1), depth: above.length, path: [...above, item], first: ordered.length });
  if (item.members) {
    groups.push(item);
    item.members = item.members.map((member) => grow(member, item.path));
  } else ordered.push(item);
  return Object.assign(item, { last: ordered.length - 1 });
}

function element(parent, tag, attributes = {}, text = "") {
  const made = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

const short = (text, most) => (text.length <= most ? text : `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}`);
const percent = (item, key) => `${((100 * sum(item, key)) / totals[key]).toFixed(1)}%`;
const fullName = (group) => group.path.slice(1).map((each) => each.label).join(" › ");
const isBad = (box) => box.problem || box.refusals?.[runtime?.value];

function duration(ticks) {
  if (!data.hertz) return `${Math.round(ticks).toLocaleString("en")} ticks`;
  const seconds = ticks / data.hertz;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} us`;
}

function drawBox(parent, item, heaviest) {
  const kinds = {
    folded: item.members,
    input: !item.members && !item.op,
    weighted: sum(item, "macs") || sum(item, "parameters"),
    bad: item.boxes.some(isBad),
    found: item.boxes.some((box) => found.has(box)),
    chosen: item === chosen,
  };
  parent.classList.add("box", ...Object.keys(kinds).filter((kind) => kinds[kind]));
  element(parent, "title", {}, item.members ? fullName(item) : item.name);
  if (item.members) element(parent, "rect", { x: 3, y: 3, ...BOX });
  element(parent, "rect", BOX);
  const share = (sum(item, measure) / heaviest) * (BOX.width - 10);
  const kind = measure === "ticks" ? "share time" : "share";
  if (share) element(parent, "rect", { class: kind, x: 5, y: BOX.height - 3.5, width: share, height: 3 });
  const shape = item.boxes.at(-1).shape;
  const detail = item.members ? `${item.boxes.length} ops, ${shape.split(" ").at(-1)}` : shape;
  element(parent, "text", { x: BOX.width / 2, y: 13 }, short(item.label ?? item.op ?? item.name, 18));
  element(parent, "text", { class: "detail", x: BOX.width / 2, y: 25 }, short(detail, 24));
}

function drawItem(parent, item, left, top, heaviest) {
  Object.assign(item, { left, top });
  const shown = element(parent, "g", { transform: `translate(${left} ${top})` });
  if (!item.open) {
    drawBox(shown, item, heaviest);
    shown.onclick = () => (item.members ? toggle(item) : choose(item));
    return;
  }
  if (item.parent) {
    shown.classList.add("frame");
    element(shown, "rect", { width: item.width, height: item.height });
    element(shown, "rect", { class: "head", width: item.width, height: HEAD }).onclick = () => toggle(item);
    element(shown, "text", { x: 6, y: 13 }, short(item.label, 2 * Math.floor(item.width / 15)));
  }
  element(shown, "path", { class: "edges", d: item.edges });
  for (const { member, x, y } of item.spots.filter((spot) => spot.member))
    drawItem(parent, member, left + x - member.width / 2, top + y, heaviest);
}

const closedIn = (item) => (item.open ? item.members.flatMap(closedIn) : [item]);

function draw() {
  layOut(root);
  drawing.replaceChildren();
  drawItem(drawing, root, 0, 0, closedIn(root).reduce((most, item) => Math.max(most, sum(item, measure)), 0));
}

function move(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale, isFitted: false });
  drawing.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

const scaleToFit = ({ width, height }) => Math.min(svg.clientWidth / (width + 8), svg.clientHeight / (height + 8), LARGEST);

function centre(item, scale) {
  const middle = (pane, start, size) => pane / 2 - (start + size / 2) * scale;
  move(middle(svg.clientWidth, item.left, item.width), middle(svg.clientHeight, item.top, item.height), scale);
}

function fit() {
  centre(root, scaleToFit(root));
  view.isFitted = true;
}

function zoom(factor, x = svg.clientWidth / 2, y = svg.clientHeight / 2) {
  const change = Math.min(Math.max(view.scale * factor, scaleToFit(root) / 2), 4) / view.scale;
  move(x - (x - view.x) * change, y - (y - view.y) * change, view.scale * change);
}

// The group's top stays where it is.
function toggle(group) {
  const [x, y] = [group.left + group.width / 2, group.top];
  group.open = !group.open;
  choose(group);
  move(view.x + (x - group.left - group.width / 2) * view.scale, view.y + (y - group.top) * view.scale);
}

function openDownTo(depth) {
  for (const group of groups) group.open = group.depth <= depth;
}

function stepLevel(step) {
  const deepest = groups.reduce((most, group) => (group.path.every((g) => g.open) ? Math.max(most, group.depth) : most), 0);
  openDownTo(Math.max(deepest + step, 0));
  draw();
  fit();
}

function choose(item) {
  chosen = item;
  const counts = new Map();
  for (const { op } of item.boxes) counts.set(op, (counts.get(op) ?? 0) + 1);
  const commonest = [...counts].sort((a, z) => z[1] - a[1]).map(([op, count]) => `${count} ${op}`);
  const rows = {
    name: item.members ? fullName(item) : item.name,
    operators: item.members && commonest.slice(0, MOST_NAMED_IN_A_GROUP).join(", ") + (commonest[MOST_NAMED_IN_A_GROUP] ? ", …" : ""),
    operator: item.op,
    result: !item.members && [item.result !== item.name && item.result, item.shape].filter(Boolean).join(", "),
    time: sum(item, "ticks") && `${duration(sum(item, "ticks"))}, ${percent(item, "ticks")}`,
    MACs: sum(item, "macs") && `${sum(item, "macs").toLocaleString("en")}, ${percent(item, "macs")}`,
    parameters: sum(item, "parameters") && sum(item, "parameters").toLocaleString("en"),
    "own SQNR": item.sqnr,
    problem: item.problem,
    ...Object.fromEntries(Object.entries(item.refusals ?? {}).map(([name, reason]) => [`not in ${name}`, reason])),
  };
  details.replaceChildren();
  for (const [label, text] of Object.entries(rows).filter(([, text]) => text)) {
    element(details, "dt", {}, label);
    element(details, "dd", {}, text);
  }
  view.isFitted = false;
  draw();
}

function reveal(box) {
  for (const group of box.path.slice(0, -1)) group.open = true;
  choose(box);
  centre(box, Math.max(view.scale, 0.9));
}

function find() {
  const wanted = search.value.trim().toLowerCase();
  const matches = (box) => [box.name, box.op, box.result].some((text) => text?.toLowerCase().includes(wanted));
  found = new Set(wanted ? ordered.filter(matches) : []);
  tally.value = wanted ? `${found.size} found` : "";
  draw();
}

function showNextFound(step) {
  const list = [...found];
  if (!list.length) return;
  const place = found.has(chosen) ? (list.indexOf(chosen) + step + list.length) % list.length : 0;
  tally.value = `${place + 1} of ${list.length}`;
  reveal(list[place]);
}

// A press that moves is a drag, and then no click.
function drag(press) {
  const [x, y] = [view.x - press.clientX, view.y - press.clientY];
  svg.onpointermove = (event) => {
    if (!event.buttons) return (svg.onpointermove = null);
    if (Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > SLACK) svg.setPointerCapture(event.pointerId);
    if (svg.hasPointerCapture(event.pointerId)) move(x + event.clientX, y + event.clientY);
  };
}

// As many levels as leave the text legible.
function openAtFirst() {
  let depth = 0;
  for (; groups.some((group) => group.depth > depth); depth++) {
    openDownTo(depth + 1);
    if (closedIn(root).length > MOST_OPENED_AT_FIRST) break;
    layOut(root);
    if (scaleToFit(root) < LEGIBLE) break;
  }
  openDownTo(depth);
}

const actions = { out: () => zoom(1 / 1.4), in: () => zoom(1.4), fit, open: () => stepLevel(1), fold: () => stepLevel(-1) };
for (const button of pane.querySelectorAll("button")) button.onclick = actions[button.name];
search.oninput = find;
search.onkeydown = (event) => event.key === "Enter" && showNextFound(event.shiftKey ? -1 : 1);
runtime?.addEventListener("change", draw);
svg.onpointerdown = drag;
svg.onwheel = (event) => {
  const { left, top } = svg.getBoundingClientRect();
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode || event.ctrlKey ? 0.02 : 0.002)), event.clientX - left, event.clientY - top);
};
document.body.onclick = (event) => {
  const row = event.target.closest("[data-operator]")?.dataset.operator;
  const box = row && boxes.find((each) => each.row === Number(row));
  if (box) reveal(box);
};
openAtFirst();
draw();
fit();
new ResizeObserver(() => view.isFitted && fit()).observe(svg);
