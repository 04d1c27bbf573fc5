use super::*;

fn with_a_lost_dead_letter() -> Rig {
    let mut rig = Rig::with(dead_lettering());
    rig.publish(&["a", "b", "c"]);
    rig.subscribe(1, PLAIN, 3);
    rig.commit();
    (0..3).for_each(|seq| rig.settle(1, seq, Settlement::Rejected));
    rig.commit();
    rig.state.discard(QUEUE, QueueSection::DeadLetters, 1..2);
    rig.restart();
    rig
}

#[test]
fn dead_letters_leave_from_both_sides_of_one_that_was_lost() {
    let mut rig = with_a_lost_dead_letter();
    for (body, before) in [("a", 1), ("c", 3)] {
        assert_eq!(rig.dead(), [(body.to_owned(), Reason::Rejected)]);
        rig.request(2, Request::Forwarded { queue: QUEUE, before });
        rig.commit();
    }
    assert_eq!(rig.depth().dead_letters, 0);
}

#[test]
fn a_purge_takes_the_dead_letters_behind_one_that_was_lost() {
    let mut rig = with_a_lost_dead_letter();
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    rig.commit();
    assert_eq!((rig.depth().dead_letters, Vec::from_iter(rig.state.live_bodies())), (0, Vec::new()));
}

#[test]
fn a_dry_run_counts_the_repeats_that_a_restore_then_passes_over() {
    let mut rig = Rig::competing();
    rig.publish(&["a", "b", "c"]);
    let batch = restoring(&export(&rig));
    let Purpose::Restore(restore_batches) = batch.purpose.clone() else { unreachable!() };
    rig.subscribe(1, PLAIN, 3);
    rig.settle(1, 1, Settlement::Accepted);
    rig.commit();
    assert_eq!(rig.state.count_repeats(&restore_batches), [2]);
    assert_eq!(rig.store(2, batch).iter().map(|it| it.positions.len()).sum::<usize>(), 2);
    assert_eq!(rig.state.count_repeats(&restore_batches), [3]);
}

#[test]
fn the_pages_of_an_export_list_each_message_once() {
    let mut rig = Rig::competing();
    let bodies: Vec<_> = (0..crate::limits::EXPORT_PAGE.messages + 9).map(|number| number.to_string()).collect();
    bodies.chunks(1000).for_each(|batch| _ = rig.publish(batch));
    assert!(rig.state.export_page(Cursor::default()).1.is_some());
    assert_eq!(export(&rig).into_iter().map(|it| it.body).collect::<Vec<_>>(), bodies);
}
