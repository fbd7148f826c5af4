// Sends mail and releases claims, through the API's routes. A button names its action in data attributes.

import { h, show } from "./dom.js";
import { text } from "./parts.js";

const $ = (id) => document.getElementById(id);

export const mailButton = (session, name) =>
  h("button.small", { type: "button", "data-dialog": "compose", "data-id": session, "data-subject": name, "aria-label": `Mail ${name}` }, "Mail");

export const releaseButton = (id, subject) =>
  h("button.small", { type: "button", "data-dialog": "release", "data-id": id, "data-subject": subject, "aria-label": `Release ${subject}` }, "Release");

// A message keeps its request id until it is edited, so sending it again after a lost reply makes no second one.
let requestID;
const renewRequestID = () => (requestID = `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`);

const actions = {
  compose: {
    route: "v1/mail",
    request: (to, fields) =>
      ({ session: fields.from.value.trim(), to, text: fields.text.value, no_wake: !fields.wake.checked, request_id: requestID }),
    done: "Sent mail to ",
  },
  release: { route: "v1/claims:release", request: (id) => ({ id, force: true }), done: "Released " },
};

// post returns the cause of a failure, or "".
async function post(route, request, token) {
  try {
    const response = await fetch(route, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(request),
      referrerPolicy: "same-origin", // under the page's own policy a browser may hide the origin, which the node checks
      signal: AbortSignal.timeout(30_000),
    });
    return response.ok ? "" : await response.json().then((body) => body.message, () => "") || `HTTP ${response.status}`;
  } catch {
    return "This node did not answer. It is safe to try again.";
  }
}

function open({ dialog: name, id, subject }) {
  const dialog = $(name);
  if (dialog.dataset.id !== id) { // a draft stays for its own recipient only
    clearDraft(dialog);
    Object.assign(dialog.dataset, { id });
  }
  dialog.querySelector(".subject").textContent = subject;
  dialog.querySelector(".bad").textContent = "";
  dialog.showModal();
}

function clearDraft(dialog) {
  const draft = dialog.querySelector("textarea");
  if (!draft) return;
  draft.value = "";
  renewRequestID();
}

let doneTimer;

async function submit(dialog, token) {
  const { route, request, done } = actions[dialog.id];
  const [button, subject] = [dialog.querySelector(".primary"), dialog.querySelector(".subject").textContent];
  button.disabled = true;
  const cause = await post(route, request(dialog.dataset.id, button.form.elements), token);
  button.disabled = false;
  dialog.querySelector(".bad").textContent = cause;
  if (cause) return;
  clearDraft(dialog);
  dialog.close();
  show($("done"), done, text(subject));
  clearTimeout(doneTimer);
  doneTimer = setTimeout(() => show($("done")), 8_000);
}

// enableActions makes the buttons work. token returns the viewer's present token.
export function enableActions(token) {
  document.addEventListener("click", ({ target }) => {
    if (target.matches("button[data-dialog]")) open(target.dataset);
    if (target.matches("dialog .cancel")) target.closest("dialog").close();
  });
  $("compose").addEventListener("input", renewRequestID);
  for (const name of Object.keys(actions)) {
    $(name).addEventListener("submit", (event) => {
      event.preventDefault();
      submit($(name), token());
    });
  }
}
