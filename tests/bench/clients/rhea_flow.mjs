// A producer and a consumer with rhea, on a connection each. See src/scenarios/clients.rs for the job.
import { once } from "node:events";
import rhea from "rhea";

const job = JSON.parse(process.argv[2]);
const CHECKED = ["message_id", "subject", "reply_to", "correlation_id", "content_type"];
let [sent, confirmed, received, accepted, dispositions] = [0, 0, 0, 0, 0];
let started, cpuBefore, finished;

function fail(why) {
  console.error(`${why}, after ${sent} sent, ${confirmed} confirmed and ${received} received`);
  process.exit(1);
}

function message(sequence) {
  const digits = String(sequence).padStart(10, "0");
  return {
    durable: true,
    message_id: `order-${digits}`,
    subject: "order.created",
    reply_to: "replies",
    correlation_id: `customer-${digits.slice(-3)}`,
    content_type: "application/octet-stream",
    application_properties: { region: "eu-west", sequence, urgent: false },
    body: rhea.message.data_section(Buffer.alloc(job.bodyBytes, digits)),
  };
}

function isSame(found, due) {
  const own = found.application_properties ?? {};
  return (
    CHECKED.every((name) => found[name] === due[name]) &&
    Object.entries(due.application_properties).every(([name, value]) => own[name] === value) &&
    due.body.content.equals(found.body.content)
  );
}

function connect() {
  const [username, password] = job.login ?? ["anonymous"];
  const options = { host: job.host, port: job.port, username, password, reconnect: false, tcp_no_delay: true };
  const connection = rhea.create_container().connect(options);
  connection.on("disconnected", () => finished || fail("disconnected"));
  return connection;
}

const seconds = () => (performance.now() - started) / 1000;
const isSending = () => sent === 0 || seconds() < job.seconds;

function send() {
  started ??= performance.now();
  cpuBefore ??= process.cpuUsage();
  while (sent - confirmed < job.window && sender.sendable() && isSending()) sender.send(message(sent++));
  finishIfDone();
}

function finishIfDone() {
  if (finished || confirmed < sent || accepted < sent || isSending()) return;
  finished = true;
  const { user, system } = process.cpuUsage(cpuBefore);
  const times = { seconds: seconds(), cpuSeconds: (user + system) / 1e6 };
  console.log(JSON.stringify({ messages: received, dispositions, ...times }));
  for (const link of [sender, receiver]) link.connection.close();
}

// rhea joins the dispositions of one tick into a range, so each delivery is accepted in a tick of its own.
const waiting = [];
function acceptNext() {
  waiting[0].accept();
  process.nextTick(() => {
    waiting.shift();
    accepted++;
    if (waiting.length > 0) acceptNext();
    else finishIfDone();
  });
}

console.log("loaded");
await once(process.stdin.resume(), "end");
setTimeout(fail, (job.seconds + job.patience) * 1000, "stuck").unref();

const receiver = connect().open_receiver({ source: job.address, credit_window: job.window, autoaccept: false });
receiver.on("message", (context) => {
  if (!isSame(context.message, message(received))) fail(`this was not due: ${context.message}`);
  received++;
  if (waiting.push(context.delivery) === 1) acceptNext();
});
// Of the frames that a session writes, only a disposition has a first delivery.
const output = receiver.session.output.bind(receiver.session);
receiver.session.output = (frame, payload) => {
  if (frame.first !== undefined) dispositions++;
  output(frame, payload);
};

const sender = connect().open_sender({ target: job.address });
sender.on("sendable", send);
sender.on("accepted", () => {
  confirmed++;
  send();
});
for (const outcome of ["rejected", "released", "modified"]) sender.on(outcome, () => fail(`a message was ${outcome}`));
