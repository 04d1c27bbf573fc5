use moorline_amqp::Encoded;
use moorline_routing::{Exceeded, Filter, Message};
use proptest::prelude::*;

use crate::support::{CORRELATION_ID, Draft, MESSAGE_ID, assert_mentions, compile, double, raw, refusal, selector};

/// Checks the three-valued result of each selector, by way of its negation.
#[track_caller]
fn assert_truth(draft: &Draft, truth: Option<bool>, selectors: &[&str]) {
    for text in selectors {
        let passes = |text: &str| draft.passes(&compile(&selector(text)));
        let results = (passes(text), passes(&format!("NOT ({text})")));
        assert_eq!(results, (truth == Some(true), truth == Some(false)), "{text}");
    }
}

fn order() -> Draft {
    Draft::default()
        .property("a", Encoded::long(7))
        .property("b", Encoded::uint(2))
        .property("big", Encoded::ulong(u64::MAX))
        .property("nan", double(f64::NAN))
        .property("single", raw(0x72, &1.1f32.to_be_bytes()))
        .property("name", Encoded::string("it's 50%_é"))
        .property("kind", Encoded::symbol("new"))
        .property("bytes", Encoded::binary(b"new"))
        .property("nothing", Encoded::null())
}

#[test]
fn literals_and_keywords_are_read_as_in_java() {
    let numbers = ["a = 7.", "a = 0x7L", "a + 1 = 010", "a = .7e1", "a = 70E-1d", "single = 1.1f", "a = 0b111"];
    assert_truth(&order(), Some(true), &numbers);
    let rest = ["a bEtWeEn-1 and 7", "A is null", "a /* x */ = -- y\n 7", "a--1 = 8", "name = 'it''s 50%_é'"];
    assert_truth(&order(), Some(true), &rest);
}

#[test]
fn operators_bind_as_jms_says() {
    let selectors = ["1 + a * b = 15", "a - b - 1 = 4", "a / b = 3", "a / 2.0 = 3.5", "-a + b = -5"];
    assert_truth(&order(), Some(true), &selectors);
    assert_truth(&order(), Some(true), &["TRUE OR TRUE AND FALSE", "NOT a = 1", "NOT TRUE OR TRUE"]);
}

#[test]
fn missing_values_overflow_and_division_by_zero_are_unknown() {
    let missing = ["x = 1", "x", "nothing <> 1", "x NOT IN ('a')", "x NOT LIKE 'a'", "x + 1 > 0", "x OR FALSE"];
    assert_truth(&order(), None, &missing);
    assert_truth(&order(), None, &["a / 0 = 0", "big * big > 0", "kind * 2 > 0", "a = NULL"]);
    assert_truth(&order(), Some(true), &["x OR TRUE", "big + 1 > big", "a / 0.0 > big", "nan <> nan"]);
    assert_truth(&order(), Some(false), &["x AND FALSE", "bytes IS NULL", "nan >= 0"]);
}

#[test]
fn unlike_types_compare_false() {
    let selectors = ["a = '7'", "a <> '7'", "kind > name", "bytes = 'new'", "a LIKE '7'", "kind NOT BETWEEN 1 AND 2"];
    assert_truth(&order(), Some(false), &selectors);
}

#[test]
fn like_takes_whole_characters_and_an_escape() {
    let matching = ["name LIKE '%50!%!__' ESCAPE '!'", "kind LIKE 'n_w'", "kind LIKE '%n%e%w%'", "kind NOT LIKE 'N%'"];
    assert_truth(&order(), Some(true), &matching);
    assert_truth(&order(), Some(false), &["kind LIKE 'n.w'", "kind LIKE 'n\\_w' ESCAPE '\\'", "kind LIKE 'new_'"]);
}

