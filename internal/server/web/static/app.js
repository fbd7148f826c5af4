// Chooses the page from the address, keeps its stream open, and draws it.

import { enableActions } from "./actions.js";
import { agentsPage } from "./agents.js";
import { diskPage } from "./disk.js";
import { show } from "./dom.js";
import { fleetPage, filters } from "./fleet.js";
import { follow } from "./live.js";
import { link } from "./parts.js";
import { sessionPage, sessionsPage } from "./session.js";
import { storyPage } from "./story.js";

const $ = (id) => document.getElementById(id);
const pages = { "/story": storyPage, "/agents": agentsPage, "/sessions": sessionsPage, "/session": sessionPage, "/disk": diskPage };

// Storage may be forbidden. Then nothing outlives the page.
function stored(area, key, value) {
  try {
    if (value !== undefined) window[area].setItem(key, value);
    return window[area].getItem(key) ?? "";
  } catch {
    return value ?? "";
  }
}

let page, params, panels, connection;
let paused = false;
let token = stored("sessionStorage", "sledmesh.token");

function draw() {
  show($("above"), panels.sleds && page.above?.(panels, params));
  show($("page"), panels.ready && page.draw(panels, params));
}

function report(state, words, problem = "") {
  $("link").className = `state ${state}`;
  show($("link"), words);
  show($("problem"), problem);
  $("problem").hidden = !problem;
}

function askForToken(refusal) {
  $("login").hidden = false;
  $("filter").hidden = true;
  $("refusal").textContent = token ? refusal : "";
  token = stored("sessionStorage", "sledmesh.token", "");
  $("token").focus();
}

const stream = {
  panels(changed) {
    report("up", "Live");
    $("login").hidden = true;
    $("filter").hidden = page !== fleetPage;
    if (Object.keys(changed).length === 0) return;
    panels = { ...panels, ...changed, ready: true };
    draw();
  },
  lost(cause) {
    report("warn", "Reconnecting", `This node does not answer${cause && ` (${cause})`}, so the page may be out of date. It will reconnect by itself.`);
  },
  refused(status, cause) {
    connection = null;
    panels = status === 401 ? {} : { sleds: panels.sleds };
    draw();
    report("down", status === 401 ? "Locked" : "Stopped", status === 401 ? "" : cause);
    if (status === 401) return askForToken(cause);
    $("filter").hidden = page !== fleetPage;
    if (status === 403) $("login").hidden = false; // another token may see more
  },
};

// A hidden tab gives up its stream: a browser allows only six to one HTTP/1 server.
function connect() {
  connection?.abort();
  show($("pause"), paused ? "Resume" : "Pause");
  if (paused || document.hidden) return report("", "Paused");
  report("", "Connecting");
  connection = new AbortController();
  follow(page.query(params), token, connection.signal, stream);
}

function route() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const before = page;
  page = Object.hasOwn(pages, path) ? pages[path] : fleetPage;
  params = Object.fromEntries(new URLSearchParams(query));
  if (page !== before || page !== fleetPage) {
    panels = {};
    $("filter").hidden = true;
    draw();
    if (before) document.querySelector("main").focus();
  }
  document.title = `${page.title(params)} · sledmesh`;
  for (const tab of document.querySelectorAll(".top nav a")) tab.ariaCurrent = tab.id === `nav-${page.tab}` ? "page" : null;
  for (const name of filters) $("filter").elements[name].value = params[name] ?? "";
  paused = false;
  connect();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = stored("localStorage", "sledmesh.theme", theme);
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = stored("sessionStorage", "sledmesh.token", $("token").value.trim());
  $("token").value = "";
  connect();
});
$("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = link("/", Object.fromEntries(new FormData(event.target)));
});
$("filter").elements.age.addEventListener("change", () => $("filter").requestSubmit());
$("filter").addEventListener("reset", () => (location.hash = link("/")));
$("pause").addEventListener("click", () => {
  paused = !paused;
  connect();
});
$("theme").addEventListener("click", () => {
  const { theme } = document.documentElement.dataset;
  const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(dark ? "light" : "dark");
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.metaKey || event.ctrlKey || event.target.closest("input, dialog") || $("filter").hidden) return;
  event.preventDefault();
  $("filter").elements.search.focus();
});
document.addEventListener("visibilitychange", () => connection !== null && connect());
addEventListener("hashchange", route);
addEventListener("resize", draw);
setInterval(() => document.hidden || draw(), 15_000); // "3m ago" grows older

enableActions(() => token);
setTheme();
route();
