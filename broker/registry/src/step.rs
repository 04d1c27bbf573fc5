//! One run of a task's decision.
//!
//! A decision is a plain function of the state. Where it needs the topology changed or a queue measured, it asks for
//! that and halts. Once the work is done it runs again from the start, on the state as it is by then, and finds its
//! result in the task's [`Memo`]. So a decision never acts on what it saw before a wait.

use std::sync::Arc;

use moorline_metadata::{ExchangeBinding, QueueKey, QueueRecord, Subject, TopologyCommand};
use moorline_model::admin::Refusal;
use moorline_model::{BUILT_IN_TOPICS, Error, QueueId};
use moorline_queue::Depth;
use rustc_hash::FxHashMap;

use crate::effect::Work;
use crate::locks::{Creating, Key};
use crate::state::State;

/// Why a decision has no answer.
pub(crate) enum Halt {
    Refused(Error),
    /// Run it again once the work is done. It holds the keys meanwhile.
    Work(Box<Work>, Vec<(Key, Option<Creating>)>),
    /// Run it again once another task has released the key.
    Blocked(Box<Key>),
}

pub(crate) type Decision<T> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// What a task keeps from one run to the next.
#[derive(Default)]
pub(crate) struct Memo {
    /// An earlier coordinator, or an earlier channel, may have had the same call.
    pub retried: bool,
    /// The answer waits until every pod with a lease has all that has changed so far.
    pub awaits_pods: bool,
    /// The changes that it has made to the topology.
    pub changes: Vec<Vec<TopologyCommand>>,
    pub declared: Option<Vec<Refusal>>,
    pub resized: Option<Result<(), String>>,
    /// `None` for a queue whose leader was out of reach.
    pub depths: FxHashMap<QueueId, Option<Depth>>,
    /// The queues that it has created in memory.
    pub created_in_memory: Vec<QueueKey>,
    /// To look at once it has decided: queues that may have ended, and those that end unless they have a consumer.
    pub to_review: Vec<QueueId>,
    pub to_end: Vec<QueueId>,
}

pub(crate) struct Step<'a> {
    pub state: &'a mut State,
    pub memo: &'a mut Memo,
}

impl Memo {
    pub fn commands(&self) -> impl Iterator<Item = &TopologyCommand> {
        self.changes.iter().flatten()
    }

    pub fn created_queues(&self) -> impl Iterator<Item = &QueueKey> {
        let durable = self.commands().filter_map(|command| match command {
            TopologyCommand::CreateQueue { key, .. } => Some(key),
            _ => None,
        });
        durable.chain(&self.created_in_memory)
    }

    pub fn has_created(&self, record: &QueueRecord) -> bool {
        record.creation().is_some() && self.created_queues().any(|key| *key == record.key)
    }
}

impl Step<'_> {
    /// Halts while another task is changing or measuring what the key names.
    pub fn await_key(&self, key: Key) -> Decision<()> {
        if self.state.locks.is_held(&key) { Err(Halt::Blocked(Box::new(key))) } else { Ok(()) }
    }

    pub fn await_queue(&self, record: &QueueRecord) -> Decision<()> {
        self.await_key(Key::Name(record.key.clone()))
    }

    /// Succeeds once the topology has applied these commands.
    pub fn change(&self, commands: Vec<TopologyCommand>) -> Decision<()> {
        if commands.is_empty() || self.memo.changes.contains(&commands) {
            return Ok(());
        }
        let keys = commands.iter().flat_map(|command| self.keys_of(command)).collect();
        Err(self.start(Work::Change(commands), keys))
    }

    /// Succeeds once the memo has these queues' depths.
    pub fn measure(&self, records: &[Arc<QueueRecord>]) -> Decision<()> {
        if records.iter().all(|record| self.memo.depths.contains_key(&record.id)) {
            return Ok(());
        }
        let keys = records.iter().map(|record| (Key::Name(record.key.clone()), None)).collect();
        Err(self.start(Work::Measure(records.to_vec()), keys))
    }

    pub fn depth(&self, id: QueueId) -> Option<Depth> {
        *self.memo.depths.get(&id)?
    }

    pub fn start(&self, work: Work, keys: Vec<(Key, Option<Creating>)>) -> Halt {
        match keys.iter().find(|(key, _)| self.state.locks.is_held(key)) {
            Some((key, _)) => Halt::Blocked(Box::new(key.clone())),
            None => Halt::Work(Box::new(work), keys),
        }
    }

    /// Changes queues in memory, which takes no work.
    pub fn put_in_memory(&mut self, records: Vec<QueueRecord>) {
        self.memo.awaits_pods |= records.iter().any(|record| self.state.needs_every_pod(record));
        self.state.put_in_memory(records);
    }

    /// What the command is about, and the exchanges that it needs to stay, or may end.
    fn keys_of(&self, command: &TopologyCommand) -> Vec<(Key, Option<Creating>)> {
        let (own, namespace) = match command.subject() {
            Subject::Queue(key) => (Key::Name(key.clone()), key.namespace.as_str()),
            Subject::Topic(namespace, address) => (Key::address(namespace, address), namespace),
            Subject::Other => return vec![(Key::Resources, None)],
        };
        let topic = |binding: &ExchangeBinding| self.state.table.topic(namespace, &binding.exchange);
        let is_deletable = |binding: &&ExchangeBinding| {
            topic(binding).is_some_and(|record| record.resource.is_none())
                && !BUILT_IN_TOPICS.contains(&&*binding.exchange)
        };
        let is_auto_delete = |binding: &&ExchangeBinding| {
            topic(binding).is_some_and(|record| record.exchange.as_ref().is_some_and(|exchange| exchange.auto_delete))
        };
        let key_of = |binding: &ExchangeBinding| Key::address(namespace, &binding.exchange);
        let (creating, exchanges) = match command {
            TopologyCommand::CreateQueue { creation, .. } => {
                (Some(Creating::Queue { profile: creation.profile.clone() }), Vec::new())
            }
            TopologyCommand::CreateTopic { .. } => (Some(Creating::Topic), Vec::new()),
            TopologyCommand::Bind { binding, .. }
            | TopologyCommand::Unbind { binding, .. }
            | TopologyCommand::BindExchange { binding, .. }
            | TopologyCommand::UnbindExchange { binding, .. } => {
                (None, Vec::from_iter(Some(binding).filter(is_deletable).map(key_of)))
            }
            TopologyCommand::DeleteQueue { key } | TopologyCommand::EndQueue { key } => {
                let record = self.state.named(key);
                let bindings = record.iter().flat_map(|record| record.bindings()).map(|(binding, _)| binding);
                (None, bindings.filter(is_auto_delete).map(key_of).collect())
            }
            _ => (None, Vec::new()),
        };
        exchanges.into_iter().map(|key| (key, None)).chain([(own, creating)]).collect()
    }
}
