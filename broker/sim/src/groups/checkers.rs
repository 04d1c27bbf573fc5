//! The promises, each judged from the history alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use moorline_model::DeadLetterStrategy;

use super::history::{History, MessageId, SentBatch};
use super::queues::{EXCLUSIVE_SHARD, SHARDS};
use crate::verdict::{Verdict, demand};

/// How long a pod that is cut off may go on delivering, before it has to have noticed.
const NOTICE: Duration = Duration::from_secs(3);

/// The promises that can be judged at any time.
pub fn check_so_far(history: &History) -> Verdict {
    history.violations.first().cloned().map_or(Ok(()), Err)?;
    one_cluster(history)?;
    a_cut_off_pod_serves_no_one(history)?;
    redeliveries_are_flagged(history)?;
    a_held_pod_can_go_back(history)?;
    slow_syncs_stop_no_confirms(history)?;
    an_exclusive_consumer_sees_the_order(history)
}

/// All of them, once the queues are drained and the archives are read.
pub fn check_at_end(history: &History) -> Verdict {
    check_so_far(history)?;
    let stored = stored_once_and_in_order(history)?;
    nothing_is_lost_or_invented(history, &stored)?;
    no_message_ends_twice(history, &stored)?;
    only_its_own_failures_kill_a_message(history)?;
    messages_are_conserved(history, &stored)?;
    replicas_agree(history)
}

pub fn replicas_agree(history: &History) -> Verdict {
    for ((group, applied), states) in &history.replicas {
        let distinct: BTreeSet<_> = states.values().collect();
        demand!(distinct.len() <= 1, "the replicas of group {group} differ after {applied} entries: {states:x?}");
    }
    let compared = history.replicas.values().any(|states| states.len() > 1);
    demand!(compared, "no two replicas were ever compared");
    Ok(())
}

fn a_held_pod_can_go_back(history: &History) -> Verdict {
    let early = history.first_stored_new.filter(|stored| history.rolled_at.is_none_or(|rolled| stored.at < rolled));
    demand!(early.is_none(), "the new version was stored while a pod was held: {early:?}");
    Ok(())
}

fn slow_syncs_stop_no_confirms(history: &History) -> Verdict {
    for (slowness, shard) in history.slownesses.iter().flat_map(|it| (0..SHARDS).map(move |shard| (it, shard))) {
        let answers = history.sendings.iter().filter(|sending| sending.shard == shard).filter_map(|it| it.answer);
        let confirms = answers.filter(|answer| answer.confirmed).map(|answer| answer.at);
        let mut times: Vec<_> = confirms.filter(|at| slowness.time.contains(at)).collect();
        times.extend([slowness.time.start, slowness.time.end]);
        times.sort_unstable();
        let wait = times.windows(2).find(|pair| pair[1] - pair[0] > slowness.longest_wait);
        demand!(wait.is_none(), "no confirm in shard {shard} between {wait:?}, during {slowness:?}");
    }
    Ok(())
}

fn one_cluster(history: &History) -> Verdict {
    let ids: BTreeSet<_> = history.cluster_ids.iter().map(|(_, id)| id).collect();
    demand!(ids.len() <= 1, "a second cluster was founded: {:?}", history.cluster_ids);
    Ok(())
}

fn a_cut_off_pod_serves_no_one(history: &History) -> Verdict {
    for isolation in &history.isolations {
        let time = &isolation.time;
        for sending in history.sendings.iter().filter(|sending| sending.node == isolation.node) {
            let confirmed = sending.answer.is_some_and(|answer| answer.confirmed && answer.at < time.end);
            demand!(sending.at <= time.start || !confirmed, "confirmed while cut off: {sending:?} in {isolation:?}");
        }
        let noticed = time.start + NOTICE..time.end;
        let late = history.receipts.iter().find(|late| late.node == isolation.node && noticed.contains(&late.at));
        demand!(late.is_none(), "delivered while cut off: {late:?} in {isolation:?}");
    }
    Ok(())
}

fn redeliveries_are_flagged(history: &History) -> Verdict {
    let mut firsts = BTreeMap::new();
    for receipt in history.receipts.iter().filter(|receipt| receipt.first_acquirer) {
        let earlier = firsts.insert(receipt.message, receipt);
        demand!(earlier.is_none(), "delivered again without a flag: {receipt:?} after {earlier:?}");
    }
    Ok(())
}

