use super::*;

fn snapshot_bytes(rig: &Rig) -> usize {
    assert_eq!(copied(&rig.state), rig.state);
    rmp_serde::to_vec_named(&rig.state).unwrap().len()
}

#[test]
fn a_message_with_a_sync_of_its_own_takes_under_eight_bytes() {
    let mut rig = Rig::competing();
    rig.jump(1_800_000_000_000);
    for _ in 0..2000 {
        rig.publish(&[[0; 300]]);
        rig.jump(3);
    }
    assert!(snapshot_bytes(&rig) < 8 * 2000);
}

#[test]
fn a_message_with_a_time_of_its_own_takes_under_seven_bytes() {
    let mut rig = Rig::competing();
    let scattered = |n: u64| DeliveryOptions {
        due_unix_ms: Some(1_800_000_000_000 + n * 7_654_321 % 3_600_000),
        ..DeliveryOptions::default()
    };
    rig.publish_on(&(0..2000).map(|n| ("m", scattered(n))).collect::<Vec<_>>());
    assert!(snapshot_bytes(&rig) < 7 * 2000);
}

#[test]
fn runs_are_read_as_the_first_release_stored_them() {
    type Run = (Seq, u32, u32, Option<[u32; 2]>, u64, u32, u32, u64);
    #[derive(serde::Serialize)]
    struct Stored {
        runs: [Run; 2],
        spent_runs: usize,
        present: [(Seq, Seq); 1],
        next: Seq,
        messages: u64,
        bytes: u64,
    }
    let mut rig = Rig::competing();
    rig.publish(&["a"]);
    rig.publish(&["bb", "ccc"]);
    let origin = rig.id(PUBLISHER).origin();
    let runs = [(0, 1, 1, None, 1, 0, origin, START), (1, 2, 2, Some([2, 3]), 2, 0, origin, START)];
    let stored = Stored { runs, spent_runs: 0, present: [(0, 3)], next: 3, messages: 3, bytes: 6 };
    let read: crate::backlog::StoredBacklog =
        rmp_serde::from_slice(&rmp_serde::to_vec_named(&stored).unwrap()).unwrap();
    assert_eq!(read.load(&[]).unwrap(), rig.state.queues[&QUEUE].backlog);
}
