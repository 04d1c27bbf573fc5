//! The positions of a stream's named readers. These types are stored by name.

use std::collections::BTreeMap;
use std::ops::{Not, Range};

use moorline_model::{Offset, ReaderName, Start};
use serde::{Deserialize, Serialize};

use crate::limits::NAMED_READERS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedReader {
    /// It may lie before the oldest message, if retention has overtaken the reader.
    pub position: Offset,
    pub epoch: u64,
    /// The token of the last `Open`, and so of the one link that may read under this name.
    pub holder: u64,
    /// The token of the last `Move`.
    pub mover: u64,
    /// When its position last changed.
    pub stored_unix_ms: u64,
    /// Its next link starts with whichever message is the oldest by then. A stream at its limit drops messages all the
    /// time, so no offset would stay good for that.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub from_oldest: bool,
}

/// Whether a reader that asked for `start`, and was given `position`, means the oldest message of a stream that has begun
/// to drop them, and no message in particular. `first` is the oldest offset that is kept.
pub fn means_oldest(start: Start, position: Offset, first: Offset) -> bool {
    let is_inexact = match start {
        Start::First | Start::Time(_) => true,
        Start::Offset(offset) => offset < first,
        Start::Last | Start::Next => false,
    };
    is_inexact && position == first && first > 0
}

/// A relay repeats a command until it hears that it is committed, so each has no effect the second time. Tokens are
/// random.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReaderCommand {
    /// Hands the name to a link. `position` and `from_oldest` count only if the reader is new.
    Open {
        name: ReaderName,
        token: u64,
        position: Offset,
        #[serde(default, skip_serializing_if = "Not::not")]
        from_oldest: bool,
    },
    /// Adds the reader if it is new, and takes it from no link.
    Create {
        name: ReaderName,
        position: Offset,
    },
    /// Advances the reader that has this epoch. After another link has opened it, or it was moved, there is none.
    Store {
        epoch: u64,
        position: Offset,
    },
    /// The reader that has this epoch has been told that retention has overtaken it, and goes on from the oldest message.
    Overtaken {
        epoch: u64,
    },
    /// Sets the position, forwards or back. It creates the reader if need be.
    Move {
        name: ReaderName,
        token: u64,
        position: Offset,
        #[serde(default, skip_serializing_if = "Not::not")]
        from_oldest: bool,
    },
    Delete {
        name: ReaderName,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Readers {
    pub by_name: BTreeMap<ReaderName, NamedReader>,
    pub revision: u64,
}

impl Readers {
    /// `kept` is the stream's offsets. No position passes their end.
    pub fn apply(&mut self, command: &ReaderCommand, kept: Range<Offset>, unix_ms: u64) {
        let placed = |position: Offset, from_oldest, reader| NamedReader {
            position: position.min(kept.end),
            from_oldest,
            stored_unix_ms: unix_ms,
            ..reader
        };
        match *command {
            ReaderCommand::Open { ref name, token, position, from_oldest } => self.revise(name, |known| {
                let reader = known.unwrap_or_else(|| placed(position, from_oldest, NamedReader::default()));
                NamedReader { holder: token, ..reader }
            }),
            ReaderCommand::Create { ref name, position } => {
                self.revise(name, |known| known.unwrap_or_else(|| placed(position, false, NamedReader::default())));
            }
            ReaderCommand::Store { epoch, position } => {
                if let Some(reader) = self.of_epoch(epoch).filter(|reader| reader.position < position.min(kept.end)) {
                    *reader = placed(position, reader.from_oldest && position < kept.start, *reader);
                }
            }
            ReaderCommand::Overtaken { epoch } => {
                if let Some(reader) = self.of_epoch(epoch) {
                    *reader = placed(reader.position.max(kept.start), true, *reader);
                }
            }
            ReaderCommand::Move { ref name, token, position, from_oldest } => self.revise(name, |known| {
                let moved = || placed(position, from_oldest, NamedReader { mover: token, ..known.unwrap_or_default() });
                known.filter(|reader| reader.mover == token).unwrap_or_else(moved)
            }),
            ReaderCommand::Delete { ref name } => self.revision += u64::from(self.by_name.remove(name).is_some()),
        }
    }

    pub fn footprint_bytes(&self) -> u64 {
        let text_bytes = |name: &ReaderName| name.name.len() + name.client_id.as_ref().map_or(0, String::len);
        self.by_name.keys().map(|name| (size_of::<(ReaderName, NamedReader)>() + text_bytes(name)) as u64).sum()
    }

    fn of_epoch(&mut self, epoch: u64) -> Option<&mut NamedReader> {
        self.by_name.values_mut().find(|reader| reader.epoch == epoch)
    }

    /// Changes a reader, or adds one if there is room. A change begins an epoch.
    fn revise(&mut self, name: &ReaderName, change: impl FnOnce(Option<NamedReader>) -> NamedReader) {
        let before = self.by_name.get(name).copied();
        let after = change(before);
        if Some(after) != before && (before.is_some() || self.by_name.len() < NAMED_READERS) {
            self.revision += 1;
            self.by_name.insert(name.clone(), NamedReader { epoch: self.revision, ..after });
        }
    }
}
