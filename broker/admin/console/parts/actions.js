// What cannot be undone is asked about first.

import { change } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { failureNotice, QueueDialog } from "./dialog.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details, Figures} from "../core/types.js" */

/**
 * @param {Details} queue
 * @param {() => void} done
 */
export function purge(queue, done) {
  const effect = "This discards every message that no consumer holds, whatever you peeked with.";
  const lost = (/** @type {Figures} */ figures) => figures.messages - figures.unacknowledged;
  confirm("Purge", queue, effect, lost, () => change("DELETE", `queues/${queue.id}/messages`).then(done));
}

/**
 * @param {Details} queue
 * @param {() => void} done
 */
export function remove(queue, done) {
  const effect = `This deletes the ${queue.kind} with its messages, and detaches its clients.`;
  const lost = (/** @type {Figures} */ figures) => figures.messages;
  confirm("Delete", queue, effect, lost, () => change("DELETE", `queues/${queue.id}`).then(done));
}

/**
 * @param {string} verb
 * @param {Details} queue
 * @param {string} effect
 * @param {(figures: Figures) => number} lost How many messages it would destroy.
 * @param {() => Promise<void>} act
 */
function confirm(verb, queue, effect, lost, act) {
  let busy = false;
  /** @type {Child} */
  let complaint;
  const dialog = new QueueDialog(verb, queue, draw);
  const close = () => dialog.element.close();

  function amount() {
    const { figures, isCounting, feed } = dialog;
    if (feed.failure?.status === 404) return `The ${queue.kind} is no longer there.`;
    if (!figures) return isCounting ? "Counting…" : "How many that is now is unknown.";
    const letters =
      figures.deadLetters > 0 ? `, and ${counted(figures.deadLetters, "dead letter")} waiting to leave` : "";
    return `That is ${counted(lost(figures), "message")} now${letters}.`;
  }

  async function proceed() {
    [busy, complaint] = [true, null];
    draw();
    try {
      await act();
      close();
    } catch (error) {
      [busy, complaint] = [false, failureNotice(error, "It is unknown whether it was done, and to how many messages.")];
      draw();
      dialog.focus("button");
    }
  }

  function draw() {
    const buttons = [
      h("button", { disabled: busy, onclick: close }, "Cancel"),
      h("button.primary.bad", { disabled: busy || dialog.isCounting, onclick: proceed }, verb),
    ];
    const text = [h("p", {}, `${effect} It cannot be undone.`), h("strong", { role: "status" }, amount())];
    dialog.show(h("div.stack", {}, dialog.title, text, complaint, h("div.actions", {}, buttons)));
  }

  draw();
  // On Cancel, so that a second press of Enter destroys nothing.
  dialog.focus("button");
}
