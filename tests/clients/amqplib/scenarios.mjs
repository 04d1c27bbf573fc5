// Runs one scenario with amqplib, and prints what it saw as JSON for test_amqp091_amqplib.py to judge.
// Usage: node scenarios.mjs SCENARIO URL QUEUE
import { EventEmitter, on, once } from "node:events";
import { isDeepStrictEqual } from "node:util";
import amqplib from "amqplib";

const [scenario, url, queue] = process.argv.slice(2);

/** Starts a consumer, and gives a function that waits for its next message. That is null if the broker cancels it. */
async function consume(channel, name, options) {
  const source = new EventEmitter();
  const messages = on(source, "message");
  await channel.consume(name, (message) => source.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

const text = (message) => message.content.toString();

/** Runs `action` on a new channel, and gives the error with which the broker closes that. */
async function refusal(connection, action) {
  const channel = await connection.createChannel();
  const closed = once(channel, "error");
  Promise.resolve(action(channel)).catch(() => {});
  const [error] = await closed;
  return [error.code, error.message];
}

const scenarios = {
  async stream(connection, channel) {
    const count = 3000;
    await channel.prefetch(50);
    const next = await consume(channel, queue);
    for (let number = 0; number < count; number++) {
      if (!channel.sendToQueue(queue, Buffer.from(`${number}`), { persistent: true })) await once(channel, "drain");
    }
    const numbers = [];
    while (numbers.length < count) {
      const message = await next();
      numbers.push(Number(text(message)));
      channel.ack(message);
    }
    await channel.waitForConfirms();
    return numbers;
  },

  async large(connection, channel) {
    const body = Buffer.alloc(3_000_000, "0123456789abcdefg");
    const next = await consume(channel, queue, { noAck: true });
    channel.sendToQueue(queue, body);
    const { content } = await next();
    return { bytes: content.length, intact: content.equals(body) };
  },

  async properties(connection, channel) {
    const headers = {
      text: "één",
      numbers: [1, 300, 70_000, 2 ** 40, -0.5],
      bytes: Buffer.from([0, 255]),
      table: { yes: true, nothing: null },
      time: { "!": "timestamp", value: 1_700_000_000 },
      price: { "!": "decimal", value: { places: 2, digits: 1999 } },
    };
    const sent = { headers, contentType: "text/plain", correlationId: "c", messageId: "m", timestamp: 7, appId: "a" };
    const next = await consume(channel, queue, { noAck: true });
    channel.sendToQueue(queue, Buffer.alloc(0), sent);
    const { properties } = await next();
    return Object.keys(properties).filter((name) => !isDeepStrictEqual(properties[name], sent[name]));
  },

  async topics(connection, channel) {
    await channel.assertExchange(queue, "topic");
    const { queue: own } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(own, queue, "*.error.#");
    const next = await consume(channel, own, { noAck: true });
    for (const key of ["disk.error", "disk.info", "error", "net.error.dns"]) channel.publish(queue, key, Buffer.alloc(0));
    return [await next(), await next()].map(({ fields }) => fields.routingKey);
  },

  async returned(connection, channel) {
    const seen = [];
    channel.on("return", (message) => seen.push([message.fields.replyCode, message.fields.replyText, text(message)]));
    channel.publish("amq.direct", "nowhere", Buffer.from("lost"), { mandatory: true }, () => seen.push("confirmed"));
    await channel.waitForConfirms();
    return seen;
  },

  async reply(connection, channel) {
    const server = await connection.createChannel();
    const nextRequest = await consume(server, queue, { noAck: true });
    const nextReply = await consume(channel, "amq.rabbitmq.reply-to", { noAck: true });
    channel.sendToQueue(queue, Buffer.from("ping"), { replyTo: "amq.rabbitmq.reply-to", correlationId: "call-1" });
    const { replyTo, correlationId } = (await nextRequest()).properties;
    server.sendToQueue(replyTo, Buffer.from("pong"), { correlationId });
    const reply = await nextReply();
    return [text(reply), reply.properties.correlationId];
  },

  /** A rejected message waits in a second queue, and comes back when it expires there. */
  async retry(connection, channel) {
    const [work, wait] = [`${queue}.work`, `${queue}.wait`];
    await channel.assertQueue(work, { deadLetterExchange: "", deadLetterRoutingKey: wait });
    await channel.assertQueue(wait, { deadLetterExchange: "", deadLetterRoutingKey: work, messageTtl: 20 });
    const next = await consume(channel, work);
    channel.sendToQueue(work, Buffer.from("job"));
    for (let attempt = 0; attempt < 2; attempt++) channel.nack(await next(), false, false);
    const deaths = (await next()).properties.headers["x-death"];
    return deaths.map((death) => [death.queue, death.reason, death.count]);
  },

  async cancelled(connection, channel) {
    const next = await consume(channel, queue);
    await (await connection.createChannel()).deleteQueue(queue);
    return next();
  },

  async refusals(connection, channel) {
    const refusals = [
      await refusal(connection, (other) => other.checkQueue("missing")),
      await refusal(connection, (other) => other.assertQueue(queue, { durable: false })),
      await refusal(connection, (other) => other.ack({ fields: { deliveryTag: 7 } })),
    ];
    await channel.checkQueue(queue);
    return refusals;
  },

  /** amqplib ends the connection after two intervals without a frame. */
  async heartbeats(connection, channel) {
    await new Promise((resolve) => setTimeout(resolve, 3500));
    return (await channel.checkQueue(queue)).messageCount;
  },

  async send(connection, channel) {
    channel.sendToQueue(queue, Buffer.from("amqplib"));
    await channel.waitForConfirms();
    return "confirmed";
  },
};

const connection = await amqplib.connect(url);
const channel = await connection.createConfirmChannel();
await channel.assertQueue(queue);
console.log(JSON.stringify(await scenarios[scenario](connection, channel)));
// Each channel has its own buffer, so closing the connection at once could overtake the last acknowledgements.
await channel.close();
await connection.close();
