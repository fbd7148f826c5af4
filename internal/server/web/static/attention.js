// "Needs attention": what is stuck anywhere in the cluster, whatever the filter says.

import { h } from "./dom.js";
import { printedName, stageTag, storyLink } from "./events.js";
import { ago, heading, text, total } from "./parts.js";
import { claimTag, correspondents, covered, holderOf, release, rest } from "./work.js";

const item = (key, title, end, detail) =>
  h("li", { "data-key": key }, h("div.row", {}, title, h("span.end.quiet", {}, end)), h("div.row.quiet", {}, detail));

function storyItem(e, time, holder) {
  const detail = [holder && `held by ${holder}`, e.note || e.label].filter(Boolean).map((part) => text(part));
  return item(printedName(e), storyLink(e), ago(time),
    [stageTag(e.to_stage), h("span.cut", { title: e.note }, detail[0], detail[1] && [" · ", detail[1]])]);
}

const claimItem = (claim, mayWrite) =>
  item(`${claim.id} ${claim.state}`, covered(claim), mayWrite && release(claim),
    [claimTag(claim), h("span.cut", {}, text(holderOf(claim)), " · claimed ", ago(claim.create_time))]);

const mailItem = (m) => item(m.id, h("a.cut", { href: "#/agents" }, correspondents(m)), ago(m.time), text(m.text, ".cut"));

const group = (id, title, tone, list, rows) =>
  h(`section.panel.${list.count > 0 ? tone : "grey"}`, { id },
    h("h3.row", {}, title, h("span.end", {}, total(list))),
    rows.length > 0 ? h("ul", {}, rows, rest(rows.length, list)) : h("p.quiet", {}, "None"));

export function attention({ blocked, idle, ended_claims: claims, undelivered, holders, may_write: mayWrite }) {
  const byStory = new Map(holders);
  const stories = (list, time) => list.cards.map((e) => storyItem(e, e[time], byStory.get(printedName(e))));
  const count = blocked.count + idle.count + claims.count + undelivered.count;
  return h("section", { id: "attention" },
    heading("Needs attention", count > 0 ? total({ count, more: undelivered.more }) : "nothing"),
    count > 0 && h("div.groups", {},
      group("blocked", "Blocked or failed", "red", blocked, stories(blocked, "stage_time")),
      group("idle", "Idle too long", "amber", idle, stories(idle, "time")),
      group("ended", "Contested or lapsed claims", "violet", claims, claims.items.map((claim) => claimItem(claim, mayWrite))),
      group("undelivered", "Undelivered mail", "blue", undelivered, undelivered.items.map(mailItem))));
}
