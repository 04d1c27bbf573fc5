//! What logins and TLS cost.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Scale;
use super::work::Work;
use crate::amqp::{Connection, Link};
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher};
use crate::report::{Goal, Reading, Unit, thousands};

const CONNECTIONS: u64 = 10_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
const IDLE_TIME: Duration = Duration::from_secs(3);

pub fn connections(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, count) = (launcher.start_with_profile(FLOWING_QUEUE)?, scale.count(CONNECTIONS));
    let before_mib = broker.process().resident_mib()?;
    let (mut connections, mut heard) = (Vec::new(), Instant::now());
    for number in 0..count {
        let mut connection = Connection::open(broker.endpoint(), &format!("idle-{number}"))?;
        connection.listen(&Link::receiver("consumer", FLOWING_QUEUE))?;
        connections.push(connection);
        if heard.elapsed() > HEARTBEAT_INTERVAL {
            connections.iter_mut().try_for_each(Connection::keep_alive)?;
            heard = Instant::now();
        }
    }
    std::thread::sleep(IDLE_TIME);
    let each_kib = (broker.process().resident_mib()? - before_mib) * 1024.0 / count as f64;
    // Had the broker dropped any of them meanwhile, the figure would flatter it.
    connections.iter_mut().try_for_each(Connection::keep_alive)?;
    let label = format!("Memory for each of {} idle connections", thousands(count));
    Ok(vec![Reading::new(label, Unit::Kibibytes, each_kib).goal(Goal::Under(30.0))])
}

pub fn tls(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let encrypted = Work::default().measure(&launcher.start_with_tls()?, scale)?.rate();
    let plain = Work::default().measure(&launcher.start()?, scale)?.rate();
    let reading = Reading::new("Durable queue over TLS", Unit::PerSecond, encrypted).against("plain", plain);
    Ok(vec![reading.goal(Goal::RatioAtLeast(0.6))])
}
