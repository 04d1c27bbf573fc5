//! Moves bytes between a socket and the protocol engine, and keeps the engine's timers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Instant;

use moorline_amqp::Connection;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Sleep;

use crate::limits::FAREWELL;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

pub(super) struct Wire {
    pub engine: Connection,
    /// The client has gone. What it sent before may still be undecoded.
    pub ended: bool,
    socket: Box<dyn Socket>,
    timer: Pin<Box<Sleep>>,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, engine: Connection) -> Self {
        Self { engine, ended: false, socket, timer: Box::pin(tokio::time::sleep_until(Instant::now().into())) }
    }

    /// Ready once something has happened that the engine may have an event for.
    pub fn poll_exchange(&mut self, cx: &mut Context, may_read: bool) -> Poll<()> {
        let mut progressed = self.poll_write(cx);
        if !may_read {
            self.engine.excuse_silence(Instant::now());
        } else if self.engine.wants_input() && !self.ended {
            let read = pin!(self.socket.read_buf(self.engine.input())).poll(cx);
            match read {
                Poll::Ready(Ok(1..)) => self.engine.handle_input(Instant::now()),
                Poll::Ready(_) => self.ended = true,
                Poll::Pending => {}
            }
            progressed |= read.is_ready();
        }
        if progressed | self.poll_timer(cx) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Awaits `work`, and meanwhile keeps writing, heartbeats included. A close waits for [`Self::part`].
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let done = work.as_mut().poll(cx);
            while done.is_pending() && !self.engine.is_closed() && self.poll_exchange(cx, false).is_ready() {}
            done
        })
        .await
    }

    /// Writes the last frames and closes.
    pub async fn part(mut self) {
        let farewell = async {
            while !self.engine.output().is_empty() {
                let count = self.socket.write(self.engine.output()).await.ok().filter(|&count| count > 0)?;
                self.engine.consume_output(count, Instant::now());
            }
            self.socket.shutdown().await.ok()?;
            // Closing with unread input sends a reset, which can overtake the frame that says why.
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.ok()
        };
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
    }

    /// Returns whether anything was written. What a broken socket will not take is thrown away, so that the frames
    /// that it still holds can be read.
    fn poll_write(&mut self, cx: &mut Context) -> bool {
        let mut progressed = false;
        while !self.engine.output().is_empty() {
            let count = match Pin::new(&mut self.socket).poll_write(cx, self.engine.output()) {
                Poll::Pending => break,
                Poll::Ready(Ok(count @ 1..)) => count,
                Poll::Ready(_) => {
                    self.ended = true;
                    self.engine.output().len()
                }
            };
            self.engine.consume_output(count, Instant::now());
            progressed = true;
        }
        progressed
    }

    /// Traffic only ever puts the deadline off, so the timer is left to fire early instead of being moved each time.
    fn poll_timer(&mut self, cx: &mut Context) -> bool {
        let Some(deadline) = self.engine.poll_timeout().map(Into::into) else { return false };
        if deadline < self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
        if self.timer.as_mut().poll(cx).is_pending() {
            return false;
        }
        self.engine.handle_timeout(Instant::now());
        self.engine.poll_timeout().into_iter().for_each(|next| self.timer.as_mut().reset(next.into()));
        true
    }
}
