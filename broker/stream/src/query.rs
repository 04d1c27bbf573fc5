//! What a member is asked of a stream, and its answers. They cross pods.

use moorline_model::{Offset, ReaderName};
use serde::{Deserialize, Serialize};

use crate::readers::NamedReader;
use crate::run::Run;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub seek: Seek,
    /// A named reader to report on.
    pub reader: Option<ReaderName>,
}

/// Which run an answer begins with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Seek {
    /// The first that has this offset or a later one.
    Offset(Offset),
    /// The first that has a message from this Unix time or later.
    Time(u64),
    /// The answer has no runs.
    Nothing,
}

/// How far a copy of a stream has come. Both numbers only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The offset of the next message to arrive.
    pub end: Offset,
    pub revision: u64,
}

impl Mark {
    /// Whether this knows of anything that `other` does not.
    pub fn is_beyond(self, other: Self) -> bool {
        self.end > other.end || self.revision > other.revision
    }

    pub fn latest(self, other: Self) -> Self {
        Self { end: self.end.max(other.end), revision: self.revision.max(other.revision) }
    }
}

/// The default is that of a stream which has never had a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The oldest offset that is kept, or the end if there is none.
    pub first: Offset,
    pub mark: Mark,
    /// The first few from where the query seeks.
    pub runs: Vec<Run>,
    pub reader: Option<NamedReader>,
}

/// What monitoring needs of a stream, beside its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The oldest offset that is kept, or `end` if there is none.
    pub first: Offset,
    /// The offset of the next message to arrive.
    pub end: Offset,
    pub named_readers: u64,
    /// These three are of the named reader that is furthest behind.
    pub most_lag: u64,
    pub most_missed: u64,
    /// When the run began that it has to read next.
    pub oldest_unread_unix_ms: Option<u64>,
}

impl Extent {
    /// The offset of the newest message, if any is kept.
    pub fn last(&self) -> Option<Offset> {
        (self.first < self.end).then(|| self.end - 1)
    }

    /// How many of the kept messages a reader at `position` has yet to acknowledge.
    pub fn lag(&self, position: Offset) -> u64 {
        self.end.saturating_sub(position.max(self.first))
    }

    /// How many messages retention has dropped before a reader at `position` acknowledged them.
    pub fn missed(&self, position: Offset) -> u64 {
        self.first.saturating_sub(position)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub extent: Extent,
    /// In order of name.
    pub readers: Vec<(ReaderName, NamedReader)>,
}
