//! Ends the queues that clients made, when their [`Lifetime`] says so.

use std::time::Duration;

use moorline_metadata::{Ending, LifetimePolicy, QueueRecord, Storage};

use super::end::end;
use crate::limits::EMPTINESS_POLL;
use crate::state::State;
use crate::step::{Decision, Step};

enum Verdict {
    Lasts,
    Ended,
    NeedsDepth,
}

/// Ends those of the memo's queues that have ended, and notes when to look at the others again.
pub(crate) fn review(step: &mut Step) -> Decision<()> {
    let mut ids: Vec<_> = step.memo.to_review.iter().chain(&step.memo.to_end).copied().collect();
    ids.sort_unstable();
    ids.dedup();
    let (mut ended, mut unmeasured) = (Vec::new(), Vec::new());
    for id in ids {
        let Some(record) = step.state.table.record(id) else {
            step.state.forget(id);
            continue;
        };
        step.await_queue(&record)?;
        let is_told_to = step.memo.to_end.contains(&id) && step.state.ledger.consumers(id) == 0 && !record.has_ended();
        match if is_told_to { Verdict::Ended } else { judge(step, &record) } {
            Verdict::Lasts => {}
            Verdict::Ended => ended.push(record),
            Verdict::NeedsDepth => unmeasured.push(record),
        }
    }
    step.measure(&unmeasured)?;
    end(step, ended)
}

fn judge(step: &mut Step, record: &QueueRecord) -> Verdict {
    let (id, now) = (record.id, step.state.now.instant);
    // Only the leader knows: a follower's copy may lack a message that has been confirmed.
    let is_empty = step.memo.depths.get(&id).map(|depth| depth.map(|left| left.messages + left.dead_letters == 0));
    let state = &mut *step.state;
    let by_depth = |state: &mut State| {
        state.ledger.schedule(id, is_empty.map(|_| now + EMPTINESS_POLL));
        if is_empty.is_none() { Verdict::NeedsDepth } else { Verdict::Lasts }
    };
    if record.has_ended() {
        return match (record.creation(), is_empty) {
            // One from a backup is declared, and stays: its dead letters may be yet to come.
            (None, _) => Verdict::Lasts,
            (_, Some(Some(true))) => Verdict::Ended,
            _ => by_depth(state),
        };
    }

    let mut lifetime = record.lifetime();
    state.ledger.schedule(id, None);
    // A queue that ends with one link can end whoever is missing, once that link is known to have gone.
    if state.pods.is_any_missing() && !(lifetime.ends_with_link() && state.ledger.usage[&id].creator_seen) {
        state.ledger.usage.entry(id).or_default().ends_at = None;
        return Verdict::Lasts;
    }
    if state.is_unresumable(record) {
        lifetime.policy = Some(LifetimePolicy { ending: Ending::NoLinks, timeout_seconds: 0 });
    }
    if lifetime.owner.is_some_and(|owner| !state.ledger.is_open(owner)) {
        return Verdict::Ended;
    }
    state.ledger.exclusive.extend(lifetime.owner.map(|owner| (owner, id)));

    // Only its connection may consume a temporary queue, so without that it would wait for ever to be emptied.
    let is_private = record.is_queue() && lifetime.storage == Storage::Memory;
    let connection = state.table.entry(id).and_then(|entry| entry.owner);
    let is_abandoned = is_private && !connection.is_some_and(|owner| state.ledger.is_open(owner));
    let usage = &state.ledger.usage[&id];
    if lifetime.ends_with_consumers && usage.consumed && usage.consumers == 0 {
        return Verdict::Ended;
    }
    let is_unheld = usage.creator.is_none() && usage.anchor.is_none();
    let (policy, has_links) = (lifetime.policy.filter(|_| is_unheld), !usage.links.is_empty());
    // Whether its time is running, and whether that can change with no call to say so.
    let (is_running, is_polled) = match policy.map(|policy| policy.ending) {
        None if lifetime.expires_ms.is_some() => (usage.consumers + usage.getters == 0, false),
        None => (is_unheld && is_abandoned, is_unheld && is_private),
        Some(Ending::OnClose) => (true, false),
        Some(Ending::NoLinks) => (!has_links, false),
        Some(Ending::NoLinksOrMessages) if has_links => (false, false),
        Some(Ending::NoMessages | Ending::NoLinksOrMessages) => match is_empty.flatten() {
            _ if is_abandoned => (true, true),
            Some(is_empty) => (is_empty, true),
            None => return by_depth(state),
        },
    };
    let timeout_ms = policy.map(|policy| u64::from(policy.timeout_seconds) * 1000).or(lifetime.expires_ms);
    let ends_at = is_running.then(|| usage.ends_at.unwrap_or(now + Duration::from_millis(timeout_ms.unwrap_or(0))));
    state.ledger.usage.entry(id).or_default().ends_at = ends_at;
    if ends_at.is_some_and(|at| at <= now) {
        return Verdict::Ended;
    }
    match ends_at.into_iter().chain(is_polled.then_some(now + EMPTINESS_POLL)).min() {
        None if is_unheld && !has_links => _ = state.ledger.usage.remove(&id),
        review_at => state.ledger.schedule(id, review_at),
    }
    Verdict::Lasts
}
