// The list of sessions, and a session's page.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { ago, count, empty, facts, heading, link, number, short, table, text } from "./parts.js";

// scopeOf returns the scopes of a session's hooks, or without any the session's own.
const scopeOf = ({ scope, hook_scopes: hooks }) =>
  (hooks?.length ? `hooks: ${hooks.map((own) => own || scope).join(" | ")}` : scope);

function sessionList({ sessions: { sessions, next_page_token: next } }, params) {
  const columns = [["Session"], ["Waiting, at most", "figure"], ["Last told", "figure"], ["Persona"], ["Scope"], ["Home"]];
  const rows = sessions.map((s) => ({
    key: s.id,
    cells: [
      h("a.strong", { href: link("/session", { id: s.id }) }, text(s.id)), number(s.waiting), s.last_told_time ? ago(s.last_told_time) : "never",
      text(s.settings.persona) || "–", h("code", {}, scopeOf(s.settings)), s.home,
    ],
  }));
  return h("section.narrow", { id: "sessions" },
    h("h1", {}, "Sessions"),
    h("div.panel", {}, rows.length > 0
      ? table("Sessions", columns, rows)
      : empty("No sessions yet", "A session appears when an agent first asks what is new. Connect one:", "sledctl setup")),
    h("nav.row", { "aria-label": "More sessions" },
      params.page && h("a", { href: link("/sessions") }, "First page"),
      next && h("a.end", { href: link("/sessions", { page: next }) }, "Next page")));
}

const lines = (label, list) =>
  h("ol.lines", { tabindex: 0, "aria-label": label }, list.map((line) => {
    const [, time, rest] = line.match(/^(\d{4}-\S+ )?(.*)$/s);
    return h("li", {}, time && h("span.quiet", {}, time), rest);
  }));

function told({ last_told_lines: list, last_told_time: time }) {
  const nothing = time
    ? empty("Not on this node yet", "The events that it was told are still on their way here.")
    : empty("Nothing yet", "It is told what is waiting when it next asks for context.");
  return h("section", { id: "told" }, heading("Last told", time && ago(time)), h("div.panel", {}, list.length > 0 ? lines("Last told", list) : nothing));
}

function waiting({ waiting_lines: list, remaining }) {
  const nothing = remaining > 0
    ? empty("Held back", "Its events wait until this node has caught up with the others.")
    : empty("Up to date", "New events in its scope wait here until its next turn.");
  return h("section", { id: "waiting" },
    heading("Waiting", list.length > 0 && count(list.length, "event") + (remaining > 0 ? `, and up to ${number(remaining)} more` : "")),
    h("div.panel", {}, list.length > 0 ? lines("Waiting", list) : nothing));
}

const causes = {
  expired: "Cache expired", prefix_changed: "Prefix changed", provider: "Missed by the provider", unknown: "Cause unknown", never_cached: "Never cached",
};

const titleOf = ({ cause, difference }) => (causes[cause] ?? cause) + (cause === "prefix_changed" ? ` at ${difference}` : "");

// historyOf returns the requests, the misses among them and the compactions, oldest first. A miss
// includes the later requests that went on missing. If its warning is too old to be among the
// entries, the first of those describes it.
function historyOf(entries) {
  const history = { requests: [], misses: [], compactions: [] };
  const byWarning = new Map();
  for (const entry of entries.toReversed()) {
    const index = history.requests.length;
    if (entry.compaction) {
      history.compactions.push({ index, time: entry.time, ...entry.compaction });
    } else if (entry.report && !entry.report.skipped) {
      const request = { index, time: entry.time, model: entry.model, ...entry.report };
      history.requests.push(request);
      const earlier = request.ongoing && byWarning.get(request.warned_at);
      const warning = request.warnings[0] ?? request.ongoing;
      if (earlier) {
        earlier.wasted_tokens += request.wasted_tokens;
        earlier.requests++;
      } else if (warning) {
        history.misses.push({ ...request, title: titleOf(warning), message: warning.message, requests: 1 });
        byWarning.set(request.warned_at, history.misses.at(-1));
      }
    }
  }
  return history;
}

