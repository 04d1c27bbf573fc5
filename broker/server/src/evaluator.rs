//! Runs the filters that are too costly for an I/O thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use moorline_amqp::Error;
use moorline_model::FilterSpec;
use moorline_routing::{Filter, Message};

use crate::broker::Broker;
use crate::limits::FILTER_TURN;
use crate::refusal::invalid;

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
        self.run(move || Filter::compile(&spec)).await.map_err(invalid)
    }

    /// Whether the message passes each filter.
    pub async fn test<M>(&self, message: M, subject: Option<String>, filters: Vec<Arc<Filter>>) -> Vec<bool>
    where
        M: AsRef<[u8]> + Send + Sync + 'static,
    {
        let (mut verdicts, total) = (Vec::new(), filters.len());
        let question = Arc::new((message, subject, filters));
        while verdicts.len() < total {
            let (question, done, broker) = (question.clone(), verdicts.len(), self.broker.clone());
            let turn = move || {
                let (message, started) = (Message::new(question.0.as_ref(), question.1.as_deref()), Instant::now());
                let in_time = question.2[done..]
                    .iter()
                    .enumerate()
                    .take_while(|(n, _)| *n == 0 || started.elapsed() < FILTER_TURN);
                let verdicts: Vec<_> = in_time.map(|(_, filter)| filter.matches(&message)).collect();
                if let Some(limit) = message.exceeded() {
                    note_limit(&broker, limit);
                }
                verdicts
            };
            verdicts.extend(self.run(turn).await);
        }
        verdicts
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The work holds its turns, since it goes on even if its caller is cancelled.
        let own_turn = self.own_turn.clone().lock_owned().await;
        let turn = self.broker.filtering.clone().acquire_owned().await;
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

fn note_limit(broker: &Broker, limit: moorline_routing::Exceeded) {
    let count = broker.counters.filter_limits.fetch_add(1, Ordering::Relaxed) + 1;
    // Ever rarer, so that a publisher cannot flood the log.
    if count.is_power_of_two() {
        tracing::warn!(count, %limit, "a message was beyond a filter's limits, and did not match");
    }
}
