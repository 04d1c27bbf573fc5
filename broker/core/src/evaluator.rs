//! Runs the filters that are too costly for an I/O thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use moorline_metadata::{Route, RoutingTable};
use moorline_model::{Bodies, Error, FilterSpec};
use moorline_routing::{Filter, FilterBudget, Message};
use moorline_runtime::{blocking, now, unix_ms};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use crate::counters::Counters;
use crate::limits::FILTER_TURN;

/// What all connections' costly filters share.
pub struct FilterThreads {
    pub turns: Arc<Semaphore>,
    /// Publishers wait for these, so they do not queue behind the filters that may take long.
    bounded_turns: Arc<Semaphore>,
    table: Arc<RwLock<RoutingTable>>,
    counters: Arc<Counters>,
}

impl FilterThreads {
    pub(crate) fn new(cores: usize, table: Arc<RwLock<RoutingTable>>, counters: Arc<Counters>) -> Arc<Self> {
        // More than there are cores, so that one slow expression shares the processor and holds no one up.
        let turns = || Arc::new(Semaphore::new(2 * cores));
        Arc::new(Self { turns: turns(), bounded_turns: turns(), table, counters })
    }
}

/// A filter to try a message on.
pub struct Trial {
    pub filter: Arc<Filter>,
    /// Its consumer can apply it instead.
    pub deferrable: bool,
}

/// One connection's access to the blocking threads. It uses one at a time, however many links it has.
#[derive(Clone)]
pub struct Evaluator {
    threads: Arc<FilterThreads>,
    own_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Evaluator {
    pub fn new(threads: Arc<FilterThreads>) -> Self {
        Self { threads, own_turn: Arc::default() }
    }

    pub async fn compile(&self, spec: &FilterSpec) -> Result<Filter, Error> {
        if spec.xpaths.is_empty() {
            return Filter::compile(spec).map_err(Error::invalid);
        }
        let spec = spec.clone();
        self.run(&self.threads.turns, move || Filter::compile(&spec)).await.map_err(Error::invalid)
    }

    /// Whether a message of a batch passes the filter, however long that takes.
    pub async fn passes(&self, filter: &Arc<Filter>, bodies: &Bodies, position: u32) -> bool {
        if let Some(verdict) = filter.try_matches(&Message::new(bodies.get(position), None).with_clock(unix_ms)) {
            return verdict;
        }
        let (filter, bodies, threads) = (filter.clone(), bodies.clone(), self.threads.clone());
        self.run(&self.threads.turns, move || {
            let message = Message::new(bodies.get(position), None).with_clock(unix_ms);
            let verdict = filter.matches(&message);
            note_limit(&threads, &message);
            verdict
        })
        .await
    }

    /// Tries a published message on each filter. The deferrable ones share an allowance, and those that it does not
    /// cover get `None`, so that no subscriber can keep a publisher waiting.
    pub async fn test(&self, message: Bytes, subject: Option<String>, trials: Vec<Trial>) -> Vec<Option<bool>> {
        let bounded = trials.iter().all(|trial| trial.deferrable);
        let turns = if bounded { &self.threads.bounded_turns } else { &self.threads.turns };
        let (mut verdicts, mut filter_budget) = (Vec::new(), FilterBudget::default());
        let question = Arc::new((message, subject, trials));
        while verdicts.len() < question.2.len() {
            let (question, threads) = (question.clone(), self.threads.clone());
            let turn = move || {
                let (message, started) = (Message::new(&question.0, question.1.as_deref()).with_clock(unix_ms), now());
                for Trial { filter, deferrable } in &question.2[verdicts.len()..] {
                    verdicts.push(match deferrable {
                        true => filter.matches_within(&message, &mut filter_budget),
                        false => Some(filter.matches(&message)),
                    });
                    if !bounded && (now() - started) > FILTER_TURN {
                        break;
                    }
                }
                note_limit(&threads, &message);
                (verdicts, filter_budget)
            };
            (verdicts, filter_budget) = self.run(turns, turn).await;
        }
        let deferred = verdicts.iter().filter(|verdict| verdict.is_none()).count();
        self.threads.counters.filters_deferred.fetch_add(deferred as u64, Ordering::Relaxed);
        verdicts
    }

    /// Follows a route to its end, in turns with other connections.
    pub async fn finish(&self, mut route: Box<Route>, message: Bytes) -> Box<Route> {
        loop {
            let (threads, message) = (self.threads.clone(), message.clone());
            let turn = move || {
                let started = now();
                (route.run(&threads.table, &message, || (now() - started) < FILTER_TURN), route)
            };
            match self.run(&self.threads.turns, turn).await {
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
        blocking(work).await
    }
}

fn note_limit(threads: &FilterThreads, message: &Message) {
    let Some(limit) = message.exceeded() else { return };
    let count = threads.counters.filter_limits.fetch_add(1, Ordering::Relaxed) + 1;
    // Ever rarer, so that a publisher cannot flood the log.
    if count.is_power_of_two() {
        tracing::warn!(count, %limit, "a message was beyond a filter's limits, and did not match");
    }
}
