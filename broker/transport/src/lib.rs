//! Moves bytes between a socket and a protocol's engine, and keeps the engine's timers.

mod engine;
mod limits;
mod turn;

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use moorline_amqp::ConnectionMemory;
use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use moorline_core::limits::CLOSE_TIMEOUT;
use moorline_core::{Account, MemoryUse};
use moorline_net::Socket;
use moorline_runtime::now;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Sleep;

pub use crate::engine::Engine;
use crate::limits::UNFLUSHED_BYTES;
pub use crate::turn::await_work;

pub struct Transport<E> {
    pub engine: E,
    /// The client has gone. What it sent before may still be undecoded.
    pub ended: bool,
    socket: Box<dyn Socket>,
    /// TLS or a WebSocket may still hold some of what was written.
    unflushed: bool,
    /// Something happened in [`Self::poll_aside`], and the engine has not been asked for its events since.
    unreported: bool,
    timer: Pin<Box<Sleep>>,
    /// Until it opens, a connection counts against the handshake limiter instead.
    account: Option<Account>,
}

struct EngineAllowance(moorline_core::Allowance);

impl moorline_amqp::SharedBudget for EngineAllowance {
    fn take_for_delivery(&self, bytes: usize) -> bool {
        self.0.take_for_delivery(bytes)
    }

    fn take_for_link(&self, bytes: usize) -> bool {
        self.0.take_for_link(bytes)
    }
}

impl<E: Engine> Transport<E> {
    pub fn new(socket: Box<dyn Socket>, engine: E) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(now().into()));
        Self { engine, ended: false, socket, unflushed: false, unreported: false, timer, account: None }
    }

    /// Gives the engine what was read from the socket before the protocol was known.
    pub fn take_in(&mut self, bytes: &[u8]) {
        self.engine.input().extend_from_slice(bytes);
        self.engine.handle_input(now());
    }

    pub fn charge_to(&mut self, account: Account) {
        self.engine.set_shared_budget(Arc::new(EngineAllowance(account.allowance())));
        self.account = Some(account);
    }

    /// Ready once something has happened that the engine may have an event for.
    pub fn poll_exchange(&mut self, cx: &mut Context, may_read: bool) -> Poll<()> {
        let mut progressed = self.poll_write(cx) | mem::take(&mut self.unreported);
        let (has_room, changed) = self.review_memory(cx);
        progressed |= changed;
        if !(may_read && has_room) {
            self.engine.restart_idle_timeout(now());
        } else if self.engine.wants_input() && !self.ended {
            let read = pin!(self.socket.read_buf(self.engine.input())).poll(cx);
            match read {
                Poll::Ready(Ok(1..)) => self.engine.handle_input(now()),
                Poll::Ready(_) => self.ended = true,
                Poll::Pending => {}
            }
            progressed |= read.is_ready();
        }
        if progressed | self.poll_timer(cx) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Keeps writing, heartbeats included, while no one takes the engine's events. A close waits for [`Self::close`].
    pub fn poll_aside(&mut self, cx: &mut Context, reads: bool) {
        let mut progressed = false;
        while !self.engine.is_closed() && self.poll_exchange(cx, reads && self.engine.wants_input()).is_ready() {
            progressed = true;
        }
        self.unreported |= progressed;
    }

    /// Writes the last frames and closes.
    pub async fn close(&mut self) {
        let last_frames = async {
            poll_fn(|cx| Poll::Ready(self.review_memory(cx))).await;
            while !self.engine.output().is_empty() {
                let count = self.socket.write(self.engine.output()).await.ok().filter(|&count| count > 0)?;
                self.engine.consume_output(count, now());
            }
            self.socket.shutdown().await.ok()?;
            // Closing with unread input sends a reset, which can overtake the frame that says why.
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.ok()
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, last_frames).await;
    }

    /// Returns whether there is room to read, and whether the engine has events.
    fn review_memory(&mut self, cx: &mut Context) -> (bool, bool) {
        let Some(account) = &self.account else { return (true, false) };
        self.engine.set_low_memory(account.is_tight());
        let ConnectionMemory { traffic_bytes, inbound_bytes, link_bytes } = self.engine.memory_in_use();
        let traffic_bytes = traffic_bytes + if self.unflushed { UNFLUSHED_BYTES } else { 0 };
        match account.review(
            cx,
            MemoryUse { traffic_bytes, inbound_bytes, link_bytes },
            self.engine.is_waiting_for_memory(),
        ) {
            Ok(permission) => {
                if permission.to_resume {
                    self.engine.resume_sending();
                }
                (permission.to_read, permission.to_resume)
            }
            Err(error) => {
                self.engine.close_for(error);
                // A client that does not read would never get to the close, and its backlog has to go now.
                if self.engine.output().len() > SMALL_MESSAGE_BYTES {
                    self.socket = Box::new(tokio::io::empty());
                    self.poll_write(cx);
                }
                (self.review_memory(cx).0, true)
            }
        }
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
            self.engine.consume_output(count, now());
            progressed = true;
        }
        if progressed || self.unflushed {
            let flush = Pin::new(&mut self.socket).poll_flush(cx);
            self.unflushed = flush.is_pending();
            if matches!(flush, Poll::Ready(Err(_))) {
                (self.ended, progressed) = (true, true);
            }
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
        self.engine.handle_timeout(now());
        self.engine.poll_timeout().into_iter().for_each(|next| self.timer.as_mut().reset(next.into()));
        true
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use moorline_amqp::{Config, Connection};

    use super::*;

    #[tokio::test]
    async fn what_was_written_during_other_work_is_reported_afterwards() {
        let mut transport = Transport::new(Box::new(tokio::io::empty()), Connection::new(Config::default(), now()));
        transport.engine.input().extend_from_slice(b"AMQP\x03\x01\0\0");
        assert_eq!(transport.engine.poll_event(), None);
        assert!(!transport.engine.output().is_empty());
        transport.poll_aside(&mut Context::from_waker(Waker::noop()), false);
        assert!(transport.engine.output().is_empty());
        let mut has_events = || transport.poll_exchange(&mut Context::from_waker(Waker::noop()), false).is_ready();
        assert_eq!([has_events(), has_events()], [true, false]);
    }
}
