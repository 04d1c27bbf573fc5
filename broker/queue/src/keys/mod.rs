//! A message's keys, on which message groups, last values and deduplication rest.
//!
//! ```text
//! message ─▶ reading ─▶ KeyColumn ─▶ (Raft) ─▶ BatchKeys ─┬─▶ MessageKeys   for groups, and for last values
//!      publisher's pod                                    └─▶ IdWindow      for deduplication
//! ```
//!
//! The publisher's pod reads the keys that the target queues ask for, and they travel beside the batch, so apply reads
//! no message. Keys are compared whole, and never by a hash alone. All of this is stored since version 2.

mod column;
mod dictionary;
mod id_leaf;
mod id_window;
mod message_keys;
mod reading;
mod settings;
mod ties;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::column::KeyColumn;
pub(crate) use self::column::{BatchKeys, Mark, Row};
pub(crate) use self::id_window::IdWindow;
pub(crate) use self::message_keys::{Keyed, MessageKeys};
pub use self::reading::key_bytes_of;
pub use self::settings::KeySettings;
pub use self::ties::TieChange;
pub(crate) use self::ties::Ties;
use crate::command::Seq;
use crate::seq_set::SeqSet;

pub(crate) type Key = Arc<[u8]>;

/// What one queue keeps of its messages' keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QueueKeys {
    pub groups: MessageKeys,
    pub ties: Ties,
    pub last_values: MessageKeys,
    /// Messages that were replaced while a consumer held them. They are removed if they are requeued.
    #[serde(with = "crate::seq_set::newest_form")]
    pub replaced_while_held: SeqSet,
    pub ids: IdWindow,
}

impl QueueKeys {
    pub fn is_empty(&self) -> bool {
        !self.has_groups() && self.last_values.is_empty() && self.ids.is_empty()
    }

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty() || !self.ties.consumers().is_empty()
    }

    pub fn footprint_bytes(&self) -> u64 {
        let keys = self.groups.footprint_bytes() + self.last_values.footprint_bytes();
        let rest = self.ties.footprint_bytes() + self.replaced_while_held.footprint_bytes();
        size_of::<Self>() as u64 + keys + rest + self.ids.footprint_bytes()
    }

    /// Call it before the messages in `span` leave `present`.
    pub fn remove(&mut self, span: &Range<Seq>, present: &SeqSet) {
        self.groups.remove(span, present);
        self.last_values.remove(span, present);
        self.replaced_while_held.remove(span.clone());
    }

    /// Forgets the keys that the new settings have no use for.
    pub fn follow(&mut self, before: &KeySettings, now: &KeySettings) {
        if now.ignores_groups {
            self.groups = MessageKeys::default();
        }
        // The window does not say which property an id was from, and a new message could pass for a repeat.
        if before.id_property.is_some() && before.id_property != now.id_property {
            self.ids = IdWindow::default();
        }
        if before.last_value_property != now.last_value_property {
            (self.last_values, self.replaced_while_held) = Default::default();
        }
    }

    /// When [`Self::advance`] next has something to free.
    pub fn next_deadline(&self, settings: &KeySettings) -> Option<u64> {
        let has_unreleased = self.groups.has_unreleased() || self.last_values.has_unreleased();
        has_unreleased.then_some(0).or_else(|| self.ids.next_sweep_unix_ms(settings.window_ms()))
    }

    /// Frees one step's worth of the keys of removed messages, and of the ids that have left the window.
    pub fn advance(&mut self, unix_ms: u64, settings: &KeySettings) {
        self.groups.release_step();
        self.last_values.release_step();
        self.ids.sweep(unix_ms, settings.window_ms());
    }
}
