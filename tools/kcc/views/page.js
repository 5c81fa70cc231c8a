// The page's controls. DATA has the distinct graphs, the steps that show them, and the weights.

const byId = (id) => document.getElementById(id);
const [canvas, scene, details, search] = ["canvas", "scene", "details", "search"].map(byId);
const buttons = [...document.querySelectorAll("nav button")];
const panels = [...document.querySelectorAll("section")];
const view = { x: 0, y: 0, scale: 1 }, opened = new Set();
let step = 0, nodes, picture, selected, matches = [];

function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

// Pan and zoom.

function move(change) {
  Object.assign(view, change);
  scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
}

const fittingScale = () =>
  Math.min(1, (canvas.clientWidth - 40) / picture.w, (canvas.clientHeight - 40) / picture.h);

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(4, Math.max(Math.min(fittingScale(), view.scale, 0.2), view.scale * factor));
  const ratio = scale / view.scale;
  move({ x: x - (x - view.x) * ratio, y: y - (y - view.y) * ratio, scale });
}

const showTop = (scale) => move({ x: (canvas.clientWidth - picture.w * scale) / 2, y: 20, scale });

// Unless it is in sight already, and large enough to read.
function reveal(box) {
  const [x, y] = [view.x + box.x * view.scale, view.y + box.y * view.scale];
  const [right, bottom] = [x + box.w * view.scale, y + box.h * view.scale];
  const inSight = x > 0 && y > 0 && right < canvas.clientWidth && bottom < canvas.clientHeight;
  if (inSight && view.scale >= 0.5) return;
  const scale = Math.max(view.scale, 0.8);
  move({
    x: canvas.clientWidth / 2 - (box.x + box.w / 2) * scale,
    y: Math.min(20, canvas.clientHeight / 3 - box.y * scale),
    scale,
  });
}

let drag, wasDragged;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, from: { ...view } };
  wasDragged = false;
});
addEventListener("pointermove", (event) => {
  if (!drag) return;
  const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
  wasDragged ||= Math.hypot(dx, dy) > 4;
  if (wasDragged) move({ x: drag.from.x + dx, y: drag.from.y + dy });
});
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => { drag = null; });
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  const amount = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
  if (event.shiftKey) move({ y: view.y - amount });
  else zoom(Math.exp(-amount / (event.ctrlKey ? 100 : 500)), event.clientX - left, event.clientY - top);
}, { passive: false });

// The picture.

const boxOf = (node) => picture.placed.find((box) => !box.isOpen && box.members.includes(node));

function redraw() {
  picture = drawGraph(nodes, opened);
  scene.replaceChildren(picture.element);
  for (const box of picture.placed) {
    const act = () => (box.node ? select(box.node) : toggle(box));
    box.element.addEventListener("click", () => wasDragged || act());
    box.element.addEventListener("keydown", (event) => event.key === "Enter" && act());
  }
}

function mark() {
  const marks = {
    changed: new Set(DATA.steps[step].changed.map((index) => nodes[index])),
    match: new Set(matches),
    selected: new Set([selected]),
  };
  for (const box of picture.placed) {
    for (const [name, marked] of Object.entries(marks)) {
      box.element.classList.toggle(name, !box.isOpen && box.members.some((node) => marked.has(node)));
    }
  }
}

// The middle of the group's top stays where it is on the screen, if that was in sight.
function toggle(box) {
  const { group } = box.members[0];
  if (!opened.delete(group)) opened.add(group);
  redraw();
  const now = picture.placed.find((other) => other.members[0].group === group);
  move({
    x: view.x + (box.x + box.w / 2 - now.x - now.w / 2) * view.scale,
    y: view.y + (box.y - now.y) * view.scale,
  });
  if (!now.isOpen) reveal(now);
  mark();
}

function openAll(isOpen) {
  opened.clear();
  if (isOpen) for (const node of nodes) opened.add(node.group);
  redraw();
  showTop(view.scale);
  mark();
}

// A node's fields and weights.

const table = (rows) => html("table", ...rows.map(([key, value]) => html("tr", html("th", key), html("td", value))));

function describeWeight([name, type, index]) {
  const { figures, histogram } = DATA.weights[index], tallest = most(histogram, 1);
  const bars = histogram.map((count, i) => {
    const height = count && Math.max(1, (40 * count) / tallest);
    return svg("rect", { x: i * 6, y: 40 - height, width: 5, height });
  });
  const chart = svg("svg", { class: "histogram", width: bars.length * 6, height: 40 }, bars);
  return html("article", html("h3", `${name} : ${type}`), table(Object.entries(figures)), chart);
}

