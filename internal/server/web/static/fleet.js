// The fleet's page: its sleds, the board of stories, and the event stream.

import { h } from "./dom.js";
import { ago, count, empty, heading, link, number, text } from "./parts.js";

// The clauses of a scope, each of which has a field in the filter.
export const filters = ["sleds", "project", "story", "label"];

const used = (params) => filters.filter((name) => params[name]?.trim());

// A field holds values as a scope does, except that a semicolon is plain.
const scopeOf = (params) =>
  used(params).map((name) => `${name}:${params[name].replace(/\\.|;/gs, (found) => (found === ";" ? "\\;" : found))}`).join(";");

const literal = (value) => value.replace(/[\\,*?]|^\s|\s$/g, "\\$&");
const storyLink = (e) => link("/", { project: literal(e.project), story: literal(e.story) });

const stageTones = new Map(Object.entries({
  grey: "new triage backlog todo closed cancelled",
  blue: "coding doing in_progress",
  violet: "review",
  amber: "running testing qa",
  red: "blocked failed",
  green: "passed merged deployed released done",
}).flatMap(([tone, stages]) => stages.split(" ").map((stage) => [stage, tone])));

function tone(stage) {
  const sum = [...stage].reduce((total, character) => total + character.codePointAt(0), 0);
  return stage ? stageTones.get(stage.toLowerCase()) ?? ["blue", "violet", "amber", "teal"][sum % 4] : "grey";
}

// A token that is limited to some sleds is told no lags, so for it none is no news.
function sledCard(sled, limited, params) {
  const state = sled.state.replace("SLED_STATE_", "").toLowerCase();
  const [lag, ahead] = [Number(sled.lag), Number(sled.ahead)];
  const sync = [lag > 0 && `${number(lag)} behind`, ahead > 0 && `${number(ahead)} ahead`].filter(Boolean).join(", ");
  const chosen = params.sleds === sled.name;
  return h("li", { "data-key": sled.name },
    h("a.sled.panel", { href: link("/", { ...params, sleds: chosen ? "" : sled.name }), "aria-current": chosen && "true", title: [sled.peer_address, sled.version].join(" ") },
      h("div.row", {}, h("strong.cut", {}, sled.name), sled.role === "ROLE_GATEWAY" && h("span.tag", {}, "gateway"), h(`span.state.${state}.end`, {}, state)),
      h("div.row.quiet", {},
        h("span", {}, count(sled.events, "event")),
        sync ? h("span.end.lag", {}, sync) : h("span.end", {}, sled.local ? "this node" : state === "up" && !limited && "in sync")),
      state === "down" && h("p.quiet", {}, sled.last_contact_time ? ["Last heard ", ago(sled.last_contact_time)] : "Not heard from yet"),
      sled.notices.map((notice) => h("p.trouble", { title: notice }, notice))));
}

function sleds({ sleds, limited }, params) {
  const members = sleds.filter((sled) => sled.state !== "SLED_STATE_RETIRED");
  const up = members.filter((sled) => sled.state === "SLED_STATE_UP");
  return h("section", { id: "sleds" },
    h("h1.unseen", {}, "Fleet"),
    heading("Sleds", `${up.length} of ${members.length} up`),
    h("ul.sleds", {},
      [...members, ...sleds.filter((sled) => !members.includes(sled))].map((sled) => sledCard(sled, limited, params)),
      sleds.length === 1 && !limited && h("li.hint.quiet", {},
        h("p", {}, "To add a sled, run ", h("code", {}, "sledctl invite"), ", then ", h("code", {}, "sledd --join TOKEN"),
          ". Across machines, both nodes need ", h("code", {}, "--cluster-host"), "."))));
}

function gaps({ down, ahead, unknown }) {
  const sentences = [[down, "Down"], [ahead, "Still arriving from"], [unknown, "Not in this cluster"]]
    .filter(([names]) => names.length > 0)
    .map(([names, why]) => ` ${why}: ${names.join(", ")}.`);
  return sentences.length > 0 && h("p.gaps", { id: "coverage" }, "May be incomplete.", sentences.join(""));
}

const card = (e) =>
  h("li", { "data-key": JSON.stringify([e.project, e.story]) },
    h("a.card", { href: storyLink(e) },
      text(e.project, ".project.cut"),
      h("strong", {}, text(e.story)),
      text(e.note || e.label, ".note"),
      h("div.row.quiet", {}, h("span.cut", {}, e.sled), h("span.end", {}, ago(e.time)))));

function column({ stage, count: stories, cards }, canGrow, params) {
  const hidden = `${number(stories - cards.length)} older`;
  return h(`section.column.${tone(stage)}`, { "data-key": stage },
    h("h3.row", {}, text(stage || "no stage", ".cut"), h("span.end", {}, number(stories))),
    h("ul", {}, cards.map(card),
      stories > cards.length && h("li.more", {}, canGrow
        ? h("a", { href: link("/", { ...params, cards: 4 * cards.length }) }, `Show more of ${hidden}`)
        : `${hidden}: use the filter to find one`)));
}

function board({ board, coverage }, params) {
  let body = h("div.board", {}, board.columns.map((c) => column(c, board.can_grow, params)));
  if (board.stories === 0) {
    body = h("div.panel", {}, used(params).length > 0
      ? empty("No story matches", "Widen the filter, or clear it. A label matches a story's latest event only.")
      : empty("No stories yet", "Log an event on any machine, and its story appears here.", "sledctl log 42_login --from backlog --to coding --event DepsMet"));
  }
  const more = board.hidden_stages > 0 ? `, ${count(board.hidden_stages, "smaller stage")} not shown` : "";
  return h("section", { id: "board" }, h("div.row.wrap", {}, heading("Stories", number(board.stories) + more), gaps(coverage)), body);
}

const eventRow = (e) =>
  h(`li.event.${tone(e.to_stage)}`, { "data-key": `${e.sled} ${e.run} ${e.seq}` },
    h("div.row", {},
      h("a.story", { href: storyLink(e) }, e.project && h("span.quiet", {}, text(e.project), "/"), text(e.story)),
      h("span.end.quiet", {}, ago(e.time))),
    h("div.row.wrap.quiet", {},
      text(e.from_stage), (e.from_stage || e.to_stage) && h("span", {}, "→"), text(e.to_stage, ".stage"), text(e.label, ".label"),
      h("span.end", {}, e.session && [h("a", { href: link("/session", { id: e.session }) }, text(e.session)), " on "], e.sled)),
    text(e.note, ".note"));

const stream = ({ events }, params) =>
  h("section", { id: "events" },
    heading("Events", events.length > 0 && `latest ${events.length}`),
    events.length > 0
      ? h("ol.stream.panel", {}, events.map(eventRow).reverse())
      : h("div.panel", {}, used(params).length > 0
        ? empty("No event matches", "One that does will appear here as it is logged.")
        : empty("Nothing has happened yet", "Wrap a command to log how it goes.", "sledctl run 42_login --stage qa -- make")));

export const fleetPage = {
  title: () => "Fleet",
  query: (params) => ({ view: "fleet", scope: scopeOf(params), cards: params.cards ?? "" }),
  above: sleds,
  draw: (panels, params) => h("div.fleet", {}, board(panels, params), stream(panels, params)),
};
