use std::task::{Context, Waker};

use moorline_runtime::now;

use super::account::{Account, MemoryUse};
use super::budgets::Budgets;
use super::monitor::MemoryMonitor;
use super::*;
use crate::limits::{CONNECTION_BYTES, MEMORY_TURN, RESERVATION_TIME};

const MIB: usize = 1 << 20;

/// It is full at 32 MiB, and critical at 68.
fn memory_with<const N: usize>() -> (Arc<Memory>, [Account; N]) {
    let memory = Memory::new(Budgets::new(256 << 20, 1 << 16));
    let accounts = [(); N].map(|()| memory.open_account("a", false).unwrap());
    (memory, accounts)
}

/// Whether a connection with this much of unfinished messages is read, or `None` if it is closed.
fn is_read(account: &Account, bytes: usize) -> Option<bool> {
    let in_use = MemoryUse { traffic_bytes: bytes, inbound_bytes: bytes, link_bytes: 0 };
    account.review(&Context::from_waker(Waker::noop()), in_use, false).ok().map(|leave| leave.to_read)
}

/// Whether a connection with this much of unsent messages stays open.
fn holds(account: &Account, bytes: usize) -> bool {
    let in_use = MemoryUse { traffic_bytes: bytes, ..MemoryUse::default() };
    account.review(&Context::from_waker(Waker::noop()), in_use, false).is_ok()
}

/// Whether a connection that was refused a delivery may try again.
fn resumes(account: &Account) -> bool {
    account.review(&Context::from_waker(Waker::noop()), MemoryUse::default(), true).unwrap().to_resume
}

fn sends(account: &Account) -> bool {
    account.allowance().take_for_delivery(15 * MIB)
}

