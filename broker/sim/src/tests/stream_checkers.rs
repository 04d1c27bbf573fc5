//! Gives the checkers of streams histories that break their promises, and shows how little they excuse.

use std::time::Duration;

use moorline_model::Offset;

use crate::brokers::streams::checkers::check;
use crate::brokers::streams::history::Event::{
    Acknowledged, Detached, Drained, Got, Idle, Overtaken, Released, Stolen,
};
use crate::brokers::streams::history::{Event, Move, Read, Sample, Sent, Start, Stream, StreamHistory};
use crate::brokers::streams::resources::MAX_BYTES;

fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn got(offset: Offset) -> Event {
    Got(offset, offset as usize)
}

/// It attaches at this second, and all its events come in the next.
fn read(second: u64, events: &[Event]) -> Read {
    let events = events.iter().map(|&event| (at(second + 1), event)).collect();
    Read { asked_at: at(second), attached_at: Some(at(second)), events, ..Read::default() }
}

fn named(second: u64, events: &[Event]) -> Read {
    Read { name: Some(0), ..read(second, events) }
}

fn trimmed(second: u64, first: Offset, bytes: u64) -> Sample {
    Sample { stream: Stream::Trimmed, time: at(second)..at(second), first, end: 3, bytes, ..Sample::default() }
}

/// Messages 0 to 2 went to the topic at the seconds 10 to 12, and both streams have them at those offsets.
fn sound() -> StreamHistory {
    let sent = |second| Sent { sent_at: at(second), confirmed_at: Some(at(second)), ..Sent::default() };
    StreamHistory {
        sent: [10, 11, 12].map(sent).into(),
        reads: Stream::ALL.map(|stream| Read { stream, ..read(0, &[0, 1, 2].map(got)) }).into(),
        samples: vec![Sample { has_compacted_run: true, ..Sample::default() }],
        queued: [0, 1, 2].into(),
        ..StreamHistory::default()
    }
}

fn changed(change: impl FnOnce(&mut StreamHistory)) -> StreamHistory {
    let mut history = sound();
    change(&mut history);
    history
}

fn with(reads: &[Read]) -> StreamHistory {
    changed(|history| history.reads.extend_from_slice(reads))
}

fn is_reported(history: &StreamHistory, words: &str) -> bool {
    check(history, &[]).is_err_and(|violation| violation.contains(words))
}

#[test]
fn each_checker_refuses_a_history_that_breaks_its_promise() {
    assert_eq!(check(&sound(), &[]), Ok(()));
    let from = |start, second, events: &[Event]| with(&[Read { start, ..read(second, events) }]);
    let sampled = |sample| changed(|history| history.samples.push(sample));
    for (history, words) in [
        (with(&[read(20, &[Got(3, 3)])]), "was not sent"),
        (with(&[read(20, &[Got(0, 1)])]), "has changed"),
        (with(&[read(20, &[Got(3, 2)])]), "twice"),
        (changed(|it| it.reads[0] = read(0, &[got(0), got(1)])), "lost from the stream"),
        (changed(|it| it.reads[0] = read(0, &[got(0), Got(1, 2), Got(2, 1)])), "out of order"),
        (changed(|it| it.reads[0] = read(0, &[got(0), got(1), Got(3, 2)])), "skipped"),
        (changed(|it| it.queued.clear()), "lost from the queue"),
        (changed(|it| (it.replayed, it.replayed_until) = (vec![0, 0, 1], 3)), "the wrong message"),
        (changed(|it| (it.replayed, it.replayed_until) = (vec![0, 1], 3)), "made 2 copies"),
        (changed(|it| it.samples.clear()), "never compacted"),
        (with(&[read(20, &[got(0), got(2)])]), "skipped"),
        (with(&[read(20, &[got(0), got(0)])]), "repeated"),
        (with(&[Read { has_selector: true, ..read(20, &[got(0)]) }]), "fails its selector"),
        (from(Start::First, 20, &[got(1)]), "too late"),
        (from(Start::Next, 10, &[got(2)]), "too late"),
        (from(Start::Offset(1), 20, &[got(2)]), "too late"),
        (from(Start::Time(at(11)), 20, &[got(2)]), "too late"),
        (from(Start::Next, 20, &[got(2)]), "too early"),
        (from(Start::Offset(1), 20, &[got(0)]), "too early"),
        (from(Start::Time(at(19)), 20, &[got(2)]), "too early"),
        (with(&[read(20, &[got(0), got(1), Drained(at(20))])]), "a drain was answered early"),
        (with(&[read(20, &[Drained(at(20))])]), "a drain was answered early"),
        (with(&[named(20, &[got(0), got(1), got(2), Released(1), Drained(at(20))])]), "a drain was answered early"),
        (with(&[read(20, &[got(0), Idle(at(20))])]), "stuck"),
        (with(&[read(20, &[Overtaken(1)])]), "had not happened"),
        (with(&[named(20, &[got(0), got(1), Acknowledged(1)]), named(22, &[got(2)])]), "resumed beyond"),
        (with(&[named(20, &[got(0), Acknowledged(0), Detached]), named(22, &[got(0)])]), "a detach promised"),
        (with(&[named(20, &[Stolen])]), "to no later link"),
        (sampled(Sample { first: 1, ..Sample::default() }), "should keep"),
        (sampled(trimmed(10, 1, MAX_BYTES / 2)), "should keep"),
        (sampled(trimmed(12, 0, MAX_BYTES + 1)), "kept too much"),
        (sampled(trimmed(20, 0, 1)), "too long"),
    ] {
        assert!(is_reported(&history, words), "{words}: {:?}", check(&history, &[]));
    }
}

#[test]
fn a_move_excuses_a_jump_only_to_where_it_went_and_while_it_lasted() {
    let jump = |to, time| {
        let moves = vec![Move { name: 0, to, time }];
        is_reported(&StreamHistory { moves, ..with(&[named(20, &[got(0), got(2)])]) }, "skipped")
    };
    assert_eq!([jump(2, at(20)..at(21)), jump(1, at(20)..at(21)), jump(2, at(22)..at(23))], [false, true, true]);
}

#[test]
fn what_was_acknowledged_before_a_move_back_is_owed_again() {
    let history = with(&[named(20, &[got(0), Acknowledged(0)]), named(25, &[got(1)])]);
    assert_eq!(check(&history, &[]), Ok(()));
    let moves = vec![Move { name: 0, to: 0, time: at(22)..at(23) }];
    assert!(is_reported(&StreamHistory { moves, ..history }, "resumed beyond"));
}

#[test]
fn a_fault_excuses_a_reader_that_waits_but_no_drain_and_no_late_start() {
    let holds = |read| check(&with(&[read]), &[at(0)..at(30)]).is_ok();
    assert!(holds(read(20, &[got(0), Idle(at(20))])));
    assert!(!holds(read(20, &[got(0), Drained(at(20))])));
    assert!(!holds(Read { start: Start::Next, ..read(10, &[got(2)]) }));
}
