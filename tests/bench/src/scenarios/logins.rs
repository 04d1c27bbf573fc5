//! All the clients of the coordinator lose it at once, and log in to the other pods.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Scale;
use crate::amqp::{Connection, Endpoint};
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, MEMBERS, Pods, Signal};
use crate::limits::SILENCE;
use crate::report::{Goal, Reading, Unit, thousands};

const CLIENTS: u64 = 5000;
/// The least round figure under which one pod takes them all.
const MEMORY_LIMIT: &str = "512Mi";
/// Threads for the first logins. One alone might leave the earliest silent for too long.
const OPENERS: usize = 100;
const RETRY: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 128 << 10;

struct Return {
    /// It stays open until all are back.
    connection: Option<Connection>,
    at: Instant,
    errors: Vec<anyhow::Error>,
}

pub fn after_failover(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (pods, count) =
        (Pods::start_with_profile(launcher, FLOWING_QUEUE, &["--memory-limit", MEMORY_LIMIT])?, scale.count(CLIENTS));
    let coordinator = pods.coordinator()?;
    let open = |number| Connection::open(pods.0[coordinator].endpoint(), &format!("client-{number}"));
    let connections = thread::scope(|scope| {
        let share = |first| scope.spawn(move || (first..count).step_by(OPENERS).map(open).collect::<Vec<_>>());
        let openers: Vec<_> = (0..OPENERS as u64).map(share).collect();
        openers
            .into_iter()
            .flat_map(|opener| opener.join().expect("a client does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;

    let (killed, returns) = thread::scope(|scope| -> Result<_> {
        let spawn = |(number, connection): (usize, Connection)| {
            let next = pods.0[(coordinator + 1 + number % (MEMBERS - 1)) % MEMBERS].endpoint();
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, move || fail_over(connection, next, number))
        };
        let clients = connections.into_iter().enumerate().map(spawn).collect::<Result<Vec<_>, _>>()?;
        let killed = Instant::now();
        pods.0[coordinator].process().signal(Signal::Kill)?;
        Ok((
            killed,
            clients.into_iter().map(|client| client.join().expect("a client does not panic")).collect::<Vec<_>>(),
        ))
    })?;

    let errors: Vec<_> = returns.iter().flat_map(|each| &each.errors).collect();
    if let Some(error) = errors.first() {
        eprintln!("  A login failed: {error:#}");
    }
    let took = returns.iter().map(|each| each.at - killed).max().unwrap_or_default();
    let missing = returns.iter().filter(|each| each.connection.is_none()).count();
    let label = |what| format!("{} PLAIN clients after a failover: {what}", thousands(count));
    Ok(vec![
        Reading::new(label("until the last is back"), Unit::Milliseconds, took.as_secs_f64() * 1000.0)
            .goal(Goal::Under(3000.0)),
        Reading::new(label("logins refused or dropped"), Unit::Count, errors.len() as f64).goal(Goal::Zero),
        Reading::new(label("clients that gave up"), Unit::Count, missing as f64).goal(Goal::Zero),
    ])
}

fn fail_over(mut old: Connection, next: &Endpoint, number: usize) -> Return {
    // It has no link, so this waits for the socket's end.
    drop(old.await_message());
    drop(old);
    let (started, mut errors) = (Instant::now(), Vec::new());
    while started.elapsed() < SILENCE {
        match Connection::open(next, &format!("returning-{number}")) {
            Ok(connection) => return Return { connection: Some(connection), at: Instant::now(), errors },
            Err(error) => errors.push(error),
        }
        thread::sleep(RETRY);
    }
    Return { connection: None, at: Instant::now(), errors }
}