#[test]
fn when_memory_is_full_large_messages_finish_in_turn_and_small_ones_pass() {
    let ((memory, [large, larger, third, small]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    assert_eq!([is_read(&large, 11 * MIB), is_read(&larger, 12 * MIB)], [Some(true); 2]);
    assert_eq!([is_read(&third, 10 * MIB), is_read(&small, 1000)], [Some(false), Some(true)]);
    assert!(monitor.tick(&memory, now));
    assert_eq!([is_read(&large, 11 * MIB), is_read(&larger, 15 * MIB)], [Some(false), Some(true)]);
    is_read(&larger, 0);
    assert!(!monitor.tick(&memory, now + MEMORY_TURN));
    assert_eq!([is_read(&large, 11 * MIB), is_read(&larger, 0)], [Some(true); 2]);
}

#[test]
fn only_the_connection_that_wastes_its_turn_is_closed() {
    let ((memory, [stalled, waiting]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    let review = || [is_read(&stalled, 30 * MIB), is_read(&waiting, 3 * MIB)];
    review();
    monitor.tick(&memory, now);
    monitor.tick(&memory, now + MEMORY_TURN / 2);
    assert_eq!(review(), [Some(true), Some(false)]);
    monitor.tick(&memory, now + MEMORY_TURN);
    assert_eq!(review(), [None, Some(false)]);
}

#[test]
fn no_one_is_closed_for_what_waits_for_a_sync() {
    let ((memory, [account]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    memory.unconfirmed_bytes.store(70 * MIB, Relaxed);
    for time in [now, now + MEMORY_TURN, now + 2 * MEMORY_TURN] {
        assert_eq!(is_read(&account, MIB), Some(false));
        monitor.tick(&memory, time);
    }
}

#[test]
fn past_the_overdraft_the_largest_are_closed_at_once_and_no_more_than_needed() {
    let ((memory, accounts), now) = (memory_with::<4>(), now());
    let mut monitor = MemoryMonitor::default();
    let review = || accounts.iter().zip([25, 40, 30, 0]).map(|(account, mib)| is_read(account, mib * MIB)).collect();
    let _: Vec<_> = review();
    monitor.tick(&memory, now);
    monitor.tick(&memory, now);
    assert_eq!(review(), [Some(false), None, Some(false), Some(false)]);
}

#[test]
fn messages_on_their_way_to_the_disk_stop_the_reading_but_close_no_one() {
    let ((memory, accounts), now) = (memory_with::<3>(), now());
    let mut monitor = MemoryMonitor::default();
    let review = || [0, 1, 2].map(|number| is_read(&accounts[number], (15 - number) * MIB));
    for time in [now, now + 2 * MEMORY_TURN] {
        memory.unconfirmed_bytes.store(30 * MIB, Relaxed);
        review();
        monitor.tick(&memory, time);
        monitor.tick(&memory, time + MEMORY_TURN / 2);
        assert_eq!(review(), [Some(false); 3]);
        memory.unconfirmed_bytes.store(0, Relaxed);
        monitor.tick(&memory, time + MEMORY_TURN);
        assert_eq!(review(), [Some(true), Some(false), Some(false)]);
    }
}

#[test]
fn syncs_that_do_not_come_keep_everyone_unread_for_only_a_turn() {
    let ((memory, [hoarder, modest]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    let review = || [is_read(&hoarder, 50 * MIB), is_read(&modest, 1000)];
    memory.unconfirmed_bytes.store(20 * MIB, Relaxed);
    review();
    monitor.tick(&memory, now);
    assert_eq!(review(), [Some(false); 2]);
    monitor.tick(&memory, now + MEMORY_TURN);
    assert_eq!(review(), [None, Some(false)]);
}

#[test]
fn a_connection_that_has_given_its_memory_back_before_it_hears_is_not_closed() {
    let ((memory, [quick, other]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    let review = |mib: usize| [is_read(&quick, mib * MIB), is_read(&other, 30 * MIB)];
    review(40);
    monitor.tick(&memory, now);
    assert_eq!(review(0), [Some(true); 2]);
    // That is no licence to take it again.
    review(40);
    monitor.tick(&memory, now);
    assert_eq!(review(40), [None, Some(false)]);
}

#[test]
fn a_large_delivery_waits_for_room() {
    let ((memory, [first, second]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    assert_eq!([&first, &first, &first, &second].map(sends), [true, true, true, false]);
    monitor.tick(&memory, now);
    assert!(!resumes(&second));
    drop(first);
    monitor.tick(&memory, now);
    assert!(resumes(&second) && sends(&second));
    drop(second);
    assert_eq!((memory.level(), monitor.tick(&memory, now)), (Level::Plenty, false));
}

#[test]
fn large_deliveries_go_in_the_order_in_which_they_were_refused() {
    let ((memory, [holder, waiting @ ..]), now) = (memory_with::<9>(), now());
    let mut monitor = MemoryMonitor::default();
    holds(&holder, 35 * MIB);
    assert!(!waiting.iter().any(sends));
    // That leaves room for one at a time.
    holds(&holder, 20 * MIB);
    for turn in (0..waiting.len()).cycle().take(20) {
        monitor.tick(&memory, now);
        assert_eq!(waiting.each_ref().map(resumes), std::array::from_fn(|number| number == turn));
        assert!(sends(&waiting[turn]));
        holds(&waiting[turn], 0);
        assert!(!sends(&waiting[turn]), "it has jumped the wait queue");
    }
}

#[test]
fn room_that_is_not_used_goes_to_the_next_in_line() {
    let ((memory, [holder, gone, leaving, idle, last]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    holds(&holder, 35 * MIB);
    assert_eq!([&gone, &leaving, &idle, &last].map(sends), [false; 4]);
    drop(gone);
    holds(&holder, 20 * MIB);
    monitor.tick(&memory, now);
    drop(leaving);
    monitor.tick(&memory, now);
    assert!(!resumes(&last));
    monitor.tick(&memory, now + RESERVATION_TIME);
    // However late it looks, it must hear that it was called, or it would wait for ever.
    assert_eq!([&idle, &last].map(resumes), [true; 2]);
    assert_eq!([&idle, &last].map(sends), [false, true]);
}

#[test]
fn a_bystander_is_not_blamed_for_room_that_was_set_aside() {
    let ((memory, [holder, nonblocking, stalled @ ..]), now) = (memory_with::<5>(), now());
    let mut monitor = MemoryMonitor::default();
    holds(&holder, 35 * MIB);
    assert!(!stalled.iter().any(sends) && holds(&nonblocking, MIB));
    drop(holder);
    monitor.tick(&memory, now);
    monitor.tick(&memory, now);
    assert!(stalled.iter().all(sends));
    monitor.tick(&memory, now);
    monitor.tick(&memory, now + MEMORY_TURN);
    assert!(holds(&nonblocking, MIB));
    assert_eq!(stalled.iter().filter(|stalled| !holds(stalled, 15 * MIB)).count(), 1);
}

#[test]
fn room_goes_to_publishers_and_consumers_by_turns() {
    let ((memory, [holder, publisher, consumer]), now) = (memory_with(), now());
    let mut monitor = MemoryMonitor::default();
    holds(&holder, 35 * MIB);
    assert!(!sends(&consumer));
    let served = [(); 2].map(|()| {
        holds(&holder, 35 * MIB);
        assert_eq!(is_read(&publisher, MIB), Some(false));
        holds(&holder, 20 * MIB);
        monitor.tick(&memory, now);
        (is_read(&publisher, MIB), resumes(&consumer))
    });
    assert_eq!(served, [(Some(true), false), (Some(false), true)]);
}

#[test]
fn large_publishers_wait_until_the_line_has_had_as_much_as_they_did() {
    let ((memory, [holder, publisher, small, waiting @ ..]), now) = (memory_with::<7>(), now());
    let mut monitor = MemoryMonitor::default();
    holds(&holder, 35 * MIB);
    assert!(!waiting.iter().any(sends));
    memory.note_published([10 * MIB, 10 * MIB].into_iter().chain([1000; 20_000]));
    holds(&holder, 20 * MIB);
    for consumer in &waiting[..2] {
        assert_eq!([is_read(&publisher, MIB), is_read(&small, 1000)], [Some(false), Some(true)]);
        monitor.tick(&memory, now);
        assert!(resumes(consumer) && sends(consumer) && holds(consumer, 0));
    }
    assert_eq!(is_read(&publisher, MIB), Some(true));
    memory.note_published([15 * MIB].into_iter());
    assert_eq!(is_read(&publisher, MIB), Some(false));
    drop(waiting);
    assert_eq!(is_read(&publisher, MIB), Some(true));
}

#[test]
fn a_light_namespace_sends_and_receives_past_one_that_is_stalled() {
    let ((memory, [holder, waiting @ ..]), now) = (memory_with::<4>(), now());
    let mut monitor = MemoryMonitor::default();
    let [consumer, publisher] = [(); 2].map(|()| memory.open_account("b", false).unwrap());
    holds(&holder, 35 * MIB);
    assert!(!waiting.iter().any(|account| account.allowance().take_for_delivery(MIB)));
    memory.note_published([MIB].into_iter());
    assert!(consumer.allowance().take_for_delivery(3 * MIB));
    assert_eq!([is_read(&publisher, 3 * MIB), is_read(&waiting[0], MIB)], [Some(true), Some(false)]);

    // Beyond its share of the reserve it waits too, but only for its own clients.
    assert!(!consumer.allowance().take_for_delivery(3 * MIB));
    assert_eq!(is_read(&publisher, 4 * MIB), Some(false));
    is_read(&publisher, 0);
    monitor.tick(&memory, now);
    assert!(resumes(&consumer) && consumer.allowance().take_for_delivery(3 * MIB));
    assert!(!waiting.iter().any(resumes));
}

#[test]
fn many_light_namespaces_take_no_more_than_the_reserve() {
    let (memory, [holder]) = memory_with();
    holds(&holder, 35 * MIB);
    let light = Vec::from_iter((0..30).map(|number| memory.open_account(&number.to_string(), false).unwrap()));
    assert_eq!(light.iter().filter(|account| account.allowance().take_for_delivery(MIB)).count(), 7);
}

#[test]
fn past_the_overdraft_the_namespace_that_holds_much_loses_connections_and_is_reported() {
    let ((memory, crowd), now) = (memory_with::<80>(), now());
    let light = memory.open_account("b", false).unwrap();
    assert!(holds(&light, 5 * MIB) && crowd.iter().all(|account| holds(account, MIB)));
    MemoryMonitor::default().tick(&memory, now);
    assert!(holds(&light, 5 * MIB));
    assert_eq!(crowd.iter().filter(|account| !holds(account, MIB)).count(), 13);
    assert!(memory.take_refused().map(|(namespace, _)| namespace).eq(["a"]));
}

#[test]
fn connections_and_links_share_one_budget_and_give_it_back() {
    let (memory, []) = memory_with();
    for _ in 0..2 {
        let account = memory.open_account("a", false).unwrap();
        assert!(account.allowance().take_for_link(64 * MIB - CONNECTION_BYTES));
        assert!(!account.allowance().take_for_link(1));
        assert!(memory.open_account("a", false).is_err_and(|error| error.description.contains("memory limit")));
        assert!(memory.open_account("b", true).unwrap().allowance().take_for_link(MIB));
        assert!(memory.take_refused().eq([("a".to_owned(), "memory for connections and links")]));
    }
    assert!(memory.accounts.lock().is_empty());
}

#[test]
fn one_namespace_cannot_take_all_open_files() {
    let memory = Memory::new(Budgets::new(256 << 20, 1256));
    let fill = |namespace| Vec::from_iter(std::iter::from_fn(|| memory.open_account(namespace, false).ok()));
    assert_eq!([fill("a"), fill("b")].map(|accounts| accounts.len()), [600, 120]);
}