function select(node) {
  selected = node;
  details.hidden = !node;
  if (node) {
    const typed = (values) => values.map(([name, type]) => `%${name} : ${type}`).join("\n");
    const rows = [
      ["op", node.op],
      ["layers", node.layers.join(", ")],
      ...Object.entries(node.fields),
      ["reads", typed(node.operands)],
      ["gives", typed(node.results)],
    ];
    const facts = table(rows.filter(([, value]) => value));
    details.replaceChildren(html("h2", node.name), facts, ...node.weights.map(describeWeight));
  }
  mark();
}

// Search.

function findMatches() {
  const wanted = search.value.trim().replace(/^%/, "").toLowerCase();
  const words = (node) => [node.name, node.op, node.title, ...node.layers, ...node.weights.map(([name]) => name)];
  matches = wanted ? nodes.filter((node) => words(node).some((word) => word.toLowerCase().includes(wanted))) : [];
  const isExact = (node) => node.name.toLowerCase() === wanted;
  matches.sort((a, b) => isExact(b) - isExact(a));
  byId("found").textContent = wanted && `${matches.length} found`;
}

function visitMatch(direction) {
  if (!matches.length) return;
  const current = matches.indexOf(selected);
  const index = current < 0 ? 0 : (current + direction + matches.length) % matches.length;
  if (!boxOf(matches[index]).node) {
    opened.add(matches[index].group);
    redraw();
  }
  select(matches[index]);
  reveal(boxOf(selected));
  byId("found").textContent = `${index + 1} of ${matches.length}`;
}

search.addEventListener("input", () => {
  findMatches();
  if (matches.length) reveal(boxOf(matches[0]));
  select(undefined);
});
search.addEventListener("keydown", (event) => event.key === "Enter" && visitMatch(event.shiftKey ? -1 : 1));

// The steps.

function show(wanted) {
  step = Math.max(0, Math.min(wanted, buttons.length - 1));
  buttons.forEach((button, index) => button.setAttribute("aria-current", index === step));
  panels.forEach((panel, index) => { panel.hidden = index !== step; });
  byId("diffs").scrollTop = 0;
  const { graph, changed } = DATA.steps[step], before = picture;
  if (nodes !== DATA.graphs[graph]) {
    nodes = DATA.graphs[graph];
    redraw();
    if (!before) showTop(Math.min(1, Math.max(0.6, (canvas.clientWidth - 40) / picture.w)));
    else if (view.y + picture.h * view.scale < 100) showTop(view.scale);
    else move({ x: view.x + ((before.w - picture.w) / 2) * view.scale });
  }
  if (changed.length && view.scale >= 0.5) reveal(boxOf(nodes[changed[0]]));
  findMatches();
  select(nodes.find((node) => node.name === selected?.name && node.op === selected.op));
  history.replaceState(null, "", `#${step}`);
}

const controls = {
  "zoom-in": () => zoom(1.4),
  "zoom-out": () => zoom(1 / 1.4),
  fit: () => showTop(fittingScale()),
  "open-all": () => openAll(true),
  "close-all": () => openAll(false),
};
const keys = {
  ArrowLeft: () => show(step - 1),
  ArrowRight: () => show(step + 1),
  ArrowUp: () => move({ y: view.y + 120 }),
  ArrowDown: () => move({ y: view.y - 120 }),
  PageUp: () => move({ y: view.y + canvas.clientHeight * 0.9 }),
  PageDown: () => move({ y: view.y - canvas.clientHeight * 0.9 }),
  Escape: () => select(undefined),
  "+": controls["zoom-in"],
  "-": controls["zoom-out"],
  "/": () => search.select(),
};
for (const [id, act] of Object.entries(controls)) byId(id).addEventListener("click", act);
buttons.forEach((button, index) => button.addEventListener("click", () => show(index)));
addEventListener("keydown", (event) => {
  if (event.target === search) {
    if (event.key === "Escape") setTimeout(() => search.blur()); // once the browser has cleared it
  } else if (keys[event.key] && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    keys[event.key]();
  }
});
show(parseInt(location.hash.slice(1), 10) || 0);