fn an_exclusive_consumer_sees_the_order(history: &History) -> Verdict {
    let mut latest = BTreeMap::new();
    for receipt in history.receipts.iter().filter(|receipt| receipt.shard == EXCLUSIVE_SHARD && receipt.first_acquirer)
    {
        let before = latest.insert((receipt.consumer, receipt.message.sender), receipt.message);
        demand!(before < Some(receipt.message), "delivered out of order: {receipt:?} after {before:?}");
    }
    Ok(())
}

/// Returns the messages in the archives, each with its shard.
fn stored_once_and_in_order(history: &History) -> Result<BTreeMap<MessageId, usize>, String> {
    let mut shards = BTreeMap::new();
    for (&(shard, node), archive) in &history.archives {
        demand!(*shards.entry(shard).or_insert(archive) == archive, "pod {node} has another archive of shard {shard}");
    }
    let (mut stored, mut latest) = (BTreeMap::new(), BTreeMap::new());
    for (shard, archive) in shards {
        for &message in archive {
            demand!(stored.insert(message, shard).is_none(), "stored twice: {message:?}");
            let before = latest.insert(message.sender, message);
            demand!(before < Some(message), "stored out of order: {message:?} after {before:?}");
        }
    }
    Ok(stored)
}

fn nothing_is_lost_or_invented(history: &History, stored: &BTreeMap<MessageId, usize>) -> Verdict {
    let (mut sent, mut after_gap) = (BTreeMap::new(), BTreeSet::new());
    for sending in &history.sendings {
        let found = sending.messages().filter(|message| stored.contains_key(message)).count();
        demand!(found > 0 || !sending.is_confirmed(), "confirmed, and lost: {sending:?}");
        demand!(found == 0 || found == sending.numbers.len(), "stored in part: {sending:?}");
        demand!(found == 0 || sending.answer.is_none() || sending.is_confirmed(), "refused, and stored: {sending:?}");
        if sending.acknowledges.is_none() {
            demand!(found == 0 || !after_gap.contains(&sending.sender), "stored after a gap: {sending:?}");
            after_gap.extend((found == 0).then_some(sending.sender));
        }
        sent.extend(sending.messages().map(|message| (message, sending.shard)));
    }
    for (message, shard) in stored {
        demand!(sent.get(message) == Some(shard), "invented: {message:?} in shard {shard}");
    }
    for receipt in &history.receipts {
        demand!(stored.get(&receipt.message) == Some(&receipt.shard), "delivered, and lost or invented: {receipt:?}");
    }
    Ok(())
}

/// What the transactions that committed have acknowledged, and the dead letters, wherever those are now.
fn exact_ends<'a>(history: &'a History, stored: &BTreeMap<MessageId, usize>) -> impl Iterator<Item = &'a MessageId> {
    let is_stored = |sending: &&SentBatch| sending.messages().all(|message| stored.contains_key(&message));
    let committed = history.sendings.iter().filter(is_stored).flat_map(|sending| &sending.acknowledges).flatten();
    committed.chain(history.dead_letters.values().flatten())
}

/// A late acceptance may remove nothing, so it goes with any other end. Transactions, dead letters and redrives are exact.
fn no_message_ends_twice(history: &History, stored: &BTreeMap<MessageId, usize>) -> Verdict {
    let mut ended = BTreeSet::new();
    for message in exact_ends(history, stored) {
        demand!(ended.insert(message), "taken twice, by transactions, as a dead letter or by a redrive: {message:?}");
    }
    Ok(())
}

fn only_its_own_failures_kill_a_message(history: &History) -> Verdict {
    let rejected: BTreeSet<_> = history.rejected.iter().collect();
    let innocent = history.dead_letters.values().flatten().find(|it| !rejected.contains(it) && !it.is_poison());
    demand!(innocent.is_none(), "a dead letter that no one rejected: {innocent:?}");
    Ok(())
}

