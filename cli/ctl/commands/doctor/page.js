"use strict";
const $ = (id) => document.getElementById(id);
const [heading, report] = JSON.parse($("data").textContent);
const MOST_ROWS = 200;
const MOST_FINDINGS = 1000;

// Names are the nodes' own choice: they go in only as text, with control characters spelt out.
const printable = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function clickable(made, action) {
  made.tabIndex = 0;
  made.onclick = action;
  made.onkeydown = (event) => event.key === "Enter" && action();
  return made;
}

// The fabric

// As rsm_text::short_name.
function shortName(name) {
  const [, host, place = ""] = name.match(/^MF0;([^:]+):[^/]*?(\/.*?)??(\/U1)?$/) ?? [];
  return host ? host + place : name;
}

const nodes = new Map();
for (const node of report.nodes) {
  const name = printable(shortName(node.name.trim())) || node.guid;
  nodes.set(node.guid, { ...node, name: node.ambiguous ? `${name} (${node.guid})` : name, cables: [], findings: [] });
}
const cables = [];
const cableAt = new Map();
const key = (end) => `${end.guid}/${end.port}`;
const nodeOf = (end) => nodes.get(end.guid);
const label = (end) => `${nodeOf(end).name}/${end.port}`;
const cableLabel = (cable) => cable.ends.map(label).join(" ↔ ");
const farNode = (cable, node) => cable.ends.map(nodeOf).find((far) => far !== node) ?? node;

function addCable(cable) {
  cable.findings = [];
  cables.push(cable);
  for (const end of cable.ends) {
    cableAt.set(key(end), cable);
    nodeOf(end).cables.push(cable);
  }
}
report.cables.forEach(addCable);

for (const finding of report.findings) {
  for (let at = 0; finding.kind === "missing_cable" && at < finding.ports.length; at += 2) {
    const ends = finding.ports.slice(at, at + 2);
    if (ends.every((end) => nodeOf(end) && !cableAt.has(key(end)))) addCable({ ends, state: "missing" });
  }
  const places = finding.ports.map((end) => cableAt.get(key(end)) ?? nodeOf(end));
  finding.places = [...new Set(places)].filter(Boolean);
  finding.places.forEach((place) => place.findings.push(finding));
}

// Findings come worst first.
const fault = (place) => place.findings.find((finding) => finding.severity !== "note")?.severity;

// Layout. Each tier is a row, and x runs from 0 to 1.

const tiers = [];
for (const node of nodes.values()) (tiers[node.tier] ??= []).push(node);
const rows = tiers.filter(Boolean);

function arrange() {
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const spread = (row) => row.forEach((node, at) => (node.x = (at + 0.5) / row.length));
  // Each node goes to the middle of its neighbours in a row that has been placed, which keeps a pod together.
  const follow = (row, placed) => {
    for (const node of row) {
      const near = node.cables.map((cable) => farNode(cable, node)).filter((far) => far.tier === placed[0].tier);
      node.pull = Math.round((near.reduce((sum, far) => sum + far.x, 0) / near.length || 0) * 1e6);
    }
    spread(row.sort((a, b) => a.pull - b.pull));
  };
  rows.forEach((row, level) => {
    spread(row.sort((a, b) => byName(a.name, b.name)));
    row.forEach((node) => (node.level = level));
  });
  if (rows.length > 2) follow(rows[1], rows[2]);
  for (let level = 2; level < rows.length; level++) follow(rows[level], rows[level - 1]);
  if (rows.length > 1) follow(rows[0], rows[1]);
}
arrange();

// Drawing

const canvas = $("canvas");
const pen = canvas.getContext("2d");
const view = { zoom: 1, left: 0, width: 0, height: 0 };
const MARGIN = { left: 100, right: 16, top: 44, bottom: 58 };
let chosen = [];

