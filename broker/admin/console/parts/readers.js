// A stream's named readers, and the dialogs that move and delete one.

import { change, mayOperate, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted, since } from "../core/format.js";
import { badge, card, empty, name, shortName } from "./basics.js";
import { failureNotice, QueueDialog } from "./dialog.js";
import { paged, table } from "./table.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details, Reader} from "../core/types.js" */

/** The broker reads these. */
export const START_FORMS = "first, last, next, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 2h";

/** @param {Reader} reader */
const keyOf = (reader) => JSON.stringify([reader.name, reader.clientId]);

/**
 * @param {import("../core/page.js").Page} page
 * @param {Details} queue
 * @param {() => void} changed
 */
export function readerCard(page, queue, changed) {
  const buttons = (/** @type {Reader} */ reader) =>
    h(
      "div.actions",
      {},
      h("button", { onclick: () => rewind(queue, reader, changed) }, "Rewind…"),
      h("button.danger", { onclick: () => remove(queue, reader, changed) }, "Delete…"),
    );
  /** @type {import("./table.js").Column<Reader>[]} */
  const columns = [
    { label: "Name", cell: identify },
    { label: "State", cell: state },
    { label: "Position", numeric: true, cell: ({ position }) => count(position) },
    { label: "Lag", numeric: true, cell: ({ lag }) => count(lag) },
    { label: "Missed", numeric: true, cell: ({ missed }) => count(missed) },
    { label: "Last moved", numeric: true, cell: ({ storedUnixMs }) => `${since(storedUnixMs)} ago` },
    ...(mayOperate() ? [{ label: "Actions", numeric: true, cell: buttons }] : []),
  ];
  const readers = queue.stream?.readers;
  const contents = !readers
    ? empty("Unknown", "The stream's leader has not reported on them.")
    : readers.length === 0
      ? empty("No named readers", "The stream stores the position of each durable link.")
      : paged(page, readers, (rows) => table(columns, rows, keyOf), "readerOffset");
  return card("Named readers", null, contents);
}

/** @param {Reader} reader */
function identify(reader) {
  const owner = reader.clientId !== undefined && h("small", {}, "client ID ", shortName(reader.clientId));
  return h("div.subject", {}, shortName(reader.name), owner);
}

/** @param {Reader} reader */
function state({ missed, connection }) {
  if (missed > 0) return badge("warn", "Overtaken", "Retention has dropped messages that it had yet to read.");
  return connection === null ? badge("idle", "Detached") : badge("good", "Attached");
}

/**
 * @param {Details} queue
 * @param {Reader} reader
 * @param {() => void} done
 */
function rewind(queue, reader, done) {
  let to = "";
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => (to = target.value.trim());
  const contents = () => [
    h("p", {}, "It goes on from the new position, even if it is attached now."),
    h("label", {}, "To", h("input", { name: "to", required: true, spellcheck: "false", oninput })),
    h("small", {}, `Write ${START_FORMS}.`),
  ];
  const act = () => change("POST", `queues/${queue.id}/rewind`, { name: reader.name, clientId: reader.clientId, to });
  ask("Rewind", queue, reader, contents, () => act().then(done)).focus("input");
}

/**
 * @param {Details} queue
 * @param {Reader} reader
 * @param {() => void} done
 */
function remove(queue, reader, done) {
  const contents = () => h("p", {}, "This forgets its position, and ends a link that has it. The messages stay.");
  const path = withQuery(`queues/${queue.id}/readers`, { name: reader.name, clientId: reader.clientId });
  // On Cancel, so that a second press of Enter deletes nothing.
  ask("Delete", queue, reader, contents, () => change("DELETE", path).then(done)).focus("button");
}

/**
 * @param {"Rewind" | "Delete"} verb
 * @param {Details} queue
 * @param {Reader} reader
 * @param {() => Child} contents
 * @param {() => Promise<void>} act
 */
function ask(verb, queue, reader, contents, act) {
  let busy = false;
  /** @type {Child} */
  let complaint;
  const dialog = new QueueDialog(`${verb} a reader of`, queue, draw);
  const close = () => dialog.element.close();

  function standing() {
    const readers = dialog.figures && dialog.feed.data?.stream?.readers;
    if (!readers) return dialog.isCounting ? "is being looked up…" : "is at an unknown position.";
    const now = readers.find((other) => keyOf(other) === keyOf(reader));
    return now ? `is at offset ${count(now.position)}, with ${counted(now.lag, "message")} to read.` : "has gone.";
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    [busy, complaint] = [true, null];
    draw();
    try {
      await act();
      close();
    } catch (error) {
      [busy, complaint] = [false, failureNotice(error, "It is unknown whether it was done.")];
      draw();
      dialog.focus("input, button");
    }
  }

  function draw() {
    const buttons = [
      h("button", { type: "button", disabled: busy, onclick: close }, "Cancel"),
      h("button.primary", { class: verb === "Delete" && "bad", disabled: busy }, verb),
    ];
    const owner = reader.clientId !== undefined && [" of the client ", name(reader.clientId)];
    const status = h("strong", { role: "status" }, shortName(reader.name), owner, " ", standing());
    dialog.show(
      h("form.stack", { onsubmit }, dialog.title, status, contents(), complaint, h("div.actions", {}, buttons)),
    );
  }

  draw();
  return dialog;
}
