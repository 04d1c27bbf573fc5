//! A stream beside a queue in one group.

use moorline_model::{ReaderName, Retention};
use moorline_stream::{ReaderCommand, Stream};

use super::*;

const STREAM: QueueId = TARGET;
const WORKER: u64 = 101;
const FORWARDER: u64 = 900;
const COMPACTOR: u64 = 901;

fn keeping(retention: Retention) -> QueueSettings {
    QueueSettings { stream: Some(Box::new(retention)), ..QueueSettings::default() }
}

fn hosting(queue: QueueSettings, stream: QueueSettings) -> Rig {
    let mut rig = Rig::with(queue);
    rig.set(STREAM, stream);
    rig
}

fn unlimited() -> Rig {
    hosting(competing(), keeping(Retention::default()))
}

fn stream(rig: &Rig) -> &Stream {
    rig.state.stream(STREAM).unwrap()
}

fn contents(rig: &Rig) -> Vec<String> {
    let places = stream(rig).runs().flat_map(|run| run.offsets().map(|offset| (run.entry, run.ordinal_of(offset))));
    places.map(|(entry, ordinal)| body_at(&rig.log, entry, ordinal.into())).collect()
}

fn for_both(bodies: &[&str]) -> Batch {
    let mut batch = batch_for(QUEUE, bodies);
    batch.routes.push(Route::new(STREAM, 0..bodies.len() as u32));
    batch
}

/// How many live bodies each entry has that has any.
fn live(rig: &Rig) -> Vec<usize> {
    rig.state.live_bodies().map(|bodies| bodies.ordinals.len()).collect()
}

fn compaction(rig: &Rig) -> Batch {
    let messages = batch_for(STREAM, &contents(rig)).bodies;
    let (compaction, bodies) = stream(rig).plan_compaction(2).unwrap().finish(&messages);
    Batch { purpose: Purpose::Compact(STREAM, compaction), ..Batch::new(0, bodies, Vec::new()) }
}

#[test]
fn a_transaction_for_a_stream_and_a_queue_is_stored_in_both_or_in_neither() {
    let commit = |queue_limits, stream_limits| {
        let queue = QueueSettings { limits: queue_limits, ..competing() };
        let mut rig = hosting(queue, QueueSettings { limits: stream_limits, ..keeping(Retention::default()) });
        rig.publish(&["held"]);
        rig.subscribe(WORKER, PLAIN, 1);
        let refused = rig.store(WORKER, transaction(&[(0, Settlement::Accepted)], for_both(&["a", "large"])));
        (reasons(&refused), rig.depth().messages, contents(&rig).len())
    };
    let (none, small) = (Limits::default, Limits { max_message_bytes: Some(4), ..Limits::default() });
    assert_eq!(commit(none(), none()), (vec![], 2, 2));
    assert_eq!(commit(at_most(1, Overflow::Reject), none()), (vec![Refusal::MaxMessages(1)], 1, 0));
    assert_eq!(commit(none(), small), (vec![Refusal::MaxMessageBytes(4)], 1, 0));
}

#[test]
fn dead_letters_that_are_forwarded_again_after_an_election_are_stored_once() {
    let mut rig = hosting(dead_lettering(), keeping(Retention::default()));
    rig.request(FORWARDER, Request::WatchLetters);
    rig.publish(&["a", "b", "c"]);
    rig.subscribe(1, PLAIN, 3);
    let reject_and_forward = |rig: &mut Rig, messages, elects| {
        rig.request(1, Request::Settle { consumer: CONSUMER, messages, settlement: Settlement::Rejected });
        rig.commit();
        if elects {
            rig.elect();
            rig.commit();
        }
        let offer = rig.offers(FORWARDER).pop().unwrap();
        assert_eq!(rig.store(FORWARDER, forwarding(&rig.log, &offer)), []);
    };
    reject_and_forward(&mut rig, 0..2, false);
    assert_eq!(contents(&rig), ["a", "b"]);
    reject_and_forward(&mut rig, 2..3, true);
    assert_eq!(contents(&rig), ["a", "b", "c"]);
}

