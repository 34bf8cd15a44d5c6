// Polls status.json and shows it.

import { showAdvice } from "./advice.js";
import { bar, byId, fill, fillTable, keyName } from "./dom.js";
import { bytes, short, whole } from "./format.js";
import { showHealth, showSilence } from "./health.js";
import { showCharts, showTraffic } from "./traffic.js";

const pollMillis = 1000;
const patienceMillis = 3000;
// Not the page's own URL: fetch refuses one that holds a login.
const dataURL = new URL("status.json", location.origin + location.pathname);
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
  tracking_budget: "over the budget for Redis's tracking table",
};

function showHotKeys(data) {
  const hotKeys = data.hotKeys ?? [];
  const noun = data.whyPatterns ? "key pattern" : "key";
  fill("hot-keys-title", `Hottest ${noun}s`);
  fill("why-patterns", `Key names are hidden on this page, since they can hold secrets such as session ids. ${data.whyPatterns}`);
  byId("why-patterns").hidden = !data.whyPatterns;
  fillTable("hot-keys", [noun, "recent reads"],
    hotKeys.map(({ name, count }) => [keyName(name), [short(count), bar(count / hotKeys[0].count)]]), "None yet.");
}

function showTables(data) {
  fillTable("counters", [], data.counters.map(({ name, count }) => [name, whole(count)]));
  fillTable("uncached", [],
    data.uncached.filter(({ count }) => count > 0).map(({ name, count }) => [reasons[name] ?? name, whole(count)]), "None.");
  fillTable("settings", [], data.settings.map(({ name, value }) => [name, sizeSettings.includes(name) ? bytes(Number(value)) : value]));
  fillTable("rules", [], (data.rules ?? []).map(({ name, value }) => [keyName(name), value]), "None.");
}

let latest; // the last answer, and when it came

async function refresh() {
  const response = await fetch(dataURL, { signal: AbortSignal.timeout(patienceMillis) }).catch(() => null);
  const data = response?.ok && (await response.json().catch(() => null));
  document.querySelector("main").classList.toggle("stale", !data);
  if (data) {
    latest = { data, time: Date.now() };
    for (const show of [showHealth, showTraffic, showCharts, showAdvice, showHotKeys, showTables]) show(data);
    return;
  }
  const age = latest && (Date.now() - latest.time) / 1000;
  showSilence(response?.status === 401 ? "The proxy wants its admin.token. Reload the page to log in." : "The proxy has stopped, or cannot be reached.", age);
  if (latest) showCharts(latest.data, age);
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, pollMillis);
  }
}

poll();
