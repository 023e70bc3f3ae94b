// Asks the server for reports, and keeps what the reader has chosen in the URL.

const pageSize = 100; // the server filters, sorts and cuts the list
const refreshEvery = second, warnAfter = 3 * second, giveUpAfter = 10 * second;
const signInHint = "If you need to sign in again, reload the page";

let offset = 0;
let only = ""; // the state or the concern whose badge is pressed
let timer;
let latest; // the AbortController of the newest request

// withQuery changes some parameters of url, and drops those that are empty. It keeps the others, which whatever guards
// the page may need.
function withQuery(url, parameters) {
  url = new URL(url);
  for (const [name, value] of Object.entries(parameters)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

function jsonURL(parameters) {
  const url = withQuery(location.href, {format: "json", q: element("filter").value, only, ...parameters});
  url.username = url.password = ""; // fetch refuses them, and the browser remembers them
  return url;
}

// fetchReport throws an Error whose message is for the reader.
async function fetchReport(signal) {
  const url = jsonURL({sort: "concern", offset, limit: pageSize});
  const response = await fetch(url, {signal}).catch(() => {
    throw new Error(`the server cannot be reached. ${signInHint}`); // a redirect to another site fails in the same way
  });
  if ([401, 403].includes(response.status)) throw new Error(`HTTP ${response.status}. ${signInHint}`);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const report = await response.json().catch(() => null);
  if (!report?.concerns) throw new Error(`the server answered with something else. ${signInHint}`);
  return report;
}

async function refresh() {
  clearTimeout(timer);
  latest?.abort();
  const request = latest = new AbortController(), silence = "the server does not answer";
  const deadlines = [setTimeout(() => showProblem(silence), warnAfter), setTimeout(() => request.abort(), giveUpAfter)];
  try {
    const report = await fetchReport(request.signal);
    if (request !== latest) return;
    if (offset > 0 && offset >= report.matched) { // the list has shrunk
      return turnTo(Math.floor((report.matched - 1) / pageSize) * pageSize);
    }
    show(report, {offset, only});
    element("json").href = jsonURL({offset: 0});
  } catch (error) {
    if (request !== latest) return;
    showProblem(request.signal.aborted ? silence : error.message);
  } finally {
    deadlines.forEach(clearTimeout);
  }
  timer = setTimeout(refreshIfWatched, refreshEvery);
}

function refreshIfWatched() {
  if (!element("pause").checked && !document.hidden) refresh();
}

// turnTo lists the breakers from first on. With "pushState", Back returns to what is shown now.
function turnTo(first, method = "replaceState") {
  offset = Math.max(first, 0);
  refresh();
  history[method](null, "", withQuery(document.URL, {q: element("filter").value, span: element("span").value, only, offset}));
}

function turnPage(button, by) {
  if (button.ariaDisabled === "true") return;
  turnTo(offset + by * pageSize, "pushState");
}

function pressBadge(badge) {
  if (!badge) return;
  only = badge.value === only ? "" : badge.value;
  turnTo(0, "pushState");
}

// followURL shows what the URL asks for. The server has checked its values.
function followURL() {
  const chosen = new URLSearchParams(location.search);
  element("span").value = spans.find(span => span.id === chosen.get("span"))?.id ?? "";
  element("filter").value = chosen.get("q") ?? "";
  only = (chosen.get("only") ?? "").trim().toLowerCase();
  offset = Number(chosen.get("offset"));
  refresh();
}

element("span").append(...spans.map(({id, label}) => new Option(`Last ${label}`, id)));
setText(element("zone"), Intl.DateTimeFormat().resolvedOptions().timeZone);

element("summary").addEventListener("click", event => pressBadge(event.target.closest("button")));
element("filter").addEventListener("input", () => turnTo(0));
element("span").addEventListener("change", () => turnTo(offset));
element("previous").addEventListener("click", event => turnPage(event.target, -1));
element("next").addEventListener("click", event => turnPage(event.target, 1));
element("pause").addEventListener("change", refreshIfWatched);
document.addEventListener("visibilitychange", refreshIfWatched);
window.addEventListener("popstate", followURL);
followURL();
