use moorline_routing::{AddressError, Pattern, Rights, validate_topic};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

pub fn naive_matches(pattern: &str, topic: &str) -> bool {
    fn levels(pattern: &[&str], topic: &[&str]) -> bool {
        match (pattern, topic) {
            ([], []) | ([">"], [_, ..]) => true,
            ([wanted, pattern @ ..], [level, topic @ ..]) => {
                let starts = wanted.ends_with('*') && level.starts_with(&wanted[..wanted.len() - 1]);
                (starts || wanted == level) && levels(pattern, topic)
            }
            _ => false,
        }
    }
    let wanted: Vec<_> = pattern.split('/').collect();
    let hidden = topic.starts_with(['#', '$']) && (pattern == ">" || wanted[0].ends_with('*'));
    !hidden && levels(&wanted, &topic.split('/').collect::<Vec<_>>())
}

fn joined(levels: &'static [&str]) -> impl Strategy<Value = String> {
    vec(select(levels), 1..4).prop_map(|levels| levels.join("/")).prop_filter("empty", |text| !text.is_empty())
}

const TOPIC_LEVELS: &[&str] = &["a", "a", "aé", "aéz", "az", "z", "", "#a", "$", "*", ">"];

pub fn topics() -> impl Strategy<Value = String> {
    joined(TOPIC_LEVELS)
}

pub fn patterns() -> impl Strategy<Value = String> {
    joined(&["a", "a", "aé", "", "#a", "*", "*", "a*", "aé*", ">", ">"])
}

fn pattern(text: &str) -> Pattern {
    Pattern::parse(text).unwrap()
}

fn rights(patterns: &[&str]) -> Rights {
    Rights::parse(&patterns.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

#[test]
fn wildcards_are_special_only_in_their_places() {
    for (text, matching, other) in [
        ("a/*/c", "a/b/c", "a/b/b/c"),
        ("a/b*", "a/b", "a/B"),
        ("a/>", "a/b/c", "a"),
        ("a/>/c", "a/>/c", "a/b/c"),
        ("a/b>", "a/b>", "a/bc"),
        ("a*c", "a*c", "abc"),
        (">", "a/#b", "#a/b"),
        ("*/b", "a/b", "$SYS/b"),
        ("#P2P/>", "#P2P/x", "P2P/x"),
    ] {
        assert!(pattern(text).matches(matching) && !pattern(text).matches(other), "{text}");
    }
    assert!(!pattern("#P*/x").matches("#P2P/x"));
    assert_eq!(["a/>/c", "a*c", "a/>", "a*/c"].map(|text| pattern(text).has_wildcards()), [false, false, true, true]);
}

#[test]
fn topics_are_bounded_in_bytes_and_levels() {
    assert_eq!(validate_topic(&"/".repeat(127)), Ok(()));
    assert_eq!(validate_topic(&"/".repeat(128)), Err(AddressError::TooManyLevels));
    assert_eq!(Pattern::parse(&"é".repeat(128)), Err(AddressError::TooLong));
}

#[test]
fn a_prefix_confines_a_right_to_queues_or_topics() {
    let listed = rights(&["queue://orders*", "TOPIC://prices/>", "#P2P/>", "#P2P/QUE/jobs"]);
    let allowed = |name| (listed.allows_queue(name), listed.allows_topic(name));
    assert_eq!(allowed("orders-eu"), (true, false));
    assert_eq!(allowed("jobs"), (true, false));
    assert_eq!(allowed("prices/eur"), (false, true));
    assert_eq!(allowed("#P2P/QTMP/x"), (true, true));
    assert_eq!(allowed("orders/eu"), (false, false));
    assert!(!rights(&[">"]).allows_queue("#P2P/QTMP/x") && Rights::everything().allows_queue("#P2P/QTMP/x"));
    assert!(!Rights::default().allows_topic("a"));
}

#[test]
fn a_subscription_must_lie_wholly_inside_a_right() {
    let listed = rights(&["topic://orders/*/new", "queue://>"]);
    assert!(listed.allows_subscription(&pattern("orders/eu*/new")));
    assert!(!listed.allows_subscription(&pattern("orders/eu/*")));
    assert!(!listed.allows_subscription(&pattern("orders/>")));
}

/// Enough topics to tell any two generated patterns apart.
fn witnesses() -> Vec<String> {
    let mut all: Vec<_> = TOPIC_LEVELS[1..].iter().map(ToString::to_string).collect();
    for depth in 0..2 {
        let parents: Vec<_> = all.iter().filter(|topic| topic.matches('/').count() == depth).cloned().collect();
        all.extend(
            parents.iter().flat_map(|parent| TOPIC_LEVELS[1..].iter().map(move |last| format!("{parent}/{last}"))),
        );
    }
    all.iter().flat_map(|topic| [topic.clone(), format!("{topic}/z")]).collect()
}

proptest! {
    #[test]
    fn matching_agrees_with_a_naive_matcher(texts in vec(patterns(), 8), topics in vec(topics(), 8)) {
        for (text, topic) in texts.iter().flat_map(|text| topics.iter().map(move |topic| (text, topic))) {
            prop_assert_eq!(pattern(text).matches(topic), naive_matches(text, topic), "{} on {}", text, topic);
        }
    }

    #[test]
    fn covering_means_matching_every_topic_of_the_other(outers in vec(patterns(), 8), inner in patterns()) {
        let mut inside = witnesses();
        inside.retain(|topic| naive_matches(&inner, topic));
        for outer in outers {
            let expected = inside.iter().all(|topic| naive_matches(&outer, topic));
            prop_assert_eq!(pattern(&outer).covers(&pattern(&inner)), expected, "{}", outer);
        }
    }
}
