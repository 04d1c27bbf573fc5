//! Clients that put properties on their messages, and accept each with a disposition of its own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Scale;
use super::work::{FLOWING_TIME, Work};
use crate::brokers::{Broker, FLOWING_QUEUE, Meter};
use crate::limits::{BODY_BYTES, SILENCE};
use crate::load::{Key, Manner, Outcome};
use crate::report::{Reading, Unit};

/// rhea holds at most 2,048 deliveries in a session.
const WINDOW: u32 = 1000;

/// Where the programs that use real client libraries are, and what runs them.
pub struct Programs {
    pub folder: PathBuf,
    pub python: PathBuf,
}

fn work() -> Work {
    Work { key: Key::Order, manner: Manner { batches: false, ..Manner::window(WINDOW) }, ..Work::default() }
}

pub fn unbatched(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    Ok(vec![Reading::new("The generator, unbatched", Unit::PerSecond, work().measure(broker, scale)?.rate())])
}

impl Programs {
    pub fn proton(&self, broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
        measure("Proton (Python)", Command::new(&self.python).arg(self.folder.join("proton_flow.py")), broker, scale)
    }

    pub fn rhea(&self, broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
        measure("rhea (Node.js)", Command::new("node").arg(self.folder.join("rhea_flow.mjs")), broker, scale)
    }
}

fn measure(label: &str, program: &mut Command, broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    work().warm_up(broker, scale)?;
    let (endpoint, queue) = (broker.endpoint(), broker.durable_queue(FLOWING_QUEUE)?);
    let job = json!({
        "host": endpoint.address.ip(), "port": endpoint.address.port(), "login": endpoint.login, "address": queue,
        "seconds": FLOWING_TIME.as_secs_f64() * scale.0, "patience": SILENCE.as_secs(),
        "window": WINDOW, "bodyBytes": BODY_BYTES,
    });
    let child = program.arg(job.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("start {}", program.get_program().display()))?;
    let outcome = follow(&mut child, broker);
    if outcome.is_err() {
        child.kill()?;
    }
    let (status, outcome) = (child.wait()?, outcome?);
    ensure!(status.success(), "the client ended with {status}");
    Ok(vec![Reading::new(label, Unit::PerSecond, outcome.rate())])
}

/// The program prints a line once it is loaded, starts when its input ends, and prints its figures as JSON.
fn follow(child: &mut Child, broker: &dyn Broker) -> Result<Outcome> {
    let mut lines = BufReader::new(child.stdout.take().context("the client has no output")?).lines();
    lines.next().context("the client did not start")??;
    let meter = Meter::start_profiled(broker)?;
    drop(child.stdin.take());
    let figures: Value = serde_json::from_str(&lines.next().context("the client failed")??)?;
    let broker_cpu = meter.stop()?;

    let figure = |name: &str| figures[name].as_f64().with_context(|| format!("the client gave no {name}: {figures}"));
    let (messages, dispositions) = (figure("messages")?, figure("dispositions")?);
    ensure!(dispositions == messages, "the client sent {dispositions} dispositions for {messages} messages");
    let elapsed = Duration::try_from_secs_f64(figure("seconds")?)?;
    let client_cpu = Duration::try_from_secs_f64(figure("cpuSeconds")?)?;
    Ok(Outcome { messages: messages as u64, elapsed, broker_cpu, client_cpu, ..Outcome::default() })
}
