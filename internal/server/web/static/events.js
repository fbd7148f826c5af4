// How stories and their events are shown, on the board and on a story's page.

import { h } from "./dom.js";
import { ago, link, text } from "./parts.js";

export const printedName = ({ project, story }) => (project ? `${project}/${story}` : story);
export const storyHref = ({ project, story }) => link("/story", { project, story });

export const storyLink = (e) =>
  h("a.story", { href: storyHref(e) }, e.project && h("span.quiet", {}, text(e.project), "/"), text(e.story));

const stageTones = new Map(Object.entries({
  grey: "new triage backlog todo closed cancelled canceled",
  blue: "coding doing in_progress",
  violet: "review",
  amber: "running testing qa",
  red: "blocked failed",
  green: "passed merged deployed released done",
}).flatMap(([tone, stages]) => stages.split(" ").map((stage) => [stage, tone])));

export function tone(stage) {
  const sum = [...stage].reduce((total, character) => total + character.codePointAt(0), 0);
  return stage ? stageTones.get(stage.toLowerCase()) ?? ["blue", "violet", "amber", "teal"][sum % 4] : "grey";
}

export const stageTag = (stage) => text(stage, `.stage.${tone(stage)}`);

// Without its story, a row starts with the move.
export function eventRow(e, withStory) {
  const move = [text(e.from_stage), e.to_stage && h("span", {}, "→"), stageTag(e.to_stage), text(e.label, ".label")];
  const who = text(e.agent || e.session);
  const where = [who && [e.session ? h("a", { href: link("/session", { id: e.session }) }, who) : who, " on "], e.sled];
  return h("li.event", { "data-key": `${e.sled} ${e.run} ${e.seq}` },
    withStory && h("div.row", {}, storyLink(e), h("span.end.quiet", {}, ago(e.time))),
    h("div.row.wrap.quiet", {}, move, h("span.end", {}, where, !withStory && [" · ", ago(e.time)])),
    text(e.note, ".note"));
}

export function gaps({ down, away, ahead, unknown }) {
  const sentences = [[down, "Down"], [away, "Away"], [ahead, "Still arriving from"], [unknown, "Not in this cluster"]]
    .filter(([names]) => names.length > 0)
    .map(([names, why]) => ` ${why}: ${names.join(", ")}.`);
  return sentences.length > 0 && h("p.gaps", { id: "coverage" }, "May be incomplete.", sentences.join(""));
}
