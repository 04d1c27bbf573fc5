use moorline_model::GroupId;

use super::*;

const DRIVER: u64 = 2;

fn id(number: u64) -> MoveId {
    MoveId { source: QUEUE, target: TARGET, number }
}

fn step(rig: &mut Rig, step: MoveStep, bodies: &[&str]) -> Vec<Refusal> {
    let purpose = Purpose::MoveStep(step, Vec::from_iter(Some(0..2)));
    reasons(&rig.store(DRIVER, Batch { purpose, ..batch_for(TARGET, bodies) }))
}

fn reserve(rig: &mut Rig, number: u64) -> Vec<Refusal> {
    step(rig, MoveStep::Reserve { id: id(number), target_group: GroupId(2) }, &[])
}

fn finish(rig: &mut Rig, number: u64, copied: bool) {
    rig.request(DRIVER, Request::Execute(Command::FinishMove { id: id(number), copied }));
    rig.commit();
}

fn source() -> Rig {
    let mut rig = Rig::competing();
    rig.publish(&["a", "b", "c"]);
    rig
}

fn target() -> Rig {
    let mut rig = Rig::competing();
    rig.configure(2, None);
    rig.set(TARGET, QueueSettings { limits: at_most(2, Overflow::Reject), ..competing() });
    rig
}

#[test]
fn reserved_messages_go_to_no_one_else_even_after_a_restart_and_come_back_untouched() {
    let mut rig = source();
    assert_eq!([reserve(&mut rig, 1), reserve(&mut rig, 2)], [vec![], vec![Refusal::NotHeld]]);
    rig.restart();
    rig.subscribe(1, PLAIN, 9);
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    finish(&mut rig, 2, true);
    assert_eq!((rig.bodies(1), rig.state.unfinished_moves().count()), (vec!["c".into()], 1));
    finish(&mut rig, 1, false);
    assert_eq!(rig.history(1), [(0, 0, false), (1, 0, false)]);
}

#[test]
fn a_finished_move_removes_its_messages_and_its_number_is_not_taken_again() {
    let mut rig = source();
    reserve(&mut rig, 5);
    finish(&mut rig, 5, false);
    assert_eq!([reserve(&mut rig, 5), reserve(&mut rig, 6)], [vec![Refusal::MoveOutOfTurn(5)], vec![]]);
    finish(&mut rig, 6, true);
    assert_eq!((rig.depth().messages, rig.depth().unacknowledged, rig.state.unfinished_moves().count()), (1, 0, 0));
}

#[test]
fn a_message_whose_delay_ends_while_it_is_reserved_is_not_dispatched() {
    let mut rig = Rig::competing();
    let due = |after_ms| DeliveryOptions { due_unix_ms: Some(START + after_ms), ..DeliveryOptions::default() };
    rig.publish_on(&[("soon", due(10)), ("later", due(100))]);
    rig.subscribe(1, PLAIN, 9);
    reserve(&mut rig, 1);
    rig.pass(10);
    assert_eq!(rig.dispatched(1), []);
    finish(&mut rig, 1, false);
    assert_eq!(rig.bodies(1), ["soon"]);
    rig.pass(90);
    assert_eq!(rig.bodies(1), ["later"]);
}

#[test]
fn no_consumer_gets_a_message_while_the_entry_that_moves_it_is_synced() {
    let mut rig = source();
    rig.set(TARGET, competing());
    rig.send(DRIVER, moving(&export(&rig)[..2], TARGET));
    let syncing = rig.dispatcher.take_proposal();
    rig.subscribe(1, PLAIN, 9);
    rig.apply(syncing);
    assert_eq!(rig.bodies(1), ["c"]);
}

#[test]
fn the_first_step_that_a_target_applies_decides_the_move() {
    let (mut rig, aborted) = (target(), vec![Refusal::MoveAborted]);
    assert_eq!(step(&mut rig, MoveStep::Abort(id(1)), &[]), aborted);
    assert_eq!(step(&mut rig, MoveStep::Copy(id(1)), &["late"]), aborted);
    assert_eq!(step(&mut rig, MoveStep::Copy(id(2)), &["a", "b", "c"]), [Refusal::MaxMessages(2)]);
    assert_eq!(step(&mut rig, MoveStep::Abort(id(2)), &[]), aborted);
    assert_eq!(step(&mut rig, MoveStep::Copy(id(3)), &["a"]), []);
    rig.restart();
    assert_eq!(step(&mut rig, MoveStep::Abort(id(3)), &[]), []);
    assert_eq!(step(&mut rig, MoveStep::Copy(id(3)), &["a"]), []);
    assert_eq!(step(&mut rig, MoveStep::Copy(id(1)), &["late"]), aborted);
    assert_eq!(Vec::from_iter(export(&rig).into_iter().map(|it| it.body)), ["a"]);
}
