//! The positions of a stream's named readers. These types are stored by name.

use std::collections::BTreeMap;

use moorline_model::{Offset, ReaderName};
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
}

/// A relay repeats a command until it hears that it is committed, so each has no effect the second time. Tokens are
/// random.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReaderCommand {
    /// Hands the name to a link. `position` counts only if the reader is new.
    Open {
        name: ReaderName,
        token: u64,
        position: Offset,
    },
    /// Advances the reader that has this epoch. After another link has opened it, or it was moved, there is none.
    Store {
        epoch: u64,
        position: Offset,
    },
    /// Sets the position, forwards or back. It creates the reader if need be.
    Move {
        name: ReaderName,
        token: u64,
        position: Offset,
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
    /// No position passes `end`, which is the stream's next offset.
    pub fn apply(&mut self, command: &ReaderCommand, end: Offset, unix_ms: u64) {
        match *command {
            ReaderCommand::Open { ref name, token, position } => {
                self.revise(name, position.min(end), unix_ms, |reader| NamedReader { holder: token, ..reader });
            }
            ReaderCommand::Store { epoch, position } => {
                let position = position.min(end);
                let reader = self.by_name.values_mut().find(|reader| reader.epoch == epoch);
                if let Some(reader) = reader.filter(|reader| reader.position < position) {
                    (reader.position, reader.stored_unix_ms) = (position, unix_ms);
                }
            }
            ReaderCommand::Move { ref name, token, position } => {
                let position = position.min(end);
                self.revise(name, position, unix_ms, |reader| match reader.mover == token {
                    true => reader,
                    false => NamedReader { position, mover: token, stored_unix_ms: unix_ms, ..reader },
                });
            }
            ReaderCommand::Delete { ref name } => self.revision += u64::from(self.by_name.remove(name).is_some()),
        }
    }

    pub fn footprint_bytes(&self) -> u64 {
        let text_bytes = |name: &ReaderName| name.name.len() + name.client_id.as_ref().map_or(0, String::len);
        self.by_name.keys().map(|name| (size_of::<(ReaderName, NamedReader)>() + text_bytes(name)) as u64).sum()
    }

    /// Changes a reader, or a new one at `position` if there is room for that. A change begins an epoch.
    fn revise(
        &mut self,
        name: &ReaderName,
        position: Offset,
        unix_ms: u64,
        change: impl FnOnce(NamedReader) -> NamedReader,
    ) {
        let before = self.by_name.get(name).copied();
        if before.is_none() && self.by_name.len() >= NAMED_READERS {
            return;
        }
        let after = change(before.unwrap_or(NamedReader { position, stored_unix_ms: unix_ms, ..Default::default() }));
        if Some(after) != before {
            self.revision += 1;
            self.by_name.insert(name.clone(), NamedReader { epoch: self.revision, ..after });
        }
    }
}
