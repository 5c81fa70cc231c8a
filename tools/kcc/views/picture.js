// Draws one graph as SVG. Text from a model only ever goes into text nodes.

const LINE = 14, MARGIN = 12, HEADER = 24, LONGEST = 44;
const FONTS = { title: "bold 12px", name: "12px", note: "10px" };
const ruler = document.createElement("canvas").getContext("2d");

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

function labelled(lines) {
  lines = lines.filter(([, text]) => text).map(([style, text]) =>
    [style, text.length > LONGEST ? `${text.slice(0, 20)}…${text.slice(21 - LONGEST)}` : text]);
  const widths = lines.map(([style, text]) => {
    ruler.font = `${FONTS[style]} Helvetica, Arial, sans-serif`;
    return ruler.measureText(text).width;
  });
  return { lines, w: most(widths, 50) + 20, h: lines.length * LINE + 8 };
}

const typesOf = (node) => node.results.map(([, type]) => type).join(", ");

function nodeBox(node) {
  const notes = [node.settings, node.weights.map(([, type]) => type).join(" "), `→ ${typesOf(node)}`];
  const lines = [["title", node.title], ["name", node.name], ...notes.map((text) => ["note", text])];
  return { ...labelled(lines), node, members: [node] };
}

function closedBox(members) {
  const titles = members.map((node) => node.title).join(", ");
  const lines = [
    ["title", `⊞ ${members.length > 3 ? `${members.length} nodes` : titles}`],
    ["name", members[0].layer],
    ["note", `→ ${typesOf(members.findLast((node) => !node.inBody))}`],
  ];
  return { ...labelled(lines), members };
}

// A line from outside enters at a point on the top of the frame, and one to the outside leaves at
// a point on its bottom. `wireOf` tells which of the outside's lines a node's result travels on.
function openBox(members, nodes, wireOf, leaving) {
  const boxes = new Map(members.map((node) => [node, nodeBox(node)]));
  const entries = new Map(), exits = new Map(), links = [];
  for (const [node, to] of boxes) {
    for (const source of new Set(node.reads.map((index) => nodes[index]))) {
      const wire = wireOf(source);
      if (!boxes.has(source) && !entries.has(wire)) entries.set(wire, { w: 0, h: 0, pin: "first" });
      const from = boxes.get(source) ?? entries.get(wire);
      links.push({ from, to, wire: from, isBody: node.inBody > source.inBody });
    }
    if (leaving.has(node)) {
      exits.set(node, { w: 0, h: 0, pin: "last" });
      links.push({ from: to, to: exits.get(node), wire: to });
    }
  }
  const inner = layOut([...entries.values(), ...boxes.values(), ...exits.values()], links);
  const { lines, w } = labelled([["title", `⊟ ${members[0].layer}`]]);
  const width = Math.max(w, inner.w + 2 * MARGIN);
  const height = inner.h + HEADER + (exits.size ? 0 : MARGIN);
  // The name stands beside the last line that enters, where the reader of a wide frame is looking.
  const beside = (width - inner.w) / 2 + most([...entries.values()].map((entry) => entry.x), 0);
  const labelX = beside + w < width ? beside + 10 : 10;
  return { lines, labelX, w: width, h: height, members, inner, entries, exits, boxes: [...boxes.values()] };
}

// Returns the picture's element and size, and where each box is. Groups in `opened` show their nodes.
function drawGraph(nodes, opened) {
  const groups = Map.groupBy(nodes, (node) => node.group);
  const isOpen = (node) => opened.has(node.group) && groups.get(node.group).length > 1;
  const wireOf = (node) => (isOpen(node) ? node : node.group);
  const crossings = nodes.flatMap((node) =>
    node.reads.map((index) => [nodes[index], node]).filter(([source]) => source.group !== node.group));
  const leaving = new Set(crossings.map(([source]) => source));
  const boxes = new Map([...groups].map(([group, members]) => [group,
    members.length === 1 ? nodeBox(members[0])
      : isOpen(members[0]) ? openBox(members, nodes, wireOf, leaving) : closedBox(members)]));
  const links = [], reached = new Map([...boxes.values()].map((box) => [box, new Set()]));
  for (const [source, node] of crossings) {
    const [from, to, wire] = [boxes.get(source.group), boxes.get(node.group), wireOf(source)];
    if (!reached.get(to).has(wire)) links.push({ from, to, wire });
    reached.get(to).add(wire);
  }
  const { w, h, segments } = layOut([...boxes.values()], links);
  const element = svg("g", {}, segments.map(drawSegment)), placed = [];

  function drawBox(box, left, top) {
    const [x, y] = [left + box.x - box.w / 2, top + box.y];
    const texts = box.lines.map(([style, text], index) =>
      svg("text", { class: style, x: box.labelX ?? box.w / 2, y: (index + 1) * LINE + 1 }, text));
    const kind = box.node ? `node ${box.node.isPort ? "port" : ""}` : `group ${box.inner ? "open" : "closed"}`;
    const drawn = svg("g", { class: kind, transform: `translate(${x} ${y})`, tabindex: 0 },
      svg("title", {}, box.node?.name ?? box.members[0].layer),
      svg("rect", { width: box.w, height: box.h, rx: 6 }), texts);
    element.append(drawn);
    placed.push({ ...box, x, y, element: drawn, isOpen: Boolean(box.inner) });
    if (!box.inner) return;
    const [innerLeft, innerTop] = [left + box.x - box.inner.w / 2, y + HEADER];
    const stubs = [...box.entries.values()].map((entry) => svg("path", { d: `M${entry.x} ${-HEADER}V0` }));
    element.append(svg("g", { transform: `translate(${innerLeft} ${innerTop})` },
      stubs, box.inner.segments.map(drawSegment)));
    for (const member of box.boxes) drawBox(member, innerLeft, innerTop);
  }

  for (const box of boxes.values()) drawBox(box, 0, 0);
  return { element, w, h, placed };
}

function drawSegment({ from, to, link }) {
  const at = (box, gates) => box.x + (gates ? gates.get(link.wire).x - box.inner.w / 2 : 0);
  const [start, end] = [at(from, from.exits), at(to, to.entries)];
  const hasArrow = to.h && !to.inner, stop = to.y - (hasArrow ? 6 : 0), middle = (from.bottom + stop) / 2;
  const d = `M${start} ${from.y + from.h}V${from.bottom}C${start} ${middle} ${end} ${middle} ${end} ${stop}`;
  return svg("path", { d, class: `${hasArrow ? "arrow" : ""} ${link.isBody ? "body" : ""}` });
}
