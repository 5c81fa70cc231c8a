// Lays out an acyclic graph in ranks, from top to bottom. It runs in the page, so that only the
// graphs and the groups that somebody looks at are ever laid out.

const GAP_X = 22, GAP_Y = 26;

const mean = (numbers) => numbers.reduce((sum, x) => sum + x, 0) / numbers.length;
const most = (numbers, least) => numbers.reduce((a, b) => Math.max(a, b), least);

// Gives each box {w, h, pin} its centre x and its top y. `pin` keeps it in the "first" or "last"
// rank. A link is {from, to, wire}. Links of one wire share a line for as long as they can, which
// keeps the hundred readers of an unrolled sequence from having a line each.
// Returns the size, and the segments {from, to, link} between neighbouring ranks.
function layOut(boxes, links) {
  const ranks = assignRanks(boxes, links);
  const { segments, wires } = routeLinks(links, ranks);
  orderRanks(ranks);
  placeRanks(ranks, wires);
  const all = ranks.flat();
  const left = -most(all.map((box) => box.w / 2 - box.x), -Infinity);
  let y = 0;
  for (const rank of ranks) {
    const bottom = y + most(rank.map((box) => box.h), 0);
    for (const box of rank) Object.assign(box, { x: box.x - left, y, bottom });
    y = bottom + GAP_Y;
  }
  return { w: most(all.map((box) => box.x + box.w / 2), 0), h: y - GAP_Y, segments };
}

function assignRanks(boxes, links) {
  for (const box of boxes) Object.assign(box, { rank: 0, above: [], below: [], readers: [], reads: 0 });
  for (const { from, to } of links) {
    from.readers.push(to);
    to.reads++;
  }
  const waiting = new Map(boxes.map((box) => [box, box.reads]));
  const order = boxes.filter((box) => !box.reads);
  const hasEntries = boxes.some((box) => box.pin === "first");
  for (const box of order) {
    if (hasEntries && !box.pin) box.rank ||= 1;
    for (const reader of box.readers) {
      reader.rank = Math.max(reader.rank, box.rank + 1);
      waiting.set(reader, waiting.get(reader) - 1);
      if (!waiting.get(reader)) order.push(reader);
    }
  }
  const last = most(boxes.map((box) => box.rank + (box.pin ? 0 : 1)), 0);
  // A box with no more inputs than readers sinks to its first reader, which shortens the lines.
  for (const box of order.reverse()) {
    if (box.pin === "last") box.rank = last;
    else if (!box.pin && box.readers.length >= Math.max(box.reads, 1)) {
      box.rank = -most(box.readers.map((reader) => -reader.rank), -Infinity) - 1;
    }
  }
  const ranks = Array.from({ length: most(boxes.map((box) => box.rank), 0) + 1 }, () => []);
  for (const box of boxes) ranks[box.rank].push(box);
  return ranks;
}

// A line gets a point in each rank that it passes, so that it keeps clear of the boxes there.
function routeLinks(links, ranks) {
  const segments = [], wires = new Map();
  const join = (from, to, link) => {
    from.below.push(to);
    to.above.push(from);
    segments.push({ from, to, link });
  };
  for (const link of links) {
    if (!wires.has(link.wire)) wires.set(link.wire, [link.from]);
    const points = wires.get(link.wire), span = link.to.rank - link.from.rank;
    while (points.length < span) {
      const point = { w: 0, h: 0, above: [], below: [] };
      ranks[link.from.rank + points.length].push(point);
      join(points.at(-1), point, link);
      points.push(point);
    }
    if (span > 0) join(points[span - 1], link.to, link);
  }
  return { segments, wires: [...wires.values()].map((points) => points.slice(1)) };
}

function* sweeps(ranks, count) {
  for (let sweep = 0; sweep < count; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const rank of sweep % 2 ? [...ranks].reverse() : ranks) yield [rank, side];
  }
}

// Fewer lines cross if each box stands at the mean position of its neighbours.
function orderRanks(ranks) {
  const number = (rank) => rank.forEach((box, index) => { box.x = (index + 0.5) / rank.length; });
  ranks.forEach(number);
  for (const [rank, side] of sweeps(ranks, 7)) {
    for (const box of rank) if (box[side].length) box.x = mean(box[side].map((other) => other.x));
    number(rank.sort((a, b) => a.x - b.x));
  }
}

const distance = (a, b) => (a.w + b.w) / 2 + (a.w && b.w ? GAP_X : GAP_X * 0.6);

function placeRanks(ranks, wires) {
  for (const rank of ranks) {
    spread(rank, rank.map(() => 0));
    rank.forEach((box, index) => Object.assign(box, { left: rank[index - 1], right: rank[index + 1] }));
  }
  // The slight pull to the middle keeps a long chain from drifting sideways.
  for (const [rank, side] of sweeps(ranks, 5)) {
    const wish = (box) => (box[side].length ? mean(box[side].map((other) => other.x)) : box.x);
    spread(rank, rank.map((box) => wish(box) * (rank.length > 2 ? 0.8 : 1)));
  }
  for (const points of [...wires, ...wires].filter((each) => each.length)) {
    const low = most(points.map((p) => (p.left ? p.left.x + distance(p, p.left) : -Infinity)), -Infinity);
    const high = -most(points.map((p) => (p.right ? distance(p, p.right) - p.right.x : -Infinity)), -Infinity);
    const x = Math.min(Math.max(mean(points.map((p) => p.x)), low), high);
    if (low <= high) for (const point of points) point.x = x;
  }
}

// Puts the boxes, in order and apart, as near to their wishes as they can be: boxes that would
// overlap are pooled, and move as one.
function spread(rank, wishes) {
  const offsets = [], pools = [];
  rank.forEach((box, index) => {
    offsets.push(index ? offsets[index - 1] + distance(rank[index - 1], box) : 0);
    const pool = { sum: wishes[index] - offsets[index], count: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).count > pool.sum / pool.count) {
      const earlier = pools.pop();
      pool.sum += earlier.sum;
      pool.count += earlier.count;
    }
    pools.push(pool);
  });
  const starts = pools.flatMap(({ sum, count }) => Array(count).fill(sum / count));
  rank.forEach((box, index) => { box.x = starts[index] + offsets[index]; });
}