#[test]
fn a_batch_that_is_repeated_to_a_new_leader_is_stored_once() {
    let mut rig = unlimited();
    rig.send(PUBLISHER, for_both(&["a", "b"]));
    let last = rig.dispatcher.take_proposal();
    rig.send(PUBLISHER, for_both(&["c"]));
    rig.elect_after(Some(last));
    rig.commit();
    assert_eq!(rig.confirms(PUBLISHER), [[], []]);
    assert_eq!((contents(&rig).concat(), rig.depth().messages), ("abc".into(), 3));
}

#[test]
fn a_compaction_that_is_repeated_to_a_new_leader_keeps_its_first_copy() {
    let mut rig = unlimited();
    ["a", "b"].into_iter().for_each(|body| _ = rig.store(PUBLISHER, batch_for(STREAM, &[body])));
    rig.send(COMPACTOR, compaction(&rig));
    let (last, entry) = (rig.dispatcher.take_proposal(), EntryIndex(rig.log.len() as u64));
    rig.elect_after(Some(last));
    rig.commit();
    assert_eq!(rig.confirms(COMPACTOR), [[]]);
    assert_eq!(Vec::from_iter(rig.state.live_bodies().map(|bodies| bodies.entry)), [entry]);
    assert_eq!(contents(&rig), ["a", "b"]);
}

#[test]
fn a_body_is_live_until_neither_the_stream_nor_the_queue_needs_it() {
    let mut rig = hosting(competing(), keeping(Retention { max_age_ms: Some(1000), max_bytes: None }));
    rig.store(PUBLISHER, for_both(&["a", "b"]));
    rig.jump(10);
    rig.store(PUBLISHER, batch_for(STREAM, &["c"]));
    assert_eq!(live(&rig), [2, 1]);

    // The queue keeps the originals, and the compacted run has a time table.
    assert_eq!(rig.store(COMPACTOR, compaction(&rig)), []);
    assert_eq!((live(&rig), contents(&rig).concat()), (vec![2, 4], "abc".into()));
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    rig.commit();
    assert_eq!(live(&rig), [4]);

    for (ms, left) in [(999, &[4][..]), (1, &[])] {
        rig.jump(ms);
        rig.request(0, Request::Execute(Command::Trim { queue: STREAM }));
        rig.commit();
        assert_eq!(live(&rig), left);
    }
}

#[test]
fn a_deleted_stream_keeps_no_body_and_takes_no_message() {
    let mut rig = unlimited();
    rig.store(PUBLISHER, batch_for(STREAM, &["a"]));
    rig.request(0, Request::Execute(Command::Configure { version: 9, queues: vec![(STREAM, None)] }));
    assert_eq!(reasons(&rig.store(PUBLISHER, batch_for(STREAM, &["b"]))), [Refusal::NoSuchQueue]);
    assert!(live(&rig).is_empty());
}

#[test]
fn a_snapshot_keeps_a_trimmed_and_compacted_stream_with_its_reader() {
    let mut rig = hosting(competing(), keeping(Retention { max_age_ms: Some(1000), max_bytes: None }));
    for (pause_ms, body) in [(0, "dropped"), (1000, "a"), (10, "b")] {
        rig.jump(pause_ms);
        rig.store(PUBLISHER, for_both(&[body]));
    }
    rig.store(COMPACTOR, compaction(&rig));
    let name = ReaderName { name: "billing".into(), client_id: Some("app".into()) };
    let command = ReaderCommand::Move { name, token: 1, position: 2, from_oldest: false };
    rig.request(0, Request::Execute(Command::Reader { queue: STREAM, command }));
    rig.store(PUBLISHER, batch_for(STREAM, &["c"]));
    assert_eq!(copied(&rig.state), rig.state);

    rig.restart();
    rig.store(PUBLISHER, batch_for(STREAM, &["d"]));
    let summary = stream(&rig).summary();
    assert_eq!((summary.extent.first, summary.extent.end, summary.readers[0].1.position), (1, 5, 2));
    assert_eq!(contents(&rig), ["a", "b", "c", "d"]);
}