const span = () => (view.width - MARGIN.left - MARGIN.right) * view.zoom;
const xOf = (node) => MARGIN.left + (node.x - view.left) * span();
const rowGap = () => (view.height - MARGIN.top - MARGIN.bottom) / Math.max(rows.length - 1, 1);
const yOf = (node) => view.height - MARGIN.bottom - node.level * rowGap();
const pitch = (node) => span() / rows[node.level].length;

function colour(name) {
  canvas.style.color = `var(--${name})`;
  return getComputedStyle(canvas).color;
}

// A cable within one tier bows upwards, so that it does not run through the nodes between its ends.
function points(cable) {
  const [a, b] = cable.ends.map(nodeOf);
  const [ax, ay, bx, by] = [xOf(a), yOf(a), xOf(b), yOf(b)];
  if (a.level !== b.level) return [[ax, ay], [bx, by]];
  const rise = Math.min(12 + Math.abs(bx - ax) / 4, rowGap() / 2, ay - 6);
  return Array.from({ length: 13 }, (_, i) => [ax + ((bx - ax) * i) / 12, ay - rise * Math.sin((Math.PI * i) / 12)]);
}

function stroke(some, style, width, alpha = 1) {
  Object.assign(pen, { strokeStyle: style, lineWidth: width, globalAlpha: alpha });
  for (const cable of some) {
    const line = points(cable);
    if (line.every(([x]) => x < MARGIN.left) || line.every(([x]) => x > view.width)) continue;
    pen.setLineDash(cable.state === "missing" ? [6, 5] : []);
    pen.beginPath();
    line.forEach(([x, y]) => pen.lineTo(x, y));
    pen.stroke();
  }
  pen.globalAlpha = 1;
}

function dot(node, style, least) {
  const size = Math.max(Math.min(pitch(node) * 0.7, node.kind === "switch" ? 16 : 8), least);
  const height = Math.max(size * 0.7, 7);
  pen.fillStyle = style;
  pen.fillRect(xOf(node) - size / 2, yOf(node) - height / 2, size, height);
}

// Writes the names that fit, in the order given.
function names(some, style, taken) {
  const paper = colour("paper");
  for (const node of some) {
    const width = pen.measureText(node.name).width + 8;
    const left = Math.max(MARGIN.left, Math.min(xOf(node) - width / 2, view.width - width));
    const others = (taken[node.level] ??= []);
    if (others.some(([from, to]) => from < left + width && left < to)) continue;
    others.push([left, left + width]);
    const y = yOf(node) + (node.level === 0 ? 18 : -18);
    pen.fillStyle = paper;
    pen.fillRect(left, y - 8, width, 16);
    pen.fillStyle = style;
    pen.fillText(node.name, left + 4, y);
  }
}

// Parallel cables look like one, so one of each is drawn.
const backdrop = [...new Map(cables.map((cable) => [cable.ends.map((end) => end.guid).join(), cable])).values()]
  .filter((cable) => cable.state !== "missing");

