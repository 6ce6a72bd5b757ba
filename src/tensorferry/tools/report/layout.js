// The layout of nested groups. Each open group is laid out alone, in rows from the top, with a narrow lane for each
// tensor that skips a row. A group has few members, so the cost is linear in what is shown.

const BOX = { width: 150, height: 32 };
const [GAP, ROW_GAP, LANE, HEAD, PADDING] = [12, 13, 2, 18, 8];

// An item is a box or a group. It holds the boxes from `first` to `last`, in the order of the tree.
const holds = (item, box) => item.first <= box.first && box.first <= item.last;

// Gives the item its size, and if it is open its `spots`, its `edges`, and the x at which each tensor enters and leaves.
function layOut(item) {
  Object.assign(item, BOX, { entries: null, exits: null });
  if (!item.open) return;
  item.members.forEach(layOut);
  const { rows, entries, exits } = rowsOf(item);
  rows.forEach(arrange);
  const spots = rows.flat();
  const left = Math.min(...rows.map((row) => row[0]?.x - row[0]?.width / 2 || 0)) - PADDING;
  let top = item.parent ? HEAD : 0;
  for (const row of rows) {
    const height = row.reduce((most, spot) => Math.max(most, spot.member?.height ?? 0), 0);
    const sideways = row.flatMap((spot) => spot.links.map((link) => Math.abs(endX(link, spot) - startX(link))));
    top += row === rows[0] ? 0 : ROW_GAP + Math.min(sideways.reduce((a, z) => Math.max(a, z), 0) / 16, 2 * ROW_GAP);
    for (const spot of row) Object.assign(spot, { y: top, rowEnd: top + height });
    top += height;
  }
  for (const spot of spots) spot.x -= left;
  const width = spots.reduce((most, spot) => Math.max(most, spot.x + spot.width / 2), 0) + PADDING;
  const places = (ports) => new Map([...ports].map(([source, spot]) => [source, spot.x - width / 2]));
  Object.assign(item, { width, height: top, spots, entries: places(entries), exits: places(exits) });
  item.edges = [...[...entries.values()].map((spot) => `M${spot.x} 0V${spot.y}`), ...spots.flatMap(edgesTo)].join("");
}

// The first row has a port for each tensor that comes from outside, and the last for each that is read outside.
function rowsOf(group) {
  const rows = [[]];
  const add = (row, fields) => {
    const spot = { row, x: 0, width: LANE, links: [], lanes: new Map(), ...fields };
    (rows[row] ??= []).push(spot);
    return spot;
  };
  const [entries, exits, spots] = [new Map(), new Map(), new Map()];
  const originOf = (source) => {
    if (!holds(group, source)) return entries.get(source) ?? entries.set(source, add(0)).get(source);
    return spots.get(source.path[group.depth + 1]);
  };
  const linkTo = (row, source) => {
    const origin = originOf(source);
    const key = origin.member?.open ? source : null; // All that a closed box gives shares one lane.
    const lanes = origin.lanes.get(key) ?? origin.lanes.set(key, [origin]).get(key);
    while (lanes.at(-1).row < row - 1) lanes.push(add(lanes.at(-1).row + 1, { links: [{ from: lanes.at(-1), source }] }));
    return { from: lanes[row - 1 - origin.row], source };
  };
  const earliest = new Map();
  for (const member of group.members) {
    const above = member.sources.filter((source) => holds(group, source)).map((source) => source.path[group.depth + 1]);
    earliest.set(member, 1 + above.reduce((most, other) => Math.max(most, earliest.get(other)), 0));
  }
  for (const member of group.members) {
    const row = earliest.get(member);
    spots.set(member, add(row, { member, width: member.width, links: member.sources.map((x) => linkTo(row, x)) }));
  }
  const last = rows.length;
  rows.push([]);
  for (const source of group.results) exits.set(source, add(last, { links: [linkTo(last, source)] }));
  return { rows, entries, exits };
}

const startX = ({ from, source }) => from.x + (from.member?.exits?.get(source) ?? 0);
const endX = ({ source }, spot) => spot.x + (spot.member?.entries?.get(source) ?? 0);

// Each as near as it can be to the middle of what it reads. Neighbours that would overlap move as a block.
function arrange(row) {
  for (const spot of row) {
    const direct = spot.links.filter((link) => link.from.member);
    const links = direct.length ? direct : spot.links;
    spot.x = links.reduce((sum, link) => sum + (spot.member && link.from.member ? link.from.x : startX(link)), 0);
    spot.x /= links.length || 1;
  }
  row.sort((a, z) => a.x - z.x);
  const blocks = [];
  row.forEach((spot, start) => {
    // `pull` is the sum of where its members want its left end, with each weighed by its width.
    let block = { start, width: spot.width + GAP, weight: spot.width ** 2 };
    block.pull = block.weight * (spot.x - block.width / 2);
    const leftOf = ({ pull, weight }) => pull / weight;
    while (blocks.length && leftOf(blocks.at(-1)) + blocks.at(-1).width > leftOf(block)) {
      const before = blocks.pop();
      const [width, weight] = [before.width + block.width, before.weight + block.weight];
      block = { start: before.start, width, weight, pull: before.pull + block.pull - before.width * block.weight };
    }
    blocks.push(block);
  });
  blocks.forEach((block, number) => {
    let left = block.pull / block.weight;
    for (const spot of row.slice(block.start, blocks[number + 1]?.start)) {
      spot.x = left + (spot.width + GAP) / 2;
      left += spot.width + GAP;
    }
  });
}

function edgesTo(spot) {
  return spot.links.map((link) => {
    const { from } = link;
    const [x, toX, middle] = [startX(link), endX(link, spot), (from.rowEnd + spot.y) / 2];
    return `M${x} ${from.y + (from.member?.height ?? 0)}V${from.rowEnd}C${x} ${middle} ${toX} ${middle} ${toX} ${spot.y}`;
  });
}

