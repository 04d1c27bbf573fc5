//! A socket with a buffer each way, for either protocol.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Endpoint;
use super::socket::Socket;
use crate::limits::{FIRST_INPUT_BYTES, INPUT_BYTES, SILENCE};

pub struct Stream {
    socket: Socket,
    input: Vec<u8>,
    unread: Range<usize>,
    pub output: Vec<u8>,
}

impl Stream {
    /// `header` is the first thing that it sends.
    pub fn connect(endpoint: &Endpoint, header: &[u8]) -> Result<Self> {
        let socket = Socket::connect(endpoint)?;
        Ok(Self { socket, input: vec![0; FIRST_INPUT_BYTES], unread: 0..0, output: header.to_vec() })
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.has_output() {
            let written = self.socket.write(&self.output).context("write to the broker")?;
            self.output.drain(..written);
        }
        Ok(())
    }

    fn has_output(&self) -> bool {
        !self.output.is_empty() || self.socket.is_behind()
    }

    /// Reads once from the socket. Every whole frame must have been taken first.
    pub fn fill(&mut self) -> Result<()> {
        if self.unread.end == self.input.len() {
            self.input.resize(INPUT_BYTES, 0);
        }
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        self.unread.end += self.socket.read(&mut self.input[self.unread.end..]).context("read from the broker")?;
        Ok(())
    }

    /// Writes what it can, sleeps until the socket is ready, and reads once.
    pub fn exchange(&mut self) -> Result<()> {
        self.flush()?;
        wait_for_any(&[&*self], None)?;
        self.fill()
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.input[self.unread.clone()]
    }

    /// The first `count` of the unread bytes, which then count as read.
    #[inline]
    pub fn take(&mut self, count: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += count;
        &self.input[start..self.unread.start]
    }
}

/// Sleeps until a stream can make progress, or for `at_most`. Says which ones have something to read.
pub fn wait_for_any(streams: &[&Stream], at_most: Option<Duration>) -> Result<Vec<bool>> {
    let interest = |stream: &Stream| match stream.has_output() {
        true => PollFlags::IN | PollFlags::OUT,
        false => PollFlags::IN,
    };
    let mut sockets: Vec<_> = streams.iter().map(|each| PollFd::new(&each.socket, interest(each))).collect();
    let has_more = streams.iter().any(|stream| stream.socket.has_more);
    let at_most = if has_more { Some(Duration::ZERO) } else { at_most };
    let timeout = Timespec::try_from(at_most.unwrap_or(SILENCE))?;
    let ready = rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&timeout)))?;
    ensure!(ready > 0 || at_most.is_some(), "the broker was silent for {SILENCE:?}");
    let readable = sockets.iter().map(|socket| !(socket.revents() - PollFlags::OUT).is_empty());
    Ok(readable.zip(streams).map(|(readable, stream)| readable || stream.socket.has_more).collect())
}
