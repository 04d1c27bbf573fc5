//! A group's state, its dispatcher and the streams that listen to it.

use moorline_model::{Bodies, EntryIndex};
use moorline_queue::{Dispatcher, Effect, Event, GroupState, Head, StreamId};
use rustc_hash::FxHashMap;

/// Must not block, nor call back into the group.
pub(super) type Mailbox = Box<dyn Fn(Event) + Send>;

#[derive(Default)]
pub(super) struct Leader {
    pub state: GroupState,
    pub dispatcher: Dispatcher,
    pub mailboxes: FxHashMap<StreamId, Mailbox>,
    /// False while the log is replayed: those effects were another leader's business.
    leading: bool,
    effects: Vec<Effect>,
}

impl Leader {
    pub fn take_over(&mut self, boot: u64) {
        self.dispatcher = Dispatcher::new(&self.state, boot);
        self.leading = true;
    }

    pub fn apply(&mut self, index: EntryIndex, head: &Head, batches: &[Bodies]) {
        self.state.apply(index, head, batches, &mut self.effects);
        for effect in self.effects.drain(..).filter(|_| self.leading) {
            self.dispatcher.handle_effect(effect);
        }
        self.post_events();
    }

    pub fn post_events(&mut self) {
        for (stream, event) in self.dispatcher.poll_events(&self.state) {
            if let Some(mailbox) = self.mailboxes.get(&stream) {
                mailbox(event);
            }
        }
    }

    pub fn post_syncs(&self, syncs: Vec<(StreamId, u64)>) {
        for (stream, token) in syncs {
            if let Some(mailbox) = self.mailboxes.get(&stream) {
                mailbox(Event::Synced { token });
            }
        }
    }
}
