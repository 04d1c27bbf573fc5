//! An entry that is about to be written, and how its batches are left out when the disks have no room.
//!
//! A sender checks for room too, but may not know what others have just written. Only the leader sees every batch.

use std::mem;

use moorline_model::Bodies;

use crate::{Command, RoomNeed, StreamId};

#[derive(Debug, Default)]
pub struct Proposal {
    /// If this is empty, there is nothing to write.
    pub commands: Vec<Command>,
    pub batches: Vec<Bodies>,
    /// The streams, with their tokens, that are told `Synced` once this is committed.
    pub syncs: Vec<(StreamId, u64)>,
    /// One for each batch.
    pub(super) room_needs: Vec<Option<RoomNeed>>,
}

impl Proposal {
    pub fn body_bytes(&self) -> u64 {
        self.batches.iter().map(|bodies| bodies.data().len() as u64).sum()
    }

    /// Refuses the batches that `fits` turns down. That is given a batch's need, its bytes, and the bytes of the batches
    /// that stay before it. Only for a state of version 2 or later.
    pub fn keep_fitting(&mut self, mut fits: impl FnMut(&RoomNeed, u64, u64) -> bool) {
        let (commands, mut earlier_bytes) = (self.commands.iter_mut().filter(|command| command.needs_bodies()), 0);
        for ((command, bodies), need) in commands.zip(&mut self.batches).zip(&self.room_needs) {
            let bytes = bodies.data().len() as u64;
            if bytes > 0 && need.as_ref().is_some_and(|need| !fits(need, bytes, earlier_bytes)) {
                refuse(command, bodies);
            }
            earlier_bytes += bodies.data().len() as u64;
        }
    }
}

fn refuse(command: &mut Command, bodies: &mut Bodies) {
    let (stream, sequence, answered_below, commit) = match command {
        // A transaction may still replace what it accepts. Only apply knows how large that is.
        Command::Enqueue { commit: Some(commit), .. } if commit.accepts_any() => return commit.ceiling.bytes = true,
        Command::Enqueue { stream, sequence, answered_below, commit, .. } => {
            (*stream, *sequence, *answered_below, commit.take())
        }
        Command::Restore { stream, sequence, .. } => (*stream, *sequence, 0, None),
        _ => return,
    };
    let (routes, delivery_options, letters) = Default::default();
    let left_out = mem::take(bodies).len();
    *command =
        Command::Enqueue { stream, sequence, routes, answered_below, delivery_options, letters, commit, left_out };
}
