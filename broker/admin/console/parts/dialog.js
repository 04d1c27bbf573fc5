// A modal dialog about a queue. It polls the queue itself, even while updates are paused, so it states no old count.

import { Failure, get } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { Page } from "../core/page.js";
import { notice, shortName } from "./basics.js";

/** @import {Children} from "../core/dom.js" */
/** @import {Details} from "../core/types.js" */

const POLL_MS = 1000;

export class QueueDialog {
  element = document.body.appendChild(document.createElement("dialog"));

  /**
   * It goes when it is closed.
   * @param {string} verb
   * @param {Details} queue
   * @param {() => void} redraw
   */
  constructor(verb, queue, redraw) {
    const page = new Page("", () => true, redraw);
    this.title = h("h2", { id: "dialog-title" }, `${verb} `, shortName(`${queue.namespace}/${queue.name}`));
    this.feed = page.follow(
      (signal) => /** @type {Promise<Details>} */ (get(`console/queues/${queue.id}`, {}, signal)),
    );
    this.feed.periodMs = POLL_MS;
    this.element.setAttribute("aria-labelledby", "dialog-title");
    this.element.addEventListener("close", () => {
      page.close();
      this.element.remove();
    });
    this.element.showModal();
  }

  /** The queue's present figures, or `null` if they are unknown. */
  get figures() {
    return (this.feed.isCurrent && this.feed.data?.figures) || null;
  }

  /** The first answer is on its way, and is not late. */
  get isCounting() {
    return this.feed.data === undefined && !this.feed.failure && !this.feed.isOverdue;
  }

  /** @param {Children} contents */
  show(...contents) {
    render(this.element, contents);
  }

  /** @param {string} selector */
  focus(selector) {
    /** @type {HTMLElement | null} */ (this.element.querySelector(selector))?.focus();
  }
}

/**
 * A change that got no answer may have been made all the same.
 * @param {unknown} error
 * @param {string} [doubt] What to say then.
 */
export function failureNotice(error, doubt) {
  const failure = Failure.of(error);
  return notice("bad", sentence(failure.message), failure.isInconclusive && doubt);
}
