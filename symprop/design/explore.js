// Shows the figures that explore.py computed. Names only ever enter the page as text nodes.
"use strict";
const byId = (id) => document.getElementById(id);
const page = JSON.parse(byId("content").textContent);
const { controls, outputs } = page;
const setting = controls.map((control) => control.start);
const isSlider = (control) => typeof control.stops[0] === "number";
// The control along which the charts run: the slider that was moved last.
let swept = controls.findIndex((control) => isSlider(control) && control.stops.length > 1);

// Units as they are printed, such as kg/m³.
const raised = (_, power) => [...power].map((sign) => "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"["-0123456789".indexOf(sign)]).join("");
const typeset = (unit) =>
  unit.replace(/(?:\^|\*\*)(-?\d+)(?![\d.])/g, raised).replace(/\b\*\b/g, "·").replace("degC", "°C");
for (const quantity of [...controls, ...outputs]) quantity.unit = typeset(quantity.unit);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const key = (style) => html("span", { class: `key ${style}` });
const withUnit = (text, { unit }) => (unit ? `${text} ${unit}` : `${text}`);
const axisLabel = ({ name, unit }) => (unit ? `${name} (${unit})` : name);

function plain(number, digits = 12) {
  const rounded = Number(number.toPrecision(digits));
  const isExtreme = rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e7);
  return isExtreme ? rounded.toExponential().replace("+", "") : String(rounded);
}

// Enough digits to tell a stop from its neighbours, and at least five.
function stopText({ stops }, place) {
  const range = Math.abs(stops[stops.length - 1] - stops[0]) || 1;
  const extra = Math.max(0, Math.floor(Math.log10(Math.abs(stops[place]) / range)));
  return plain(stops[place], Math.min(5 + extra, 15));
}

// The last control varies fastest in the grid.
const rowOf = (places) => places.reduce((row, at, i) => row * controls[i].stops.length + at, 0);

function figuresOf(output, row) {
  if (!output.rows[row]) return null;
  const [numbers, budget] = output.rows[row].split(";");
  const [value, ...ends] = numbers.split(" ");
  const bands = [ends.slice(0, 2), ends.slice(2)].filter((band) => band.length);
  const shares = budget ? budget.split(" ").map((pair) => pair.split(":").map(Number)) : [];
  return { value, bands, shares };
}

const bandText = ([low, high]) => (isFinite(low - high) ? `${low} to ${high}` : "unknown");

function addControl(control, i) {
  const id = `control-${i}`;
  const label = html("label", { for: id }, control.name);
  const last = control.stops.length - 1;
  const shown = html("output", { for: id, "aria-hidden": true });
  const options = () => control.stops.map((stop, value) => html("option", { value }, `${stop}`));
  const input = isSlider(control)
    ? html("input", { id, type: "range", min: 0, max: last, step: 1, autocomplete: "off" })
    : html("select", { id, autocomplete: "off" }, ...options());
  const ends = isSlider(control) && html("div", { class: "ends", "aria-hidden": true },
    ...[0, last].map((place) => html("span", {}, stopText(control, place))));
  const read = () => {
    setting[i] = Number(input.value);
    if (!isSlider(control)) return;
    shown.textContent = withUnit(stopText(control, setting[i]), control);
    input.setAttribute("aria-valuetext", shown.textContent);
  };
  input.value = control.start;
  read();
  input.addEventListener("input", () => {
    read();
    if (isSlider(control)) swept = i;
    show();
  });
  byId("controls").append(
    html("div", { class: "control" }, html("div", {}, label, shown), input, ends));
}

function ticks(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((times) => (high - low) / (times * power) <= most);
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, most + 1);
  return Array.from({ length }, (_, i) => (first + i) * step);
}

const decades = (low, high, most) =>
  ticks(low, high, Math.min(Math.ceil(high - low), most)).map((power) => 10 ** power);

// Runs of neighbouring points that pass the test.
function runs(points, test) {
  const found = [[]];
  for (const point of points) test(point) ? found[found.length - 1].push(point) : found.push([]);
  return found.filter((run) => run.length);
}

