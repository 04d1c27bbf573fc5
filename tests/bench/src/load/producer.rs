use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Amount, Manner, Messages, Timings};
use crate::amqp::decode::{described, readable};
use crate::amqp::{Connection, Endpoint, Link, Template, code};
use crate::limits::{OUTPUT_BYTES, PART_BYTES};

/// Its times count from the start of the run.
pub struct Producer {
    pub connection: Connection,
    pub first_sequence: u64,
    pub sent: u64,
    pub confirmed: u64,
    /// For one that sends at a steady rate, the times until its confirms.
    pub timings: Option<Timings>,
    /// The longest time from one confirm to the next.
    pub longest_wait: Duration,
    confirmed_at: Option<Duration>,
    manner: Manner,
    transfer: Template,
    /// The frames of each message, which the session's window counts.
    frames: u64,
    credit_end: u32,
    window_end: u32,
}

impl Producer {
    pub fn attach(endpoint: &Endpoint, address: Option<&str>, manner: Manner, message_bytes: usize) -> Result<Self> {
        // Under one container id, a second producer for a queue would steal the first one's link.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mut connection = Connection::open(endpoint, &format!("producer-{}", NEXT.fetch_add(1, Ordering::Relaxed)))?;
        let transfer = Template::transfer(0);
        let most = connection.max_frame_bytes as usize;
        ensure!(
            transfer.size() + message_bytes.min(PART_BYTES) < most,
            "the broker's frames of {most} bytes are too small"
        );
        connection.attach(&[Link::sender(address)])?;
        Ok(Self {
            window_end: connection.outgoing_window,
            connection,
            first_sequence: 0,
            sent: 0,
            confirmed: 0,
            timings: manner.per_second.map(Timings::new),
            longest_wait: Duration::ZERO,
            confirmed_at: None,
            manner,
            transfer,
            frames: message_bytes.div_ceil(PART_BYTES) as u64,
            credit_end: 0,
        })
    }

    /// How many it sends in all, or `u64::MAX` while that is open.
    pub fn total(&self, amount: Amount, now: Duration) -> u64 {
        match (amount, &self.timings) {
            (Amount::Count(count), _) => count,
            (Amount::For(duration), Some(timings)) => timings.due_by(duration),
            (Amount::For(duration), None) if now < duration || self.sent == 0 => u64::MAX,
            (Amount::For(_), None) => self.sent,
        }
    }

    /// When its next message is due, if it is waiting only for that.
    pub fn alarm(&self, amount: Amount, now: Duration) -> Option<Duration> {
        let due_at = self.timings.as_ref()?.due_at(self.sent);
        (due_at > now && self.sent < self.total(amount, now)).then_some(due_at)
    }

    /// Sends what is due and the windows allow, until `most` are sent or the socket is full.
    pub fn send(&mut self, messages: &Messages, most: u64, now: Duration) -> Result<()> {
        let room = |end: u32, used: u64| u64::try_from(end.wrapping_sub(used as u32) as i32).unwrap_or(0);
        let window_room = room(self.window_end, self.sent * self.frames) / self.frames;
        let allowed = self.sent + room(self.credit_end, self.sent).min(window_room);
        let due = self.timings.as_ref().map_or(u64::MAX, |timings| timings.due_by(now));
        let end = most.min(due).min(allowed).min(self.confirmed + u64::from(self.manner.window));
        let batch_bytes = if self.manner.batches { OUTPUT_BYTES } else { 1 };
        loop {
            let output = &mut self.connection.stream.output;
            while self.sent < end && output.len() < batch_bytes {
                let (numbers, sequence) = ([self.sent as u32; 2], self.first_sequence + self.sent);
                if self.frames == 1 {
                    let start = output.len();
                    self.transfer.write(numbers, output);
                    messages.write(sequence, output);
                    let size = (output.len() - start) as u32;
                    output[start..][..4].copy_from_slice(&size.to_be_bytes());
                } else {
                    write_in_parts(numbers, &messages.get(sequence), output);
                }
                self.sent += 1;
            }
            self.connection.stream.flush()?;
            if self.sent >= end || !self.connection.stream.output.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn take_frames(&mut self, now: Duration) -> Result<()> {
        while let Some(frame) = self.connection.next_frame()? {
            match frame.code {
                code::FLOW => {
                    let window = frame.number(1).context("a flow lacks its window")?;
                    self.window_end = frame.number(0).unwrap_or(0).wrapping_add(window);
                    if let Some(credit) = frame.number(6) {
                        self.credit_end = frame.number(5).unwrap_or(0).wrapping_add(credit);
                    }
                }
                code::DISPOSITION => {
                    let first = frame.number(1).context("a disposition lacks its range")?;
                    let state = frame.field(4).unwrap_or_default();
                    let accepted = matches!(described(state), Some((code::ACCEPTED, _)));
                    ensure!(accepted, "message {first} was not accepted: {}", readable(state));
                    self.confirmed += u64::from(frame.number(2).unwrap_or(first).wrapping_sub(first)) + 1;
                    ensure!(self.confirmed <= self.sent, "more messages were confirmed than were sent");
                    self.longest_wait = self.longest_wait.max(now - self.confirmed_at.replace(now).unwrap_or(now));
                }
                _ => bail!("{}", frame.unexpected()),
            }
        }
        if let Some(timings) = &mut self.timings {
            timings.reach(self.confirmed, now);
        }
        Ok(())
    }
}

fn write_in_parts(numbers: [u32; 2], message: &[u8], output: &mut Vec<u8>) {
    let mut parts = message.chunks(PART_BYTES).peekable();
    while let Some(part) = parts.next() {
        let template = if parts.peek().is_some() { Template::partial_transfer } else { Template::transfer };
        template(part.len()).write(numbers, output);
        output.extend_from_slice(part);
    }
}
