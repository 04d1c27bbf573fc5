use moorline_amqp::{Descriptor, Encoded};
use moorline_model::FilterSpec;
use moorline_routing::{Message, read_filters};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{Draft, assert_mentions, compile, double, raw, subject_pattern};

const DIRECT: u64 = 0;
const TOPIC: u64 = 1;
const HEADERS: u64 = 2;
const NO_LOCAL: u64 = 3;
const SELECTOR: u64 = 4;
const XPATH: u64 = 5;

pub fn naive_matches(pattern: &str, subject: Option<&str>) -> bool {
    fn words(pattern: &[&str], subject: &[&str]) -> bool {
        match (pattern, subject) {
            (["#", pattern @ ..], _) => (0..=subject.len()).any(|taken| words(pattern, &subject[taken..])),
            ([wanted, pattern @ ..], [word, subject @ ..]) => ["*", word].contains(wanted) && words(pattern, subject),
            _ => pattern.is_empty() && subject.is_empty(),
        }
    }
    fn split(text: &str) -> Vec<&str> {
        if text.is_empty() { Vec::new() } else { text.split('.').collect() }
    }
    subject.map_or(pattern == "#", |subject| words(&split(pattern), &split(subject)))
}

pub fn subjects() -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "a", "b", "b", "", "*", "#"][..]), 0..5).prop_map(|words| words.join("."))
}

pub fn patterns() -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "b", "", "a*", "*", "*", "#", "#", "#"][..]), 0..5).prop_map(|words| words.join("."))
}

fn filter(code: u64, value: Encoded) -> Encoded {
    Encoded::described(Descriptor::Code(0x0000_468C_0000_0000 + code), &value)
}

fn text(code: u64, text: &str) -> Encoded {
    filter(code, Encoded::string(text))
}

fn headers(entries: &[(&str, Encoded)]) -> Encoded {
    let entries: Vec<_> = entries.iter().map(|(name, value)| (Encoded::string(name), value.clone())).collect();
    filter(HEADERS, Encoded::map(&entries))
}

fn keyed(filters: &[Encoded]) -> Vec<(String, Encoded)> {
    filters.iter().enumerate().map(|(position, filter)| (format!("f{position}"), filter.clone())).collect()
}

fn read(filters: &[Encoded]) -> FilterSpec {
    read_filters(&keyed(filters)).unwrap().0
}

#[test]
fn filters_are_known_by_code_or_symbol_and_others_are_left_out_of_the_answer() {
    let by_symbol = |symbol, value| Encoded::described(Descriptor::Symbol(symbol), &Encoded::string(value));
    let filters = keyed(&[
        by_symbol("apache.org:selector-filter:string", "a = 1"),
        text(NO_LOCAL, "NoLocalFilter{}"),
        by_symbol("apache.org:legacy-amqp-topic-binding:string", "*.b"),
        text(DIRECT, "a.b"),
        text(XPATH, "/a"),
        text(SELECTOR, " "),
        by_symbol("example.org:other", "x"),
        text(6, "x"),
        Encoded::null(),
    ]);
    let expected = FilterSpec {
        subjects: ["a.b".into()].into(),
        subject_patterns: ["*.b".into()].into(),
        no_local: true,
        selectors: ["a = 1".into()].into(),
        xpaths: ["/a".into()].into(),
        ..FilterSpec::default()
    };
    assert_eq!(read_filters(&filters).unwrap(), (expected, filters[..6].to_vec()));
}

