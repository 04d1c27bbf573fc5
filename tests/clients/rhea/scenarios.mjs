// Runs one scenario with rhea, and prints what it saw as JSON for test_rhea.py to judge.
// Usage: node scenarios.mjs SCENARIO amqp://[USER:PASSWORD@]HOST:PORT | ws://[USER:PASSWORD@]HOST:PORT/PATH
import { on, once } from "node:events";
import rhea from "rhea";
import WebSocket from "ws";

const [scenario, address] = process.argv.slice(2);
const url = new URL(address);

function fail(context) {
  const error = context.error ?? context.connection?.error ?? context;
  console.error(error.condition ?? "", error.description ?? error.message ?? "disconnected");
  process.exit(1);
}

async function connect() {
  const container = rhea.create_container();
  for (const event of ["error", "connection_error", "protocol_error"]) container.on(event, fail);
  const options = { reconnect: false };
  if (url.username) Object.assign(options, { username: url.username, password: decodeURIComponent(url.password) });
  if (url.protocol === "ws:" || url.protocol === "wss:") {
    options.connection_details = container.websocket_connect(WebSocket)(url.origin + url.pathname, ["amqp"]);
  } else {
    Object.assign(options, { host: url.hostname, port: url.port, transport: url.protocol === "amqps:" ? "tls" : "tcp" });
  }
  const connection = container.connect(options);
  connection.on("disconnected", fail);
  await once(connection, "connection_open");
  return connection;
}

async function collect(events, count) {
  const contexts = [];
  while (contexts.length < count) contexts.push((await events.next()).value[0]);
  return contexts;
}

/** Resolves once every message is accepted. */
async function send(connection, target, messages) {
  const sender = connection.open_sender({ target: { address: target } });
  const accepted = on(sender, "accepted");
  sender.on("rejected", (context) => fail(context.delivery.remote_state));
  for (const message of messages) {
    if (!sender.sendable()) await once(sender, "sendable");
    sender.send(message);
  }
  await collect(accepted, messages.length);
}

async function consume(connection, source, options = {}) {
  const receiver = connection.open_receiver({ source, ...options });
  const messages = on(receiver, "message");
  await once(receiver, "receiver_open");
  const take = (count) => collect(messages, count);
  return { receiver, take, bodies: async (count) => (await take(count)).map((context) => context.message.body) };
}

const scenarios = {
  async stream(connection) {
    const consumer = await consume(connection, { address: "orders" });
    const messages = Array.from({ length: 3000 }, (_, body) => ({ body }));
    await send(connection, "orders", messages);
    return consumer.bodies(messages.length);
  },

  async large(connection) {
    const body = Buffer.alloc(3_000_000, "0123456789abcdefghijklmnopqrstuvw");
    await send(connection, "orders", [{ body }]);
    const [received] = await (await consume(connection, { address: "orders" })).bodies(1);
    return { bytes: received.length, intact: received.equals(body) };
  },

  async selector(connection) {
    const filter = rhea.filter.selector("colour = 'red'");
    const consumer = await consume(connection, { address: "topic://paint/>", filter });
    const tin = (colour, n) => ({ body: `${colour} ${n}`, application_properties: { colour } });
    await send(connection, "topic://paint/gloss", ["blue", "red", "green", "red"].map(tin));
    return consumer.bodies(2);
  },

  async reply(connection) {
    const replies = await consume(connection, { dynamic: true });
    await send(connection, "orders", [{ body: "ping", reply_to: replies.receiver.source.address }]);
    const server = await connect();
    const [{ message }] = await (await consume(server, { address: "orders" })).take(1);
    await send(server, undefined, [{ body: "pong", to: message.reply_to }]);
    await close(server);
    return [message.reply_to, ...(await replies.bodies(1))];
  },

  async durable(connection) {
    const subscribe = () => consume(connection, { address: "dsub://events" }, { name: "inbox" });
    const { receiver } = await subscribe();
    receiver.close();
    await once(receiver, "receiver_close");
    await send(connection, "topic://events", [{ body: "while away" }]);
    return (await subscribe()).bodies(1);
  },

  async namedReader(connection) {
    const address = `history-${url.protocol.slice(0, -1)}`;
    await send(connection, address, [{ body: "a" }, { body: "b" }, { body: "c" }]);
    const filter = { "rabbitmq:stream-offset-spec": "first" };
    const source = { address, filter, durable: 2, expiry_policy: "never" };
    const resume = () => consume(connection, source, { name: "billing", autoaccept: false });
    const { receiver, take } = await resume();
    (await take(3))[0].delivery.accept();
    await new Promise(setImmediate);
    receiver.close();
    await once(receiver, "receiver_close");
    const again = await (await resume()).take(2);
    return again.map(({ message }) => [message.message_annotations["x-stream-offset"], message.body]);
  },

  async redelivery(connection) {
    await send(connection, "orders", [{ body: "troubled" }]);
    const consumer = await consume(connection, { address: "orders" }, { autoaccept: false });
    const [first] = await consumer.take(1);
    first.delivery.modified({ delivery_failed: true });
    const [second] = await consumer.take(1);
    second.delivery.accept();
    return [first, second].map(({ message }) => message.delivery_count ?? 0);
  },

  async scheduling(connection) {
    const consumer = await consume(connection, { address: "orders" }, { autoaccept: false });
    const soon = () => ({ "x-opt-delivery-time": new Date(Date.now() + 100) });
    const isDue = (annotations) => Date.now() >= annotations["x-opt-delivery-time"];
    const onPublish = soon();
    await send(connection, "orders", [{ body: "later", message_annotations: onPublish }]);
    const [first] = await consumer.take(1);
    const [waited, onRequeue] = [isDue(onPublish), soon()];
    first.delivery.modified({ message_annotations: onRequeue });
    const [second] = await consumer.take(1);
    second.delivery.accept();
    return [waited, isDue(onRequeue)];
  },

  async keys(connection) {
    const holder = await consume(connection, { address: "keyed" }, { autoaccept: false, credit_window: 0 });
    const order = (body, number) => ({ body, message_id: `${url.protocol}${number}`, group_id: body[0] });
    const price = (body) => ({ body, application_properties: { symbol: "x" } });
    await send(connection, "keyed", [order("a1", 1), order("a2", 2), order("b1", 3), order("b1 again", 3)]);
    await send(connection, "keyed", [price("old"), price("new")]);
    holder.receiver.add_credit(1);
    const [held] = await holder.take(1);
    const other = await consume(connection, { address: "keyed" });
    const meanwhile = await other.bodies(2);
    held.delivery.accept();
    return [held.message.body, meanwhile.sort(), ...(await other.bodies(1))];
  },

  async refusal(connection) {
    const receiver = connection.open_receiver("/queues/missing");
    await once(receiver, "receiver_error");
    return receiver.error.condition;
  },
};

async function close(connection) {
  connection.removeListener("disconnected", fail);
  connection.on("disconnected", () => {});
  // rhea writes settlements on the next tick, and none once it is closing.
  await new Promise(setImmediate);
  connection.close();
  await once(connection, "connection_close");
}

const connection = await connect();
console.log(JSON.stringify(await scenarios[scenario](connection)));
await close(connection);
