//! What one link is sent: where it starts, that it skips nothing, and that it reaches the end.

use std::collections::BTreeSet;
use std::time::Duration;

use moorline_model::Offset;

use super::Facts;
use crate::CLOCK_SKEW;
use crate::brokers::history::overlaps;
use crate::brokers::streams::history::{Event, Move, Read, Sent, Start};
use crate::verdict::{Verdict, demand};

pub fn readers_start_where_they_ask(facts: &Facts) -> Verdict {
    for read in facts.history.reads.iter().filter(|read| read.name.is_none()) {
        let Some((at, offset, number)) = read.deliveries().next() else { continue };
        for earlier in facts.wanted(read, 0..offset) {
            let is_missed =
                facts.message_at(read.stream, earlier).is_some_and(|it| is_due(facts, read, it, earlier, at));
            demand!(!is_missed, "started too late: {} missed offset {earlier}, and got {offset}", read.describe());
        }
        let sent = &facts.history.sent[number];
        let is_early = match read.start {
            Start::First => false,
            Start::Next => sent.was_confirmed_before(read.asked_at) && !may_have_had_no_leader(facts, read),
            Start::Offset(start) => offset < start,
            Start::Time(time) => sent.was_confirmed_before(time.saturating_sub(CLOCK_SKEW)),
        };
        demand!(!is_early, "started too early: {} got offset {offset}, {sent:?}", read.describe());
    }
    Ok(())
}

/// Each delivery follows the last, was released by a named reader, or follows from a move.
pub fn readers_skip_nothing(facts: &Facts) -> Verdict {
    for read in &facts.history.reads {
        let follows = |from: Offset, offset| from <= offset && facts.wanted(read, from..offset).next().is_none();
        // A delivery may be both a released message and where a move went, so there may be several ways to go on.
        let (mut nexts, mut released) = (BTreeSet::new(), BTreeSet::new());
        for &(at, event) in &read.events {
            match event {
                Event::Got(offset, number) => {
                    let is_wanted = !read.has_selector || facts.history.sent[number].is_selected;
                    demand!(is_wanted, "{} got offset {offset}, which fails its selector", read.describe());
                    let moves = moves_during(facts, read, at).map(|it| it.to);
                    let is_new = nexts.is_empty() || nexts.iter().copied().chain(moves).any(|it| follows(it, offset));
                    let is_repeat = released.remove(&offset);
                    demand!(
                        is_new || is_repeat,
                        "skipped or repeated: {} got {offset}, not {nexts:?}",
                        read.describe()
                    );
                    if !is_repeat {
                        nexts.clear();
                    }
                    nexts.extend(is_new.then_some(offset + 1));
                }
                Event::Released(offset) => _ = released.insert(offset),
                Event::Overtaken(first) => {
                    let is_true = first > 0 && facts.may_be_dropped(read.stream, first - 1, at);
                    demand!(is_true, "{} was told of a drop before {first} that had not happened", read.describe());
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// At a drain's answer under any fault, and without a drain once the faults have ended.
pub fn readers_are_sent_all_that_is_confirmed(facts: &Facts) -> Verdict {
    for read in &facts.history.reads {
        let (mut next, mut released) = (None, BTreeSet::new());
        for &(at, event) in &read.events {
            let (since, what) = match event {
                Event::Got(offset, _) => {
                    next = next.max(Some(offset + 1));
                    released.remove(&offset);
                    continue;
                }
                Event::Released(offset) => {
                    released.insert(offset);
                    continue;
                }
                Event::Drained(since) => (since, "a drain was answered early"),
                Event::Idle(since) if !overlaps(facts.disturbances, &(since..at)) => (since, "a reader is stuck"),
                _ => continue,
            };
            if moves_during(facts, read, at).next().is_some() {
                break;
            }
            let unsent = released.first().copied().or_else(|| first_unsent(facts, read, next, since, at));
            demand!(unsent.is_none(), "{what}, in {since:?}..{at:?}: {} lacks offset {unsent:?}", read.describe());
        }
    }
    Ok(())
}

/// Of the messages that were confirmed before `since`. `next` follows the furthest that the reader has been sent.
fn first_unsent(facts: &Facts, read: &Read, next: Option<Offset>, since: Duration, at: Duration) -> Option<Offset> {
    let known = facts.messages.range((read.stream, next.unwrap_or(0))..=(read.stream, Offset::MAX));
    known.map(|(&(_, offset), &number)| (offset, &facts.history.sent[number])).find_map(|(offset, sent)| {
        let is_owed = next.is_some() || (read.name.is_none() && is_due(facts, read, sent, offset, at));
        (is_owed && sent.was_confirmed_before(since) && (sent.is_selected || !read.has_selector)).then_some(offset)
    })
}

/// Whether a reader without a name has to get the message, if it begins to read at `at`.
fn is_due(facts: &Facts, read: &Read, sent: &Sent, offset: Offset, at: Duration) -> bool {
    let is_kept = || !facts.may_be_dropped(read.stream, offset, at);
    match read.start {
        Start::First => is_kept(),
        Start::Next => {
            read.attached_at.is_some_and(|attached_at| sent.sent_at > attached_at)
                && (is_kept() || !may_have_had_no_leader(facts, read))
        }
        Start::Offset(start) => offset >= start && is_kept(),
        // No pod's clock is behind the world's.
        Start::Time(time) => sent.sent_at >= time && is_kept(),
    }
}

/// Such an attach is answered before the stream's end is known, and starts a little earlier to be safe.
fn may_have_had_no_leader(facts: &Facts, read: &Read) -> bool {
    overlaps(facts.disturbances, &(read.asked_at..read.attached_at.unwrap_or(Duration::MAX)))
}

/// The moves that the link can have met by then.
pub fn moves_during<'a>(facts: &'a Facts, read: &'a Read, until: Duration) -> impl Iterator<Item = &'a Move> {
    let moves = facts.history.moves.iter().filter(|it| Some(it.name) == read.name);
    moves.filter(move |it| it.time.start <= until && it.time.end >= read.asked_at)
}
