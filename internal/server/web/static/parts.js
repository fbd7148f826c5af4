// The small pieces that every page uses.

import { h } from "./dom.js";

const numbers = new Intl.NumberFormat("en");
const shortNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export const number = (n) => numbers.format(n);
export const short = (n) => shortNumbers.format(n);
export const count = (n, one, many = `${one}s`) => `${number(n)} ${Number(n) === 1 ? one : many}`;

export function link(path, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#${path}${query && `?${query}`}`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  let text = dates.format(Date.parse(time));
  if (minutes >= -5 && minutes < 1) text = "just now"; // clocks differ a little
  else if (minutes >= 1 && minutes < 60) text = `${minutes}m ago`;
  else if (minutes >= 60 && minutes < 48 * 60) text = `${Math.floor(minutes / 60)}h ago`;
  else if (minutes >= 48 * 60 && minutes < 14 * 24 * 60) text = `${Math.floor(minutes / (24 * 60))}d ago`;
  return h("time", { datetime: time, title: time }, text);
}

// text keeps a user's right-to-left characters from reordering what is around them.
export const text = (value, style = "") => value && h(`bdi${style}`, {}, value);

export const empty = (title, advice, command) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, advice), command && h("code", {}, command));

export const heading = (title, detail) => h("header.heading", {}, h("h2", {}, title), detail && h("span.quiet", {}, detail));

export const facts = (style, pairs) =>
  h(`dl.${style}`, {}, pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

// total is the length of a list of which the node sent only the start.
export const total = ({ count: n, more }) => number(n) + (more ? "+" : "");

// table takes its columns as [title, class]. It scrolls by itself on a narrow screen.
export const table = (label, columns, rows) =>
  h("div.scroll", { tabindex: 0, role: "region", "aria-label": label },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map(([title, style]) => h("th", { scope: "col", class: style }, title)))),
      h("tbody", {}, rows.map(({ key, cells }) =>
        h("tr", { "data-key": key }, cells.map((cell, i) => h("td", { class: columns[i][1] }, cell)))))));
