//! Lets work that must not stop half way be awaited by a task that may.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

struct Unfinished<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

/// Runs `work` in the caller's task, and in one of its own only if the caller gives up.
pub(crate) fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let mut unfinished = Unfinished(Some(Box::pin(work)));
    poll_fn(move |cx| {
        let Unfinished(work) = &mut unfinished;
        let output = ready!(work.as_mut().expect("a future is not polled after its end").as_mut().poll(cx));
        *work = None;
        Poll::Ready(output)
    })
}

impl<T: Send + 'static> Drop for Unfinished<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