#[test]
fn a_hyphen_joins_a_name_wherever_a_number_would_make_no_sense() {
    let draft = ["sales-region", "a-b", "x-2fa", "not-in", "a.b", "say \"hi\""]
        .into_iter()
        .fold(order(), |draft, name| draft.property(name, Encoded::string("EU")))
        .property("is-urgent", Encoded::bool(true))
        .property("gift-wrap", Encoded::bool(true))
        .property("line-count", Encoded::long(3));
    let strings = ["sales-region = 'EU'", "'US' <> sales-region", "a-b IN ('US', 'EU')", "a-b LIKE 'E%'"];
    assert_truth(&draft, Some(true), &strings);
    assert_truth(&draft, Some(true), &["x-2fa = 'EU'", "not-in = 'EU'", "a.b = 'EU'", r#""say ""hi""" = 'EU'"#]);
    assert_truth(&draft, Some(true), &["is-urgent AND gift-wrap", "gift-wrap = TRUE", "line-count IS NOT NULL"]);
    assert_truth(&draft, Some(true), &["a-b = 5", "a-b*2 = 3", "(a-b) > 4", "a-1e-1 = 6.9", r#""line-count" = 3"#]);
    assert_truth(&draft, None, &["line-count = 3"]);
}

#[test]
fn jms_names_and_amqp_names_read_the_header_and_properties() {
    let defaults = ["JMSPriority = 4", "JMSDeliveryMode = 'NON_PERSISTENT'", "JMSTimestamp = 0", "JMSType IS NULL"];
    assert_truth(&Draft::default(), Some(true), &defaults);

    let header = vec![Encoded::bool(true), raw(0x50, &[9]), Encoded::uint(5), Encoded::null(), Encoded::uint(2)];
    let timestamp = |ms: i64| raw(0x83, &ms.to_be_bytes());
    let [id, to, subject, reply, correlation, kind, encoding, group, reply_group] =
        ["ID:1", "to", "subject", "reply", "cause", "text/xml", "gzip", "group", "back"].map(Encoded::string);
    let fields = vec![id, Encoded::binary(b"user"), to, subject, reply, correlation, kind, encoding];
    let fields = [fields, vec![timestamp(20), timestamp(10), group, Encoded::uint(3), reply_group]].concat();
    let selectors = [
        "JMSDeliveryMode = 'PERSISTENT' AND amqp.durable AND JMSPriority = 9 AND amqp.ttl = 5",
        "JMSRedelivered AND JMSXDeliveryCount = 3 AND amqp.delivery_count = 2 AND NOT amqp.first_acquirer",
        "JMSMessageID = 'ID:1' AND JMSCorrelationID = 'cause' AND amqp.correlation-id = 'cause'",
        "JMSXUserID = 'user' AND JMSDestination = 'to' AND JMSType = 'subject' AND JMSReplyTo = 'reply'",
        "amqp.content_type = 'text/xml' AND amqp.content_encoding = 'gzip' AND amqp.reply_to_group_id = 'back'",
        "JMSExpiration = 20 AND amqp.absolute_expiry_time = 20 AND JMSTimestamp = 10 AND amqp.creation_time = 10",
        "JMSXGroupID = 'group' AND JMSXGroupSeq = 3",
    ];
    assert_truth(&Draft { header, fields, ..Draft::default() }, Some(true), &selectors);
}

#[test]
fn an_id_matches_as_it_was_sent_and_as_jms_shows_it() {
    let uuid = raw(0x98, &0x00112233_4455_6677_8899_aabbccddeeff_u128.to_be_bytes());
    for (id, spellings) in [
        (Encoded::string("a:b"), &["'a:b'", "'ID:AMQP_NO_PREFIX:a:b'"][..]),
        (Encoded::string("ID:AMQP_ULONG:1"), &["'ID:AMQP_ULONG:1'", "'ID:AMQP_STRING:ID:AMQP_ULONG:1'"]),
        (Encoded::ulong(42), &["42", "'ID:AMQP_ULONG:42'"]),
        (Encoded::binary(&[0x0a, 0xff]), &["'ID:AMQP_BINARY:0AFF'"]),
        (uuid, &["'00112233-4455-6677-8899-aabbccddeeff'", "'ID:AMQP_UUID:00112233-4455-6677-8899-aabbccddeeff'"]),
    ] {
        let draft = Draft::default().field(MESSAGE_ID, id.clone()).field(CORRELATION_ID, id);
        for spelling in spellings {
            assert_truth(&draft, Some(true), &[&format!("JMSMessageID = {spelling}")]);
            assert_truth(&draft, Some(false), &[&format!("JMSMessageID <> {spelling}"), "JMSMessageID = '42'"]);
        }
        assert_truth(&draft, Some(true), &["JMSMessageID LIKE 'ID:%'", "JMSMessageID = JMSCorrelationID"]);
    }
}

#[test]
fn a_refusal_says_where_and_why() {
    for (text, place, reason) in [
        ("é = 'x", "character 5", "no closing quote"),
        ("a != 1", "character 3", "<>"),
        ("a = 1 b", r#"character 7, near "b""#, "AND, OR or the end"),
        ("(a = 1", "at its end", "expected )"),
        ("a + 1", "character 1", "expected a condition"),
        ("a > 'x'", "character 5", "only = and <>"),
        ("a IN (1)", "character 7", "a string"),
        ("a LIKE 'x' ESCAPE 'ab'", "character 19", "one character"),
        ("a LIKE 'x!' ESCAPE '!'", "character 8", "ends in its escape"),
        ("a = 18446744073709551616", "character 5", "64 bits"),
        ("a = 09", "character 5", "not a number"),
        ("a NOT 1", "character 7", "BETWEEN, IN or LIKE"),
        ("a = 1 /* x", "character 7", "comment"),
    ] {
        assert_mentions(refusal(&selector(text)), place);
        assert_mentions(refusal(&selector(text)), reason);
    }
}

#[test]
fn length_and_depth_are_bounded_but_long_chains_work() {
    let nested = |depth| format!("{}a = 7{}", "(".repeat(depth), ")".repeat(depth));
    assert!(order().passes(&compile(&selector(&nested(32)))));
    for deep in [nested(33), nested(8000), format!("{}a", "NOT ".repeat(4000)), format!("{}a > 0", "+".repeat(16_000))]
    {
        assert_mentions(refusal(&selector(&deep)), "limit of 32 levels");
    }
    assert_mentions(refusal(&selector(&"a".repeat(16_385))), "the limit is 16384");
    assert_truth(&order(), Some(true), &[&format!("{}0 = 8000", "1+".repeat(8000)), &["a=7"; 2000].join(" AND ")]);
}

#[test]
fn like_does_not_backtrack_over_earlier_wildcards() {
    let bytes = Draft::default().property("text", Encoded::string(&"a".repeat(1000))).encode();
    let filter = compile(&selector(&format!("text LIKE '{}b%'", "%a".repeat(100))));
    assert_eq!(filter.try_matches(&Message::new(&bytes, None)), Some(false));
}

#[test]
fn work_on_huge_properties_is_deferred_and_then_bounded() {
    let bytes = Draft::default().property("text", Encoded::string(&"a".repeat(15 << 20))).encode();
    let message = Message::new(&bytes, None);
    let ordinary = compile(&selector("text LIKE 'a%a'"));
    assert_eq!((ordinary.try_matches(&message), ordinary.matches(&message), message.exceeded()), (None, true, None));
    for text in [format!("text NOT LIKE '%{}b%'", "a".repeat(8000)), ["x IS NULL"; 40].join(" AND ")] {
        let message = Message::new(&bytes, None);
        assert!(!compile(&selector(&text)).matches(&message));
        assert_eq!(message.exceeded(), Some(Exceeded::FilterSteps));
    }
}

proptest! {
    #[test]
    fn any_text_is_a_selector_or_gets_a_located_error(
        texts in proptest::collection::vec(
            r#"(a|é|-|--|1|0x|e|\.|'|"|\(|\)|,|=|<|/\*|\*/| |\n| NOT | AND | IN | LIKE | IS | NULL |(?s:.)){0,12}"#,
            16,
        ),
    ) {
        for text in texts {
            match Filter::compile(&selector(&text)) {
                Ok(filter) => drop(order().passes(&filter)),
                Err(error) => assert_mentions(error, "character"),
            }
        }
    }
}

#[test]
fn a_selector_that_waits_for_one_value_has_a_key_that_other_messages_lack() {
    let key = |text| compile(&selector(text)).key();
    let keys = moorline_routing::keys_of(&Draft::default().property("k", Encoded::long(1)).encode()).unwrap();
    let has = |text| keys.contains(&key(text).unwrap());
    assert!(has("k = 1") && has("1.0 = k") && has("j > 3 AND k = 1"));
    assert!(!has("k = 2") && !has("j = 1") && !has("k = '1'") && !has("JMSCorrelationID = '1'"));
    assert_eq!(["k > 1", "k = 1 OR j = 2", "NOT k = 1", "k = j", "JMSPriority = 4"].map(key), [None; 5]);
}
