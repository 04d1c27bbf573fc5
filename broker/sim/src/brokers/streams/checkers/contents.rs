//! What the streams have, and in which order.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Facts;
use crate::brokers::streams::history::{Stream, StreamHistory};
use crate::verdict::{Verdict, demand};

pub fn nothing_confirmed_is_lost(facts: &Facts) -> Verdict {
    for (number, sent) in facts.history.sent.iter().enumerate() {
        let is_due = sent.confirmed_at.is_some() && sent.is_for(Stream::Whole);
        let is_there = facts.offsets.contains_key(&(Stream::Whole, number));
        demand!(is_there || !is_due, "confirmed, and lost from the stream: message {number}, {sent:?}");
    }
    Ok(())
}

/// A message also follows all that were confirmed before it was sent, on any link.
pub fn publishers_keep_their_order(facts: &Facts) -> Verdict {
    for stream in Stream::ALL {
        let (mut last_of_link, mut last_sent_at) = (BTreeMap::new(), Duration::ZERO);
        for (&(_, offset), &number) in facts.messages.iter().filter(|((of, _), _)| *of == stream) {
            let sent = &facts.history.sent[number];
            let follows = last_of_link.insert(sent.link, number) < Some(number);
            demand!(
                follows && !sent.was_confirmed_before(last_sent_at),
                "out of order in {stream:?}: message {number} at offset {offset} follows a later one"
            );
            last_sent_at = last_sent_at.max(sent.sent_at);
        }
    }
    Ok(())
}

pub fn the_queue_has_what_the_topic_got(facts: &Facts) -> Verdict {
    for (number, sent) in facts.history.sent.iter().enumerate().filter(|(_, sent)| sent.to.is_none()) {
        let is_kept = sent.confirmed_at.is_none() || facts.history.queued.contains(&number);
        demand!(is_kept, "confirmed, and lost from the queue beside the streams: message {number}");
    }
    Ok(())
}

pub fn a_replay_copies_each_message_once(facts: &Facts) -> Verdict {
    let StreamHistory { replayed, replayed_until, .. } = facts.history;
    for (offset, number) in (0..).zip(replayed) {
        let is_due = facts.messages.get(&(Stream::Whole, offset)) == Some(number);
        demand!(is_due, "the replay's copy of offset {offset} is the wrong message, {number}");
    }
    let copies = replayed.len() as u64;
    demand!(copies == *replayed_until, "the replay reached offset {replayed_until}, and made {copies} copies");
    Ok(())
}

/// Without a compaction, a run would show much less than it seems to.
pub fn runs_are_compacted(facts: &Facts) -> Verdict {
    demand!(facts.history.sent.is_empty() || facts.history.has_compacted(), "the stream was never compacted");
    Ok(())
}
