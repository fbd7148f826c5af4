// A story's page: its stage, who holds it, its brief and its history.

import { h } from "./dom.js";
import { eventRow, gaps, printedName, stageTag, storyLink } from "./events.js";
import { ago, empty, facts, heading, link, number, text } from "./parts.js";
import { claimRow, holderOf, holds } from "./work.js";

const joined = (list) => list.map((item, i) => [i > 0 && ", ", item]);

function briefSection({ brief, limited }) {
  let body = empty("No brief", "A brief holds the goal, decisions and state, for whoever takes the story next.", "sledctl brief append STORY TEXT");
  if (limited) body = empty("Not shown", "Every sled writes to a brief, and this token is limited to some.");
  if (brief?.text) {
    body = [
      h("pre.brief", { tabindex: 0, "aria-label": "Brief" }, brief.text),
      h("p.authors.quiet", {}, "Written by ", joined(brief.authors.map((name) => text(name, ".label")))),
    ];
  }
  return h("section", { id: "brief" }, heading("Brief", brief?.text && ["edited ", ago(brief.update_time)]), h("div.panel", {}, body));
}

const claimsSection = ({ claims, may_write: mayWrite }) =>
  claims.count > 0 && h("section", { id: "claims" }, heading("Claims"), h("ol.entries.panel", {}, claims.items.map((claim) => claimRow(claim, mayWrite))));

function historySection({ history, story }) {
  const others = story.other_projects.map((project) => storyLink({ project, story: story.story }));
  return h("section", { id: "history" },
    heading("History", history.count > 0 && `${history.more ? "latest " : ""}${number(history.count)}`),
    history.count > 0
      ? h("ol.panel", {}, history.items.map((e) => eventRow(e, false)).reverse())
      : h("div.panel", {}, empty("No events", others.length > 0 ? ["Did you mean ", joined(others), "?"] : "They will appear here as they are logged.")));
}

function draw(panels) {
  const { story, current, claims, coverage } = panels;
  const holder = claims.items.find(holds);
  return h("div.narrow", { id: "story" },
    h("h1", {}, h("a.quiet", { href: link("/") }, "Stories"), h("span.quiet", {}, " / "), text(printedName(story))),
    facts("facts", [
      ["Stage", stageTag(current?.to_stage ?? "") || "none"],
      ["Reached", current?.stage_time ? ago(current.stage_time) : "–"],
      ["Last event", current ? ago(current.time) : "never"],
      ["Held by", holder ? text(holderOf(holder)) : "nobody"],
    ]),
    gaps(coverage),
    h("div.pair.uneven", {}, h("div.stack", {}, claimsSection(panels), briefSection(panels)), historySection(panels)));
}

export const storyPage = {
  tab: "fleet",
  title: (params) => printedName(params) ?? "Story",
  query: (params) => ({ view: "story", project: params.project ?? "", story: params.story ?? "" }),
  draw,
};
