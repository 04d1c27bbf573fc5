// The picture: topics, the queues that they feed, and where dead letters go, in columns.

import { withQuery } from "../core/api.js";
import { h, visible } from "../core/dom.js";
import { counted, isNought, short } from "../core/format.js";
import { name, shortName } from "./basics.js";
import { troublesOf } from "./findings.js";
import { rateOf } from "./queue.js";

/** @import {DrawnQueue, Picture} from "../core/types.js" */
/**
 * @typedef {object} Box
 * @property {string} key
 * @property {number} column
 * @property {number} row
 * @property {string} title
 * @property {string} note
 * @property {string} [figure]
 * @property {string} [href]
 * @property {string} [look]
 */
/** @typedef {{from: Box, to: Box, look: string}} Arrow */

const HEADINGS = ["Topics", "Queues and subscriptions", "Dead-letter exchanges", "Dead-letter queues"];
const [TOPICS, QUEUES, EXCHANGES, DEAD_LETTER_QUEUES] = [0, 1, 2, 3];
// Widths are percentages, and heights pixels. The style sheet gives boxes the same heights.
const [ROW_HEIGHT, BOX_HEIGHT] = [58, 48];
const THREE_COLUMNS = { boxWidth: 24, step: 38 };
const FOUR_COLUMNS = { boxWidth: 19, step: 27 };
/** A box cuts a name that is too long before its last few characters, since similar names tend to differ there. */
const TAIL_CHARACTERS = 8;

/**
 * @param {Picture} picture
 * @param {string | undefined} lit The key of the box whose routes stand out.
 * @param {(key?: string) => void} light
 */
