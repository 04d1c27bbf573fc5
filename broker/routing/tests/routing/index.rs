use std::collections::BTreeMap;

use moorline_amqp::Encoded;
use moorline_model::{FilterSpec, QueueId, Subscription};
use moorline_routing::{Message, Selection, SubscriptionError, SubscriptionIndex};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use crate::support::{Draft, selector, subject_pattern, xpath};
use crate::{bindings, topics};

fn to(topic: &str, filter: FilterSpec) -> Subscription {
    Subscription { topic: topic.into(), filter, ..Subscription::default() }
}

fn all(topic: &str) -> Subscription {
    to(topic, FilterSpec::default())
}

fn except(topic: &str) -> Subscription {
    Subscription { exclude: true, ..all(topic) }
}

/// Queue ids count from 0.
fn index_of(queues: impl IntoIterator<Item = Vec<Subscription>>) -> SubscriptionIndex {
    let mut index = SubscriptionIndex::default();
    for (id, subscriptions) in (0..).zip(queues) {
        index.insert(QueueId(id), &subscriptions).unwrap();
    }
    index
}

/// The matched, and the candidates with their final verdicts.
fn route(index: &SubscriptionIndex, topic: &str, draft: &Draft) -> (Vec<u64>, Vec<(u64, bool)>) {
    let (bytes, mut selection) = (draft.encode(), Selection::default());
    let message = Message::new(&bytes, None);
    // The second use shows that nothing is left over from the first.
    for _ in 0..2 {
        index.select(&index.lookup(topic), &message, &mut selection);
    }
    let candidates = selection.candidates().iter().map(|(id, filter)| (id.0, filter.matches(&message)));
    (selection.matched().iter().map(|id| id.0).collect(), candidates.collect())
}

#[test]
fn a_queue_is_selected_once_and_an_exclusion_wins() {
    let index = index_of([vec![all("a/>"), all("a/*"), all("a/b")], vec![all("a/b"), except("*/b")]]);
    assert_eq!(route(&index, "a/b", &Draft::default()), (vec![0], vec![]));
}

#[test]
fn xpath_makes_a_candidate_only_of_a_queue_that_is_still_undecided() {
    let index = index_of([
        vec![to("t", xpath("/a"))],
        vec![to("t", xpath("/b"))],
        vec![to("t", xpath("/a")), all("t")],
        vec![to("t", xpath("/a")), except("t")],
        vec![to("t", FilterSpec { selectors: ["FALSE".into()].into(), ..xpath("/a") })],
    ]);
    assert_eq!(route(&index, "t", &Draft::default().data(b"<a/>")), (vec![2], vec![(0, true), (1, false)]));
}

#[test]
fn huge_metadata_defers_filters_but_a_huge_body_does_not() {
    let index = index_of([all("t"), to("t", subject_pattern("*.b")), to("t", selector("n = 2"))].map(|one| vec![one]));
    let draft = Draft::default().subject(Some("a.b")).property("n", Encoded::long(1));
    let huge = vec![0; 2 << 20];
    assert_eq!(route(&index, "t", &draft.clone().data(&huge)), (vec![0, 1], vec![]));
    let padded = draft.property("padding", Encoded::binary(&huge));
    assert_eq!(route(&index, "t", &padded), (vec![0], vec![(1, true), (2, false)]));
}

#[test]
fn selectors_beyond_the_quick_budget_are_deferred_and_none_is_lost() {
    let index = index_of((0..400).map(|_| vec![to("t", selector("text LIKE '%b%'"))]));
    let draft = Draft::default().property("text", Encoded::string(&format!("{}b", "a".repeat(500))));
    let (matched, candidates) = route(&index, "t", &draft);
    assert!(!matched.is_empty() && !candidates.is_empty());
    assert_eq!(matched.len() + candidates.iter().filter(|(_, verdict)| *verdict).count(), 400);
}

#[test]
fn subscriptions_that_do_not_match_by_topic_or_subject_use_none_of_the_budget() {
    let costly = selector("a = 1 OR b = 1 OR c = 1 OR d = 1");
    let index = index_of((0..6000).map(|n| {
        vec![match n % 3 {
            0 => to(&format!("t/{n}*"), costly.clone()),
            1 => to("t/x", FilterSpec { subjects: [format!("{n}.x")].into(), ..costly.clone() }),
            _ => to("t/x", FilterSpec { subject_patterns: [format!("#.{n}.*")].into(), ..costly.clone() }),
        }]
    }));
    let draft = Draft::default().subject(Some("5999.x")).property("d", Encoded::long(1));
    let draft = draft.property("padding", Encoded::binary(&[0; 4096]));
    assert_eq!(route(&index, "t/x", &draft), (vec![5999], vec![]));
}

