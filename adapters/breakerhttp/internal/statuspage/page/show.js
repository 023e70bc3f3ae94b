// Draws a report. Elements are reused from one refresh to the next, which keeps focus, a selection and open details.

const element = id => document.getElementById(id);
const copyOf = id => element(id).content.firstElementChild.cloneNode(true);

// The spans of the timeline, each with the distance between the labels of its axis.
const spans = [
  {id: "5m", label: "5 minutes", length: 5 * minute, step: 2 * minute},
  {id: "15m", label: "15 minutes", length: 15 * minute, step: 5 * minute},
  {id: "1h", label: "hour", length: hour, step: 20 * minute},
  {id: "6h", label: "6 hours", length: 6 * hour, step: 2 * hour},
  {id: "24h", label: "24 hours", length: day, step: 8 * hour},
  {id: "7d", label: "7 days", length: 7 * day, step: 2 * day},
  {id: "30d", label: "30 days", length: 30 * day, step: 10 * day},
];

let rows = new Map(); // the tbody of each breaker that is listed

// Everything from the server goes through here or into an attribute, so none of it is ever parsed as HTML.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// showEach gives parent one child for each item.
function showEach(parent, tag, items, showOne) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(document.createElement(tag));
  items.forEach((item, i) => showOne(parent.children[i], item));
}

function showNewestFirst(table, lines) {
  table.hidden = lines.length === 0;
  showEach(table.tBodies[0], "tr", lines.reverse(), (tr, cells) => showEach(tr, "td", cells, setText));
}

// chooseSpan returns the span that was selected, or else the shortest that holds the last day's outages.
function chooseSpan(breakers, now) {
  const recent = breakers.flatMap(b => b.outages).filter(outage => ended(outage, now) > now - day);
  const needed = Math.min(now - Math.min(now, ...recent.map(began)), day);
  return spans.find(span => span.id === element("span").value) ?? spans.find(span => span.length >= needed);
}

function showAxis(span, now) {
  const local = now - new Date(now).getTimezoneOffset() * minute, margin = span.length / 25, ages = [];
  for (let age = local % span.step; age < span.length - margin; age += span.step) ages.unshift(age);
  showEach(element("axis"), "span", ages, (label, age) => {
    setText(label, span.step < day ? timeOfDay(now - age).slice(0, 5) : dayOfYear(now - age));
    label.style.left = `${100 - 100 * age / span.length}%`;
  });
}

function showTimeline(timeline, breaker, span, now) {
  const width = millis => `${100 * millis / span.length}%`, kind = onlyWould(breaker) ? "dry-run" : "outage";
  showEach(timeline, "i", breaker.outages.filter(outage => ended(outage, now) > now - span.length), (bar, outage) => {
    bar.className = `${outage.rule === "forced" ? "forced" : kind} ${wellSince(outage) ? "ended" : ""}`;
    bar.style.right = width(now - ended(outage, now));
    bar.style.width = width(Math.min(ended(outage, now) - began(outage), span.length));
  });
}

function showDetails(details, breaker, now) {
  setText(details.querySelector(".usual"), usual(breaker));
  setText(details.querySelector(".totals"), totals(breaker));
  for (const heading of details.querySelectorAll(".refusals")) setText(heading, onlyWould(breaker) ? "Would have refused" : "Refused");
  showNewestFirst(details.querySelector(".outages"), breaker.outages.map(o => [
    `${moment(began(o), now)} to ${wellSince(o) ? moment(ended(o, now), now) : "now"} (${lasted(o, now)})`,
    causes(o, ruleWithEvidence), ...[o.refused, o.probes, o.trips].map(number),
  ]));
  showNewestFirst(details.querySelector(".generations"), breaker.generations.map(({start, state, reason, counts: c}) => [
    moment(Date.parse(start), now), `${state} (${reason})`, ...[c.successes, c.failures, c.ignored, c.rejected].map(number),
  ]));
}

