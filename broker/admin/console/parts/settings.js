// What a queue is set to do, where its messages come from, and where they are kept.

import { h } from "../core/dom.js";
import { bytes, count, duration, plain } from "../core/format.js";
import { card, facts, name, notice } from "./basics.js";
import { members } from "./cluster.js";
import { queueLink } from "./queue.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details, Filter, Long} from "../core/types.js" */

/** @type {Record<string, string>} */
const WHEN_FULL = {
  Reject: "Refuses new messages",
  DropOldest: "Drops the oldest",
  RejectAndDeadLetter: "Refuses new messages, and makes dead letters of them",
};

const RESOURCE_KINDS = { queue: "Queue", stream: "Stream", subscription: "TopicEndpoint" };

/** @param {Details} queue */
export function resourceOf({ kind, namespace, resource }) {
  return `${RESOURCE_KINDS[kind]} ${namespace}/${resource}`;
}

/** @param {Filter} [filter] */
export function filterOf({
  subjects = [],
  subjectPatterns = [],
  headers = [],
  noLocal,
  selectors = [],
  xpaths = [],
  streamValues = [],
  matchUnfiltered,
  properties,
  applicationProperties,
  sql = [],
} = {}) {
  const parts = [
    [...subjects, ...subjectPatterns].map((subject) => `subject ${subject}`).join(" or "),
    headers.map((binding) => `headers ${plain(binding)}`).join(" or "),
    noLocal && "not its own",
    ...selectors,
    xpaths.join(" or "),
    streamValues.length > 0 && `stream filter value ${streamValues.join(" or ")}${matchUnfiltered ? " or none" : ""}`,
    properties && `properties ${plain(properties)}`,
    applicationProperties && `application properties ${plain(applicationProperties)}`,
    ...sql.map((text) => `SQL ${text}`),
  ].filter(Boolean);
  return parts.length > 0 && h("small", {}, "where ", h("code", {}, name(parts.join("; "))));
}

/** @param {Details} queue */
export function settingsCards(queue) {
  const { limits = {}, delayed_retry: retry, ...settings } = queue.settings;
  const period = (/** @type {Long | undefined} */ ms) => ms !== undefined && duration(Number(ms) / 1000);
  const { groups, deduplication, lastValue } = queue.keySettings;
  const hasBound = limits.maxMessages !== undefined || limits.maxBytes !== undefined;
  const policy = facts([
    ["Access", settings.access_type === "Exclusive" ? "Exclusive: one consumer at a time" : "Shared among consumers"],
    ["Most messages", limits.maxMessages === undefined ? "No limit" : count(limits.maxMessages)],
    ["Most bytes", limits.maxBytes === undefined ? "No limit" : bytes(limits.maxBytes)],
    ["When full", hasBound && WHEN_FULL[limits.overflow ?? "Reject"]],
    ["Largest message", limits.maxMessageBytes !== undefined && bytes(limits.maxMessageBytes)],
    ["Most consumers", limits.maxConsumers !== undefined && count(limits.maxConsumers)],
    ["Time to live", period(settings.message_ttl_ms)],
    ["Priorities", settings.priorities && "Yes"],
    ["Delivery limit", settings.delivery_limit ?? "None"],
    ["Consumer timeout", period(settings.consumer_timeout_ms)],
    ["Delayed retry", retry && [retry.type, period(retry.minMs), period(retry.maxMs)].filter(Boolean).join(" · ")],
    ["Groups", groups?.enabled === false ? "Off" : keySource(groups?.property, "group-id")],
    [
      "Deduplication",
      deduplication && [keySource(deduplication.property, "message-id"), `, for ${period(deduplication.windowMs)}`],
    ],
    ["Last values", lastValue && keySource(lastValue.property)],
  ]);
  const { maxAgeMs, maxBytes } = queue.stream?.retention ?? {};
  const retention = facts([
    ["Kept for", period(maxAgeMs) || "No limit"],
    ["Kept up to", maxBytes === undefined ? "No limit" : bytes(maxBytes)],
    ["Largest message", limits.maxMessageBytes !== undefined && bytes(limits.maxMessageBytes)],
  ]);
  const routes = facts([
    ["Topics", list(queue.subscriptions.map(rule), queue.subscriptionCount) || "None"],
    ["Dead letters from", list(queue.sources.map(queueLink), queue.sourceCount)],
    ["Dead letters to", !queue.stream && targetOf(queue)],
    ["Kept in", queue.group ? `Group ${queue.group.id}` : ["The memory of ", name(queue.home ?? "a pod that is away")]],
    ["Leader", queue.group && name(queue.group.leader ?? "None")],
    ["Members", queue.group && members(queue.group)],
  ]);
  return [
    queue.declared &&
      notice(
        "info",
        "These settings are read-only here.",
        "To change them, edit the manifest of the ",
        name(resourceOf(queue)),
        ". To remove it, delete that resource. Its messages are then retained, unless its deletionPolicy is Delete.",
      ),
    h("div.pair", {}, card("Settings", null, queue.stream ? retention : policy), card("Routes and storage", null, routes)),
  ];
}

/**
 * @param {string | undefined} property
 * @param {string} [field] What is read where no property is named.
 */
function keySource(property, field) {
  return property === undefined ? `By ${field}` : ["By the property ", h("code", {}, name(property))];
}

/** @param {Details["subscriptions"][0]} subscription */
function rule({ topic, namespace, exclude, filter, weight }) {
  return [
    exclude && "except ",
    h("code", {}, name(topic)),
    namespace && [" in ", name(namespace)],
    " ",
    filterOf(filter),
    weight !== undefined && h("small", {}, `with weight ${weight}`),
  ];
}

/**
 * @param {Child[]} items
 * @param {number} total
 */
function list(items, total) {
  const rest = total > items.length && h("li.aside", {}, `and ${count(total - items.length)} more`);
  return (
    total > 0 &&
    h(
      "ul",
      {},
      items.map((item) => h("li", {}, item)),
      rest,
    )
  );
}

/** @param {Details} queue */
function targetOf({ target, reached }) {
  if (!target) return "Nowhere: they are dropped";
  const { queue, id, exchange, routingKey } = target;
  const note = h("small", {}, " ", target.implicit ? "only what has failed" : target.strategy);
  if (queue !== null) return [id === null ? name(queue) : queueLink({ id, name: queue }), note];
  const onward = list(reached.map(queueLink), target.reaches?.length ?? 0);
  const key = routingKey && [", with the key ", name(routingKey)];
  return [
    "The exchange ",
    name(exchange || "(default)"),
    key,
    note,
    onward && [h("small", {}, ", and from there to"), onward],
  ];
}