function draw() {
  const scale = devicePixelRatio;
  [view.width, view.height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [view.width * scale, view.height * scale];
  pen.scale(scale, scale);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  const [faint, ink, accent] = ["faint", "ink", "chosen"].map(colour);
  const inView = (node) => xOf(node) >= MARGIN.left && xOf(node) <= view.width;
  const nodesOf = (places) => [...new Set(places.flatMap((place) => place.ends?.map(nodeOf) ?? place))].filter(inView);
  const visible = [...nodes.values()].filter(inView);

  stroke(backdrop, faint, 1 / scale, Math.min(0.45, Math.max(0.04, (120 * view.zoom) / backdrop.length)));
  const marked = chosen.length === 1 && chosen[0].cables ? chosen[0].cables : chosen.filter((place) => place.ends);
  stroke(marked, accent, marked.length > 2 ? 1.5 : 8, marked.length > 2 ? 0.8 : 0.4);
  visible.forEach((node) => dot(node, node.kind === "switch" ? ink : faint, 0.5));
  const faults = ["warning", "error"].map((severity) => {
    const places = [...cables, ...visible].filter((place) => fault(place) === severity);
    const style = colour(severity);
    stroke(places.filter((place) => place.ends), style, places.length > 100 ? 1 : 2.5);
    nodesOf(places).forEach((node) => dot(node, style, 7));
    return [nodesOf(places), style];
  });
  nodesOf(chosen.filter((place) => !place.ends)).forEach((node) => dot(node, accent, 7));

  const taken = [];
  names(nodesOf(chosen).slice(0, MOST_ROWS), accent, taken);
  faults.reverse().forEach(([some, style]) => names(some.slice(0, MOST_ROWS), style, taken));
  names(visible.filter((node) => pitch(node) > 40), faint, taken);

  pen.clearRect(0, 0, MARGIN.left - 8, view.height);
  for (const row of rows) {
    const { tier } = row[0];
    pen.fillStyle = ink;
    pen.fillText(["Hosts", "Leaves"][tier] ?? `Tier ${tier}`, 16, yOf(row[0]) - 7);
    pen.fillStyle = faint;
    pen.fillText(row.length.toLocaleString("en"), 16, yOf(row[0]) + 8);
  }
}

let drawing = false;
function redraw() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    draw();
  });
}

function look(zoom, left) {
  view.zoom = Math.max(1, Math.min(zoom, Math.max(1, nodes.size / 4)));
  view.left = Math.max(0, Math.min(left, 1 - 1 / view.zoom));
  redraw();
}

// Details

function table(headings, items, cells, action) {
  const row = (item) => {
    const made = element("tr", "", ...cells(item).map((cell) => element("td", "", cell)));
    if (item.findings) made.firstChild.className = fault(item) ?? "";
    return action ? clickable(made, () => action(item)) : made;
  };
  const head = element("tr", "", ...headings.map((text) => element("th", "", text)));
  const more = items.length > MOST_ROWS ? [element("tr", "", element("th", "", `and ${items.length - MOST_ROWS} more`))] : [];
  return element("table", "", head, ...items.slice(0, MOST_ROWS).map(row), ...more);
}

const rate = (cable) => (cable.link ?? "") + (cable.mbps ? ` (${cable.mbps / 1000} Gb/s)` : "");
const chooseOne = (place) => choose([place]);

function errors(end) {
  if (!end.errors) return "not read";
  return Object.entries(end.errors).map(([name, total]) => `${name} ${total.toLocaleString("en")}`).join(", ") || "none";
}

function describe(place) {
  const findings = place.findings.map((finding) => element("p", `kind ${finding.severity}`, finding.message));
  if (place.ends) {
    const load = (end) => (end.load === undefined ? "" : `${Math.round(end.load * 100)}%`);
    const facts = [place.state, rate(place), place.mtu && `MTU ${place.mtu}`].filter(Boolean).join(", ");
    const cells = (end) => [label(end), end.guid, load(end), errors(end)];
    const ends = table(["End", "GUID", "Sending", "Errors"], place.ends, cells, (end) => chooseOne(nodeOf(end)));
    return [element("h2", "", cableLabel(place)), element("p", "", facts), ends, ...findings];
  }
  const near = (cable) => cable.ends.find((end) => end.guid === place.guid);
  const far = (cable) => cable.ends.find((end) => end !== near(cable));
  const byPort = [...place.cables].sort((a, b) => near(a).port - near(b).port);
  const cells = (cable) => [near(cable).port, label(far(cable)), cable.state, rate(cable), errors(near(cable))];
  const ports = table(["Port", "Far end", "State", "Link", "Errors"], byPort, cells, chooseOne);
  return [element("h2", "", place.ambiguous ? place.name : `${place.name}, ${place.guid}`), ...findings, ports];
}

