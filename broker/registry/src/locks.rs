//! Keeps two tasks from changing one thing at once, and lets all others go on.
//!
//! A task holds keys only while its work is under way, and takes them all together or not at all. So no task waits
//! while it holds a key, and there is no deadlock.

use std::collections::{BTreeMap, VecDeque};

use moorline_metadata::{QueueKey, QueueName};

use crate::effect::TaskId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// A queue or a subscription, or the Topic with that address.
    Name(QueueKey),
    /// The declared resources, and the size of the cluster.
    Resources,
    /// How many queues a namespace has, while resources are declared there.
    QueueCount(String),
}

/// What a task is creating, which counts against the limits before it exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Creating {
    Queue { profile: String },
    Topic,
}

#[derive(Default)]
pub(crate) struct Locks {
    held: BTreeMap<Key, Option<Creating>>,
    waiting: BTreeMap<Key, VecDeque<TaskId>>,
}

impl Key {
    pub fn address(namespace: &str, address: &str) -> Self {
        Self::Name(QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(address.to_owned()) })
    }
}

impl Locks {
    pub fn is_held(&self, key: &Key) -> bool {
        self.held.contains_key(key)
    }

    pub fn hold(&mut self, key: Key, creating: Option<Creating>) {
        self.held.insert(key, creating);
    }

    pub fn release(&mut self, key: &Key) {
        self.held.remove(key);
    }

    pub fn wait(&mut self, key: Key, task: TaskId) {
        self.waiting.entry(key).or_default().push_back(task);
    }

    /// The task that has waited longest for the key, if that is free.
    pub fn next_waiter(&mut self, key: &Key) -> Option<TaskId> {
        let waiters = self.waiting.get_mut(key).filter(|_| !self.held.contains_key(key))?;
        let task = waiters.pop_front();
        if waiters.is_empty() {
            self.waiting.remove(key);
        }
        task
    }

    pub fn creating_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a QueueKey, &'a Creating)> {
        let held = self.held.range(Key::address(namespace, "")..).map_while(move |(key, creating)| match key {
            Key::Name(key) if key.namespace == namespace => Some((key, creating)),
            _ => None,
        });
        held.filter_map(|(key, creating)| Some((key, creating.as_ref()?)))
    }
}
