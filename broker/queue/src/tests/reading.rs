//! Makes batches, and reads what deliveries and letters point at.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;

/// One dispatched message.
#[derive(Clone, Debug, PartialEq)]
pub struct Got {
    pub seq: Seq,
    pub body: String,
    pub delivery_count: u32,
    pub first_acquirer: bool,
}

/// A value after it is serialized and read back, as for another pod or the disk.
pub fn copied<T: Serialize + DeserializeOwned>(value: &T) -> T {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(value).unwrap()).unwrap()
}

pub fn batch_for<T: AsRef<[u8]>>(queue: QueueId, bodies: &[T]) -> Batch {
    let routes = (!bodies.is_empty()).then(|| Route::new(queue, 0..bodies.len() as u32));
    Batch::new(0, bodies.iter().collect(), routes.into_iter().collect())
}

pub fn body_at(log: &[(Head, Vec<Bodies>)], entry: EntryIndex, ordinal: u64) -> String {
    let mut position = ordinal as u32;
    let mut batches = log[entry.0 as usize].1.iter();
    let batch =
        batches.find(|batch| position.checked_sub(batch.len()).map(|later| position = later).is_none()).unwrap();
    String::from_utf8(batch.get(position).to_vec()).unwrap()
}

pub fn expand(log: &[(Head, Vec<Bodies>)], deliveries: &[Delivery]) -> Vec<Got> {
    let each = deliveries.iter().flat_map(|delivery| delivery.messages.clone().map(move |seq| (delivery, seq)));
    each.map(|(delivery, seq)| {
        let body = body_at(log, delivery.entry, u64::from(delivery.ordinal) + seq - delivery.messages.start);
        Got { seq, body, delivery_count: delivery.delivery_count, first_acquirer: delivery.first_acquirer }
    })
    .collect()
}

/// Each letter's number, body and reason.
pub fn open(log: &[(Head, Vec<Bodies>)], offer: &Letters) -> Vec<(u64, String, Reason)> {
    let each = offer.letters.iter().flat_map(|letter| letter.numbers.clone().map(move |number| (letter, number)));
    each.map(|(letter, number)| {
        (number, body_at(log, letter.entry, u64::from(letter.ordinal) + number - letter.numbers.start), letter.reason)
    })
    .collect()
}

/// The batch that takes an offer to `TARGET`.
pub fn forwarding(log: &[(Head, Vec<Bodies>)], offer: &Letters) -> Batch {
    let (numbers, bodies): (Vec<_>, Vec<_>) = open(log, offer).into_iter().map(|(n, body, _)| (n, body)).unzip();
    let purpose =
        Purpose::Letters(LetterNumbers { source: offer.source, numbers, waits_for_target: offer.waits_for_target });
    Batch { purpose, ..batch_for(TARGET, &bodies) }
}

/// A message as a backup has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Exported {
    pub queue: QueueId,
    pub section: QueueSection,
    /// Of this message alone.
    pub message_range: MessageRange,
    pub body: String,
}

/// All that the group holds, in order.
pub fn export(rig: &Rig) -> Vec<Exported> {
    let (mut all, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(from) = cursor {
        let page;
        (page, cursor) = rig.state.export_page(from);
        for ExportedRange { queue, section, message_range, entry, ordinal } in page {
            all.extend(message_range.numbers.clone().zip(u64::from(ordinal)..).map(|(number, ordinal)| Exported {
                queue,
                section,
                message_range: MessageRange { numbers: number..number + 1, ..message_range.clone() },
                body: body_at(&rig.log, entry, ordinal),
            }));
        }
    }
    all
}

pub fn export_of(rig: &Rig, queue: QueueId) -> Vec<Exported> {
    export(rig).into_iter().filter(|it| (it.queue, it.section) == (queue, QueueSection::Messages)).collect()
}

/// The batch that restores these to the queues with their ids.
pub fn restoring(messages: &[Exported]) -> Batch {
    let follows = |a: &Exported, b: &Exported| {
        let next = a.message_range.numbers.end..a.message_range.numbers.end + 1;
        b.message_range == MessageRange { numbers: next, ..a.message_range.clone() }
    };
    let join = |run: &[Exported]| {
        let first = run[0].message_range.numbers.start;
        MessageRange { numbers: first..first + run.len() as Seq, ..run[0].message_range.clone() }
    };
    let restore_batches =
        messages.chunk_by(|a, b| (a.queue, a.section) == (b.queue, b.section)).map(|restore_batch| RestoreBatch {
            saved_stream: None,
            queue: restore_batch[0].queue,
            series: RestoreSource { source: 1, queue: restore_batch[0].queue, section: restore_batch[0].section },
            message_ranges: restore_batch.chunk_by(follows).map(join).collect(),
        });
    let bodies = messages.iter().map(|it| &it.body).collect();
    Batch { purpose: Purpose::Restore(restore_batches.collect()), ..Batch::new(0, bodies, Vec::new()) }
}

/// The batch that redrives these, which are of one queue and at least one.
pub fn moving(messages: &[Exported], to: QueueId) -> Batch {
    let purpose =
        Purpose::Move(messages[0].queue, messages.iter().map(|it| it.message_range.numbers.clone()).collect());
    Batch { purpose, ..batch_for(to, &messages.iter().map(|it| &it.body).collect::<Vec<_>>()) }
}

/// An encoded map with one symbol key, whose value has this format code and eight bytes.
pub fn annotation(key: &str, code: u8, value: u64) -> Bytes {
    [&[0xc1, key.len() as u8 + 12, 2, 0xa3, key.len() as u8], key.as_bytes(), &[code], &value.to_be_bytes()]
        .concat()
        .into()
}

pub fn transaction(settlements: &[(Seq, Settlement)], batch: Batch) -> Batch {
    let acknowledge = |(seq, settlement): &(Seq, Settlement)| Acknowledgement {
        consumer: CONSUMER,
        messages: *seq..seq + 1,
        settlement: settlement.clone(),
    };
    let settlements = settlements.iter().map(acknowledge).collect();
    Batch {
        purpose: Purpose::Transaction(Transaction { settlements, optional: Vec::new(), ..Transaction::default() }),
        ..batch
    }
}
