use std::time::Duration;

use moorline_model::NodeId;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::protocol::{Absence, ToPod};
use super::roster::{Roster, Session};
use crate::limits::LEASE;

const POD: NodeId = NodeId(1);
const BOOT: u64 = 7;
const SECOND: Duration = Duration::from_secs(1);

fn seat(roster: &mut Roster, now: Instant) -> (Session, mpsc::UnboundedReceiver<ToPod>) {
    let (outbox, sent) = mpsc::unbounded_channel();
    (roster.seat((POD, BOOT), outbox, Vec::new(), now), sent)
}

fn asked_to_confirm(sent: &mut mpsc::UnboundedReceiver<ToPod>) -> u64 {
    let number = |message| if let ToPod::Confirm(number) = message { Some(number) } else { None };
    std::iter::from_fn(|| sent.try_recv().ok()).find_map(number).unwrap()
}

#[test]
fn a_change_waits_for_a_pod_with_a_lease_until_it_confirms() {
    let (mut roster, now) = (Roster::default(), Instant::now());
    let (session, mut sent) = seat(&mut roster, now);
    assert!(roster.raise_barrier(now).is_none());

    roster.grant_lease(session, now);
    let barrier = roster.raise_barrier(now).unwrap();
    roster.grant_lease(session, now + SECOND);
    assert_eq!(roster.falls_at(&barrier), Some(now + LEASE));
    roster.note_confirmed(session, asked_to_confirm(&mut sent));
    assert_eq!(roster.falls_at(&barrier), None);
}

#[test]
fn a_broken_line_does_not_end_a_lease_but_a_goodbye_does() {
    let (mut roster, now) = (Roster::default(), Instant::now());
    let (session, _sent) = seat(&mut roster, now);
    roster.grant_lease(session, now);
    assert!(roster.unseat(session, now));
    let barrier = roster.raise_barrier(now + SECOND).unwrap();
    assert_eq!(roster.falls_at(&barrier), Some(now + LEASE));
    assert!(roster.raise_barrier(now + LEASE).is_none());
    assert_eq!(Vec::from_iter(roster.missing()), [(POD, now)]);

    roster.dismiss(POD, true, now + SECOND);
    assert_eq!(roster.falls_at(&barrier), None);
    assert!(!roster.is_missing(POD));
}

#[test]
fn a_new_coordinator_assumes_a_lease_unless_that_very_run_said_goodbye() {
    let now = Instant::now();
    for (absence, has_lease, is_missing) in [
        (None, true, true),
        (Some(Absence { boot: BOOT - 1, stopped: true }), true, true),
        (Some(Absence { boot: BOOT, stopped: false }), true, false),
        (Some(Absence { boot: BOOT, stopped: true }), false, false),
    ] {
        let mut roster = Roster::default();
        roster.expect(POD, BOOT, absence, now);
        assert_eq!((roster.raise_barrier(now).is_some(), roster.is_missing(POD)), (has_lease, is_missing));
    }
}

#[test]
fn a_pod_that_comes_back_passes_the_barrier_and_its_old_line_counts_for_nothing() {
    let (mut roster, now) = (Roster::default(), Instant::now());
    roster.expect(POD, BOOT, None, now);
    let barrier = roster.raise_barrier(now).unwrap();
    let (old, _) = seat(&mut roster, now);
    let (new, mut sent) = seat(&mut roster, now);
    roster.ask_to_confirm(new);
    let number = asked_to_confirm(&mut sent);

    roster.note_confirmed(old, number);
    assert!(!roster.unseat(old, now));
    assert_eq!(roster.falls_at(&barrier), Some(now + LEASE));
    roster.note_confirmed(new, number);
    assert_eq!(roster.falls_at(&barrier), None);
}
