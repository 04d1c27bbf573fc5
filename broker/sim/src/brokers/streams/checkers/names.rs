//! Where a named reader resumes, and who may take its name.

use std::collections::BTreeSet;
use std::time::Duration;

use moorline_model::Offset;

use super::Facts;
use super::links::moves_during;
use crate::brokers::history::overlaps;
use crate::brokers::streams::history::{Event, Read};
use crate::verdict::{Verdict, demand};

/// What it acknowledged before it was moved back counts no longer.
pub fn no_reader_resumes_too_late(facts: &Facts) -> Verdict {
    for (read, earlier) in named_reads(facts) {
        let Some((at, offset, _)) = read.deliveries().next() else { continue };
        let moves = || facts.history.moves.iter().filter(|it| Some(it.name) == read.name && it.time.start <= at);
        let moved_at = moves().rfind(|it| it.time.end < read.asked_at).map_or(Duration::ZERO, |it| it.time.start);
        let from = moves().filter(|it| it.time.end >= moved_at).map(|it| it.to).max().unwrap_or(0);
        let events = earlier.iter().flat_map(|it| &it.events).filter(|(at, _)| *at >= moved_at);
        let acknowledged = BTreeSet::from_iter(events.filter_map(|&(_, event)| match event {
            Event::Acknowledged(offset) => Some(offset),
            _ => None,
        }));
        let is_owed = |it: &Offset| !acknowledged.contains(it) && !facts.may_be_dropped(read.stream, *it, at);
        let owed = facts.wanted(read, from..offset).find(is_owed);
        demand!(owed.is_none(), "resumed beyond the unacknowledged {owed:?}: {} got {offset}", read.describe());
    }
    Ok(())
}

pub fn no_reader_resumes_before_a_detach(facts: &Facts) -> Verdict {
    for (read, earlier) in named_reads(facts) {
        let Some((at, offset, _)) = read.deliveries().next() else { continue };
        let Some((detached, position)) = earlier.iter().rev().find_map(|it| Some((it, promised_position(it)?))) else {
            continue;
        };
        let is_excused = moves_during(facts, detached, at).next().is_some() || may_meet_late_attach(facts, detached);
        demand!(
            offset >= position || is_excused,
            "resumed before the position {position} that a detach promised: {} got {offset}",
            read.describe()
        );
    }
    Ok(())
}

/// A client attaches again only once it has stopped listening to its last link, so none hears of a later one.
pub fn only_a_rival_takes_a_name(facts: &Facts) -> Verdict {
    for read in facts.history.reads.iter().filter(|read| read.events.iter().any(|&(_, it)| it == Event::Stolen)) {
        demand!(may_meet_late_attach(facts, read), "{} lost its name to no later link", read.describe());
    }
    Ok(())
}

/// Each named link, with the earlier links of its name.
fn named_reads<'a>(facts: &'a Facts) -> impl Iterator<Item = (&'a Read, Vec<&'a Read>)> {
    let reads = &facts.history.reads;
    let named = reads.iter().enumerate().filter(|(_, read)| read.name.is_some());
    named.map(|(index, read)| (read, reads[..index].iter().filter(|it| it.name == read.name).collect()))
}

/// The first offset that it had not acknowledged, if its detach was answered.
fn promised_position(read: &Read) -> Option<Offset> {
    let (mut next, mut unacknowledged) = (None, BTreeSet::new());
    for &(_, event) in &read.events {
        match event {
            Event::Got(offset, _) => (next, _) = (next.max(Some(offset + 1)), unacknowledged.insert(offset)),
            Event::Acknowledged(offset) => _ = unacknowledged.remove(&offset),
            Event::Detached => return unacknowledged.first().copied().or(next),
            _ => {}
        }
    }
    None
}

/// A link that never got a message may not have been opened. A pod that a fault held up can still open it later.
fn may_meet_late_attach(facts: &Facts, read: &Read) -> bool {
    let is_earlier = |it: &&Read| it.name.is_some() && it.name == read.name && it.asked_at < read.asked_at;
    let mut unopened = facts.history.reads.iter().filter(is_earlier).filter(|it| it.deliveries().next().is_none());
    unopened.any(|it| facts.disturbances.chunks(1).any(|one| overlaps(one, &it.time()) && overlaps(one, &read.time())))
}
