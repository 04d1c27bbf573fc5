//! Shares a thread among connections.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use moorline_runtime::now;

use crate::limits::CONNECTION_TURN;

/// A busy connection always has work, and would keep its thread from the tasks that it has just woken.
#[inline]
pub async fn await_work(busy_since: &mut Instant, mut has_work: impl FnMut(&mut Context) -> bool) {
    let mut has_rested = now() - *busy_since > CONNECTION_TURN;
    if has_rested {
        tokio::task::yield_now().await;
    }
    poll_fn(|cx| {
        let has_work = has_work(cx);
        has_rested |= !has_work;
        if has_work { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    if has_rested {
        *busy_since = now();
    }
}