function chart(output, width) {
  const control = controls[swept];
  const points = control.stops.map((stop, place) => {
    const row = rowOf(setting.map((at, i) => (i === swept ? place : at)));
    return { stop, place, far: page.far[row] === "1", ...figuresOf(output, row) };
  });
  const heights = points.flatMap((p) => [p.value, ...(p.bands ?? []).flat()]).map(Number)
    .filter(Number.isFinite);
  if (!heights.length) return [];
  heights.sort((a, b) => a - b);
  // Over three decades, a linear axis would flatten all but the top.
  const isWide = heights[0] > 0 && heights[heights.length - 1] > 1000 * heights[0];
  const up = isWide ? Math.log10 : Number;
  let [low, high] = [heights[0], heights[heights.length - 1]].map(up);
  const room = 0.06 * (high - low || Math.abs(high) || 1);
  [low, high] = [low - room, high + room];

  const yTicks = isWide ? decades(low, high, 7) : ticks(low, high, 7);
  const left = 12 + 7 * Math.max(...yTicks.map((tick) => plain(tick).length));
  const [right, top, bottom] = [width - 14, 22, 220];
  const scale = control.logarithmic ? Math.log10 : Number;
  const [first, last] = [points[0], points[points.length - 1]].map((p) => scale(p.stop));
  const x = (stop) => left + ((right - left) * (scale(stop) - first)) / (last - first);
  const y = (value) => bottom - ((bottom - top) * (up(value) - low)) / (high - low);
  const line = (run, height) => run.map((p) => `${x(p.stop)},${y(height(p))}`).join(" ");
  const xTicks = control.logarithmic
    ? decades(first, last, 5)
    : ticks(first, last, width < 450 ? 5 : 9);
  const text = (at, height, anchor, words) =>
    svg("text", { x: at, y: height, "text-anchor": anchor }, words);

  const parts = [
    svg("pattern", { id: "hatch", width: 7, height: 7, patternUnits: "userSpaceOnUse",
      patternTransform: "rotate(45)" }, svg("path", { d: "M1 0v7", stroke: "#0005" })),
    text(0, 12, "start", output.unit),
    text((left + right) / 2, 256, "middle", axisLabel(control)),
    ...xTicks.flatMap((tick) => [
      svg("path", { d: `M${x(tick)} ${bottom}v5`, stroke: "#8c8c8c" }),
      text(x(tick), bottom + 18, "middle", plain(tick))]),
    ...yTicks.flatMap((tick) => [
      svg("path", { d: `M${left} ${y(tick)}H${right}`, stroke: "#e8e8e8" }),
      text(left - 6, y(tick) + 4, "end", plain(tick))]),
    svg("path", { d: `M${left} ${bottom}H${right}`, stroke: "#8c8c8c" }),
  ];
  for (const band of [0, 1]) {
    for (const run of runs(points, (p) => p.bands?.[band]?.every(isFinite))) {
      const there = line(run, (p) => p.bands[band][0]);
      const back = line(run.reverse(), (p) => p.bands[band][1]);
      parts.push(svg("polygon", { class: bandStyle(output, band), points: `${there} ${back}` }));
    }
  }
  const farRuns = runs(points, (p) => p.far);
  for (const run of farRuns) {
    const edge = (p, side) => (x(p.stop) + x((points[p.place + side] ?? p).stop)) / 2;
    const [from, to] = [edge(run[0], -1), edge(run[run.length - 1], 1)];
    parts.push(svg("rect", { x: from, y: top, width: to - from, height: bottom - top,
      fill: "url(#hatch)" }));
  }
  for (const run of runs(points, (p) => isFinite(p.value))) {
    parts.push(svg("polyline", { points: line(run, (p) => p.value), fill: "none",
      stroke: "#1a1a1a", "stroke-width": 2, "stroke-linejoin": "round" }));
  }
  const here = points[setting[swept]];
  parts.push(svg("path", { d: `M${x(here.stop)} ${top}V${bottom}`, stroke: "#1a1a1a",
    "stroke-dasharray": "3 3" }));
  if (isFinite(here.value)) {
    parts.push(svg("circle", { cx: x(here.stop), cy: y(here.value), r: 5, fill: "white",
      stroke: "#1a1a1a", "stroke-width": 2 }));
  }
  const description = `${output.name} against ${control.name}, with the other settings as they are`;
  return [
    svg("svg", { role: "img", "aria-label": description, viewBox: `0 0 ${width} 260` }, ...parts),
    farRuns.length && html("p", {}, key("hatched"), html("small", {}, "Outside the measured data")),
  ];
}

