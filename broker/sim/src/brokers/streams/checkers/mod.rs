//! The promises of streams, each judged from the history alone.

mod contents;
mod links;
mod names;
mod retention;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use moorline_model::Offset;

use super::history::{Read, Sent, Stream, StreamHistory};
use crate::brokers::history::Period;
use crate::verdict::{Verdict, all_of, demand};

/// The history, and where its readers found each message. No one may have read some of the trimmed stream.
struct Facts<'a> {
    history: &'a StreamHistory,
    disturbances: &'a [Period],
    messages: BTreeMap<(Stream, Offset), usize>,
    offsets: BTreeMap<(Stream, usize), Offset>,
}

pub fn check(history: &StreamHistory, disturbances: &[Period]) -> Verdict {
    let facts = Facts::gather(history, disturbances)?;
    let checkers = [
        contents::nothing_confirmed_is_lost,
        contents::publishers_keep_their_order,
        contents::the_queue_has_what_the_topic_got,
        contents::a_replay_copies_each_message_once,
        contents::runs_are_compacted,
        links::readers_start_where_they_ask,
        links::readers_skip_nothing,
        links::readers_are_sent_all_that_is_confirmed,
        names::no_reader_resumes_too_late,
        names::no_reader_resumes_before_a_detach,
        names::only_a_rival_takes_a_name,
        retention::nothing_is_dropped_early,
        retention::nothing_is_kept_too_long,
    ];
    all_of(checkers.map(|checker| checker(&facts)))
}

impl<'a> Facts<'a> {
    /// Fails unless all readers agree on one offset for each message.
    fn gather(history: &'a StreamHistory, disturbances: &'a [Period]) -> Result<Self, String> {
        let (mut messages, mut offsets) = (BTreeMap::new(), BTreeMap::new());
        for read in &history.reads {
            for (_, offset, number) in read.deliveries() {
                let stream = read.stream;
                let was_sent = history.sent.get(number).is_some_and(|sent| sent.is_for(stream));
                demand!(was_sent, "message {number} was not sent to {stream:?}, and is at its offset {offset}");
                let known = *messages.entry((stream, offset)).or_insert(number);
                demand!(known == number, "offset {offset} of {stream:?} has changed from message {known} to {number}");
                let known = *offsets.entry((stream, number)).or_insert(offset);
                demand!(known == offset, "message {number} is in {stream:?} twice, at {known} and {offset}");
            }
        }
        Ok(Self { history, disturbances, messages, offsets })
    }

    fn message_at(&self, stream: Stream, offset: Offset) -> Option<&Sent> {
        self.messages.get(&(stream, offset)).map(|&number| &self.history.sent[number])
    }

    /// Those of the offsets that the reader's selector is known to pass.
    fn wanted(&self, read: &Read, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
        offsets.filter(|&at| !read.has_selector || self.message_at(read.stream, at).is_some_and(|it| it.is_selected))
    }

    /// Whether retention can have dropped the offset by then. The samples are checked by themselves.
    fn may_be_dropped(&self, stream: Stream, offset: Offset, by: Duration) -> bool {
        let samples = &self.history.samples;
        let mut later = samples[samples.partition_point(|sample| sample.time.start < by)..].iter();
        stream == Stream::Trimmed && later.find(|it| it.stream == stream).is_none_or(|sample| offset < sample.first)
    }
}
