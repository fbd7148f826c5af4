// The page of agents, with their claims and their mail.

import { mailButton } from "./actions.js";
import { h } from "./dom.js";
import { ago, count, empty, heading, link, text, total } from "./parts.js";
import { claimRow, mailRow, rest } from "./work.js";

function agentCard(agent, mayWrite) {
  const state = agent.state.replace("AGENT_STATE_", "").toLowerCase();
  return h(`li.agent.panel.${state}`, { "data-key": agent.session },
    h("div.row", {},
      h("a.strong.cut", { href: link("/session", { id: agent.session }) }, text(agent.name)), text(agent.tool, ".tag.cut"),
      h(`span.state.end.${state}`, {}, state)),
    h("p.quiet", {}, `On ${agent.sled}, last heard `, ago(agent.report_time)),
    (agent.repository || agent.branch) && h("p.row.wrap.quiet", {}, text(agent.repository), agent.branch && h("code", {}, text(agent.branch))),
    h("p.row.wrap.holdings", {}, agent.claims.length > 0 ? agent.claims.map((name) => text(name, ".holder")) : h("span.quiet", {}, "Holds nothing")),
    h("div.row.foot", {},
      agent.waiting_mail > 0 ? h("span.lag", {}, `${count(agent.waiting_mail, "message")} waiting`) : h("span.quiet", {}, "No mail waiting"),
      mayWrite && h("span.end", {}, mailButton(agent.session, agent.name))));
}

const section = (id, title, list, row, nothing) =>
  h("section", { id }, heading(title, list.count > 0 && total(list)),
    h("div.panel", {}, list.count > 0 ? h("ol.entries", {}, list.items.map(row), rest(list.items.length, list)) : nothing));

const draw = ({ agents, claims, undelivered, mail, may_write: mayWrite }) =>
  h("div.narrow", {},
    h("h1", {}, "Agents ", agents.count > 0 && h("span.quiet", {}, total(agents))),
    agents.count > 0
      ? h("ul.agents", {}, agents.items.map((agent) => agentCard(agent, mayWrite)), rest(agents.items.length, agents))
      : h("div.panel", {}, empty("No agents yet", "An agent appears when its hooks first report. Connect one:", "sledctl setup")),
    h("div.pair.uneven", {},
      section("claims", "Claims", claims, (claim) => claimRow(claim, mayWrite),
        empty("Nothing is claimed", "A session claims a story so that no other takes it.", "sledctl claim 42_login --session S")),
      h("div.stack", {},
        section("undelivered", "Mail that waits", undelivered, mailRow, empty("None", "Mail waits here until its recipient is told of it.")),
        section("mail", "Latest mail", mail, mailRow, empty("No mail yet", "Mail goes to one agent, at the head of its next block.")))));

export const agentsPage = { tab: "agents", title: () => "Agents", query: () => ({ view: "agents" }), draw };
