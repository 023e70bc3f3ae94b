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
  "probe-failed": "A probe failed",
  "manual": "Tripped manually",
  "health-check": "A health check failed",
  "forced": "Forced open",
  "remote": "Opened by another process",
};

// What the badges say of so many breakers with each concern, the most urgent first.
const concerns = {
  "outage": n => count(n, "outage"),
  "failing": n => `${number(n)} failing`,
  "refusing": n => `${number(n)} refusing`,
  "forced": n => `${number(n)} forced`,
  "dry-run": n => `${number(n)} would refuse`,
  "recovered": n => `${number(n)} recovered`,
};

const presentOutage = breaker => breaker.outages.find(outage => !outage.ended);
const began = outage => Date.parse(outage.began);
const wellSince = outage => outage.ended ?? outage.recovered;
const ended = (outage, now) => wellSince(outage) ? Date.parse(wellSince(outage)) : now;
const lasted = (outage, now) => duration(ended(outage, now) - began(outage));

// A dry run refuses nothing, unless it is forced open.
const onlyWould = breaker => breaker.dryRun && !(breaker.forced && breaker.state === "open");
const refused = breaker => onlyWould(breaker) ? "would have been refused" : "refused";
const isLimited = breaker => breaker.state === "closed" && breaker.limit > 0;
const isWatched = breaker => breaker.concern !== "outage" && presentOutage(breaker)?.recovered;

function remarks(breaker) {
  const limited = onlyWould(breaker) ? "would be limited" : "limited";
  return [breaker.forced && "forced", breaker.dryRun && "dry run", isLimited(breaker) && limited].filter(Boolean).join(", ");
}

function since(breaker, now) {
  const last = breaker.outages.at(-1);
  if (!last) return "No outage";
  if (last.ended) return `${onlyWould(breaker) ? "Would have ended" : "Last ended"} ${moment(ended(last, now), now)}`;
  if (isWatched(breaker)) return `Recovered ${moment(ended(last, now), now)}`;
  return `${onlyWould(breaker) ? "Would have begun" : "Since"} ${moment(began(last), now)}`;
}

// causes tells the first finding of an outage and, if that differs, the latest.
function causes(outage, tell) {
  const first = tell(outage), latest = tell(outage.latest);
  return latest === first ? first : `${first}\nLatest: ${latest.charAt(0).toLowerCase()}${latest.slice(1)}`;
}

const ruleOf = finding => rules[finding.rule] ?? finding.rule;
const evidenceOf = finding => finding.rule !== "probe-failed" && finding.evidence; // a probe's adds nothing to its rule
const ruleWithEvidence = finding => [ruleOf(finding), evidenceOf(finding)].filter(Boolean).join(": ");

// evidence dates the first sentence, whose figures are as old as the outage.
function evidence(outage, now) {
  const latest = evidenceOf(outage.latest), sentences = [];
  if (outage.evidence) sentences.push(`At ${moment(began(outage), now)}: ${outage.evidence}.`);
  if (latest && latest !== outage.evidence) sentences.push(`Latest: ${latest}.`);
  return sentences.join(" ");
}

function passing(breaker) {
  if (breaker.state === "closed") return "";
  const calls = breaker.state === "open" ? "No call" : "Only a probe";
  return `${calls} ${onlyWould(breaker) ? "would get" : "gets"} through`;
}

const manyCalls = 20; // a share of fewer is mostly chance
const recentCalls = ({recent}) => recent.successes + recent.failures + recent.rejected;

// percent never rounds to none or all.
function percent(part, whole) {
  const rounded = Math.round(100 * part / whole);
  if (rounded === 0) return "<1%";
  return rounded === 100 && part < whole ? ">99%" : `${rounded}%`;
}

function shares(breaker) {
  const {successes, failures, rejected} = breaker.recent, calls = recentCalls(breaker);
  function share(n) {
    // Just after a trip, the successes from before it would make the shares look small.
    if (breaker.state !== "closed" && successes > 0) return number(n);
    return calls < manyCalls ? `${n} of ${calls}` : percent(n, calls);
  }
  return [rejected && `${share(rejected)} ${refused(breaker)}`, failures && `${share(failures)} failed`].filter(Boolean).join("\n");
}

function whatNext(breaker, now) {
  if (breaker.forced) return `Stays ${breaker.state} until it is reset`;
  if (breaker.retryAt) return `Probe in ${duration(Date.parse(breaker.retryAt) - now)}`;
  if (breaker.state === "half-open") {
    const c = breaker.generations.at(-1).counts, running = c.requests - c.successes - c.failures - c.ignored;
    return running ? `${count(running, "probe")} running; closes on success` : "The next call is a probe";
  }
  if (isLimited(breaker)) {
    return `${onlyWould(breaker) ? "Would be limited" : "Limited"} to ${count(breaker.limit, "call")} at a time, until the upstream keeps up`;
  }
  if (breaker.whyClosed) return `Stays closed because ${breaker.whyClosed}`;
  return isWatched(breaker) ? "Being watched for a minute, as it has relapsed before" : "";
}

const figure = new Intl.NumberFormat("en", {maximumSignificantDigits: 2}).format;

function usual({usual: {rate, latency}}) {
  if (!rate) return "Too little is known to say what is usual.";
  const takes = latency < 1 ? `${figure(latency * second)}\u00a0ms` : `${figure(latency)}\u00a0s`;
  return `Usually ${figure(rate)} calls succeed a second, and one takes ${takes}.`;
}

function totals(breaker) {
  const t = breaker.totals;
  return `Since it was made: ${number(t.successes)} succeeded, ${number(t.failures)} failed, ${number(t.ignored)} ignored, ` +
    `${number(t.rejected)} ${refused(breaker)}, ${count(breaker.trips, "trip")}. In flight now: ${number(breaker.inFlight)}.`;
}
