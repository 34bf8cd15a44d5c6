// Polls status.json and shows it. Every string enters the page as a text node.

import { drawChart, roundUp } from "./chart.js";

const pollMillis = 1000;
const patienceMillis = 5000;
const headlineSamples = 10;
const curveColors = ["grey", "green", "cyan", "blue", "purple", "orange", "olive", "red"];
const sizeSettings = ["maxmemory", "max-reply-size"];
const reasons = {
  command: "the command is never cached",
  rule: "a rule excludes the key",
  bypass: "the mode is bypass",
  private: "on a private connection",
  no_tracking: "Redis refuses tracking",
  too_large: "larger than max-reply-size",
  error: "Redis answered with an error",
  changed: "changed while being fetched",
  churn: "changes more often than it is read",
};

const whole = new Intl.NumberFormat("en").format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = (share, digits = 1) => (Number.isFinite(share) ? `${(share * 100).toFixed(digits)}%` : "–");
const wholePercent = (share) => percent(share, 0);
const millis = (seconds) => `${(seconds * 1000).toFixed(seconds < 0.01 ? 2 : 0)} ms`;
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const scaled = n / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${units[power]}`;
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// fill leaves alone what has not changed or is selected, so that it can be copied.
function fill(id, ...children) {
  const box = byId(id);
  const next = box.cloneNode();
  next.append(...children);
  const selection = getSelection();
  if (box.isEqualNode(next) || (!selection.isCollapsed && box.contains(selection.anchorNode))) return;
  box.replaceChildren(...next.childNodes);
}

function fillTable(id, headings, rows, whenEmpty = "") {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", ...[cell].flat())));
  const head = headings.length > 0 ? [row("th", headings)] : [];
  fill(id, rows.length > 0 ? element("table", "", ...head, ...rows.map((cells) => row("td", cells))) : element("p", "note", whenEmpty));
}

function setBadge(id, text, tone) {
  byId(id).hidden = false;
  byId(id).className = `badge ${tone}`;
  fill(id, text);
}

const keyName = (name) => element("span", "key", name);

function swatch(color) {
  const node = element("span", "swatch");
  node.style.color = `var(--${color})`;
  return node;
}

function bar(share) {
  const filled = element("span");
  filled.style.width = wholePercent(Math.min(share || 0, 1));
  return element("span", "bar", filled);
}

function showHealth(data) {
  const nodes = data.nodes ?? [];
  if (!data.ready) setBadge("health", "not ready", "bad");
  else if (data.degraded || nodes.some((node) => !node.up)) setBadge("health", "degraded", "caution");
  else setBadge("health", "ready", "good");
  setBadge("mode", `${data.mode} mode`, data.mode === "cache" ? "" : "caution");
  fill("about", `${data.version} · up ${duration(data.seconds)} · ${plural(data.clients, "client")}`);

  const warnings = nodes.filter((node) => node.error).map((node) => node.error);
  if (data.degraded) warnings.push(`Some reads are forwarded without caching: ${data.degraded}`);
  if (data.mismatches > 0) warnings.push(`The cache has differed from Redis ${plural(data.mismatches, "time")}. See the log.`);
  fill("warnings", ...warnings.map((text) => element("p", "warning", text)));

  fill("upstream-note", data.topology + (data.roundTrips > 0 ? `, mean round trip ${millis(data.roundTripSeconds)}` : ""));
  fillTable("nodes", ["node", "", "connections", "lease"], nodes.map((node) => [
    keyName(node.address),
    element("span", node.up ? "badge good" : "badge bad", node.up ? "up" : "down"),
    whole(node.lines + node.privates + node.spares),
    node.leaseAgeSeconds > 0 ? millis(node.leaseAgeSeconds) : "–",
  ]), "Not reached yet.");
}

// rates returns the traffic per second between two samples.
function rates(from, to) {
  const [hits, shadowHits, misses, writes] = ["hits", "shadowHits", "misses", "writes"]
    .map((name) => (to[name] - from[name]) / (to.seconds - from.seconds) || 0);
  const reads = hits + shadowHits + misses;
  return { seconds: to.seconds, hits, shadowHits, misses, writes, reads, ratio: (hits + shadowHits) / reads };
}

function showCharts(data) {
  const samples = data.history;
  const last = samples.at(-1);
  const steps = samples.slice(1).map((sample, i) => rates(samples[i], sample));
  const recent = rates(samples.at(-1 - headlineSamples) ?? samples[0], last);
  const span = Math.max(60, last.seconds - samples[0].seconds);
  const ticks = [[0, `${Math.round(span)} s ago`], [1, "now"]];
  const line = (name, color, source, field, looks) => ({
    name, color, ...looks,
    points: source.map((item) => [1 - (last.seconds - item.seconds) / span, item[field]]),
  });
  const highest = (series) => Math.max(0, ...series.flatMap(({ points }) => points.map(([, y]) => y)));
  const draw = (id, chart) => {
    drawChart(byId(id), { ticks, ...chart });
    byId(id).append(element("div", "legend", ...chart.series.map(({ name, color }) => element("span", "", swatch(color), name))));
  };

  const shadowed = steps.some((step) => step.shadowHits > 0);
  fill("ratio-title", data.mode === "shadow" ? "Predicted hit ratio" : "Hit ratio");
  fill("ratio", percent(recent.ratio));
  fill("ratio-note", recent.reads > 0 ? "of cacheable reads" : "no cacheable reads just now");
  draw("ratio-chart", {
    title: "Hit ratio over time", top: 1, formatY: wholePercent,
    series: [line(shadowed ? "hit ratio, with shadow hits" : "hit ratio", "green", steps, "ratio", { area: true })],
  });

  const traffic = [
    line("hits", "green", steps, "hits", { area: true }),
    ...(shadowed ? [line("shadow hits", "purple", steps, "shadowHits")] : []),
    line("misses", "orange", steps, "misses"),
    line("writes", "blue", steps, "writes"),
  ];
  fill("traffic", short(recent.reads + recent.writes));
  fill("traffic-note", "cacheable reads and writes a second");
  draw("traffic-chart", { title: "Commands a second over time", top: roundUp(highest(traffic)), formatY: short, series: traffic });

  const memory = [line("used", "blue", samples, "usedMemory", { area: true })];
  if (data.maxMemory > 0) memory.push(line("maxmemory", "grey", samples, "maxMemory", { style: "dashed" }));
  fill("memory", bytes(data.usedMemory));
  fill("memory-note", `${data.maxMemory > 0 ? `of ${bytes(data.maxMemory)}` : "with no limit"}, ${plural(data.cachedKeys, "key")}`);
  draw("memory-chart", {
    title: "Memory over time", top: 2 ** Math.ceil(Math.log2(Math.max(highest(memory), 4096))), formatY: bytes, series: memory,
  });
}

function showAdvice({ advice, policy, maxMemory }) {
  fill("advice-note", advice.enabled ? `expected hit ratio by policy and size, from ${short(advice.reads)} reads` : "");
  fill("recommendation", advice.enabled ? advice.recommendation : "Advice is off. Turn it on with NEARSIDE CONFIG SET advice true.");
  fill("yaml", advice.yaml.trimEnd());
  byId("yaml").hidden = !advice.yaml;

  fillTable("prefixes", ["prefix", "reads", "hit ratio", "invalidations", "round trips saved", "bytes saved"],
    (advice.prefixes ?? []).map((p) => [
      keyName(p.prefix), short(p.reads), [percent(p.hits / p.reads), bar(p.hits / p.reads)],
      short(p.invalidations), short(p.hits), bytes(p.bytesSaved),
    ]), advice.enabled ? "No reads yet." : "Advice is off.");

  const sizes = advice.sizes ?? [];
  const curves = advice.curves ?? [];
  byId("curves").hidden = advice.reads === 0 || curves.length === 0 || sizes.length < 2;
  if (byId("curves").hidden) return;
  const at = (i) => i / (sizes.length - 1);
  // Policies that do alike share a line, and so a color.
  const color = (i) => curveColors[curves.findIndex((curve) => `${curve.hitRatios}` === `${curves[i].hitRatios}`) % curveColors.length];
  const series = curves.map((curve, i) => ({
    name: curve.policy, color: color(i), points: curve.hitRatios.map((ratio, j) => [at(j), ratio]),
    dots: curve.policy === policy, style: curve.policy === policy ? "bold" : "",
  }));
  drawChart(byId("curves-chart"), {
    title: "Expected hit ratio by policy and size", top: 1, formatY: wholePercent,
    ticks: sizes.map((size, i) => [at(i), bytes(size)]),
    mark: sizes.includes(maxMemory) ? at(sizes.indexOf(maxMemory)) : undefined,
    series: series.sort((a, b) => a.dots - b.dots), // the policy in force goes on top
  });
  fillTable("curves-table", ["policy", ...sizes.map(bytes)], curves.map((curve, i) => [
    [swatch(color(i)), curve.policy, element("span", "note", curve.policy === policy ? " (in force)" : "")],
    ...curve.hitRatios.map((ratio, j) => element(curve.policy === policy && sizes[j] === maxMemory ? "b" : "span", "", percent(ratio))),
  ]));
}

function showTables(data) {
  const hotKeys = data.hotKeys ?? [];
  fillTable("hot-keys", ["key", "recent reads"],
    hotKeys.map(({ name, count }) => [keyName(name), [short(count), bar(count / hotKeys[0].count)]]), "None yet.");
  fillTable("counters", [], data.counters.map(({ name, count }) => [name, whole(count)]));
  fillTable("uncached", [],
    data.uncached.filter(({ count }) => count > 0).map(({ name, count }) => [reasons[name] ?? name, whole(count)]), "None.");
  fillTable("settings", [], data.settings.map(({ name, value }) => [name, sizeSettings.includes(name) ? bytes(Number(value)) : value]));
  fillTable("rules", [], (data.rules ?? []).map(({ name, value }) => [keyName(name), value]), "None.");
}

async function refresh() {
  let data;
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(patienceMillis) });
    data = await response.json();
  } catch {
    setBadge("health", "no answer from the proxy", "bad");
  }
  document.querySelector("main").classList.toggle("stale", !data);
  if (data) for (const show of [showHealth, showCharts, showAdvice, showTables]) show(data);
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, pollMillis);
  }
}

poll();
