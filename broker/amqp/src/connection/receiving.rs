//! Messages from the client: credit, joining frames, and our dispositions.

use std::ops::Range;

use bytes::Bytes;

use super::link::{End, Link};
use super::runs::{Run, Runs};
use super::settling::{link_gone, write_disposition};
use super::{Connection, Usage};
use crate::frame::attach::Request;
use crate::frame::disposition::State;
use crate::frame::transfer::Transfer;
use crate::limits::MAX_UNFINISHED_BYTES;
use crate::{
    AttachReply, Control, Error, Event, LinkId, Outcome, ReceiverSettleMode, Role, TransactionId, condition, message,
};

/// Our end of a link on which the client sends.
pub(super) struct Receiver {
    settle_mode: ReceiverSettleMode,
    coordinator: bool,
    max_message_bytes: usize,
    /// How many more deliveries we tolerate. It is above the credit after that was lowered, because the client may
    /// have sent before it knew.
    tolerated_deliveries: u32,
    next_number: u64,
    /// From message numbers to delivery ids.
    unsettled: Runs<ReceiverSettleMode>,
    unfinished: Option<(Delivery, Vec<u8>)>,
}

/// What the frames of a delivery have said so far.
#[derive(Clone, Copy)]
struct Delivery {
    id: u32,
    format: u32,
    settle_mode: ReceiverSettleMode,
    settled: bool,
    transaction: Option<TransactionId>,
}

/// What a transfer frame amounts to.
enum Progress {
    Unfinished,
    Aborted,
    Whole(Delivery, Bytes),
}

impl Receiver {
    pub fn new(request: &Request, reply: &AttachReply) -> Self {
        Self {
            settle_mode: request.receiver_settle_mode,
            coordinator: request.coordinator,
            max_message_bytes: reply.message_limit_bytes() as usize,
            tolerated_deliveries: 0,
            next_number: 0,
            unsettled: Runs::default(),
            unfinished: None,
        }
    }

    /// The transaction of the message that is partly received.
    pub fn unfinished_transaction(&self) -> Option<TransactionId> {
        self.unfinished.as_ref()?.0.transaction
    }

    pub fn give_back(&self, usage: &mut Usage) {
        usage.unsettled_ranges -= self.unsettled.len();
        usage.unfinished_bytes -= self.unfinished.as_ref().map_or(0, |(_, bytes)| bytes.len());
    }

    #[inline]
    fn start_delivery(&mut self, transfer: &Transfer) -> Result<Delivery, Error> {
        let id = transfer.delivery_id.ok_or_else(|| {
            Error::new(condition::INVALID_FIELD, "transfer: the first frame of a delivery needs a delivery-id")
        })?;
        self.tolerated_deliveries = self.tolerated_deliveries.checked_sub(1).ok_or_else(|| {
            Error::new(condition::TRANSFER_LIMIT_EXCEEDED, "the client sent a message without link credit")
        })?;
        let settle_mode = self.settle_mode;
        Ok(Delivery { id, format: transfer.message_format, settle_mode, settled: false, transaction: None })
    }

    #[inline]
    fn take_frame(&mut self, transfer: &Transfer, payload: Bytes, usage: &mut Usage) -> Result<Progress, Error> {
        let (mut delivery, mut bytes) = match self.unfinished.take() {
            Some(unfinished) => unfinished,
            None => (self.start_delivery(transfer)?, Vec::new()),
        };
        usage.unfinished_bytes -= bytes.len();
        if transfer.delivery_id.is_some_and(|id| id != delivery.id) {
            let description = format!("transfer: a new delivery began before delivery {} was finished", delivery.id);
            return Err(Error::new(condition::INVALID_FIELD, description));
        }
        if transfer.aborted {
            return Ok(Progress::Aborted);
        }
        delivery.settled |= transfer.settled;
        delivery.transaction = delivery.transaction.or(transfer.transaction);
        // A transfer can waive the second round of settlement, but cannot ask for it.
        if transfer.receiver_settle_mode == Some(ReceiverSettleMode::First) {
            delivery.settle_mode = ReceiverSettleMode::First;
        }
        let size = bytes.len() + payload.len();
        if size > self.max_message_bytes {
            let description = format!("a message exceeds the limit of {} bytes", self.max_message_bytes);
            return Err(Error::new(condition::MESSAGE_SIZE_EXCEEDED, description));
        }
        if !transfer.more && bytes.is_empty() {
            return Ok(Progress::Whole(delivery, payload));
        }
        if usage.unfinished_bytes + size > MAX_UNFINISHED_BYTES {
            let description = format!("the connection's unfinished messages exceed {MAX_UNFINISHED_BYTES} bytes");
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        bytes.extend_from_slice(&payload);
        if !transfer.more {
            return Ok(Progress::Whole(delivery, bytes.into()));
        }
        usage.unfinished_bytes += size;
        self.unfinished = Some((delivery, bytes));
        Ok(Progress::Unfinished)
    }
}

impl Delivery {
    /// Validates a message. For one to the transaction coordinator, also returns its request.
    #[inline]
    fn validate(&self, payload: &[u8], coordinator: bool) -> Result<Option<Control>, Error> {
        if self.format != 0 {
            let description = format!("message-format {:#x} is not supported: only 0 is", self.format);
            return Err(Error::new(condition::NOT_IMPLEMENTED, description));
        }
        message::validate(payload)?;
        coordinator.then(|| Control::read(payload)).transpose()
    }

