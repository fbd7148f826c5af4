// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

// h("p.quiet", {title}, ...children). Children that are false or empty are left out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || false, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show makes parent's children equal to the given ones. It keeps each node that
// stays, and with it the viewer's focus, selection and scroll position.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function byIdentity(nodes) {
  const seen = new Map();
  return new Map(nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${seen.get(kind)} ${kind}`, node];
  }));
}

function patchChildren(parent, nodes) {
  const old = byIdentity([...parent.childNodes]);
  const wanted = byIdentity(nodes);
  for (const [identity, node] of old) {
    if (!wanted.has(identity)) node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, node] of wanted) {
    const kept = old.get(identity);
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node instanceof Text) {
    node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name); // "open" is the viewer's
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, [...wanted.childNodes]);
}