function showBreaker(row, breaker, span, now) {
  const part = name => row.querySelector(`.${name}`), outage = !isWatched(breaker) && presentOutage(breaker);
  row.className = breaker.concern ? `breaker concern ${breaker.concern}` : "breaker";
  part("state").className = `state badge ${breaker.state}`;
  part("shares").classList.toggle("many", recentCalls(breaker) >= manyCalls);
  for (const [name, text] of Object.entries({
    name: breaker.name,
    state: breaker.state,
    remarks: remarks(breaker),
    since: since(breaker, now),
    lasted: outage ? `(${lasted(outage, now)})` : "",
    why: outage ? causes(outage, ruleOf) : "",
    evidence: outage ? evidence(outage, now) : "",
    passing: passing(breaker),
    shares: shares(breaker),
    next: whatNext(breaker, now),
  })) setText(part(name), text);
  showTimeline(part("timeline"), breaker, span, now);

  const button = row.querySelector("button");
  button.ariaLabel = `Details of ${breaker.name}: ${count(breaker.outages.length, "outage")}`;
  button.onclick = () => {
    button.ariaExpanded = !part("details");
    if (part("details")) part("details").remove();
    else showDetails(row.appendChild(copyOf("details")), breaker, now);
  };
  if (part("details")) showDetails(part("details"), breaker, now);
}

function showBreakers(breakers, now) {
  const table = element("breakers"), focused = document.activeElement, span = chooseSpan(breakers, now), before = rows;
  rows = new Map();
  for (const breaker of breakers) {
    let key = breaker.name;
    while (rows.has(key)) key += "\n"; // two breakers may share a name, and no name in the JSON has a line end
    rows.set(key, before.get(key) ?? copyOf("breaker"));
    showBreaker(rows.get(key), breaker, span, now);
  }
  before.forEach((row, key) => rows.has(key) || row.remove());
  [...rows.values()].forEach((row, i) => table.tBodies[i] === row || table.insertBefore(row, table.tBodies[i] ?? null));
  if (focused !== document.activeElement) focused.focus({preventScroll: true}); // its row has moved
  showAxis(span, now);
}

// showBadges draws the buttons that filter the list. Those of the concerns are hidden while they have nothing to show.
function showBadges(report, only) {
  function showBadge(button, kind, text) {
    setText(button, text);
    button.value = kind;
    button.className = `badge ${kind}`;
    button.ariaPressed = kind === only;
  }
  showEach(element("concerns"), "button", Object.keys(concerns), (button, kind) => {
    showBadge(button, kind, concerns[kind](report.concerns[kind]));
    button.hidden = report.concerns[kind] === 0 && kind !== only && button !== document.activeElement;
  });
  showEach(element("states"), "button", ["open", "half-open", "closed"], (button, kind) => {
    showBadge(button, kind, `${number(report.states[kind])} ${kind}`);
  });
}

function showPager(report, offset) {
  const last = offset + report.breakers.length, none = report.total ? "No breaker matches" : "No breakers yet";
  setText(element("range"), report.matched ? `${number(offset + 1)}–${number(last)} of ${number(report.matched)}` : none);
  element("previous").ariaDisabled = offset === 0; // a button that is disabled would lose the focus
  element("next").ariaDisabled = last >= report.matched;
  element("previous").hidden = element("next").hidden = report.breakers.length === report.matched;
}

function show(report, {offset, only}) {
  const now = Date.parse(report.time);
  const verdict = Object.keys(concerns).filter(kind => report.concerns[kind]).map(kind => concerns[kind](report.concerns[kind])).join(", ");
  document.title = `${verdict && `${verdict} · `}Circuit breakers`;
  element("no-outage").hidden = verdict !== "";
  setText(element("updated"), `Updated ${timeOfDay(now)}`);
  showBadges(report, only);
  showPager(report, offset);
  showBreakers(report.breakers, now);
  element("report").hidden = false;
  element("problem").hidden = true;
}

function showProblem(cause) {
  const stale = element("report").hidden ? "" : " What is shown is out of date.";
  document.title = "Not updating · Circuit breakers";
  setText(element("problem"), `Cannot get the status: ${cause}.${stale}`);
  element("problem").hidden = false;
}
