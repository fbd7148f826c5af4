// The fleet's page: what needs attention, its sleds, the board of stories, and the event stream.

import { attention } from "./attention.js";
import { h } from "./dom.js";
import { eventRow, gaps, printedName, storyHref, tone } from "./events.js";
import { ago, count, empty, heading, link, number, text } from "./parts.js";

// The filter's fields. The first four are the clauses of a scope.
const clauses = ["sleds", "project", "story", "label"];
export const filters = [...clauses, "search", "stage", "age"];

const used = (params, names = filters) => names.filter((name) => params[name]?.trim());

// A field holds values as a scope does, except that a semicolon is plain.
const scopeOf = (params) =>
  used(params, clauses).map((name) => `${name}:${params[name].replace(/\\.|;/gs, (found) => (found === ";" ? "\\;" : found))}`).join(";");

// A token that is limited to some sleds is told no lags, so for it none is no news.
function sledCard(sled, limited, params) {
  const state = sled.state.replace("SLED_STATE_", "").toLowerCase();
  const [lag, ahead] = [Number(sled.lag), Number(sled.ahead)];
  const sync = [lag > 0 && `${number(lag)} behind`, ahead > 0 && `${number(ahead)} ahead`].filter(Boolean).join(", ");
  const chosen = params.sleds === sled.name;
  return h("li", { "data-key": sled.name },
    h("a.sled.panel", { href: link("/", { ...params, sleds: chosen ? "" : sled.name }), "aria-current": chosen && "true", title: [sled.outbound_only ? "outbound-only" : sled.peer_address, sled.version].join(" ") },
      h("div.row", {}, h("strong.cut", {}, sled.name), sled.role === "ROLE_GATEWAY" && h("span.tag", {}, "gateway"),
        h(`span.state.${state}.end`, {}, state)),
      h("div.row.quiet", {},
        h("span", {}, count(sled.events, "event")),
        sync ? h("span.end.lag", {}, sync) : h("span.end", {}, sled.local ? "this node" : state === "up" && !limited && "in sync")),
      ["down", "away"].includes(state) && !sled.local && h("p.quiet", {}, sled.last_contact_time ? ["Last heard ", ago(sled.last_contact_time)] : "Not heard from yet"),
      sled.notices.map((notice) => h("p.trouble", { title: notice }, notice))));
}

function sleds({ sleds, limited }, params) {
  const members = sleds.filter((sled) => sled.state !== "SLED_STATE_RETIRED");
  const up = members.filter((sled) => sled.state === "SLED_STATE_UP");
  const away = members.filter((sled) => sled.state === "SLED_STATE_AWAY");
  return h("section", { id: "sleds" },
    heading("Sleds", `${up.length} of ${members.length} up${away.length > 0 ? `, ${away.length} away` : ""}`),
    h("ul.sleds", {},
      [...members, ...sleds.filter((sled) => !members.includes(sled))].map((sled) => sledCard(sled, limited, params)),
      sleds.length === 1 && !limited && h("li.hint.quiet", {},
        h("p", {}, "To add a sled, run ", h("code", {}, "sledctl invite"), ", then ", h("code", {}, "sledd --join TOKEN"),
          ". Across machines, this node needs ", h("code", {}, "--cluster-host"), ", and the other that or ", h("code", {}, "--outbound-only"), "."))));
}

const card = (e, holder) =>
  h("li", { "data-key": JSON.stringify([e.project, e.story]) },
    h("a.card", { href: storyHref(e) },
      text(e.project, ".project.cut"),
      h("strong", {}, text(e.story)),
      text(e.note || e.label, ".note"),
      holder && h("span.holder.cut", {}, "Held by ", text(holder)),
      h("div.row.wrap.quiet", {},
        h("span.cut.mover", { title: `Logged on ${e.sled}` }, text(e.agent) || e.sled), h("span.end", {}, ago(e.time)))));

function column({ stage, count: stories, cards }, holders, canGrow, params) {
  const hidden = `${number(stories - cards.length)} older`;
  return h(`section.column.${tone(stage)}`, { "data-key": stage },
    h("h3.row", {}, text(stage || "no stage", ".cut"), h("span.end", {}, number(stories))),
    h("ul", {}, cards.map((e) => card(e, holders.get(printedName(e)))),
      stories > cards.length && h("li.more", {}, canGrow
        ? h("a", { href: link("/", { ...params, cards: 4 * cards.length }) }, `Show more of ${hidden}`)
        : `${hidden}: use the filter to find one`)));
}

function board({ board, holders, coverage }, params) {
  const byStory = new Map(holders);
  let body = h("div.board", {}, board.columns.map((c) => column(c, byStory, board.can_grow, params)));
  if (board.stories === 0) {
    body = h("div.panel", {}, used(params).length > 0
      ? empty("No story matches", "Widen the filter, or clear it. A search or a label matches a story's latest event only.")
      : empty("No stories yet", "Log an event on any machine, and its story appears here.", "sledctl log 42_login --from backlog --to coding --event DepsMet"));
  }
  const more = board.hidden_stages > 0 ? `, ${count(board.hidden_stages, "smaller stage")} not shown` : "";
  return h("section", { id: "board" }, h("div.row.wrap", {}, heading("Stories", number(board.stories) + more), gaps(coverage)), body);
}

const stream = ({ events }, params) =>
  h("section", { id: "events" },
    heading("Events", events.length > 0 && `latest ${events.length}`),
    events.length > 0
      ? h("ol.stream.panel", {}, events.map((e) => eventRow(e, true)).reverse())
      : h("div.panel", {}, used(params).length > 0
        ? empty("No event matches", "One that does will appear here as it is logged.")
        : empty("Nothing has happened yet", "Wrap a command to log how it goes.", "sledctl run 42_login --stage qa -- make")));

function query(params) {
  const [, bound, age] = params.age?.match(/^(within|idle)-(.*)$/s) ?? [, "idle", params.age ?? ""];
  const [search, stage] = [params.search, params.stage].map((value) => value?.trim() ?? "");
  return { view: "fleet", scope: scopeOf(params), search, stage, [bound]: age, cards: params.cards ?? "" };
}

export const fleetPage = {
  tab: "fleet",
  title: () => "Fleet",
  query,
  above: (panels, params) =>
    h("div.above", {}, h("h1.unseen", {}, "Fleet"), panels.ready && attention(panels), sleds(panels, params)),
  draw: (panels, params) => h("div.fleet", {}, board(panels, params), stream(panels, params)),
};