export function diagram(picture, lit, light) {
  const { boxes, arrows } = connect(picture);
  const hasExchanges = boxes.some((box) => box.column === EXCHANGES);
  const headings = HEADINGS.filter((_, column) => hasExchanges || column !== EXCHANGES);
  const layout = hasExchanges ? FOUR_COLUMNS : THREE_COLUMNS;
  for (const box of boxes) box.column = Math.min(box.column, headings.length - 1);
  arrange(boxes, arrows);
  const height = (Math.max(...boxes.map((box) => box.row)) + 1) * ROW_HEIGHT;
  const litBox = boxes.find((box) => box.key === lit);
  const litArrows = new Set(
    litBox ? [...follow(litBox, arrows, "from", "to"), ...follow(litBox, arrows, "to", "from")] : arrows,
  );
  const litBoxes = new Set(litBox ? [litBox, ...[...litArrows].flatMap(({ from, to }) => [from, to])] : boxes);

  const paths = arrows.map((arrow) => {
    const label = h("title", {}, `${arrow.from.title} → ${arrow.to.title}`);
    return h(
      "path.arrow",
      { class: `${arrow.look} ${litArrows.has(arrow) ? "" : "dim"}`, d: curve(arrow, layout, headings.length - 1) },
      label,
    );
  });
  const drawBox = (/** @type {Box} */ box) => {
    const [enter, leave] = [() => light(box.key), () => light()];
    const events = { onpointerenter: enter, onfocus: enter, onpointerleave: leave, onblur: leave };
    const looks = `${box.look ?? ""} ${litBoxes.has(box) ? "" : "dim"}`;
    return h(
      box.href ? "a.box" : "div.box",
      {
        key: box.key,
        class: looks,
        href: box.href,
        title: visible(box.title),
        style: `top: ${box.row * ROW_HEIGHT}px`,
        ...events,
      },
      h("strong", {}, titleParts(box.title)),
      h("b", {}, box.figure),
      h("small", { title: visible(box.note) }, box.note),
      // These stand in for the arrows on a narrow screen.
      arrows
        .filter(({ from }) => from === box)
        .map(({ to, look }) => h("small.route", { class: look }, shortName(to.title))),
    );
  };
  const columns = headings.map((heading, column) => {
    const own = boxes.filter((box) => box.column === column).sort((a, b) => a.row - b.row);
    return h("div.column", { role: "group", "aria-label": heading }, own.map(drawBox));
  });
  const drawing = h("svg", { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, paths);
  return h(
    "div.diagram",
    { style: `--columns: ${headings.length}; --box-width: ${layout.boxWidth}%; --height: ${height}px` },
    h(
      "div.headings",
      {},
      headings.map((heading) => h("h2", {}, heading)),
    ),
    h("div.columns", {}, drawing, columns),
  );
}

/** @param {string} title */
function titleParts(title) {
  const characters = [...title];
  if (characters.length <= 2 * TAIL_CHARACTERS) return name(title);
  return [characters.slice(0, -TAIL_CHARACTERS), characters.slice(-TAIL_CHARACTERS)].map((part) => name(part.join("")));
}

/** @param {Picture} picture */
function connect({ topics, queues, namespaces }) {
  /** @type {(namespace: string, ...notes: (string | false)[]) => string} */
  const noteOf = (namespace, ...notes) => [namespaces.length > 1 && namespace, ...notes].filter(Boolean).join(" · ");
  const deadLetterQueues = new Set(queues.filter((queue) => queue.takesDeadLetters).map((queue) => queue.id));
  // An exchange that also feeds working queues stays among the topics.
  const exchanges = topics.filter(
    ({ namespace, topic, feeds }) =>
      queues.some((queue) => queue.namespace === namespace && queue.exchangeTopic === topic) &&
      feeds.every((feed) => deadLetterQueues.has(feed.queue)),
  );
  const fed = new Set(
    topics.flatMap((topic) => (exchanges.includes(topic) ? [] : topic.feeds.map((feed) => feed.queue))),
  );
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** @type {Arrow[]} */
  const arrows = [];
  const add = (/** @type {Omit<Box, "row">} */ box) =>
    boxes.get(box.key) ?? boxes.set(box.key, { ...box, row: 0 }).get(box.key);
  const join = (/** @type {Box | undefined} */ from, /** @type {Box | undefined} */ to, /** @type {string} */ look) =>
    from && to && arrows.push({ from, to, look });

  for (const queue of queues) {
    const trouble = troublesOf(queue)[0];
    const attached = counted(queue.consumers, queue.stream ? "reader" : "consumer");
    const calm = queue.takesDeadLetters && !queue.figures?.messages ? "Empty" : attached;
    const [kind, inflow] = [queue.stream !== null && "Stream", rateOf(queue, "stored")];
    add({
      key: `queue ${queue.id}`,
      // An arrow from a topic to the last column would run behind the middle one.
      column: queue.takesDeadLetters && !fed.has(queue.id) ? DEAD_LETTER_QUEUES : QUEUES,
      title: queue.name,
      note: noteOf(queue.namespace, kind, trouble ? trouble.label : calm, !isNought(inflow) && `${inflow} in`),
      figure: queue.figures ? short(queue.figures.messages) : "–",
      href: `#/queues/${queue.id}`,
      look: trouble?.tone,
    });
  }
  for (const drawn of topics) {
    const { namespace, topic, addresses, addressCount, feeds } = drawn;
    const others = addressCount > addresses.length ? ` and ${addressCount - addresses.length} more` : "";
    const standing = addressCount > 0 && `Topic${addressCount > 1 ? "s" : ""} ${addresses.join(", ")}${others}`;
    const note = [standing, noteOf(namespace)].filter(Boolean).join(" · ");
    const href = withQuery("#/topology", { search: topic, namespace: namespaces.length > 1 && namespace });
    const column = exchanges.includes(drawn) ? EXCHANGES : TOPICS;
    const box = add({ key: `topic ${namespace} ${topic}`, column, title: topic, note, href, look: "topic" });
    for (const feed of feeds) join(box, boxes.get(`queue ${feed.queue}`), feed.partly ? "partly" : "wholly");
  }
  for (const { namespace, topic, passes } of topics) {
    for (const pass of passes) {
      const look = pass.alternate ? "alternate" : pass.partly ? "partly" : "wholly";
      join(boxes.get(`topic ${namespace} ${topic}`), boxes.get(`topic ${namespace} ${pass.topic}`), look);
    }
  }
  for (const queue of queues) {
    const standIn = standInFor(queue);
    const key =
      queue.exchangeTopic === null ? `queue ${queue.target?.id}` : `topic ${queue.namespace} ${queue.exchangeTopic}`;
    const target = standIn ? add(standIn) : boxes.get(key);
    join(boxes.get(`queue ${queue.id}`), target, queue.target?.implicit ? "dead fallback" : "dead");
  }
  return { boxes: [...boxes.values()], arrows };
}

/**
 * A box for a dead-letter target that has none of its own.
 * @param {DrawnQueue} queue
 */
function standInFor({ target, namespace, exchangeTopic }) {
  if (!target || target.id !== null || exchangeTopic !== null) return null;
  const title = target.queue ?? (target.exchange || "(default)");
  const box = { key: `missing ${namespace} ${title}`, column: DEAD_LETTER_QUEUES, title };
  // The broker makes the default queue when it is first needed.
  if (target.queue === "#DEAD_MSG_QUEUE") return null;
  if (target.queue !== null) return { ...box, look: "bad missing", note: "There is no such queue" };
  if (!target.exchange) return { ...box, look: "topic", note: "The queue that each one's key names" };
  if (!target.reaches) return { ...box, look: "bad missing", note: "This exchange leads nowhere" };
  return { ...box, look: "topic", note: "Exchange", href: withQuery("#/topology", { search: title, namespace }) };
}

/**
 * Puts each box as near to the middle of its neighbours as there is room for, which keeps arrows short.
 * @param {Box[]} boxes
 * @param {Arrow[]} arrows
 */
function arrange(boxes, arrows) {
  const inColumn = (/** @type {number} */ column) => boxes.filter((box) => box.column === column);
  const settle = (/** @type {number} */ column, /** @type {number[]} */ beside, packed = false) => {
    const placed = inColumn(column).map((box) => {
      const ends = arrows.flatMap(({ from, to }) => (from === box ? [to] : to === box ? [from] : []));
      const rows = ends.filter((end) => beside.includes(end.column)).map((end) => end.row);
      return { box, preferredRow: rows.length > 0 ? rows.reduce((a, b) => a + b) / rows.length : Number.MAX_VALUE };
    });
    const height = Math.max(placed.length, ...beside.map((other) => inColumn(other).length));
    let free = 0;
    placed
      .sort((a, b) => a.preferredRow - b.preferredRow)
      .forEach(({ box, preferredRow }, index) => {
        const latest = height - (placed.length - index);
        box.row = packed || preferredRow === Number.MAX_VALUE ? free : Math.max(free, Math.min(preferredRow, latest));
        free = box.row + 1;
      });
  };
  inColumn(1).forEach((box, row) => (box.row = row));
  settle(0, [1], true);
  settle(1, [0], true);
  settle(0, [1]);
  settle(2, [1]);
  settle(3, [1, 2]);
}

/**
 * The arrows that can be reached from a box, going one way.
 * @param {Box} start
 * @param {Arrow[]} arrows
 * @param {"from" | "to"} near
 * @param {"from" | "to"} far
 */
function follow(start, arrows, near, far) {
  const reached = new Set([start]);
  for (const box of reached) {
    for (const arrow of arrows) if (arrow[near] === box) reached.add(arrow[far]);
  }
  return arrows.filter((arrow) => reached.has(arrow[near]));
}

/**
 * A curve, and the head that shows its direction.
 * @param {Arrow} arrow
 * @param {{boxWidth: number, step: number}} layout
 * @param {number} lastColumn
 */
function curve({ from, to }, { boxWidth, step }, lastColumn) {
  const y = (/** @type {Box} */ box) => box.row * ROW_HEIGHT + BOX_HEIGHT / 2;
  // Within a column an arrow loops out at the side, and the last column has room only on its left.
  const side = (/** @type {Box} */ box, /** @type {Box} */ other) =>
    box.column === lastColumn || other.column < box.column ? -1 : 1;
  const x = (/** @type {Box} */ box, /** @type {number} */ side) => box.column * step + (side > 0 ? boxWidth : 0);
  const [out, into] = [side(from, to), side(to, from)];
  const [start, end, bend] = [x(from, out), x(to, into), from.column === to.column ? 4 : (step - boxWidth) / 2];
  const startY = y(from) + (to.column <= from.column ? 10 : 0);
  const head = `m${into * 0.5},-4L${end},${y(to)}l${into * 0.5},4`;
  return `M${start},${startY}C${start + out * bend},${startY} ${end + into * bend},${y(to)} ${end},${y(to)}${head}`;
}
