//! Waiting for a group or the coordinator, either of which may have no leader for any length of time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Instant;

use moorline_amqp::{Error, condition};
use tokio::time::Sleep;

use super::Conversation;
use crate::limits::{DISMISSED_PATIENCE, PARTED_PATIENCE};

/// One timer for several purposes. It rings at the earliest time asked for, and then each has to ask again.
#[derive(Default)]
pub(super) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn set(&mut self, at: Instant) {
        match &mut self.0 {
            Some(timer) if timer.deadline() <= at.into() => {}
            Some(timer) => timer.as_mut().reset(at.into()),
            None => self.0 = Some(Box::pin(tokio::time::sleep_until(at.into()))),
        }
    }

    pub fn has_rung(&mut self, cx: &mut Context) -> bool {
        self.0.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some()
    }
}

impl Conversation {
    /// Waits until all that this connection has published and settled is committed, or it has to give up.
    pub(super) async fn sync(&mut self) {
        self.unsynced_annotation_bytes = 0;
        // A commit can lead to further requests, which have to be covered too.
        self.wait_until(|this| !this.transactions.is_committing()).await;
        self.lines.ask_for_syncs();
        self.wait_until(|this| !this.lines.awaits_syncs()).await;
    }

    pub(super) async fn wait_until(&mut self, enough: fn(&Self) -> bool) {
        // The engine is closed if this fails, so whatever the caller goes on to tell the client is lost.
        let _ = self.wait(|this, _| if enough(this) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// `work` has to be safe to drop. Notices are taken in meanwhile, and no frame is looked at.
    pub(super) async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = pin!(work);
        self.wait(|_, cx| work.as_mut().poll(cx)).await
    }

    /// Goes on for as long as the client does. Once that has left or has to, there is a limit.
    async fn wait<T>(&mut self, mut poll: impl FnMut(&Self, &mut Context) -> Poll<T>) -> Result<T, Error> {
        let mut patience = Alarm::default();
        self.has_news = true;
        poll_fn(|cx| {
            self.poll_notices(cx);
            self.lines.flush();
            if let Poll::Ready(done) = poll(self, cx) {
                return Poll::Ready(Ok(done));
            }
            // Reading, as far as the engine's buffer goes, is the only way to see that the client has gone.
            let wire = &mut self.wire;
            while !wire.engine.is_closed() && wire.poll_exchange(cx, wire.engine.wants_input()).is_ready() {}
            if self.dismissal.is_some() {
                patience.set(Instant::now() + DISMISSED_PATIENCE);
            } else if wire.ended || wire.engine.is_closed() {
                patience.set(Instant::now() + PARTED_PATIENCE);
            }
            if self.gave_up || patience.has_rung(cx) { Poll::Ready(Err(self.give_up())) } else { Poll::Pending }
        })
        .await
    }

    fn give_up(&mut self) -> Error {
        let stalled = || Error::new(condition::INTERNAL_ERROR, "the broker cannot reach a majority of its pods");
        let error = self.dismissal.clone().unwrap_or_else(stalled);
        let engine = &mut self.wire.engine;
        if self.answers_close {
            // The answer to a client's close says that all is synced.
            engine.consume_output(engine.output().len(), Instant::now());
        }
        engine.close(Some(error.clone()));
        self.gave_up = true;
        error
    }
}
