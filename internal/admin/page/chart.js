// Line charts in SVG.

const margin = { top: 8, right: 6, bottom: 20, left: 54 }; // in pixels, for the labels
const gridLines = 4;
const tickWidth = 80; // in pixels; with less room than this, every other label is left out

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// roundUp returns a top for an axis whose grid lines fall on round numbers.
export function roundUp(value) {
  const step = Math.max(value / gridLines, 1);
  const power = 10 ** Math.floor(Math.log10(step));
  return gridLines * power * [1, 2, 3, 5, 10].find((factor) => factor * power >= step);
}

// runs splits points where a value is missing, so that a line shows a gap.
function runs(points) {
  const all = [[]];
  for (const point of points) {
    if (Number.isFinite(point[1])) all.at(-1).push(point);
    else all.push([]);
  }
  return all.filter((run) => run.length > 0);
}

// scaleOf returns the functions that turn a point's x and y into pixels.
function scaleOf({ width, height }, bottom, top) {
  const plotWidth = width - margin.left - margin.right;
  const plotHeight = height - margin.top - margin.bottom;
  return {
    x: (share) => (margin.left + share * plotWidth).toFixed(1),
    y: (value) => (margin.top + ((top - value) / (top - bottom)) * plotHeight).toFixed(1),
  };
}

function* grid({ x, y }, bottom, top, formatY) {
  for (let i = 0; i <= gridLines; i++) {
    const value = bottom + ((top - bottom) * i) / gridLines;
    yield shape("line", { class: "grid", x1: x(0), x2: x(1), y1: y(value), y2: y(value) });
    yield shape("text", { x: margin.left - 8, y: y(value), dy: 4, "text-anchor": "end" }, formatY(value));
  }
}

// anchorAt keeps the first and the last label within the chart.
function anchorAt(share) {
  if (share === 0) return "start";
  if (share === 1) return "end";
  return "middle";
}

function tickLabels({ x }, { width, height }, ticks) {
  const allFit = width / ticks.length >= tickWidth;
  return ticks
    .filter((_, i) => allFit || i % 2 === 0)
    .map(([at, text]) => shape("text", { x: x(at), y: height - 4, "text-anchor": anchorAt(at) }, text));
}

function seriesShape({ x, y }, { name, color, points, area, dots, style = "" }) {
  const group = shape("g", {}, shape("title", {}, name));
  group.style.color = `var(--${color})`;
  for (const run of runs(points)) {
    const path = "M" + run.map(([at, value]) => `${x(at)},${y(value)}`).join("L");
    if (area) {
      const [firstX] = run[0];
      group.append(shape("path", { class: "area", d: `${path}V${y(0)}H${x(firstX)}Z` }));
    }
    group.append(shape("path", { class: `line ${style}`, d: path }));
    // A point with no neighbour makes no line, so it always gets a small dot.
    if (dots || run.length === 1) {
      const radius = dots ? 3 : 1.5;
      group.append(...run.map(([at, value]) => shape("circle", { cx: x(at), cy: y(value), r: radius })));
    }
  }
  return group;
}

// drawChart replaces the content of box. Each series has a name, a color and
// points [x, y], with x from 0 to 1 and y from bottom to top, and may ask for an
// area, dots or a line style. Each tick is [x, text]; mark is an x to point out.
export function drawChart(box, { title, series, bottom = 0, top, formatY, ticks, mark }) {
  const svg = shape("svg", { role: "img", "aria-label": title });
  box.replaceChildren(svg);
  const size = svg.getBoundingClientRect(); // which it has only once it is in the page
  const scale = scaleOf(size, bottom, top);

  svg.append(...grid(scale, bottom, top, formatY));
  svg.append(...tickLabels(scale, size, ticks));
  if (mark !== undefined) {
    const x = scale.x(mark);
    svg.append(shape("line", { class: "mark", x1: x, x2: x, y1: scale.y(0), y2: scale.y(top) }));
  }
  svg.append(...series.map((one) => seriesShape(scale, one)));
}
