//! Shows that the checkers can fail.

use std::time::Duration;

use moorline_model::DeadLetterStrategy;
use moorline_runtime::Bug;

use crate::brokers::checkers::{FULL_DISK_NOTICE, check};
use crate::brokers::history::{Claim, History, Outcome, Publication, Service};
use crate::brokers::keys::history::{Absence, Feature, KeyHistory};
use crate::brokers::resources::TENANT_BYTES;
use crate::brokers::streams::resources::WrongRetention;
use crate::faults::Fault;
use crate::pod::Workload;
use crate::scenario::{Sabotage, Scenario};

/// Runs seeds until one is reported with the `words`.
fn assert_trips(workload: Workload, sabotage: Sabotage, faults: &[Fault], words: &str) {
    let scenario = |seed| Scenario {
        seed,
        workload,
        size: 3,
        faults: faults.to_vec(),
        starts_calm: true,
        starts_held: false,
        strategy: DeadLetterStrategy::default(),
        sabotage: Some(sabotage),
    };
    let violations = (0..200).filter_map(|seed| scenario(seed).run().verdict.err());
    assert!(violations.inspect(|found| println!("{found}")).any(|found| found.contains(words)));
}

#[test]
fn syncs_that_store_nothing_lose_a_message() {
    assert_trips(Workload::Groups, Sabotage::SyncsStoreNothing, &[Fault::CutAllPower; 2], "confirmed, and lost");
}

#[test]
fn leaders_that_wait_for_no_majority_confirm_while_cut_off() {
    assert_trips(Workload::Groups, Sabotage::Bug(Bug::NoMajorityWait), &[Fault::Isolate; 2], "confirmed while cut off");
}

#[test]
fn a_replica_that_diverges_is_noticed() {
    assert_trips(
        Workload::Groups,
        Sabotage::OneReplicaDiverges,
        &[Fault::ResetConnections; 2],
        "the replicas of group",
    );
}

#[test]
fn dropped_dead_letters_are_missed() {
    assert_trips(
        Workload::Groups,
        Sabotage::DeadLettersAreDropped,
        &[Fault::ResetConnections; 2],
        "lost from its queue",
    );
}

#[test]
fn a_lease_that_never_ends_routes_by_a_stale_table() {
    assert_trips(Workload::Brokers, Sabotage::Bug(Bug::LeaseNeverEnds), &[Fault::Outage], "stale table");
}

#[test]
fn clients_that_are_not_registered_share_a_client_id() {
    assert_trips(
        Workload::Brokers,
        Sabotage::Bug(Bug::ClientsNotRegistered),
        &[Fault::ResetConnections],
        "holders of a ClientId",
    );
}

#[test]
fn a_queue_that_is_not_exclusive_has_two_holders() {
    assert_trips(Workload::Brokers, Sabotage::NothingIsExclusive, &[], "two holders of one Exclusive");
}

#[test]
fn a_close_that_is_not_reported_leaves_something_behind() {
    assert_trips(Workload::Brokers, Sabotage::Bug(Bug::CloseNotReported), &[], "left behind");
}

#[test]
fn a_connection_that_waits_for_every_group_makes_no_progress() {
    assert_trips(
        Workload::Brokers,
        Sabotage::Bug(Bug::WaitForEveryGroup),
        &[Fault::Outage],
        "no progress on the sound pod",
    );
}

#[test]
fn a_tenant_without_quotas_holds_too_much() {
    assert_trips(Workload::Brokers, Sabotage::NoQuotas, &[], "holders of a Tenant");
}

#[test]
fn a_queue_without_groups_gives_a_key_to_two_consumers() {
    assert_trips(Workload::Brokers, Sabotage::FeatureIsOff(Feature::Groups), &[], "two consumers held");
}

#[test]
fn a_queue_without_groups_sends_a_key_out_of_order() {
    assert_trips(Workload::Brokers, Sabotage::FeatureIsOff(Feature::Groups), &[], "a key went out of order");
}

#[test]
fn a_queue_without_deduplication_stores_a_resent_message_twice() {
    assert_trips(Workload::Brokers, Sabotage::FeatureIsOff(Feature::Deduplication), &[], "stored twice");
}

#[test]
fn a_queue_without_last_values_keeps_two_of_a_key() {
    assert_trips(Workload::Brokers, Sabotage::FeatureIsOff(Feature::LastValues), &[], "two values of one key waited");
}

#[test]
fn a_mixed_queue_that_drops_messages_loses_one() {
    assert_trips(Workload::Brokers, Sabotage::MixedQueueDrops, &[], "lost from the mixed queue");
}

#[test]
fn a_drain_that_trusts_its_own_copy_is_answered_early() {
    let faults = [Fault::SlowDisk, Fault::Deafen, Fault::SlowDisk];
    assert_trips(Workload::Brokers, Sabotage::Bug(Bug::DrainTrustsOwnCopy), &faults, "a drain was answered early");
}

#[test]
fn a_named_reader_that_awaits_no_outcome_resumes_too_late() {
    assert_trips(Workload::Brokers, Sabotage::Bug(Bug::ReaderAwaitsNoOutcome), &[], "resumed beyond");
}

#[test]
fn a_stream_that_keeps_too_little_is_noticed() {
    assert_trips(Workload::Brokers, Sabotage::Retention(WrongRetention::KeepsTooLittle), &[], "what it should keep");
}

#[test]
fn a_stream_that_keeps_too_long_is_noticed() {
    assert_trips(Workload::Brokers, Sabotage::Retention(WrongRetention::KeepsTooLong), &[], "for too long");
}

#[test]
fn each_other_checker_of_brokers_refuses_a_history_that_breaks_its_promise() {
    let at = Duration::from_secs;
    let confirmed = |sent_at| vec![Publication { node: 0, sent_at, outcome: Outcome::Confirmed(sent_at) }];
    let served = |holder, second| Service { claim: Claim::ClientId, holder, time: at(second)..at(second) };
    let absent = KeyHistory { absences: vec![Absence { node: 0, time: at(1)..at(2) }], ..KeyHistory::default() };
    let sound = History::default;
    assert_eq!(check(&sound()), Ok(()));
    for (history, words) in [
        (History { services: vec![served(1, 1), served(2, 2), served(1, 3)], ..sound() }, "by turns"),
        (History { publications: confirmed(at(1)), ..sound() }, "never delivered"),
        (
            History { full_disks: vec![at(0)..at(9)], publications: confirmed(2 * FULL_DISK_NOTICE), ..sound() },
            "confirmed while a disk",
        ),
        (History { full_disks: vec![at(0)..at(9)], ..sound() }, "no client was let in"),
        (History { tenant_bytes: 3 * TENANT_BYTES, ..sound() }, "under a quota"),
        (History { failures: vec![(at(1)..at(2), String::new())], ..sound() }, "no fault about"),
        (History { keys: absent, ..sound() }, "out of its leader's reach"),
    ] {
        assert!(check(&history).is_err_and(|violation| violation.contains(words)), "{words}");
    }
}
