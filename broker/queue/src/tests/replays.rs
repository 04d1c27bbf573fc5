use moorline_model::admin::{Replay, ReplayProgress};

use super::*;
use crate::limits::REPLAYED_STREAMS;

const DRIVER: u64 = 2;
const STREAM: QueueId = QueueId(100);
const OUT_OF_TURN: [Refusal; 1] = [Refusal::Repeat];

fn step(rig: &mut Rig, stream: QueueId, change: ReplayChange, bodies: &[&str]) -> Vec<Refusal> {
    let batch = if bodies.is_empty() { Batch::default() } else { batch_for(QUEUE, bodies) };
    let purpose = Purpose::Replay(Box::new(ReplayStep { stream, target: QUEUE, change }));
    reasons(&rig.store(DRIVER, Batch { purpose, ..batch }))
}

fn begin(rig: &mut Rig, stream: QueueId, id: u64, end: u64) -> Vec<Refusal> {
    step(rig, stream, ReplayChange::Begin(Replay { id, begun_unix_ms: id, end, ..Replay::default() }), &[])
}

fn advance(rig: &mut Rig, id: u64, from: u64, bodies: &[&str]) -> Vec<Refusal> {
    let to = ReplayProgress { next: from + bodies.len() as u64, ..ReplayProgress::default() };
    step(rig, STREAM, ReplayChange::Advance { id, from, to }, bodies)
}

#[test]
fn a_step_is_stored_once_and_in_its_turn_even_after_a_restart() {
    let mut rig = Rig::competing();
    begin(&mut rig, STREAM, 1, 4);
    assert_eq!(advance(&mut rig, 1, 2, &["c", "d"]), OUT_OF_TURN);
    assert_eq!(advance(&mut rig, 1, 0, &["a", "b"]), []);
    rig.restart();
    assert_eq!(advance(&mut rig, 1, 0, &["a", "b", "c"]), OUT_OF_TURN);
    assert_eq!(advance(&mut rig, 1, 2, &["c", "d"]), []);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.bodies(1), ["a", "b", "c", "d"]);
}

#[test]
fn a_replay_begins_only_after_the_last_one_and_takes_none_of_its_steps() {
    let mut rig = Rig::competing();
    begin(&mut rig, STREAM, 1, 1);
    assert_eq!(begin(&mut rig, STREAM, 2, 1), OUT_OF_TURN);
    advance(&mut rig, 1, 0, &["a"]);
    assert_eq!([begin(&mut rig, STREAM, 1, 1), begin(&mut rig, STREAM, 2, 1)], [OUT_OF_TURN.to_vec(), vec![]]);
    assert_eq!(advance(&mut rig, 1, 0, &["a"]), OUT_OF_TURN);
    assert_eq!(step(&mut rig, STREAM, ReplayChange::Abandon { id: 1 }, &[]), OUT_OF_TURN);
    assert_eq!(step(&mut rig, STREAM, ReplayChange::Abandon { id: 2 }, &[]), []);
    assert_eq!(advance(&mut rig, 2, 0, &["a"]), OUT_OF_TURN);
    assert_eq!((begin(&mut rig, STREAM, 3, 1), advance(&mut rig, 3, 0, &["a"])), (vec![], vec![]));
    assert_eq!(rig.depth().messages, 2);
}

#[test]
fn a_step_that_does_not_fit_pushes_nothing_out_and_makes_no_progress() {
    let mut rig = Rig::competing();
    rig.set(QUEUE, QueueSettings { limits: at_most(2, Overflow::DropOldest), ..competing() });
    rig.publish(&["own"]);
    begin(&mut rig, STREAM, 1, 2);
    assert_eq!(advance(&mut rig, 1, 0, &["a", "b"]), [Refusal::MaxMessages(2)]);
    assert_eq!(advance(&mut rig, 1, 0, &["a"]), []);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.bodies(1), ["own", "a"]);
}

#[test]
fn finished_replays_are_forgotten_first_and_a_forgotten_one_stores_nothing() {
    let (mut rig, most) = (Rig::competing(), REPLAYED_STREAMS as u64);
    begin(&mut rig, STREAM, 1, 9);
    for id in 2..3 * most {
        begin(&mut rig, QueueId(STREAM.0 + id), id, 0);
    }
    assert_eq!(advance(&mut rig, 1, 0, &["a"]), []);
    for id in 3 * most..4 * most {
        begin(&mut rig, QueueId(STREAM.0 + id), id, 9);
    }
    assert_eq!(advance(&mut rig, 1, 1, &["b"]), OUT_OF_TURN);
    assert_eq!((0..999).filter_map(|id| rig.state.replay(QueueId(id), QUEUE)).count(), REPLAYED_STREAMS);
}

#[test]
fn what_is_kept_counts_as_the_targets_memory_and_goes_with_it() {
    let mut rig = Rig::competing();
    begin(&mut rig, STREAM, 1, 9);
    assert!(rig.state.usage().any(|(id, usage)| id == QUEUE && usage.index_bytes > 0));
    rig.configure(2, None);
    assert_eq!((rig.state.replay(STREAM, QUEUE), rig.state.usage().count()), (None, 0));
    assert_eq!(begin(&mut rig, STREAM, 2, 9), [Refusal::NoSuchQueue]);
}
