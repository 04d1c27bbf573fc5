// Views describe elements, and `render` changes the page to match, so that a refresh keeps focus, selection and
// scrolling. A string can only become a text node or an attribute's value. Nothing here parses markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: Flat[]}} Described */
/** @typedef {Described | string} Flat */
/** @typedef {Flat | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */

const SVG = "http://www.w3.org/2000/svg";
// Controls, and the marks that reorder or hide text, with which one name could pose as another.
const UNSEEN = /(?![\t\n]|\r\n)[\p{Cc}\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu;

/** @type {WeakMap<Node, Described>} */
const descriptions = new WeakMap();

/**
 * Describes an element. The attribute `key` tells it from its siblings, and those that start with `on` are handlers.
 * @param {string} tagAndClasses Such as `div.card.wide`.
 * @param {Attributes} attributes
 * @param {Children} children
 * @returns {Described}
 */
export function h(tagAndClasses, attributes = {}, ...children) {
  const [tag = "div", ...classes] = tagAndClasses.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: all || null }, children: flatten(children) };
}

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`);
}

/**
 * @param {HTMLElement} parent
 * @param {Children} children
 */
export function render(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  reconcile(parent, flatten(children));
  if (!hadFocus || !(focused instanceof HTMLElement)) return;
  // An element that moves loses the focus. One that is removed or disabled cannot take it back, so `parent` does.
  const successor = focused.isConnected && !focused.matches(":disabled") ? focused : parent;
  if (successor !== document.activeElement) successor.focus({ preventScroll: true });
}

/**
 * @param {Children} children
 * @returns {Flat[]}
 */
function flatten(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    if (child === false || child === null || child === undefined || child === "") return [];
    return [typeof child === "object" ? child : visible(String(child))];
  });
}

/** @param {Flat | undefined} child */
function identity(child) {
  if (typeof child !== "object") return "#text";
  return `${child.tag} ${child.attributes.key ?? String(child.attributes.class).split(" ")[0]}`;
}

/**
 * @param {Element} parent
 * @param {Flat[]} children
 */
function reconcile(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const name = node instanceof Text ? "#text" : identity(descriptions.get(node) ?? h("unknown"));
    spare.set(name, [...(spare.get(name) ?? []), node]);
  }
  const nodes = children.map((child) => update(spare.get(identity(child))?.shift() ?? create(parent, child), child));
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/**
 * @param {Element} parent
 * @param {Flat} child
 */
function create(parent, child) {
  if (typeof child === "string") return new Text();
  const isDrawn = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/**
 * @param {ChildNode} node
 * @param {Flat} child
 */
function update(node, child) {
  if (typeof child === "string") {
    if (node.nodeValue !== child) node.nodeValue = child;
  } else if (node instanceof Element) {
    const before = descriptions.get(node)?.attributes ?? {};
    for (const name of Object.keys({ ...before, ...child.attributes })) {
      const value = child.attributes[name];
      if (name === "key" || value === before[name]) continue;
      if (name.startsWith("on")) Reflect.set(node, name, value ?? null);
      // The content security policy forbids the attribute, and allows the property.
      else if (name === "style" && node instanceof HTMLElement) node.style.cssText = String(value ?? "");
      else if (value === false || value === null || value === undefined) node.removeAttribute(name);
      else node.setAttribute(name, value === true ? "" : String(value));
    }
    descriptions.set(node, child);
    reconcile(node, child.children);
  }
  return node;
}
