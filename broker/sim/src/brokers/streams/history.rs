//! What the clients of the streams did and were told.

use std::collections::BTreeSet;
use std::time::Duration;

use moorline_model::Offset;

use crate::Node;
use crate::brokers::history::Period;

/// The stream of each named reader, and whether it has a selector.
pub const NAMES: [(Stream, bool); 3] = [(Stream::Whole, false), (Stream::Whole, true), (Stream::Trimmed, false)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stream {
    /// It keeps everything.
    #[default]
    Whole,
    Trimmed,
}

impl Stream {
    pub const ALL: [Self; 2] = [Self::Whole, Self::Trimmed];
}

#[derive(Clone, Default, Hash)]
pub struct StreamHistory {
    /// By number, with which a message's body begins.
    pub sent: Vec<Sent>,
    /// When the last publisher left.
    pub published_until: Option<Duration>,
    /// In order of their attaches.
    pub reads: Vec<Read>,
    pub moves: Vec<Move>,
    /// In order of time.
    pub samples: Vec<Sample>,
    /// What the queue on the streams' topic had in the end.
    pub queued: BTreeSet<usize>,
    /// The replay was seen to have come this far, at the stream's end.
    pub replayed_until: Offset,
    /// What the replay's target had in the end, in order.
    pub replayed: Vec<usize>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Sent {
    /// `None` for the topic, which feeds both streams and the queue.
    pub to: Option<Stream>,
    /// A random number for its publisher's link.
    pub link: u32,
    /// It passes the readers' selector.
    pub is_selected: bool,
    pub sent_at: Duration,
    pub confirmed_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Start {
    #[default]
    First,
    Next,
    /// It is no further than the stream's end.
    Offset(Offset),
    /// It is not in the future.
    Time(Duration),
}

/// One link to a stream.
#[derive(Clone, Debug, Default, Hash)]
pub struct Read {
    pub stream: Stream,
    pub node: Node,
    pub start: Start,
    pub has_selector: bool,
    /// A place in [`NAMES`].
    pub name: Option<usize>,
    pub asked_at: Duration,
    pub attached_at: Option<Duration>,
    pub events: Vec<(Duration, Event)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Event {
    /// An offset, and the number of its message.
    Got(Offset, usize),
    /// It accepted or rejected the message.
    Acknowledged(Offset),
    Released(Offset),
    /// A drain that it asked for at this time was answered.
    Drained(Duration),
    /// It has had credit and no message since this time.
    Idle(Duration),
    /// It was ended, and told that nothing before this offset is kept.
    Overtaken(Offset),
    Stolen,
    /// Its detach was answered without an error.
    Detached,
}

/// An administrator set a named reader's position.
#[derive(Clone, Debug, Hash)]
pub struct Move {
    pub name: usize,
    pub to: Offset,
    /// Without an answer it has no end, and may take effect at any time.
    pub time: Period,
}

/// What a stream's leader had at some moment of `time`.
#[derive(Clone, Debug, Default, Hash)]
pub struct Sample {
    pub stream: Stream,
    pub time: Period,
    pub first: Offset,
    pub end: Offset,
    pub bytes: u64,
    pub has_compacted_run: bool,
}

impl StreamHistory {
    /// The stream has come at least this far.
    pub fn known_end(&self, stream: Stream) -> Offset {
        self.last_sample(stream).map_or(0, |sample| sample.end)
    }

    pub fn last_sample(&self, stream: Stream) -> Option<&Sample> {
        self.samples.iter().rfind(|sample| sample.stream == stream)
    }

    pub fn has_compacted(&self) -> bool {
        self.samples.iter().any(|sample| sample.stream == Stream::Whole && sample.has_compacted_run)
    }
}

impl Sent {
    pub fn is_for(&self, stream: Stream) -> bool {
        self.to.is_none_or(|to| to == stream)
    }

    pub fn was_confirmed_before(&self, time: Duration) -> bool {
        self.confirmed_at.is_some_and(|at| at < time)
    }
}

impl Read {
    /// The time, the offset and the message's number of each delivery.
    pub fn deliveries(&self) -> impl Iterator<Item = (Duration, Offset, usize)> {
        self.events.iter().filter_map(|&(at, event)| match event {
            Event::Got(offset, number) => Some((at, offset, number)),
            _ => None,
        })
    }

    /// From its attach to its last event.
    pub fn time(&self) -> Period {
        self.asked_at..self.events.last().map(|&(at, _)| at).or(self.attached_at).unwrap_or(self.asked_at)
    }

    pub fn describe(&self) -> String {
        let Self { stream, node, start, has_selector, name, asked_at, attached_at, .. } = self;
        format!(
            "the reader of {stream:?} on pod {node} (from {start:?}, selector {has_selector}, name {name:?}, attached \
             in {asked_at:?}..{attached_at:?})"
        )
    }
}
