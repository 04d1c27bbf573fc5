// A test message: a form, and beside it where the message would go.

import { caller, change, Failure, get, mayOperate } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, sentence } from "../core/format.js";
import { card, empty, heading, notice } from "../parts/basics.js";
import { failureNotice } from "../parts/dialog.js";
import { explained } from "../parts/explanation.js";

/** @import {Attributes, Child} from "../core/dom.js" */
/** @import {Explanation, Listing, Sent} from "../core/types.js" */

const TYPING_MS = 400;
/** The fields that the address keeps. What a message contains stays out of the browser's history. */
const KEPT = ["namespace", "profile", "address"];

/** @type {import("../core/page.js").View} */
export function send(page) {
  const typed = page.pick(...KEPT);
  const queues = page.feed(
    (signal) => /** @type {Promise<Listing>} */ (get("console/queues", {}, signal)),
    /** @returns {boolean} */ () => queues.failure !== undefined,
  );
  // An explanation looks at every queue, so it is asked for only when the form changes, or after a failure.
  const explanation = page.feed(
    async () => /** @type {Explanation} */ (await change("POST", "explain", question(typed))),
    /** @returns {boolean} */ () => Boolean(explanation.failure?.isInconclusive),
  );
  /** @type {Child} */
  let result;
  let [typing, isSending, isEdited] = [0, false, false];

  async function explain() {
    clearTimeout(typing);
    page.set(Object.fromEntries(KEPT.map((name) => [name, typed[name] ?? ""])));
    if (typed.address) await explanation.refresh();
  }

  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    [typed[target.name], result, isEdited] = [target.value, null, true];
    explanation.stop();
    clearTimeout(typing);
    typing = setTimeout(update, TYPING_MS);
    page.redraw();
  }

  async function update() {
    const asked = JSON.stringify(typed);
    await explain();
    isEdited = asked !== JSON.stringify(typed);
    page.redraw();
  }

  async function publish() {
    if (isSending) return;
    [isSending, result] = [true, notice("info", "Sending…")];
    try {
      const message = question(typed);
      // First, so that the explanation is of the queues as this message finds them.
      await update();
      result = outcomeOf(await change("POST", "messages", message));
    } catch (error) {
      result = failureNotice(error, "It may have been stored all the same, so look before you send it again.");
    }
    isSending = false;
    page.redraw();
  }

  /** @type {(label: string, name: string, attributes: Attributes) => Child} */
  const field = (label, name, attributes) =>
    h(
      "label",
      {},
      label,
      h("input", { name, spellcheck: "false", autocapitalize: "off", value: typed[name], ...attributes }),
    );
  /** @type {(label: string, name: string, attributes: Attributes) => Child} */
  const area = (label, name, attributes) =>
    h("label", {}, label, h("textarea", { name, spellcheck: "false", ...attributes }));

  function form() {
    const namespaces = (queues.data?.namespaces ?? []).map((value) => h("option", { value }));
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      update();
    };
    return h(
      "form.stack.padded",
      { onsubmit, oninput },
      field("Address", "address", { placeholder: "orders, or topic://orders/new" }),
      h(
        "div.pair",
        {},
        field("Namespace", "namespace", {
          placeholder: explanation.data?.namespace ?? "The default",
          list: "namespaces",
        }),
        field("As the ClientProfile", "profile", { placeholder: ownProfile() ?? "None: every right" }),
      ),
      h("datalist", { id: "namespaces" }, namespaces),
      field("Subject", "subject", {}),
      area("Application properties", "properties", { rows: 2, placeholder: '{"region": "EU", "total": 120}' }),
      area("Body", "body", { rows: 4 }),
      h(
        "div.actions",
        {},
        // Enter in a field presses the first of these, which sends nothing.
        h("button", { disabled: !typed.address }, "Explain"),
        h("button.primary", { type: "button", disabled: !typed.address || !mayOperate(), onclick: publish }, "Send"),
        h("span.aside", {}, mayOperate() ? "Consumers get it like any other message." : "It takes admin: Operate."),
      ),
      result,
    );
  }

  function answer() {
    const { data, failure, answeredAt } = explanation;
    const title = "Where it goes";
    if (!typed.address || !(data || failure))
      return card(title, null, empty("Give an address", "Nothing is sent until you press Send."));
    const contents = failure ? notice("bad", sentence(failure.message)) : data && explained(data);
    const age = !failure && h("span.aside", {}, `As of ${clock(answeredAt)}`);
    return card(title, age, h("div.stack.padded", { class: isEdited && "stale" }, contents));
  }

  queues.refresh();
  if (typed.address) explanation.refresh();
  return () => [heading("Send a test message"), h("div.pair", {}, card("Message", null, form()), answer())];
}

/** A team sends as its own profile, so the explanation has to be for that one too. */
function ownProfile() {
  const { who = "", namespace } = caller() ?? {};
  return namespace ? who.split("@")[0] : undefined;
}

/**
 * The body of both requests.
 * @param {Record<string, string | undefined>} typed
 */
function question({ namespace, profile, address, subject, properties = "", body }) {
  const fields = { namespace, profile: profile || ownProfile(), address, subject, body };
  const given = Object.entries(fields).filter(([, value]) => value);
  return { ...Object.fromEntries(given), applicationProperties: properties.trim() ? parsed(properties) : undefined };
}

/**
 * Numbers keep their digits where the browser can do that, so that a 64-bit id is not rounded.
 * @param {string} text
 */
function parsed(text) {
  const rawJSON = Reflect.get(JSON, "rawJSON");
  /** @type {(name: string, value: unknown, context?: {source?: string}) => unknown} */
  const keep = (_, value, context) => (typeof value === "number" && rawJSON ? rawJSON(context?.source) : value);
  const refusal = new Failure(400, 'the application properties have to be a JSON object, such as {"total": 120}');
  if (!text.trim().startsWith("{")) throw refusal;
  try {
    return JSON.parse(text, keep);
  } catch {
    throw refusal;
  }
}

/** @param {Sent} sent */
function outcomeOf({ outcome, reason }) {
  const at = clock(Date.now());
  if (outcome === "accepted") return notice("good", `Accepted at ${at}.`, "Every queue that it reaches has stored it.");
  if (outcome === "released") return notice("warn", `Released at ${at}.`, "The exchange led to no queue.");
  return notice("bad", `Refused at ${at}:`, `${reason}.`);
}