function cache(history, partial) {
  const { requests } = history;
  if (requests.length === 0) {
    return h("section", { id: "cache" }, heading("Prompt cache"), h("div.panel", {},
      empty("No usage reported", "Report each response's usage, and cache reads, writes and collapses are charted here.", "sledctl usage SESSION response.json --format anthropic --model MODEL")));
  }
  const sum = (field) => requests.reduce((total, r) => total + r[field], 0);
  const total = sum("read_tokens") + sum("written_tokens") + sum("uncached_tokens");
  const counted = requests.reduce((left, r) => left - (r.cache_unknown ? r.uncached_tokens : 0), total);
  const fields = { Read: "read_tokens", Written: "written_tokens", Uncached: "uncached_tokens", Wasted: "wasted_tokens" };
  return h("section", { id: "cache" },
    heading("Prompt cache", `${partial ? "latest " : ""}${count(requests.length, "request")}`),
    h("div.panel.cache", {},
      facts("totals", [
        ["Read from the cache", counted > 0 ? `${Math.floor((100 * sum("read_tokens")) / counted)}%` : "not reported"], ["Prompt tokens", short(total)],
        ["Written to the cache", short(sum("written_tokens"))], ["Wasted by collapses", short(sum("wasted_tokens"))],
      ]),
      chart(history),
      h("details", {}, h("summary", {}, "Show as a table"),
        table("Requests", [["Request"], ["Model"], ...Object.keys(fields).map((title) => [title, "figure"]), ["When", "figure"]],
          requests.map((r) => ({ cells: [number(r.request_number), text(r.model), ...Object.values(fields).map((field) => number(r[field])), ago(r.time)] })).reverse()))));
}

const misses = (list) =>
  h("section", { id: "collapses" }, heading("Collapses", list.length > 0 && number(list.length)), h("div.panel", {}, list.length === 0
    ? empty("None", "A request that misses the cache is listed here, with its cause.")
    : h("ol.entries", {}, list.map((m, i) =>
      h("li", {},
        h("div.row", {}, h("span.badge", {}, String(i + 1)), h("strong", {}, m.title),
          m.wasted_tokens > 0 && h("span.quiet", {}, `${short(m.wasted_tokens)} tokens wasted in ${count(m.requests, "request")}`), h("span.end.quiet", {}, ago(m.time))),
        h("p.quiet.sentence", {}, m.message))).reverse())));

const compactions = (list) =>
  h("section", { id: "compactions" }, heading("Compactions", list.length > 0 && number(list.length)), h("div.panel", {}, list.length === 0
    ? empty("None", "When the conversation nears its window, its older messages are summarised.")
    : h("ol.entries", {}, list.map((c) =>
      h("li", { "data-key": c.through },
        h("div.row", {}, h("strong", {}, `Messages 1 to ${number(c.through)}`), text(c.summarizer, ".tag"), h("span.end.quiet", {}, ago(c.time))),
        h("details", {}, h("summary", {}, "Summary"), h("pre", {}, c.summary)))).reverse())));

function sessionDetail({ session: state, usage }, params) {
  const title = h("h1", {}, h("a.quiet", { href: link("/sessions") }, "Sessions"), h("span.quiet", {}, " / "), text(params.id));
  if (!state) {
    return h("div.narrow", {}, title, h("div.panel", {}, empty("No such session", "It was deleted, or has not asked for context yet. It will appear here when it does.")));
  }
  const { settings, home } = state.session;
  const history = historyOf(usage.entries);
  return h("div.narrow", { id: "session" }, title,
    facts("facts", [
      ["Scope", h("code", {}, scopeOf(settings))], ["Persona", text(settings.persona) || "none"], ["Home", home],
      ["Its own events", settings.include_own_events ? "told" : "not told"],
    ]),
    h("div.pair", {}, told(state.session), waiting(state)),
    cache(history, usage.next_page_token !== ""),
    h("div.pair", {}, misses(history.misses), compactions(history.compactions)));
}

export const sessionsPage = {
  tab: "sessions",
  title: () => "Sessions",
  query: (params) => ({ view: "sessions", page: params.page ?? "" }),
  draw: sessionList,
};

export const sessionPage = {
  tab: "sessions",
  title: (params) => params.id ?? "Session",
  query: (params) => ({ view: "session", id: params.id ?? "" }),
  draw: sessionDetail,
};