function choose(places, none = "Click a finding, a node or a cable for its details.") {
  chosen = places;
  const cells = (place) => (place.ends ? [cableLabel(place), rate(place)] : [place.name, place.guid]);
  if (places.length === 0) $("details").replaceChildren(element("p", "action", none));
  else if (places.length === 1) $("details").replaceChildren(...describe(places[0]));
  else $("details").replaceChildren(table([`${places.length} found`, ""], places, cells, chooseOne));
  const xs = places.flatMap((place) => place.ends?.map(nodeOf) ?? place).map((node) => node.x);
  if (xs.some((x) => x < view.left || x > view.left + 1 / view.zoom)) look(1, 0);
  redraw();
}

// Pointing

function distance(x, y, [ax, ay], [bx, by]) {
  const along = ((x - ax) * (bx - ax) + (y - ay) * (by - ay)) / ((bx - ax) ** 2 + (by - ay) ** 2 || 1);
  const share = Math.max(0, Math.min(1, along));
  return Math.hypot(ax + share * (bx - ax) - x, ay + share * (by - ay) - y);
}

// A node comes before a cable, and what is at fault before what lies beside it.
function placeAt(x, y) {
  const nearest = (places, reach, measure) => {
    let [best, least] = [undefined, reach];
    for (const place of places) {
      const away = measure(place) - (fault(place) ? 4 : 0);
      if (away < least) [best, least] = [place, away];
    }
    return best;
  };
  const toCable = (cable) => Math.min(...points(cable).map((point, at, line) => distance(x, y, line[at - 1] ?? point, point)));
  return nearest(nodes.values(), 8, (node) => Math.hypot(xOf(node) - x, yOf(node) - y)) ?? nearest(cables, 4, toCable);
}

let drag;
canvas.onpointerdown = (event) => {
  drag = { x: event.offsetX, left: view.left, moved: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
  if (drag) {
    drag.moved ||= Math.abs(x - drag.x) > 3;
    if (drag.moved) look(view.zoom, drag.left - (x - drag.x) / span());
  }
  const place = drag ? undefined : placeAt(x, y);
  const tip = $("tip");
  tip.hidden = !place;
  canvas.style.cursor = place ? "pointer" : "";
  if (!place) return;
  tip.textContent = place.ends ? cableLabel(place) : place.name;
  tip.style.left = `${Math.max(0, Math.min(x + 12, view.width - tip.offsetWidth))}px`;
  tip.style.top = `${y + 14}px`;
};
canvas.onpointerup = (event) => {
  if (drag && !drag.moved) choose([placeAt(event.offsetX, event.offsetY)].filter(Boolean));
  drag = undefined;
};
canvas.onpointerleave = () => ($("tip").hidden = true);
canvas.ondblclick = () => look(1, 0);
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const offset = event.offsetX - MARGIN.left;
  const under = view.left + offset / span();
  look(view.zoom * Math.exp(-event.deltaY / 300), view.left);
  look(view.zoom, under - offset / span());
});

$("search").oninput = () => {
  const text = $("search").value.trim().toLowerCase();
  if (!text) return choose([]);
  const matches = (node) => `${node.name}\n${node.description ?? ""}\n${node.guid}`.toLowerCase().includes(text);
  choose(rows.flat().filter(matches), "No node has that in its name or GUID.");
};

// The page

const time = new Date(report.time * 1000).toISOString().slice(0, 16).replace("T", " ");
$("found").textContent = heading.found;
$("checked").textContent = `${heading.simulated ? "SIMULATED. " : ""}${time} UTC. ${heading.checked}`;
for (const finding of report.findings.slice(0, MOST_FINDINGS)) {
  const kind = element("p", "kind", `${finding.severity}: ${finding.kind.replaceAll("_", " ")}`);
  const item = element("li", finding.severity, kind, element("p", "", finding.message), element("p", "action", finding.action));
  $("findings").append(clickable(item, () => choose(finding.places)));
}
if (report.findings.length > MOST_FINDINGS) {
  $("findings").append(element("li", "note", `${report.findings.length - MOST_FINDINGS} more are only on the map.`));
}
choose(report.findings.find((finding) => finding.severity !== "note")?.places ?? []);
new ResizeObserver(draw).observe($("map"));
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