#[test]
fn no_wildcard_reaches_a_temporary_topic() {
    let index = index_of([">", "#P2P/>", "#P2P/*/*", "#P2P/TTMP/x"].map(|topic| vec![all(topic)]));
    assert_eq!(route(&index, "#P2P/TTMP/x", &Draft::default()).0, [3]);
    assert_eq!(route(&index, "#P2P/other/x", &Draft::default()).0, [1, 2]);
}

#[test]
fn a_lookup_says_whether_it_needs_the_message_and_whether_it_still_holds() {
    let no_local = FilterSpec { no_local: true, ..FilterSpec::default() };
    let mut index = index_of([vec![to("a", no_local), except("*")], vec![to("b", selector("n = 1"))]]);
    let lookup = index.lookup("a");
    assert!(!lookup.depends_on_message() && index.lookup("b").depends_on_message());
    assert!(index.is_current(&lookup));
    index.remove(QueueId(1));
    assert!(!index.is_current(&lookup));
}

#[test]
fn a_refused_change_leaves_the_subscriptions_as_they_were() {
    let mut index = index_of([vec![all("a")]]);
    let filtered = Subscription { filter: selector("n = 1"), ..except("b") };
    assert_eq!(index.insert(QueueId(0), &[all("b"), filtered]), Err(SubscriptionError::FilteredExclusion));
    assert!(matches!(index.insert(QueueId(0), &[to("b", selector("n ="))]), Err(SubscriptionError::Filter(_))));
    assert_eq!(route(&index, "a", &Draft::default()).0, [0]);
}

fn subscriptions() -> impl Strategy<Value = Subscription> {
    let topic = || prop_oneof![topics::patterns(), Just(">".to_owned())];
    let filter = (btree_set(bindings::subjects(), 0..2), btree_set(bindings::patterns(), 0..3), 0..4);
    prop_oneof![
        1 => topics::patterns().prop_map(|topic| except(&topic)),
        1 => topics::patterns().prop_map(|topic| all(&topic)),
        4 => (topic(), filter).prop_map(|(topic, (subjects, subject_patterns, choice))| {
            let selectors = ["TRUE", "FALSE"].get(choice as usize).map(ToString::to_string).into_iter().collect();
            to(&topic, FilterSpec { subjects, subject_patterns, selectors, ..FilterSpec::default() })
        }),
    ]
}

fn naive_wants(subscriptions: &[Subscription], topic: &str, subject: Option<&str>) -> bool {
    let passes = |FilterSpec { subjects, subject_patterns: patterns, selectors, .. }: &FilterSpec| {
        (subjects.is_empty() || subject.is_some_and(|subject| subjects.contains(subject)))
            && (patterns.is_empty() || patterns.iter().any(|pattern| bindings::naive_matches(pattern, subject)))
            && !selectors.contains("FALSE")
    };
    let on_topic = || subscriptions.iter().filter(|one| topics::naive_matches(&one.topic, topic));
    on_topic().all(|one| !one.exclude) && on_topic().any(|one| passes(&one.filter))
}

proptest! {
    #[test]
    fn the_index_agrees_with_a_scan_through_any_changes_and_ends_empty(
        changes in vec((0..8u64, vec(subscriptions(), 0..4)), 1..16),
        messages in vec((topics::topics(), proptest::option::weighted(0.9, bindings::subjects())), 6),
    ) {
        let (mut index, mut queues) = (SubscriptionIndex::default(), BTreeMap::new());
        for (id, subscriptions) in changes {
            index.insert(QueueId(id), &subscriptions).unwrap();
            queues.insert(id, subscriptions);
            for (topic, subject) in &messages {
                let wanting = queues.iter().filter(|(_, list)| naive_wants(list, topic, subject.as_deref()));
                let expected = (wanting.map(|(id, _)| *id).collect(), vec![]);
                prop_assert_eq!(route(&index, topic, &Draft::default().subject(subject.as_deref())), expected);
            }
        }
        queues.keys().for_each(|id| index.remove(QueueId(*id)));
        prop_assert!(index.is_empty());
    }
}
