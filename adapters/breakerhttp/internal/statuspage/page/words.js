// What the page says about a breaker of the JSON. Times are in milliseconds, and now is the server's clock.

const second = 1000, minute = 60 * second, hour = 60 * minute, day = 24 * hour;

const number = new Intl.NumberFormat("en").format;
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

const timeOfDay = new Intl.DateTimeFormat("en-GB", {timeStyle: "medium"}).format;
const dayOfYear = new Intl.DateTimeFormat("en-GB", {day: "numeric", month: "short"}).format;

// moment gives the date too, unless it is today's.
function moment(time, now) {
  const today = new Date(time).toDateString() === new Date(now).toDateString();
  return today ? timeOfDay(time) : `${dayOfYear(time)} ${timeOfDay(time)}`;
}

function duration(millis) {
  const units = [[day, "d"], [hour, "h"], [minute, "min"], [second, "s"]];
  if (millis < 10 * second) return `${(Math.max(millis, 0) / second).toFixed(1)}\u00a0s`;
  const largest = units.findIndex(([size]) => millis >= size);
  return units.slice(largest, largest + 2).map(([size, unit]) => {
    const n = Math.floor(millis / size);
    millis %= size;
    return n ? `${n}\u00a0${unit}` : "";
  }).join("\u00a0").trim();
}

const rules = {
  "failures": "Calls stopped succeeding",
  "silence": "Calls went unanswered",
  "overload": "Calls were queueing",
  "consecutive-failures": "Too many failures in a row",
  "failure-rate": "The failure rate was too high",
  "ready-to-trip": "The ReadyToTrip rule was met",
  "manual": "Tripped manually",
  "health-check": "A health check failed",
  "forced": "Forced open",
  "remote": "Opened by another process",
};

const why = outage => rules[outage.rule] ?? outage.rule;
const began = outage => Date.parse(outage.began);
const ended = (outage, now) => outage.ended ? Date.parse(outage.ended) : now;
const lasted = (outage, now) => duration(ended(outage, now) - began(outage));
const presentOutage = breaker => breaker.outages.find(outage => !outage.ended);

function since(breaker, now) {
  const last = breaker.outages.at(-1);
  if (!last) return "No outage";
  return last.ended ? `Last ended ${moment(ended(last), now)}` : `Since ${moment(began(last), now)}`;
}

function failureRate(breaker) {
  const percent = Math.round(breaker.recentFailureRate * 100);
  return percent ? `${percent}% failing` : "";
}

function refusals(breaker) {
  const outage = presentOutage(breaker);
  if (!outage) return "";
  return `${number(outage.refused)} ${breaker.dryRun && !breaker.forced ? "would have been refused" : "refused"}`;
}

function whatNext(breaker, now) {
  if (breaker.forced) return `Stays ${breaker.state} until it is reset`;
  if (breaker.retryAt) return `Probe in ${duration(Date.parse(breaker.retryAt) - now)}`;
  if (breaker.state === "half-open") {
    const c = breaker.generations.at(-1).counts, running = c.requests - c.successes - c.failures - c.ignored;
    return running ? `${count(running, "probe")} running; closes on success` : "The next call is a probe";
  }
  if (breaker.limit) return `Limited to ${count(breaker.limit, "call")} at a time, until the upstream keeps up`;
  return presentOutage(breaker) ? "The outage ends after a minute without trouble" : "";
}

function totals(breaker) {
  const t = breaker.totals;
  return `Since it was made: ${number(t.successes)} succeeded, ${number(t.failures)} failed, ${number(t.ignored)} ignored, ` +
    `${number(t.rejected)} refused, ${count(breaker.trips, "trip")}. In flight now: ${number(breaker.inFlight)}.`;
}
