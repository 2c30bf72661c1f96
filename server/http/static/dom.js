// Builds elements, and updates the page in place. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined | Child[]} Child */

const isProperty = (name) => /^(on.*|value|checked|config|style)$/.test(name);

/** @type {WeakMap<Node, Record<string, unknown>>} */
const propertiesOf = new WeakMap();

/** @param {Child[]} children */
const flatten = (children) => children.flat(Infinity).filter(Boolean);

/**
 * An element. Attributes that are false, null or undefined are left out. `data-key` identifies it
 * among its siblings for `patch`, and `data-keep` makes `patch` leave its children alone.
 * @param {string} tag
 * @param {Record<string, unknown>} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...flatten(children));
  const properties = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isProperty(name)) properties[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  propertiesOf.set(element, properties);
  return Object.assign(element, properties);
}

/**
 * Makes `parent` hold `children`, reusing its nodes so that focus, selection and scrolling last.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  // A node loses the focus when it moves among its siblings.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

const identityOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = identityOf(node);
    if (!spare.has(identity)) spare.set(identity, []);
    spare.get(identity).push(node);
  }
  const wanted = [...model.childNodes].map((fresh) => {
    const old = spare.get(identityOf(fresh))?.shift();
    if (old) patchNode(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    const occupant = parent.childNodes[index] ?? null;
    if (occupant !== node) parent.insertBefore(node, occupant);
  });
}

function patchNode(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    // The content security policy allows a style only as a property.
    if (name !== "style" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (!model.hasAttribute("data-keep")) patchChildren(node, model);
  patchProperties(node, propertiesOf.get(model));
}

function patchProperties(element, properties) {
  const before = propertiesOf.get(element) ?? {};
  const isTypedInto = element === document.activeElement && ["number", "text"].includes(element.type);
  for (const name of Object.keys(before)) {
    if (!(name in properties)) element[name] = null;
  }
  for (const [name, value] of Object.entries(properties)) {
    if (isTypedInto && before[name] === value) continue;
    if (element[name] !== value) element[name] = value;
  }
  propertiesOf.set(element, properties);
}
