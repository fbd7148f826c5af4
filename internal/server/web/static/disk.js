// The page of the node's disk: what takes it, what the policy will free, and what was redacted.

import { h } from "./dom.js";
import { ago, count, empty, facts, heading, number, table, text } from "./parts.js";

function size(bytes) {
  const step = Math.min(Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10), 4);
  return `${number(Number((bytes / 1024 ** step).toFixed(1)))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

// age takes a duration as the API writes it, such as "86400s".
function age(duration) {
  const seconds = parseFloat(duration ?? 0);
  const [length, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([each]) => seconds % each === 0) ?? [1, "second"];
  return seconds ? count(seconds / length, unit) : "for ever";
}

const kinds = [
  ["event_bytes", "Events and mail"], ["request_bytes", "Request ids and keys"], ["story_bytes", "Stories"],
  ["session_bytes", "Sessions and personas"], ["work_bytes", "Briefs and claims"], ["other_bytes", "Latest writes and reserve"],
];

const use = (disk) =>
  h("section", { id: "use" }, heading("What takes the disk", size(disk.total_bytes)),
    h("div.panel", {}, table("What takes the disk", [["Data"], ["Size", "figure"], ["Share"]], kinds.map(([field, name]) => ({
      key: field,
      cells: [name, size(disk[field]), h("meter", { max: disk.total_bytes, value: disk[field], "aria-label": name })],
    })))));

function due({ events, stories, briefs, sessions, bytes, notices }) {
  const things = [[events, "event"], [stories, "story", "stories"], [briefs, "brief"], [sessions, "session"]]
    .filter(([n]) => n > 0).map((thing) => count(...thing));
  return [
    h("p", { id: "due" }, things.length > 0 ? `The next pass frees about ${size(bytes)}: ${things.join(", ")}.` : "Nothing is due to go."),
    notices.map((notice) => h("p.lag.sentence", {}, notice)),
  ];
}

function policy({ policy: limits, due: removal }) {
  const { events, stories, sessions, max_bytes: most = 0 } = limits ?? {};
  return h("section", { id: "policy" }, heading("What is kept"),
    events || stories || sessions || most > 0
      ? h("div.panel.cache", {},
        facts("facts", [["Events", age(events)], ["Stories", age(stories)], ["Sessions", age(sessions)], ["Size limit", most > 0 ? size(most) : "none"]]),
        due(removal))
      : h("div.panel", {}, empty("Everything, for ever", "A policy bounds every member's disk. See what one would remove:",
        "sledctl retention set --events 30d --dry-run")));
}

const redactions = ({ redactions: list, pending_sleds: pending }) =>
  h("section", { id: "redactions" }, heading("Redactions", list.length > 0 && number(list.length)),
    pending.length > 0 && h("p.notice", {}, `Not yet known to have applied them all: ${pending.join(", ")}.`),
    h("div.panel", {}, list.length > 0
      ? table("Redactions", [["When"], ["What"], ["Token"], ["Sled"], ["Id"]], list.toReversed().map((r) => ({
        key: r.id,
        cells: [ago(r.time), r.event ? `The note of ${r.event}` : "A text", text(r.by) || "–", r.sled, h("code", {}, r.id)],
      })))
      : empty("None", "An admin can remove a secret from every member.", "sledctl redact --match-file FILE")));

const draw = ({ retention, sleds }) =>
  h("div.narrow", {},
    h("h1", {}, "Disk ", h("span.quiet", {}, `of ${sleds.find((sled) => sled.local)?.name ?? "this node"}`)),
    h("div.pair", {}, use(retention.disk), policy(retention)),
    redactions(retention));

export const diskPage = { tab: "disk", title: () => "Disk", query: () => ({ view: "disk" }), draw };
