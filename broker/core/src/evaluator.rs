//! Runs the filters that are too costly for an I/O thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use moorline_amqp::Error;
use moorline_model::{Bodies, FilterSpec};
use moorline_routing::{Allowance, Filter, Message};
use tokio::sync::Semaphore;

use crate::broker::Broker;
use crate::limits::FILTER_TURN;
use crate::refusal::invalid;
use crate::route::Route;

pub(crate) struct Trial {
    pub filter: Arc<Filter>,
    /// Its consumer can apply it instead.
    pub deferrable: bool,
}

/// One connection's access to the blocking threads. It uses one at a time, however many links it has.
#[derive(Clone)]
pub(crate) struct Evaluator {
    broker: Arc<Broker>,
    own_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Evaluator {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, own_turn: Arc::default() }
    }

    pub async fn compile(&self, spec: &FilterSpec) -> Result<Filter, Error> {
        if spec.xpaths.is_empty() {
            return Filter::compile(spec).map_err(invalid);
        }
        let spec = spec.clone();
        self.run(&self.broker.filtering, move || Filter::compile(&spec)).await.map_err(invalid)
    }

    /// Whether a message of a batch passes the filter, however long that takes.
    pub async fn passes(&self, filter: &Arc<Filter>, bodies: &Bodies, position: u32) -> bool {
        if let Some(verdict) = filter.try_matches(&Message::new(bodies.get(position), None)) {
            return verdict;
        }
        let (filter, bodies, broker) = (filter.clone(), bodies.clone(), self.broker.clone());
        self.run(&self.broker.filtering, move || {
            let message = Message::new(bodies.get(position), None);
            let verdict = filter.matches(&message);
            note_limit(&broker, &message);
            verdict
        })
        .await
    }

    /// Tries a published message on each filter. The deferrable ones share an allowance, and those that it does not
    /// cover get `None`, so that no subscriber can keep a publisher waiting.
    pub async fn test(&self, message: Bytes, subject: Option<String>, trials: Vec<Trial>) -> Vec<Option<bool>> {
        let bounded = trials.iter().all(|trial| trial.deferrable);
        let turns = if bounded { &self.broker.bounded_filtering } else { &self.broker.filtering };
        let (mut verdicts, mut allowance) = (Vec::new(), Allowance::default());
        let question = Arc::new((message, subject, trials));
        while verdicts.len() < question.2.len() {
            let (question, broker) = (question.clone(), self.broker.clone());
            let turn = move || {
                let (message, started) = (Message::new(&question.0, question.1.as_deref()), Instant::now());
                for Trial { filter, deferrable } in &question.2[verdicts.len()..] {
                    verdicts.push(match deferrable {
                        true => filter.matches_within(&message, &mut allowance),
                        false => Some(filter.matches(&message)),
                    });
                    if !bounded && started.elapsed() > FILTER_TURN {
                        break;
                    }
                }
                note_limit(&broker, &message);
                (verdicts, allowance)
            };
            (verdicts, allowance) = self.run(turns, turn).await;
        }
        let deferred = verdicts.iter().filter(|verdict| verdict.is_none()).count();
        self.broker.counters.filters_deferred.fetch_add(deferred as u64, Ordering::Relaxed);
        verdicts
    }

    /// Follows a route to its end, in turns with other connections.
    pub async fn finish(&self, mut route: Box<Route>, message: Bytes) -> Box<Route> {
        loop {
            let (broker, message) = (self.broker.clone(), message.clone());
            let turn = move || {
                let started = Instant::now();
                (route.run(&broker.directory, &message, || started.elapsed() < FILTER_TURN), route)
            };
            match self.run(&self.broker.filtering, turn).await {
                (true, finished) => return finished,
                (false, unfinished) => route = unfinished,
            }
        }
    }

    async fn run<T: Send + 'static>(&self, turns: &Arc<Semaphore>, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The work holds its turns, since it goes on even if its caller is cancelled.
        let own_turn = self.own_turn.clone().lock_owned().await;
        let turn = turns.clone().acquire_owned().await;
        let work = move || {
            let _turns = (own_turn, turn);
            work()
        };
        match tokio::task::spawn_blocking(work).await {
            Ok(result) => result,
            // The runtime is shutting down, and takes this task with it.
            Err(_) => std::future::pending().await,
        }
    }
}

fn note_limit(broker: &Broker, message: &Message) {
    let Some(limit) = message.exceeded() else { return };
    let count = broker.counters.filter_limits.fetch_add(1, Ordering::Relaxed) + 1;
    // Ever rarer, so that a publisher cannot flood the log.
    if count.is_power_of_two() {
        tracing::warn!(count, %limit, "a message was beyond a filter's limits, and did not match");
    }
}