#[test]
fn a_malformed_or_oversized_filter_is_named_by_its_key() {
    let many = |count: usize, make: &dyn Fn(usize) -> Encoded| (0..count).map(make).collect::<Vec<_>>();
    let names: Vec<_> = (0..65).map(|n| n.to_string()).collect();
    let wide: Vec<_> = names.iter().map(|name| (name.as_str(), Encoded::null())).collect();
    for (filters, message) in [
        (vec![text(DIRECT, "a"), filter(SELECTOR, Encoded::uint(1))], r#"filter "f1": its value must be a string"#),
        (vec![text(HEADERS, "a")], "must be a map"),
        (vec![headers(&[("x-match", Encoded::string("some"))])], "all, any"),
        (vec![Encoded::string("a = 1")], r#"filter "f0" is not a described value"#),
        (vec![headers(&[("a", Encoded::null()), ("a", Encoded::uint(1))])], "twice"),
        (vec![headers(&wide)], "65 properties, and the limit is 64"),
        (vec![text(TOPIC, &"a".repeat(1025))], "the limit is 1024"),
        (many(65, &|n| text(DIRECT, &n.to_string())), "65 filters, and the limit is 64"),
        (many(9, &|n| text(XPATH, &n.to_string())), "the limit is 8"),
        (many(5, &|n| text(SELECTOR, &n.to_string().repeat(16_000))), "the limit is 65536"),
    ] {
        assert_mentions(read_filters(&keyed(&filters)).unwrap_err(), message);
    }
}

#[test]
fn bindings_of_one_kind_are_alternatives_and_different_kinds_must_all_match() {
    let filter = compile(&read(&[
        text(DIRECT, "a.b"),
        text(DIRECT, "c.d"),
        text(DIRECT, "e.f"),
        text(TOPIC, "a.*"),
        text(TOPIC, "#.d"),
        text(TOPIC, "x.y"),
        text(SELECTOR, "n > 1"),
        text(SELECTOR, "n < 3"),
    ]));
    let passes = |subject, n| Draft::default().subject(subject).property("n", Encoded::long(n)).passes(&filter);
    assert!(passes(Some("a.b"), 2) && passes(Some("c.d"), 2));
    for (subject, n) in [(Some("e.f"), 2), (Some("x.y"), 2), (None, 2), (Some("a.b"), 1), (Some("a.b"), 3)] {
        assert!(!passes(subject, n), "{subject:?} {n}");
    }
}

#[test]
fn a_routing_key_stands_in_for_the_subject() {
    let bytes = Draft::default().subject(Some("own")).encode();
    let filter = compile(&read(&[text(DIRECT, "key"), text(SELECTOR, "JMSType = 'key'")]));
    assert!(filter.matches(&Message::new(&bytes, Some("key"))));
    assert!(!filter.matches(&Message::new(&bytes, None)));
}

#[test]
fn headers_compare_values_whatever_their_width() {
    let message = Draft::default()
        .property("region", Encoded::symbol("EU"))
        .property("count", Encoded::uint(3))
        .property("ratio", raw(0x72, &0.5f32.to_be_bytes()))
        .property("id", raw(0x98, &[7; 16]));
    let passes = |entries: &[(&str, Encoded)]| message.passes(&compile(&read(&[headers(entries)])));
    let (right, wrong) = (("region", Encoded::string("EU")), ("count", Encoded::string("3")));
    assert!(passes(&[right.clone(), ("count", Encoded::long(3)), ("ratio", double(0.5)), ("x-other", double(1.0))]));
    assert!(passes(&[("id", raw(0x98, &[7; 16]))]) && !passes(&[("id", raw(0x98, &[8; 16]))]));
    assert!(passes(&[("count", Encoded::null())]) && !passes(&[("missing", Encoded::null())]));
    assert!(!passes(&[right.clone(), wrong.clone()]));
    assert!(passes(&[("x-match", Encoded::symbol("any")), right.clone(), wrong.clone()]));
    assert!(!passes(&[("x-match", Encoded::string("any")), wrong.clone()]));
    assert!(passes(&[]) && !passes(&[("x-match", Encoded::string("any"))]));
    assert!(message.passes(&compile(&read(&[headers(&[wrong]), headers(&[right])]))));
}

#[test]
fn many_hashes_take_no_more_than_a_quick_budget() {
    let bytes = Draft::default().subject(Some(&["a"; 120].join("."))).encode();
    let filter = compile(&subject_pattern(&format!("{}b", "#.a.".repeat(60))));
    assert_eq!(filter.try_matches(&Message::new(&bytes, None)), Some(false));
}

#[test]
fn a_huge_subject_is_left_for_a_slower_thread() {
    let bytes = Draft::default().subject(Some(&format!("{}b", "a.".repeat(100_000)))).encode();
    let (message, filter) = (Message::new(&bytes, None), compile(&subject_pattern("#.b")));
    assert_eq!(filter.try_matches(&message), None);
    assert!(filter.matches(&message));
}

proptest! {
    #[test]
    fn subject_patterns_agree_with_a_naive_matcher(
        patterns in vec(patterns(), 6),
        subjects in vec(proptest::option::weighted(0.9, subjects()), 6),
    ) {
        for pattern in &patterns {
            let filter = compile(&subject_pattern(pattern));
            for subject in subjects.iter().map(Option::as_deref) {
                let passes = Draft::default().subject(subject).passes(&filter);
                prop_assert_eq!(passes, naive_matches(pattern, subject), "{} on {:?}", pattern, subject);
            }
        }
    }

    #[test]
    fn a_damaged_message_gets_the_same_answer_quickly_and_slowly(damage in vec(any::<(usize, u8)>(), 1..4)) {
        let mut bytes = Draft::default().subject(Some("a.b")).property("n", Encoded::long(1)).encode();
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        let selector = text(SELECTOR, "n = 1 OR JMSPriority > 4 OR JMSMessageID LIKE '%a'");
        let filter = compile(&read(&[text(TOPIC, "#.b"), selector, headers(&[("n", Encoded::null())])]));
        let message = Message::new(&bytes, None);
        prop_assert_eq!(filter.try_matches(&message), Some(filter.matches(&message)));
    }
}
