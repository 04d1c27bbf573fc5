//! Wakes a pod's readers when their stream advances. All readers of one stream share one tail.

use std::sync::{Arc, Weak};

use moorline_model::QueueId;
use moorline_stream::Mark;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::task::AbortHandle;

/// The furthest that this pod knows a stream to have come, from its own copy or from the leader.
pub(crate) struct Tail {
    mark: watch::Sender<Mark>,
    _poller: Arc<Poller>,
}

impl Tail {
    pub fn mark(&self) -> Mark {
        *self.mark.borrow()
    }

    pub fn raise(&self, to: Mark) {
        self.mark.send_if_modified(|mark| {
            let rises = to.is_beyond(*mark);
            *mark = mark.latest(to);
            rises
        });
    }

    pub async fn passes(&self, known: Mark) {
        drop(self.mark.subscribe().wait_for(|mark| mark.is_beyond(known)).await);
    }
}

/// The task that asks the leader about all of a group's tails. It runs for as long as any of them is kept.
struct Poller(AbortHandle);

impl Drop for Poller {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
pub(super) struct Tails {
    by_stream: FxHashMap<QueueId, Weak<Tail>>,
    poller: Weak<Poller>,
    changes: watch::Sender<()>,
}

impl Tails {
    /// A new tail starts at `mark`. The first also starts `poller`.
    pub fn get_or_start<F>(&mut self, queue: QueueId, mark: Mark, poller: impl FnOnce() -> F) -> Arc<Tail>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if let Some(tail) = self.by_stream.get(&queue).and_then(Weak::upgrade) {
            return tail;
        }
        if self.by_stream.len() == self.by_stream.capacity() {
            self.by_stream.retain(|_, tail| tail.strong_count() > 0);
        }
        let poller = self.poller.upgrade().unwrap_or_else(|| Arc::new(Poller(tokio::spawn(poller()).abort_handle())));
        self.poller = Arc::downgrade(&poller);
        let tail = Arc::new(Tail { mark: watch::Sender::new(mark), _poller: poller });
        self.by_stream.insert(queue, Arc::downgrade(&tail));
        tail
    }

    pub fn raise(&self, queue: QueueId, to: Mark) {
        self.by_stream.get(&queue).and_then(Weak::upgrade).inspect(|tail| tail.raise(to));
        self.changes.send_replace(());
    }

    pub fn marks(&self) -> Vec<(QueueId, Mark)> {
        self.by_stream.iter().filter_map(|(&queue, tail)| Some((queue, tail.upgrade()?.mark()))).collect()
    }

    /// Says when any of the group's streams next advances, whether or not it has a tail.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
