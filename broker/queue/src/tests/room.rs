//! Batches that the leader leaves out, as the disks have no room.

use super::*;

fn needing_room(batch: Batch) -> Batch {
    Batch { needs_room: Some(RoomNeed { namespace: "team".into(), used_for: RoomUse::OwnQueues }), ..batch }
}

fn proposal_within(rig: &mut Rig, room_bytes: u64) -> Proposal {
    let mut proposal = rig.dispatcher.take_proposal();
    proposal
        .admit(|it| if it.earlier_bytes + it.bytes <= room_bytes { Admission::Fits } else { Admission::ReplacesOnly });
    proposal
}

fn store_without_room(rig: &mut Rig, pipeline: u64, batch: Batch) -> Vec<Refusal> {
    rig.send(pipeline, needing_room(batch));
    let proposal = proposal_within(rig, 0);
    rig.apply(proposal);
    reasons(&rig.confirms(pipeline).pop().unwrap())
}

#[test]
fn only_the_batches_that_need_room_and_do_not_fit_are_left_out() {
    let mut rig = Rig::competing();
    for bodies in [&["aaa"][..], &["b", "bb"], &["c"]] {
        rig.send(PUBLISHER, needing_room(batch_for(QUEUE, bodies)));
    }
    rig.send(PUBLISHER, batch_for(QUEUE, &["d"]));
    let proposal = proposal_within(&mut rig, 4);
    assert_eq!(proposal.body_bytes(), 5);
    rig.apply(proposal);
    let refused = Refused { queue: QueueId(0), positions: 0..2, reason: Refusal::NoRoom };
    assert_eq!(rig.confirms(PUBLISHER), [vec![], vec![refused], vec![], vec![]]);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.bodies(1), ["aaa", "c", "d"]);
}

#[test]
fn a_repeat_has_the_outcome_of_the_first_whatever_room_the_next_leader_has() {
    for (first_room, second_room, outcome, stored) in [(0, 9, vec![Refusal::NoRoom], 0), (9, 0, vec![], 1)] {
        let mut rig = Rig::competing();
        rig.send(PUBLISHER, needing_room(batch_for(QUEUE, &["a"])));
        let unanswered = proposal_within(&mut rig, first_room);
        rig.elect_after(Some(unanswered));
        let repeat = proposal_within(&mut rig, second_room);
        rig.apply(repeat);
        assert_eq!((reasons(&rig.confirms(PUBLISHER).pop().unwrap()), rig.depth().messages), (outcome, stored));
    }
}

#[test]
fn a_transaction_may_still_replace_what_it_accepts() {
    for (settlement, sent, outcome, depths) in [
        (Settlement::Accepted, &["two"][..], vec![], [0, 1]),
        (Settlement::Accepted, &["three"], vec![Refusal::Grows], [1, 0]),
        (Settlement::Rejected, &["two"], vec![Refusal::NoRoom], [1, 0]),
        (Settlement::Rejected, &[], vec![], [0, 0]),
    ] {
        let mut rig = Rig::competing();
        rig.set(TARGET, competing());
        rig.publish(&["one"]);
        rig.subscribe(1, PLAIN, 1);
        let batch = transaction(&[(0, settlement)], batch_for(TARGET, sent));
        assert_eq!(store_without_room(&mut rig, 1, batch), outcome);
        assert_eq!([QUEUE, TARGET].map(|queue| rig.state.depth(queue).unwrap().messages), depths);
        assert_eq!(rig.depth().unacknowledged, 0);
    }
}

#[test]
fn a_transaction_that_is_left_out_gives_back_what_it_accepted() {
    let mut rig = Rig::competing();
    rig.publish(&["one"]);
    rig.subscribe(1, PLAIN, 1);
    rig.send(1, needing_room(transaction(&[(0, Settlement::Accepted)], batch_for(QUEUE, &["two"]))));
    let mut proposal = rig.dispatcher.take_proposal();
    proposal.admit(|_| Admission::NoRoom);
    rig.apply(proposal);
    assert_eq!(reasons(&rig.confirms(1)[0]), [Refusal::NoRoom]);
    rig.subscribe(2, PLAIN, 9);
    assert_eq!(rig.bodies(2), ["one"]);
}

#[test]
fn a_move_that_is_refused_stays_refused_and_one_that_was_copied_stays_copied() {
    let mut rig = Rig::competing();
    let copy = |number| {
        let step = MoveStep::Copy(MoveId { source: TARGET, target: QUEUE, number });
        Batch { purpose: Purpose::MoveStep(step, Vec::new()), ..batch_for(QUEUE, &["a"]) }
    };
    assert_eq!(store_without_room(&mut rig, 2, copy(1)), [Refusal::NoRoom]);
    assert_eq!(reasons(&rig.store(2, copy(1))), [Refusal::MoveAborted]);
    assert_eq!(rig.store(2, copy(2)), []);
    assert_eq!((store_without_room(&mut rig, 2, copy(2)), rig.depth().messages), (vec![], 1));
}

#[test]
fn a_restore_that_is_refused_can_be_run_again() {
    let (mut source, mut target) = (Rig::competing(), Rig::competing());
    source.publish(&["a", "b"]);
    let batch = restoring(&export(&source));
    assert_eq!(
        (store_without_room(&mut target, 2, batch.clone()), target.depth().messages),
        (vec![Refusal::NoRoom], 0)
    );
    assert_eq!((target.store(3, batch), target.depth().messages), (vec![], 2));
}
