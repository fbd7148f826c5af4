// How claims and mail are shown, on every page that has them.

import { mailButton, releaseButton } from "./actions.js";
import { h } from "./dom.js";
import { printedName, storyLink } from "./events.js";
import { ago, number, text } from "./parts.js";

const moments = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export const holderOf = (claim) => claim.agent || claim.session;
export const holds = (claim) => claim.state === "CLAIM_STATE_HELD";
export const covered = (claim) => (claim.story ? storyLink(claim) : text(claim.paths.join(", "), ".story"));

export function claimTag(claim) {
  const state = holds(claim) && claim.provisional ? "provisional" : claim.state.replace("CLAIM_STATE_", "").toLowerCase();
  return h(`span.stage.${{ held: "teal", contested: "red" }[state] ?? "amber"}`, {}, state);
}

export const release = (claim) =>
  releaseButton(claim.id, `${holderOf(claim)}'s claim on ${claim.story ? printedName(claim) : claim.paths.join(", ")}`);

export const claimRow = (claim, mayWrite) =>
  h("li.claim", { "data-key": `${claim.id} ${claim.state}` },
    h("div.row", {}, covered(claim), claimTag(claim),
      mayWrite && h("span.end.row", {}, mailButton(claim.session, holderOf(claim)), release(claim))),
    h("p.quiet", {}, text(holderOf(claim), ".label"), ` on ${claim.sled} · claimed `, ago(claim.create_time),
      holds(claim) && ` · until ${moments.format(Date.parse(claim.expire_time))}`),
    claim.paths.length > 0 && h("p.quiet", {}, text(claim.repository), claim.story && [": ", h("code", {}, text(claim.paths.join(", ")))]));

// Mail with no session is the node's own. It is not set as a name is, so no sender can pass for it.
export const correspondents = (m) =>
  h("span.cut", {}, text(m.from_agent || m.from, ".strong") || h("i", {}, "sledmesh"), " → ", text(m.to_agent || m.to, ".strong"));

export const mailRow = (m) =>
  h("li.mail", { "data-key": m.id },
    h("div.row", {}, correspondents(m), h(`span.stage.${m.state === "told" ? "grey" : "amber"}`, {}, m.state), h("span.end.quiet", {}, ago(m.time))),
    text(m.text, ".note"));

// rest is the last row of a list, if the node left some out.
export const rest = (shown, { count, more }) =>
  (more || count > shown) && h("li.more", {}, more ? "There are more" : `${number(count - shown)} more`);
