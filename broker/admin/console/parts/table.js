// Tables, and the controls that search, sort and page them.

import { caller } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, isNought } from "../core/format.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Feed, Page} from "../core/page.js" */
/** @import {Paging} from "../core/types.js" */
/**
 * @template T
 * @typedef {{label: string, cell: (row: T) => Child, numeric?: boolean, sort?: string}} Column
 */
/** @typedef {{sort: string, reverse: boolean, choose: (sort: string, reverse: boolean) => void}} Sorting */

const TYPING_MS = 150;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string | number} keyOf
 * @param {Sorting} [sorting]
 */
export function table(columns, rows, keyOf, sorting) {
  const cells = (/** @type {T} */ row) =>
    columns.map(({ label, cell, numeric }) => {
      const contents = cell(row);
      // Muted, so that the other figures stand out.
      const muted = typeof contents === "string" && isNought(contents);
      return h(numeric ? "td.numeric" : "td", { class: muted && "nought", "data-label": label }, contents);
    });
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => header(column, sorting)),
    ),
  );
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
  );
  return h("div.scrolls", {}, h("table", {}, head, body));
}

/**
 * Figures fall and names rise, unless the order is reversed.
 * @param {Column<any>} column
 * @param {Sorting} [sorting]
 */
function header({ label, numeric = false, sort }, sorting) {
  const attributes = { scope: "col", class: numeric && "numeric" };
  if (!sort || !sorting) return h("th", attributes, label);
  const chosen = sorting.sort === sort;
  const order = chosen && (numeric === sorting.reverse ? "ascending" : "descending");
  const onclick = () => sorting.choose(sort, chosen && !sorting.reverse);
  return h("th", { ...attributes, "aria-sort": order }, h("button", { onclick }, label));
}

/**
 * @param {Paging} paging
 * @param {(offset: number) => void} turn
 */
export function pager({ matching, offset, pageRows }, turn) {
  const end = Math.min(offset + pageRows, matching);
  const previous = () => turn(Math.max(0, offset - pageRows));
  return (
    matching > pageRows &&
    h(
      "div.pager",
      {},
      h("span", {}, `${count(offset + 1)}–${count(end)} of ${count(matching)}`),
      h("button", { disabled: offset === 0, onclick: previous }, "Previous"),
      h("button", { disabled: end === matching, onclick: () => turn(end) }, "Next"),
    )
  );
}

/**
 * A page of a list that came whole.
 * @template T
 * @param {Page} page
 * @param {T[]} all
 * @param {(rows: T[]) => Child} draw
 * @param {string} parameter The one that holds the page's place, where a view has several such lists.
 */
export function paged(page, all, draw, parameter = "offset") {
  const [pageRows, asked] = [50, Math.floor(Number(page.parameters[parameter]))];
  const offset = asked > 0 && asked < all.length ? asked : 0;
  const turn = (/** @type {number} */ to) => page.set({ [parameter]: String(to || "") });
  return [draw(all.slice(offset, offset + pageRows)), pager({ matching: all.length, offset, pageRows }, turn)];
}

/** Controls that keep their state in the page's address, and ask the broker again when it changes. */
export class Filters {
  #typing = 0;

  /**
   * @param {Page} page
   * @param {Feed<any>[]} feeds
   */
  constructor(page, ...feeds) {
    this.page = page;
    this.feeds = feeds;
  }

  /** @param {Record<string, string>} changes */
  set(changes) {
    this.page.set({ offset: "", ...changes });
    for (const feed of this.feeds) feed.refresh();
  }

  /** @param {string} label */
  search(label) {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.set({ search: target.value }), TYPING_MS);
    };
    const value = this.page.parameters.search;
    return h("input.search", {
      type: "search",
      "aria-label": label,
      placeholder: label,
      spellcheck: "false",
      value,
      oninput,
    });
  }

  /** @param {string[]} known */
  namespace(known = []) {
    const chosen = this.page.parameters.namespace ?? "";
    // A team has nothing to choose, unless a link has named another namespace.
    if (caller()?.namespace && !chosen) return null;
    const options = [...new Set(["", ...known, chosen])].map((value) =>
      h("option", { key: `=${value}`, value, selected: value === chosen }, value || "All namespaces"),
    );
    const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => this.set({ namespace: target.value });
    return h("select", { "aria-label": "Namespace", onchange }, options);
  }

  /** @param {Paging} paging */
  pager(paging) {
    return pager(paging, (offset) => {
      this.set({ offset: String(offset || "") });
      scrollTo(0, 0);
    });
  }
}

/**
 * One of several buttons is pressed.
 * @param {string} label
 * @param {[value: string, label: string][]} choices
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(label, choices, chosen, choose) {
  const buttons = choices.map(([value, text]) =>
    h("button", { "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
  );
  return h("div.choice", { role: "group", "aria-label": label }, buttons);
}
