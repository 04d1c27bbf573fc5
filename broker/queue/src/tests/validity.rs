//! Requests that apply could not take.

use std::ops::Range;

use super::*;

#[test]
fn a_malformed_batch_is_refused_without_reaching_the_log_and_its_pipeline_goes_on() {
    let routed =
        |positions: Range<u32>| Batch { routes: vec![Route::new(QUEUE, positions)], ..batch_for(QUEUE, &["a", "b"]) };
    let urgent = |positions| (positions, DeliveryOptions { priority: 9, ..DeliveryOptions::default() });
    let source = LetterSource { queue: TARGET, since_unix_ms: 0 };
    let letters = |numbers| Purpose::Letters(LetterNumbers { source, numbers, waits_for_target: true });
    let series = RestoreSource { source: 1, queue: QUEUE, section: QueueSection::Messages };
    let message_ranges = vec![MessageRange { numbers: 0..3, ..MessageRange::default() }];
    let malformed = [
        routed(0..3),
        routed(2..2),
        Batch { delivery_options: vec![urgent(1..5)], ..routed(0..2) },
        Batch { delivery_options: vec![urgent(1..2), urgent(0..1)], ..routed(0..2) },
        Batch { purpose: letters(vec![1]), ..routed(0..2) },
        Batch { purpose: letters(vec![1, u64::MAX]), ..routed(0..2) },
        Batch {
            purpose: Purpose::Restore(vec![RestoreBatch { queue: QUEUE, series, message_ranges, saved_stream: None }]),
            ..routed(0..2)
        },
        Batch { purpose: Purpose::Transaction(Transaction::default()), ..routed(1..9) },
    ];
    let mut rig = Rig::competing();
    for batch in malformed {
        assert_eq!(reasons(&rig.store(PUBLISHER, batch)), [Refusal::Malformed]);
    }
    rig.request(
        0,
        Request::Execute(Command::Restore {
            pipeline: rig.id(0),
            sequence: 0,
            restore_batches: Vec::new(),
            keys: Vec::new(),
        }),
    );
    assert_eq!((rig.publish(&["c"]), rig.depth().messages), (vec![], 1));
}

#[test]
fn a_transaction_under_a_ceiling_may_replace_messages_and_no_more() {
    let (copies, bytes) = (Ceiling { copies: true, bytes: false }, Ceiling { copies: false, bytes: true });
    for (ceiling, sent, commits) in [
        (copies, &["longer"][..], true),
        (copies, &["a", "b"], false),
        (bytes, &["a", "b"], true),
        (bytes, &["four"], false),
    ] {
        let mut rig = Rig::competing();
        rig.set(TARGET, competing());
        rig.publish(&["one"]);
        rig.subscribe(1, PLAIN, 1);
        let settlements =
            vec![Acknowledgement { consumer: CONSUMER, messages: 0..1, settlement: Settlement::Accepted }];
        let purpose = Purpose::Transaction(Transaction { settlements, ceiling, ..Transaction::default() });
        let refused = reasons(&rig.store(1, Batch { purpose, ..batch_for(TARGET, sent) }));
        assert_eq!((refused, rig.depth().messages), if commits { (vec![], 0) } else { (vec![Refusal::Grows], 1) });
    }
}