/// Every stored message ends acknowledged, in a queue, or dropped by a rule that its queue's owner set.
fn messages_are_conserved(history: &History, stored: &BTreeMap<MessageId, usize>) -> Verdict {
    let discards = |message: &&MessageId| {
        history.strategy == DeadLetterStrategy::Discard && stored.get(message) == Some(&EXCLUSIVE_SHARD)
    };
    let discarded = history.rejected.iter().filter(discards);
    let ended: BTreeSet<_> = exact_ends(history, stored).chain(&history.accepted).chain(discarded).collect();
    for sending in history.sendings.iter().filter(|sending| sending.acknowledges.is_none()) {
        let lost = sending.messages().find(|message| stored.contains_key(message) && !ended.contains(message));
        demand!(lost.is_none(), "lost from its queue, though no one took it: {lost:?} of {sending:?}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use moorline_model::GroupId;

    use super::*;
    use crate::groups::history::{Answer, Isolation, Receipt, Slowness, Stored};

    const fn id(sender: u32, number: u32) -> MessageId {
        MessageId { sender, number }
    }

    /// Of three messages, one was accepted, one taken by a transaction and one rejected.
    fn sound() -> History {
        let (shard, at) = (EXCLUSIVE_SHARD, Duration::from_secs);
        let answer = Some(Answer { confirmed: true, at: at(2) });
        let sending = |sender, numbers, acknowledges| SentBatch {
            shard,
            node: 0,
            sender,
            numbers,
            acknowledges,
            at: at(1),
            answer,
        };
        let receipt =
            |number| Receipt { message: id(1, number), shard, node: 1, consumer: 2, first_acquirer: true, at: at(9) };
        History {
            sendings: vec![sending(1, 0..2, None), sending(1, 2..3, None), sending(2, 0..1, Some(vec![id(1, 1)]))],
            receipts: (0..3).map(receipt).collect(),
            accepted: vec![id(1, 0)],
            rejected: vec![id(1, 2)],
            dead_letters: [("dead", vec![id(1, 2)])].into(),
            archives: [((shard, 0), vec![id(1, 0), id(1, 1), id(1, 2), id(2, 0)])].into(),
            cluster_ids: vec![(0, 7), (1, 7)],
            replicas: [((GroupId(1), 5), [((0, 1), 77), ((1, 1), 77)].into())].into(),
            rolled_at: Some(at(3)),
            first_stored_new: Some(Stored { node: 0, at: at(8) }),
            ..History::default()
        }
    }

    #[test]
    fn each_checker_trips_on_a_history_that_breaks_its_promise() {
        fn archive(history: &mut History) -> &mut Vec<MessageId> {
            history.archives.values_mut().next().unwrap()
        }
        fn isolate(history: &mut History, node: u32) {
            history.isolations.push(Isolation { node, time: Duration::ZERO..Duration::MAX });
        }
        type Spoil = fn(&mut History);
        let cases: [(&str, Spoil); 24] = [
            ("differ after 5", |history| _ = history.replicas.values_mut().next().unwrap().insert((2, 1), 78)),
            ("ever compared", |history| history.replicas.clear()),
            ("while a pod was held", |history| history.rolled_at = None),
            ("while a pod was held", |history| history.rolled_at = Some(Duration::from_secs(9))),
            ("no confirm in shard", |history| {
                let at = Duration::from_secs;
                history.slownesses.push(Slowness { time: at(0)..at(9), longest_wait: at(8) });
            }),
            ("a second cluster", |history| history.cluster_ids.push((2, 8))),
            ("confirmed while cut off", |history| isolate(history, 0)),
            ("delivered while cut off", |history| isolate(history, 1)),
            ("without a flag", |history| history.receipts.push(history.receipts[2].clone())),
            ("delivered out of order", |history| history.receipts.swap(0, 1)),
            ("another archive", |history| _ = history.archives.insert((EXCLUSIVE_SHARD, 1), Vec::new())),
            ("stored twice", |history| archive(history).push(id(1, 2))),
            ("stored out of order", |history| archive(history).swap(0, 1)),
            ("confirmed, and lost", |history| _ = archive(history).remove(2)),
            ("stored in part", |history| _ = archive(history).remove(0)),
            ("refused, and stored", |history| history.sendings[2].answer.as_mut().unwrap().confirmed = false),
            ("after a gap", |history| {
                archive(history).drain(..2);
                history.sendings[0].answer = None;
            }),
            ("invented: MessageId", |history| archive(history).push(id(3, 0))),
            ("delivered, and lost", |history| history.receipts[0].message = id(3, 0)),
            ("taken twice", |history| _ = history.dead_letters.insert("other", vec![id(1, 1)])),
            ("taken twice", |history| _ = history.dead_letters.insert("redriven", vec![id(1, 2)])),
            ("no one rejected", |history| history.rejected.clear()),
            ("lost from its queue", |history| history.dead_letters.clear()),
            ("lost from its queue", |history| {
                history.strategy = DeadLetterStrategy::AtMostOnce;
                history.dead_letters.clear();
            }),
        ];
        assert_eq!(check_at_end(&sound()), Ok(()));
        let discarded = History { strategy: DeadLetterStrategy::Discard, dead_letters: BTreeMap::new(), ..sound() };
        assert_eq!(check_at_end(&discarded), Ok(()));
        for (violation, spoil) in cases {
            let mut history = sound();
            spoil(&mut history);
            let verdict = check_at_end(&history);
            assert!(verdict.as_ref().is_err_and(|found| found.contains(violation)), "{violation}: {verdict:?}");
        }
    }
}
