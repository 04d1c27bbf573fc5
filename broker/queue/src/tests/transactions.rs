use super::*;

const WORKER: u64 = 101;

/// The worker holds "a" and "b". `TARGET` takes two messages.
fn working(settings: QueueSettings) -> Rig {
    let mut rig = Rig::with(settings);
    rig.set(TARGET, QueueSettings { limits: at_most(2, Overflow::Reject), ..competing() });
    rig.publish(&["a", "b"]);
    rig.subscribe(WORKER, PLAIN, 2);
    rig.dispatched(WORKER);
    rig
}

fn moving(outputs: &[&str]) -> Batch {
    transaction(&[(0, Settlement::Accepted), (1, Settlement::Accepted)], batch_for(TARGET, outputs))
}

fn depths(rig: &Rig) -> [u64; 2] {
    [QUEUE, TARGET].map(|queue| rig.state.depth(queue).unwrap().messages)
}

#[test]
fn sends_and_each_kind_of_settlement_commit_in_one_entry() {
    let mut rig = working(dead_lettering());
    rig.commit();
    let entries = rig.log.len();
    let batch = transaction(&[(0, Settlement::Rejected), (1, Settlement::RELEASED)], batch_for(TARGET, &["x"]));
    assert_eq!(rig.store(WORKER, batch), []);
    assert_eq!((rig.log.len(), depths(&rig), rig.dead().len()), (entries + 1, [1, 1], 1));
    rig.credit(WORKER, 9, None);
    assert_eq!(rig.history(WORKER), [(1, 0, false)]);
}

#[test]
fn a_full_or_missing_queue_stores_nothing_and_fails_what_was_acknowledged() {
    let to = |routes: &[(QueueId, u32)]| Batch {
        routes: routes.iter().map(|&(queue, position)| Route::new(queue, position..position + 1)).collect(),
        ..moving(&["x", "y", "z"])
    };
    let full = to(&[(TARGET, 0), (QUEUE, 1), (TARGET, 1), (TARGET, 2)]);
    for (batch, reason) in
        [(full, Refusal::MaxMessages(2)), (to(&[(TARGET, 0), (QueueId(1), 1)]), Refusal::NoSuchQueue)]
    {
        let mut rig = working(competing());
        assert_eq!(reasons(&rig.store(WORKER, batch)), [reason]);
        assert_eq!(depths(&rig), [2, 0]);
        rig.credit(WORKER, 9, None);
        assert_eq!(rig.history(WORKER), [(0, 1, false), (1, 1, false)]);
    }
}

#[test]
fn an_optional_queue_may_be_gone_and_the_answer_says_so() {
    let mut rig = working(competing());
    let mut batch = moving(&["x"]);
    batch.routes.push(Route::new(QueueId(1), 0..1));
    let Purpose::Transaction(transaction) = &mut batch.purpose else { unreachable!() };
    transaction.optional = [3, 2, 1].map(QueueId).into();
    let missed = Refused { queue: QueueId(1), positions: 0..1, reason: Refusal::NoSuchQueue };
    assert_eq!((rig.store(WORKER, batch), depths(&rig)), (vec![missed], [0, 1]));
}

#[test]
fn what_a_transaction_accepts_makes_room_for_what_it_sends() {
    let mut rig = working(QueueSettings { limits: at_most(2, Overflow::Reject), ..competing() });
    assert_eq!(rig.store(WORKER, transaction(&[(0, Settlement::Accepted)], batch_for(QUEUE, &["x"]))), []);
    assert_eq!(rig.store(WORKER, transaction(&[(1, Settlement::Accepted)], batch_for(QUEUE, &["y", "z"]))).len(), 1);
}

#[test]
fn a_message_that_timed_out_or_was_pushed_out_fails_the_transaction() {
    let mut rig = working(QueueSettings { consumer_timeout_ms: Some(10), ..competing() });
    rig.pass(10);
    assert_eq!(reasons(&rig.store(WORKER, moving(&["x"]))), [Refusal::NotHeld]);
    rig.credit(WORKER, 9, None);
    assert_eq!((depths(&rig), rig.bodies(WORKER).len()), ([2, 0], 2));

    let mut rig = working(QueueSettings { limits: at_most(2, Overflow::DropOldest), ..competing() });
    rig.publish(&["c"]);
    assert_eq!(reasons(&rig.store(WORKER, moving(&["x"]))), [Refusal::NotHeld]);
    assert_eq!(depths(&rig), [2, 0]);
}

#[test]
fn a_transaction_is_done_once_whether_or_not_the_old_leader_committed_it() {
    for (outputs, refusals, after) in [(&["x"][..], 0, [0, 1]), (&["x", "y", "z"], 1, [2, 0])] {
        for (committed, elects) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut rig = working(competing());
            rig.slow = true;
            rig.send(WORKER, moving(outputs));
            rig.carry(1, 0);
            if committed {
                rig.commit();
            }
            if elects {
                rig.elect()
            } else {
                rig.break_link()
            }
            rig.slow = false;
            rig.reconnect(FAR_POD);
            rig.commit();
            assert_eq!(rig.confirms(WORKER).iter().map(Vec::len).collect::<Vec<_>>(), [refusals]);
            assert_eq!(depths(&rig), after);
            rig.credit(WORKER, 9, None);
            assert_eq!(rig.history(WORKER), [(0, 1, false), (1, 1, false)][..after[0] as usize]);
        }
    }
}

#[test]
fn a_cancelled_consumer_keeps_what_a_transaction_acknowledged_through_an_election() {
    let mut rig = working(QueueSettings::default());
    rig.subscribe(1, PLAIN, 9);
    let (sent, keep) = (Vec::from_iter(Some(1..2)), Vec::from_iter(Some(0..1)));
    rig.request(WORKER, Request::Cancel { consumer: CONSUMER, sent, settlement: Settlement::RELEASED, keep });
    rig.elect();
    rig.reconnect(FAR_POD);
    rig.commit();
    assert_eq!(rig.bodies(1), ["b"]);
    assert_eq!(rig.store(WORKER, transaction(&[(0, Settlement::Accepted)], Batch::default())), []);
    assert_eq!(depths(&rig), [1, 0]);
}
