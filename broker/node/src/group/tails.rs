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
    poller: AbortHandle,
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

impl Drop for Tail {
    fn drop(&mut self) {
        self.poller.abort();
    }
}

#[derive(Default)]
pub(super) struct Tails(FxHashMap<QueueId, Weak<Tail>>);

impl Tails {
    /// A new tail starts at `mark`, and `poller` runs for as long as it is kept.
    pub fn get_or_start<F>(&mut self, queue: QueueId, mark: Mark, poller: impl FnOnce(Weak<Tail>) -> F) -> Arc<Tail>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if let Some(tail) = self.0.get(&queue).and_then(Weak::upgrade) {
            return tail;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, tail| tail.strong_count() > 0);
        }
        let tail = Arc::new_cyclic(|tail| Tail {
            mark: watch::Sender::new(mark),
            poller: tokio::spawn(poller(tail.clone())).abort_handle(),
        });
        self.0.insert(queue, Arc::downgrade(&tail));
        tail
    }

    pub fn raise(&self, queue: QueueId, to: Mark) {
        self.0.get(&queue).and_then(Weak::upgrade).inspect(|tail| tail.raise(to));
    }
}
