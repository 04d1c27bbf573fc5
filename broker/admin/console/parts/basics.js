// The pieces that every view is made of.

import { h } from "../core/dom.js";
import { clock, sentence } from "../core/format.js";

/** @import {Child, Children} from "../core/dom.js" */
/** @import {Feed} from "../core/page.js" */
/** @typedef {"good" | "warn" | "bad" | "idle" | "info"} Tone */

/**
 * Someone else's text, kept from turning the text around it.
 * @param {string} text
 */
export function name(text) {
  return h("bdi", {}, text);
}

/**
 * @param {Tone} tone
 * @param {Child} label
 * @param {string} [title]
 */
export function badge(tone, label, title) {
  return h("span.badge", { class: tone, title }, label);
}

/**
 * @param {Tone} tone
 * @param {string} lead
 * @param {Children} rest
 */
export function notice(tone, lead, ...rest) {
  return h("p.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, h("strong", {}, lead), " ", rest);
}

/**
 * @param {string} title
 * @param {Children} hint
 */
export function empty(title, ...hint) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));
}

/**
 * @param {Child} title
 * @param {Children} beside
 */
export function heading(title, ...beside) {
  return h("div.heading", {}, h("h1", {}, title), beside);
}

/**
 * @param {string} title
 * @param {Child} beside
 * @param {Children} contents
 */
export function card(title, beside, ...contents) {
  const head = h("div.card-head", {}, h("h2", {}, title), beside);
  return h("section.card", { key: title, "aria-label": title }, head, contents);
}

/** @param {[label: string, value: string, note: Child][]} figures */
export function tiles(figures) {
  const tile = (/** @type {(typeof figures)[0]} */ [label, value, note]) =>
    h(
      "div.tile",
      { role: "group", "aria-label": label },
      h("span", {}, label),
      h("strong", {}, value),
      h("small", {}, note),
    );
  return h("div.tiles", {}, figures.map(tile));
}

/**
 * Leaves out those that have no value.
 * @param {[label: string, value: Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([label, value]) => [h("dt", {}, name(label)), h("dd", {}, value)]),
  );
}

/**
 * Draws a feed's latest answer, and says so if it is stale or there is none.
 * @template T
 * @param {Feed<T>} feed
 * @param {(data: T) => Child} draw
 * @returns {Child}
 */
export function answered({ data, failure, answeredAt }, draw) {
  if (failure?.status === 404) return empty("It is not there", sentence(failure.message));
  if (failure?.status === 400) return notice("bad", "The broker cannot answer that.", sentence(failure.message));
  if (data === undefined) {
    return failure
      ? notice("bad", sentence(failure.message), "The console keeps trying.")
      : h("div.empty.loading", { role: "status" }, "Loading…");
  }
  const stale = failure && notice("bad", sentence(failure.message), `What follows is from ${clock(answeredAt)}.`);
  return [stale, h("div.stack", { class: failure && "stale" }, draw(data))];
}
