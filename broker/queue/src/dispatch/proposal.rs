//! An entry that is about to be written, and how its batches are left out when the disks have no room.
//!
//! A sender checks for room too, but may not know what others have just written. Only the leader sees every batch.

use std::mem;

use moorline_model::Bodies;

use crate::{Command, Commit, PipelineId, RoomNeed};

#[derive(Debug, Default)]
pub struct Proposal {
    /// If this is empty, there is nothing to write.
    pub commands: Vec<Command>,
    pub batches: Vec<Bodies>,
    /// The pipelines, with their tokens, that are told `Synced` once this is committed.
    pub syncs: Vec<(PipelineId, u64)>,
    /// One for each batch.
    pub(super) room_needs: Vec<Option<RoomNeed>>,
}

/// A batch that needs room.
pub struct Candidate<'a> {
    pub need: &'a RoomNeed,
    pub bytes: u64,
    /// Of the batches that stay in the entry before it.
    pub earlier_bytes: u64,
    /// It is a transaction that accepts messages, and so may be no more than their replacement.
    pub may_replace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Fits,
    /// The batch is written, and fails if it is larger than what it accepts.
    ReplacesOnly,
    NoRoom,
}

impl Proposal {
    pub fn body_bytes(&self) -> u64 {
        self.batches.iter().map(|bodies| bodies.data().len() as u64).sum()
    }

    /// Does to each batch what `judge` says. Only for a state of version 2 or later.
    pub fn admit(&mut self, mut judge: impl FnMut(&Candidate) -> Admission) {
        let (commands, mut earlier_bytes) = (self.commands.iter_mut().filter(|command| command.needs_bodies()), 0);
        for ((command, bodies), need) in commands.zip(&mut self.batches).zip(&self.room_needs) {
            let bytes = bodies.data().len() as u64;
            if let Some(need) = need.as_ref().filter(|_| bytes > 0) {
                let replacing = replacing_commit(command);
                let candidate = Candidate { need, bytes, earlier_bytes, may_replace: replacing.is_some() };
                match (judge(&candidate), replacing) {
                    (Admission::Fits, _) => {}
                    (Admission::ReplacesOnly, Some(commit)) => commit.ceiling.bytes = true,
                    _ => leave_out(command, bodies),
                }
            }
            earlier_bytes += bodies.data().len() as u64;
        }
    }
}

fn replacing_commit(command: &mut Command) -> Option<&mut Commit> {
    let Command::Enqueue { commit, .. } = command else { return None };
    commit.as_deref_mut().filter(|commit| commit.accepts_any())
}

fn leave_out(command: &mut Command, bodies: &mut Bodies) {
    let (pipeline, sequence, answered_below, commit) = match command {
        Command::Enqueue { pipeline, sequence, answered_below, commit, .. } => {
            (*pipeline, *sequence, *answered_below, commit.take())
        }
        Command::Restore { pipeline, sequence, .. } => (*pipeline, *sequence, 0, None),
        _ => return,
    };
    let (routes, delivery_options, letters, keys) = Default::default();
    let left_out = mem::take(bodies).len();
    *command = Command::Enqueue {
        pipeline,
        sequence,
        routes,
        answered_below,
        delivery_options,
        letters,
        commit,
        left_out,
        keys,
    };
}