    #[inline]
    fn run(&self) -> Run<ReceiverSettleMode> {
        Run { first: self.id.into(), len: 1, tag: self.settle_mode }
    }
}

impl Connection {
    /// Sets how many more messages the client may send on a link, counted from the last one that we have decoded.
    pub fn grant_credit(&mut self, link: LinkId, credit: u32) {
        if self.is_leaving(link) {
            return;
        }
        let Some(Link { channel, flow, end: End::Receiver(receiver), .. }) = self.links.get_mut(link) else { return };
        flow.credit = credit;
        receiver.tolerated_deliveries = receiver.tolerated_deliveries.max(credit);
        self.sessions.at(*channel).write_flow(flow.report(), &mut self.output);
    }

    /// What is left of the credit that we granted.
    #[inline]
    pub fn incoming_credit(&self, link: LinkId) -> u32 {
        match self.links.get(link) {
            Some(Link { flow, end: End::Receiver(_), .. }) => flow.credit,
            _ => 0,
        }
    }

    /// Tells the client the outcome of messages, in any order. Those that need no answer, or have had one, are skipped.
    pub fn settle_incoming(&mut self, link: LinkId, numbers: Range<u64>, outcome: &Outcome) {
        self.answer(link, numbers, State::Final(outcome));
    }

    /// As [`settle_incoming`](Self::settle_incoming), for messages in a transaction: the outcome holds if that commits.
    pub fn settle_incoming_in(
        &mut self,
        transaction: TransactionId,
        link: LinkId,
        numbers: Range<u64>,
        outcome: &Outcome,
    ) {
        self.answer(link, numbers, State::Provisional(transaction, outcome));
    }

    /// Answers [`Control::Declare`].
    pub fn answer_declare(&mut self, link: LinkId, number: u64, transaction: TransactionId) {
        self.answer(link, number..number + 1, State::Declared(transaction));
    }

    fn answer(&mut self, link: LinkId, numbers: Range<u64>, state: State<'_>) {
        let Some(Link { channel, end: End::Receiver(receiver), .. }) = self.links.get_mut(link) else { return };
        let local_channel = self.sessions.at(*channel).local_channel;
        while let Some((_, ids)) = receiver.unsettled.take_first(numbers.clone(), &mut self.usage.unsettled_ranges) {
            // In mode second the client settles first. We have nothing to undo then, so we need not wait for it.
            let settled = ids.tag == ReceiverSettleMode::First;
            write_disposition(&mut self.output, local_channel, Role::Receiver, &ids, settled, state);
        }
    }

    #[inline]
    pub(super) fn on_transfer(&mut self, channel: u16, transfer: &Transfer, payload: Bytes) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        session.note_incoming_transfer(&mut self.output);
        let Some(link) = self.resolve_handle(channel, transfer.handle) else {
            self.fail_transaction(transfer.transaction, &link_gone());
            return Ok(());
        };
        // Only the first frame of a delivery has to name its transaction.
        let mut transaction = transfer.transaction;
        if let Err(error) = self.receive(link, transfer, payload, &mut transaction) {
            self.fail_transaction(transaction, &error);
            self.fail_link(link, error);
        }
        Ok(())
    }

    /// Ends the link of a transfer that has a bad field.
    #[cold]
    pub(super) fn on_bad_transfer(&mut self, channel: u16, transfer: &Transfer, error: Error) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        session.note_incoming_transfer(&mut self.output);
        self.fail_transaction(transfer.transaction, &error);
        if let Some(link) = self.resolve_handle(channel, transfer.handle) {
            self.fail_link(link, error);
        }
        Ok(())
    }

    #[inline]
    fn receive(
        &mut self,
        link: LinkId,
        transfer: &Transfer,
        payload: Bytes,
        transaction: &mut Option<TransactionId>,
    ) -> Result<(), Error> {
        let Some(Link { channel, flow, end: End::Receiver(receiver), .. }) = self.links.get_mut(link) else {
            return Err(Error::new(
                condition::NOT_ALLOWED,
                "the client sent a transfer on a link on which it receives",
            ));
        };
        match &receiver.unfinished {
            None => flow.count_delivery(),
            Some((delivery, _)) => *transaction = delivery.transaction.or(*transaction),
        }
        let transaction = *transaction;
        match receiver.take_frame(transfer, payload, &mut self.usage)? {
            Progress::Unfinished => return Ok(()),
            Progress::Aborted => {}
            Progress::Whole(delivery, payload) => match delivery.validate(&payload, receiver.coordinator) {
                Ok(control) => {
                    let number = receiver.next_number;
                    receiver.next_number += 1;
                    if !delivery.settled {
                        receiver.unsettled.insert(number, delivery.run(), &mut self.usage.unsettled_ranges);
                    }
                    self.events.push_back(match control {
                        None => Event::Message { link, number, settled: delivery.settled, payload, transaction },
                        Some(control) => Event::Control { link, number, control },
                    });
                    return Ok(());
                }
                Err(error) => {
                    if !delivery.settled {
                        let local_channel = self.sessions.at(*channel).local_channel;
                        let settled = delivery.settle_mode == ReceiverSettleMode::First;
                        let (ids, outcome) = (delivery.run(), Outcome::Rejected(Some(error.clone())));
                        let state = transaction.map_or(State::Final(&outcome), |id| State::Provisional(id, &outcome));
                        write_disposition(&mut self.output, local_channel, Role::Receiver, &ids, settled, state);
                    }
                    self.events.extend(
                        transaction.map(|transaction| Event::TransactionFailed { transaction, error: error.clone() }),
                    );
                    self.events.push_back(Event::Malformed { link, error });
                }
            },
        }
        // The application renews credit as messages reach it. This one never will, so its credit is returned here.
        let credit = flow.credit.saturating_add(1);
        self.grant_credit(link, credit);
        Ok(())
    }
}
