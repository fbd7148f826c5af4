// The chart of a session's cache: a stacked bar for each request.

import { h, svg } from "./dom.js";
import { number, short } from "./parts.js";

const series = ["read", "written", "uncached"];
const [height, top, bottom, left, right] = [250, 28, 24, 44, 12];
// The widest that the page gets, and the padding of the chart's panel: as in session.css.
const [widestPage, padding] = [1120, 34];

// roundStep returns 1, 2 or 5 times a power of ten: the least that is no smaller than size.
function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(Math.max(size, 1)));
  return [1, 2, 5, 10].map((n) => n * power).find((step) => step >= size);
}

export function chart({ requests, misses, compactions }) {
  const width = Math.min(document.getElementById("page").clientWidth, widestPage) - padding;
  const sizeOf = (r) => r.read_tokens + r.written_tokens + r.uncached_tokens;
  const largest = Math.max(...requests.map(sizeOf));
  const step = roundStep(largest / 4);
  const steps = Math.ceil(largest / step);
  const slot = Math.min((width - left - right) / requests.length, 56);
  const bar = slot > 3 ? 0.76 * slot : slot;
  const x = (index) => left + slot * (index + 0.5);
  const y = (tokens) => height - bottom - ((height - top - bottom) * tokens) / (step * steps);
  const labelEvery = roundStep(56 / slot);

  const stack = (r) => {
    let below = 0;
    return svg("g", { class: "bar" },
      svg("title", {}, `Request ${r.request_number}, ${r.model}: ${series.map((name) => `${number(r[`${name}_tokens`])} ${name}`).join(", ")}`),
      series.map((name) => {
        const floor = y(below);
        below += r[`${name}_tokens`];
        return floor > y(below) && svg("rect", { class: name, x: x(r.index) - bar / 2, y: y(below), width: bar, height: floor - y(below) });
      }));
  };
  return h("figure", {},
    svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Tokens read, written and uncached, by request. The table below has the figures." },
      Array.from({ length: steps + 1 }, (_, i) => [
        svg("line", { class: "grid", x1: left, x2: width - right, y1: y(i * step), y2: y(i * step) }),
        svg("text", { x: left - 8, y: y(i * step) + 4, "text-anchor": "end" }, short(i * step)),
      ]),
      requests.map(stack),
      requests.filter((r) => r.request_number % labelEvery === 0)
        .map((r) => svg("text", { x: x(r.index), y: height - 6, "text-anchor": "middle" }, String(r.request_number))),
      compactions.map((c) => svg("line", { class: "compaction", x1: x(c.index - 0.5), x2: x(c.index - 0.5), y1: top - 12, y2: y(0) })),
      misses.map((m, i) => svg("g", { class: "miss" },
        svg("title", {}, `${m.title}: ${m.message}`),
        svg("circle", { cx: x(m.index), cy: y(sizeOf(m)) - 13, r: 9 }),
        svg("text", { x: x(m.index), y: y(sizeOf(m)) - 9, "text-anchor": "middle" }, String(i + 1))))),
    h("figcaption.legend", {}, [...series, "collapse", "compaction"].map((name) => h(`span.${name}`, {}, name))));
}