// A single band is blue if it is all lack of knowledge.
const bandStyle = (output, band) => (band || !output.scatters ? "inner" : "outer");

function budget(shares) {
  const rest = 100 - shares.reduce((sum, [, percent]) => sum + percent, 0);
  const lines = shares.map(([source, percent]) => [...page.sources[source], percent]);
  if (rest > shares.length / 2) lines.push(["all others", "", rest]); // more than rounding leaves
  const meanings = {
    epistemic: "Lack of knowledge, which more data would reduce",
    aleatoric: "Scatter from one time to the next, which stays",
  };
  return [
    html("h3", {}, "Where the uncertainty comes from"),
    ...lines.map(([name, kind, percent]) => html("div", { class: "share" },
      html("span", {}, name),
      html("span", { class: `key ${kind}`, style: `width: ${Math.min(percent, 100)}%`,
        role: "img", "aria-label": meanings[kind] ?? "Other" }),
      html("span", {}, `${percent}%`))),
    ...Object.entries(meanings).filter(([kind]) => lines.some((line) => line[1] === kind))
      .map(([kind, words]) => html("p", {}, key(kind), html("small", {}, words))),
  ];
}

function details(output, figures, width) {
  const wordings = output.scatters
    ? ["95% range of a single outcome: ", "95% range without the scatter: "]
    : ["95% range of the true value: "];
  const bands = (figures?.bands ?? []).map((band, i) => html("p", {}, key(bandStyle(output, i)),
    wordings[i], html("b", { class: "band" }, withUnit(bandText(band), output))));
  return html("section", {},
    html("h2", {}, swept < 0 ? output.name : `${output.name} against ${controls[swept].name}`),
    !figures && html("p", {}, "The model has no result for these settings."),
    ...(swept < 0 ? [] : chart(output, width)),
    ...bands,
    ...(figures?.shares.length ? budget(figures.shares) : []));
}

function tile(name, figure, unit, beneath) {
  return html("div", {}, html("span", {}, name),
    html("b", {}, html("span", { class: "figure" }, figure), unit && html("small", {}, ` ${unit}`)),
    beneath && html("small", {}, beneath));
}

function show() {
  const row = rowOf(setting);
  const figures = outputs.map((output) => figuresOf(output, row));
  const tiles = outputs.map(({ name, unit }, i) => {
    const band = figures[i]?.bands[0];
    return figures[i]
      ? tile(name, figures[i].value, unit, band ? `95% range: ${bandText(band)}` : "")
      : tile(name, "no result");
  });
  if (page.condition) tiles.push(tile(`Chance that ${page.condition}`, page.chance[row]));
  byId("tiles").replaceChildren(...tiles);
  const isFar = page.far[row] === "1";
  byId("far").classList.toggle("far", isFar);
  byId("far").textContent = isFar
    ? "Outside the measured data: may be far off"
    : "Within the measured data";
  byId("answer").classList.toggle("tall", byId("answer").offsetHeight > 0.4 * innerHeight);
  const width = byId("outputs").clientWidth - 34;
  byId("outputs").replaceChildren(...outputs.map((one, i) => details(one, figures[i], width)));
}

controls.forEach(addControl);
byId("fixed").append(
  ...page.fixed.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, typeset(value))]));
byId("held").hidden = !page.fixed.length;
byId("held").open = matchMedia("(min-width: 48rem)").matches;
byId("far").hidden = !page.far.includes("1");
byId("simulated").hidden = !page.simulated;
byId("notes").append(...page.notes.map((note) => html("p", { class: "note" }, note)));
addEventListener("resize", show);
show();
