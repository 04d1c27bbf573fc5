// What cannot be undone is asked about first.

import { change, Failure } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { counted, sentence } from "../core/format.js";
import { name, notice } from "./basics.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details} from "../core/types.js" */

/** Opens an empty modal dialog, which goes when it is closed. */
export function openDialog() {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} verb
 * @param {Details} queue
 */
export function dialogTitle(verb, queue) {
  return h("h2", { id: "dialog-title" }, `${verb} `, name(`${queue.namespace}/${queue.name}`));
}

/**
 * A change that got no answer may have been made all the same.
 * @param {unknown} error
 */
export function failureNotice(error) {
  const { status, message } = Failure.of(error);
  return notice("bad", sentence(message), (status === 0 || status >= 500) && "Look at the queue before you try again.");
}

/**
 * @param {Details} queue
 * @param {() => void} done
 */
export function purge(queue, done) {
  const { messages = 0, unacknowledged = 0, deadLetters = 0 } = queue.figures ?? {};
  const consequences = [
    `This discards every message that no consumer holds, whatever selector you peeked with. `,
    h("strong", {}, `That is ${counted(messages - unacknowledged, "message")} now`),
    deadLetters > 0 && `, and ${counted(deadLetters, "dead letter")} waiting to leave`,
    ". It cannot be undone.",
  ];
  confirm("Purge", queue, consequences, () => change("DELETE", `queues/${queue.id}/messages`).then(done));
}

/**
 * @param {Details} queue
 * @param {() => void} done
 */
export function remove(queue, done) {
  const consequences = [
    `This deletes the ${queue.kind} `,
    h("strong", {}, `with ${queue.figures ? counted(queue.figures.messages, "message") : "its messages"}`),
    ", and detaches its clients. It cannot be undone.",
  ];
  confirm("Delete", queue, consequences, () => change("DELETE", `queues/${queue.id}`).then(done));
}

/**
 * @param {string} verb
 * @param {Details} queue
 * @param {Child} consequences
 * @param {() => Promise<void>} act
 */
function confirm(verb, queue, consequences, act) {
  const dialog = openDialog();
  const onclick = () => {
    draw(true);
    act().then(
      () => dialog.close(),
      (error) => draw(false, failureNotice(error)),
    );
  };
  /** @type {(busy: boolean, complaint?: Child) => void} */
  const draw = (busy, complaint) => {
    const buttons = [
      h("button", { disabled: busy, onclick: () => dialog.close() }, "Cancel"),
      h("button.primary.bad", { disabled: busy, onclick }, verb),
    ];
    render(
      dialog,
      h("div.stack", {}, dialogTitle(verb, queue), h("p", {}, consequences), complaint, h("div.actions", {}, buttons)),
    );
  };
  draw(false);
  // On Cancel, so that a second press of Enter destroys nothing.
  dialog.querySelector("button")?.focus();
}
