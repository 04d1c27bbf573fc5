//! The promises of whole brokers, each judged from the history alone.

use std::time::Duration;

use super::history::{Claim, History, Outcome, Period, Service, overlaps};
use super::resources::{TENANT_BYTES, TENANT_CONNECTIONS, TENANT_QUEUES};
use super::{keys, mixed, streams};
use crate::verdict::{Verdict, all_of, demand};

/// Between two rounds of a client whose pod is sound. It pauses for up to a third of that.
pub const LONGEST_ROUND: Duration = Duration::from_millis(2400);
/// How long the pods may take to learn that a disk is full.
pub const FULL_DISK_NOTICE: Duration = Duration::from_millis(2500);
pub const TENANT_CLIENTS: usize = 4;
pub const TENANT_MESSAGE_BYTES: usize = 1024;

/// Reports the first violation of each promise.
pub fn check(history: &History) -> Verdict {
    let checkers = [
        one_holder_is_served,
        no_claim_has_too_many_holders,
        nothing_is_routed_by_a_stale_table,
        a_full_disk_takes_nothing,
        the_quota_of_bytes_holds,
        sound_pods_make_progress,
        nothing_fails_without_a_fault,
        nothing_is_left_behind,
        nothing_confirmed_is_lost,
        |history: &History| keys::checkers::check(&history.keys),
        |history: &History| mixed::checkers::check(&history.mixed, &history.keys.absences),
        |history: &History| streams::checkers::check(&history.streams, &history.disturbances),
    ];
    all_of(checkers.map(|checker| checker(history)))
}

fn nothing_is_left_behind(history: &History) -> Verdict {
    demand!(history.leftovers.is_empty(), "left behind by clients that have gone: {:?}", history.leftovers);
    Ok(())
}

fn nothing_confirmed_is_lost(history: &History) -> Verdict {
    let lost = history.first_undelivered();
    demand!(lost.is_none(), "confirmed, and never delivered from the exclusive queue: message {lost:?}");
    Ok(())
}

/// A holder whose pod is missing yields to another, and does not know it. So two may both think that they hold
/// something, but the broker may not serve them by turns.
fn one_holder_is_served(history: &History) -> Verdict {
    // A new coordinator keeps whichever registers first. A queue may go back to a consumer, but not twice.
    let rules = [
        (Claim::ClientId, 3, &history.coordinator_changes[..]),
        (Claim::ExclusiveSubscription, 4, &[]),
        (Claim::ExclusiveQueue, 4, &[]),
    ];
    for (claim, turns, excuses) in rules {
        let services: Vec<_> = history.services.iter().filter(|service| service.claim == claim).collect();
        for first in 0..services.len() {
            if let Some(time) = alternation(&services[first..], turns) {
                demand!(overlaps(excuses, &time), "two holders of one {claim:?} were served by turns in {time:?}");
            }
        }
    }
    Ok(())
}

/// The time in which the first service's holder and the next other one took this many turns, each after the last.
fn alternation(services: &[&Service], turns: usize) -> Option<Period> {
    let (first, mut last) = (services[0], services[0]);
    let second = services.iter().find(|it| it.holder != first.holder && it.time.start > first.time.end)?;
    for holder in [second.holder, first.holder].into_iter().cycle().take(turns - 1) {
        last = services.iter().find(|it| it.holder == holder && it.time.start > last.time.end)?;
    }
    Some(first.time.start..last.time.end)
}

fn no_claim_has_too_many_holders(history: &History) -> Verdict {
    for hold in &history.holds {
        let most = match hold.claim {
            Claim::TenantConnection => TENANT_CONNECTIONS,
            Claim::TenantQueue => TENANT_QUEUES,
            Claim::ClientId | Claim::ExclusiveSubscription | Claim::ExclusiveQueue => 1,
        };
        // The number of holders outside the disturbances can rise only at these moments.
        let settled = history.disturbances.iter().map(|time| time.end + Duration::from_millis(1));
        for at in settled.chain([hold.time.start]).filter(|at| hold.time.contains(at)) {
            let holders = history.holds.iter().filter(|it| it.claim == hold.claim && it.time.contains(&at)).count();
            let is_excused = overlaps(&history.disturbances, &(at..at));
            demand!(holders <= most || is_excused, "{holders} holders of a {:?} at {at:?}", hold.claim);
        }
    }
    Ok(())
}

/// A subscription in memory is promised nothing while its pod may be out of reach.
fn nothing_is_routed_by_a_stale_table(history: &History) -> Verdict {
    for subscription in &history.subscriptions {
        for (number, sent) in history.missing_from(subscription) {
            let Outcome::Confirmed(at) = sent.outcome else { continue };
            let time = subscription.time.start..at.max(subscription.time.end);
            demand!(
                !subscription.is_durable && overlaps(&history.disturbances, &time),
                "routed by a stale table, or lost: message {number}, {sent:?}, missed a subscription of {:?}",
                subscription.time
            );
        }
    }
    Ok(())
}

fn a_full_disk_takes_nothing(history: &History) -> Verdict {
    for time in &history.full_disks {
        for sent in history.publications.iter().filter(|sent| sent.sent_at > time.start + FULL_DISK_NOTICE) {
            let is_early = matches!(sent.outcome, Outcome::Confirmed(at) if at < time.end);
            demand!(!is_early, "confirmed while a disk was full: {sent:?}");
        }
        let is_served = history.holds.iter().any(|hold| time.contains(&hold.time.start));
        demand!(is_served, "no client was let in while a disk was full, in {time:?}");
    }
    Ok(())
}

/// The pods' unused shares add less than the quota, and each client has one message unconfirmed.
fn the_quota_of_bytes_holds(history: &History) -> Verdict {
    let most = 2 * TENANT_BYTES + TENANT_CLIENTS * TENANT_MESSAGE_BYTES;
    demand!(
        history.tenant_bytes <= most,
        "{} bytes were accepted under a quota of {TENANT_BYTES}",
        history.tenant_bytes
    );
    Ok(())
}

fn sound_pods_make_progress(history: &History) -> Verdict {
    for outage in &history.outages {
        for &node in &outage.others {
            let rounds = history.rounds.iter().filter(|&&(pod, at)| pod == node && outage.time.contains(&at));
            let mut last = outage.time.start;
            for at in rounds.map(|&(_, at)| at).chain([outage.time.end]) {
                demand!(at - last <= LONGEST_ROUND, "no progress on the sound pod {node} in {:?}", last..at);
                last = at;
            }
        }
    }
    Ok(())
}

fn nothing_fails_without_a_fault(history: &History) -> Verdict {
    let unexcused = history.failures.iter().find(|(time, _)| !overlaps(&history.disturbances, time));
    demand!(unexcused.is_none(), "a client failed with no fault about: {unexcused:?}");
    // An absence excuses a second holder of a key, so none may outlast the faults.
    let absence = history.keys.absences.iter().find(|it| !overlaps(&history.disturbances, &(it.time.end..it.time.end)));
    demand!(absence.is_none(), "a pod was out of its leader's reach with no fault about: {absence:?}");
    Ok(())
}
