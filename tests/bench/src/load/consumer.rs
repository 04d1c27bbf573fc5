use anyhow::{Context, Result, bail, ensure};

use super::sharing::Sharing;
use super::{Manner, Messages};
use crate::amqp::{Connection, Endpoint, Link, Template, code};

pub struct Consumer {
    pub connection: Connection,
    pub received: u64,
    /// The sequence number that is due next from each producer.
    pub due: Vec<u64>,
    manner: Manner,
    acceptance: Template,
    initial_delivery_count: u32,
    transfers: u32,
    /// A delivery whose last frame is still to come, by its id.
    partial: Option<(u32, Vec<u8>)>,
    /// How many will have been received when the credit runs out.
    credit_end: u64,
}

impl Consumer {
    /// The link's name is also the client's id, by which a durable subscription is found again.
    pub fn attach(endpoint: &Endpoint, link: &Link, manner: Manner) -> Result<Self> {
        let mut connection = Connection::open(endpoint, &link.name)?;
        let initial_delivery_count = connection.attach(std::slice::from_ref(link))?;
        Ok(Self {
            connection,
            received: 0,
            due: Vec::new(),
            manner,
            acceptance: Template::acceptance(),
            initial_delivery_count,
            transfers: 0,
            partial: None,
            credit_end: 0,
        })
    }

    /// Checks and accepts what has arrived. Every message of the lane is due here.
    pub fn take_frames(&mut self, messages: &Messages) -> Result<()> {
        let (mut due, stride) = (std::mem::take(&mut self.due), self.manner.stride);
        let taken = self.take_checked(|message| check(&mut due, stride, messages, message));
        self.due = due;
        taken
    }

    /// The same for one of several consumers that compete, which has this `number` among them.
    pub fn take_share(&mut self, messages: &Messages, sharing: &mut Sharing, number: usize) -> Result<()> {
        self.take_checked(|message| {
            let claimed = messages.claimed_sequence(message).unwrap_or(0);
            messages.check(claimed, message)?;
            sharing.note(number, claimed)
        })
    }

    fn take_checked(&mut self, mut check: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut arrived = None;
        while let Some(frame) = self.connection.next_frame()? {
            match frame.code {
                code::TRANSFER => self.transfers = self.transfers.wrapping_add(1),
                code::FLOW => continue,
                _ => bail!("{}", frame.unexpected()),
            }
            ensure!(!frame.flag(4), "the broker settled a delivery that it was asked to send unsettled");
            let id = self.partial.as_ref().map(|(id, _)| *id).or(frame.number(1));
            let id = id.context("a transfer lacks its delivery id")?;
            if frame.flag(5) || self.partial.is_some() {
                self.partial.get_or_insert_with(|| (id, Vec::new())).1.extend_from_slice(frame.payload);
                let Some((_, whole)) = self.partial.take_if(|_| !frame.flag(5)) else { continue };
                check(&whole)?;
            } else {
                check(frame.payload)?;
            }
            self.received += 1;
            if self.manner.batches {
                arrived.get_or_insert([id, id])[1] = id;
            } else {
                self.acceptance.write([id, id], &mut self.connection.stream.output);
                self.connection.stream.flush()?;
            }
        }
        if let Some(range) = arrived {
            self.acceptance.write(range, &mut self.connection.stream.output);
        }
        Ok(())
    }

    /// Tops the credit up once half of it is used, to `most` messages in all, and sends what waits.
    pub fn ask(&mut self, most: u64) -> Result<()> {
        let window = u64::from(self.manner.window);
        let end = most.min(self.received + window);
        if self.credit_end <= self.received + window / 2 && self.credit_end < end {
            self.credit_end = end;
            let delivery_count = self.initial_delivery_count.wrapping_add(self.received as u32);
            self.connection.grant_credit(self.transfers, delivery_count, end.saturating_sub(self.received) as u32);
        }
        self.connection.stream.flush()
    }
}

/// Each producer's messages must come in order, however the producers are interleaved.
#[inline]
fn check(due: &mut [u64], stride: u64, messages: &Messages, message: &[u8]) -> Result<()> {
    let claimed = messages.claimed_sequence(message).unwrap_or(0);
    let due = due.iter_mut().min_by_key(|due| due.abs_diff(claimed)).context("a message arrived from no producer")?;
    messages.check(*due, message)?;
    *due += stride;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Key;

    #[test]
    fn producers_may_interleave_but_none_may_skip() {
        let (messages, mut due) = (Messages::new(true, Key::Order), [0, 5000]);
        let verdicts = [0, 5000, 5001, 1, 5003, 1].map(|sequence| {
            let mut message = Vec::new();
            messages.write(sequence, &mut message);
            check(&mut due, 1, &messages, &message).is_ok()
        });
        assert_eq!(verdicts, [true, true, true, true, false, false]);
    }
}
