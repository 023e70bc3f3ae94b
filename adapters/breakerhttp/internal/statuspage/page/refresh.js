// Asks the server for reports, and keeps what the reader has chosen in the URL.

const pageSize = 100; // the server filters, sorts and cuts the list
const refreshEvery = second, warnAfter = 3 * second, giveUpAfter = 10 * second;
const signInHint = "If you need to sign in again, reload the page";

let offset = 0;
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
  const url = withQuery(location.href, {format: "json", q: element("filter").value, ...parameters});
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
    show(report, offset);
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

function turnTo(first) {
  offset = Math.max(first, 0);
  refresh();
  history.replaceState(null, "", withQuery(document.URL, {q: element("filter").value, span: element("span").value, offset}));
}

function turnPage(by) {
  turnTo(offset + by * pageSize);
  scrollTo(0, 0);
}

const chosen = new URLSearchParams(location.search);
element("span").append(...spans.map(({id, label}) => new Option(`Last ${label}`, id, false, id === chosen.get("span"))));
element("filter").value = chosen.get("q") ?? "";
offset = Number(chosen.get("offset")); // the server has checked it
setText(element("zone"), Intl.DateTimeFormat().resolvedOptions().timeZone);

element("filter").addEventListener("input", () => turnTo(0));
element("span").addEventListener("change", () => turnTo(offset));
element("previous").addEventListener("click", () => turnPage(-1));
element("next").addEventListener("click", () => turnPage(1));
element("pause").addEventListener("change", refreshIfWatched);
document.addEventListener("visibilitychange", refreshIfWatched);
refresh();
