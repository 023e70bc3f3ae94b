"use strict";

// The server filters, sorts and cuts the list, so the page holds at most this many rows.
const pageSize = 100;
const refreshMillis = 1000;
const patienceMillis = 10000;

const element = id => document.getElementById(id);
const number = new Intl.NumberFormat("en").format;

let offset = 0;
let timer;
let latest; // the AbortController of the newest request

// Everything from the server goes through here or into an attribute, so none of it is ever parsed as HTML. Text
// that has not changed is left alone, which keeps a selection.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// resize reuses the children that are there, which keeps a tooltip open.
function resize(parent, length, create) {
  while (parent.children.length > length) parent.lastElementChild.remove();
  while (parent.children.length < length) parent.append(create());
}

function duration(millis) {
  const seconds = Math.max(millis, 0) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

function lasted(generation, now) {
  return Math.max((generation.end ? Date.parse(generation.end) : now) - Date.parse(generation.start), 0);
}

function showTimeline(timeline, generations, now) {
  timeline.ariaLabel = generations.map(g => g.state).join(", ");
  resize(timeline, generations.length, () => document.createElement("i"));
  generations.forEach((g, i) => {
    const bar = timeline.children[i], millis = lasted(g, now), c = g.counts;
    bar.className = g.state;
    bar.style.flexGrow = Math.log2(2 + millis / 100); // a probe of milliseconds shows beside a week of calm
    bar.title = `Generation ${g.number}: ${g.state} (${g.reason}) for ${duration(millis)}\n` +
      `successes ${number(c.successes)}, failures ${number(c.failures)}, ` +
      `ignored ${number(c.ignored)}, refused ${number(c.rejected)}`;
  });
}

function showBreaker(row, breaker, now) {
  const [name, state, ...figures] = row.cells;
  const [badge, remarks] = state.children;
  const totals = breaker.totals;
  setText(name, breaker.name);
  badge.className = `badge ${breaker.state}`;
  setText(badge, breaker.state);
  setText(remarks, [breaker.forced && "forced", breaker.dryRun && "dry run"].filter(Boolean).join(", "));
  [
    duration(lasted(breaker.generations.at(-1), now)),
    breaker.retryAt ? `in ${duration(Date.parse(breaker.retryAt) - now)}` : "–",
    ...[totals.successes, totals.failures, totals.ignored, totals.rejected, breaker.inFlight, breaker.trips].map(number),
  ].forEach((text, i) => setText(figures[i], text));
  showTimeline(row.querySelector(".timeline"), breaker.generations, now);
}

function show(report) {
  const now = Date.parse(report.time); // the server's clock, as in every other time here
  const rows = element("rows"), last = offset + report.breakers.length;
  for (const [state, n] of Object.entries(report.states)) setText(element(state), number(n));
  document.title = `${report.states.open ? `${number(report.states.open)} open · ` : ""}Circuit breakers`;
  setText(element("updated"), `Updated ${new Date(now).toLocaleTimeString()}`);
  setText(element("range"), report.matched ? `${number(offset + 1)}–${number(last)} of ${number(report.matched)}`
    : report.total ? "No name matches" : "No breakers yet");
  element("previous").disabled = offset === 0;
  element("next").disabled = last >= report.matched;
  resize(rows, report.breakers.length, () => element("row").content.firstElementChild.cloneNode(true));
  report.breakers.forEach((breaker, i) => showBreaker(rows.children[i], breaker, now));
}

// jsonURL keeps the page's own query, which whatever guards the page may need.
function jsonURL(parameters) {
  const url = new URL(location.href);
  url.username = url.password = ""; // fetch refuses them, and the browser remembers them
  for (const [name, value] of Object.entries({format: "json", ...parameters})) url.searchParams.set(name, value);
  return url;
}

async function refresh() {
  clearTimeout(timer);
  latest?.abort();
  const request = latest = new AbortController();
  const giveUp = setTimeout(() => request.abort(new Error("no answer")), patienceMillis);
  try {
    const url = jsonURL({q: element("filter").value, offset, limit: pageSize});
    const response = await fetch(url, {signal: request.signal});
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const report = await response.json();
    if (request !== latest) return;
    if (offset > 0 && offset >= report.matched) { // the list has shrunk
      return turnTo(Math.floor((report.matched - 1) / pageSize) * pageSize);
    }
    show(report);
    element("problem").hidden = true;
  } catch (error) {
    if (request !== latest) return;
    setText(element("problem"), `Could not refresh (${error.message}). What is shown may be out of date.`);
    element("problem").hidden = false;
  } finally {
    clearTimeout(giveUp);
  }
  timer = setTimeout(refreshIfWatched, refreshMillis);
}

function refreshIfWatched() {
  if (!element("pause").checked && !document.hidden) refresh();
}

function turnTo(first) {
  offset = Math.max(first, 0);
  refresh();
}

element("filter").value = new URLSearchParams(location.search).get("q") ?? "";
element("json").href = jsonURL({});
element("filter").addEventListener("input", () => turnTo(0));
element("previous").addEventListener("click", () => turnTo(offset - pageSize));
element("next").addEventListener("click", () => turnTo(offset + pageSize));
element("pause").addEventListener("change", refreshIfWatched);
document.addEventListener("visibilitychange", refreshIfWatched);
refresh();
