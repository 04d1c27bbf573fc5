//! SQL filter expressions, by example.

use moorline_amqp::Encoded;
use moorline_routing::Message;

use crate::support::{
    CORRELATION_ID, Draft, MESSAGE_ID, assert_mentions, compile, double, raw, refusal, selector, sql,
};

fn sample() -> Draft {
    let mut draft = Draft::default()
        .field(MESSAGE_ID, Encoded::ulong(42))
        .field(1, Encoded::binary(b"john"))
        .field(2, Encoded::string("/queues/q"))
        .subject(Some("order.new"))
        .field(4, Encoded::string("replies"))
        .field(CORRELATION_ID, raw(0x98, &[0xAB; 16]))
        .field(6, Encoded::symbol("text/plain"))
        .field(7, Encoded::symbol("gzip"))
        .field(8, Encoded::timestamp(9000))
        .field(9, Encoded::timestamp(1000))
        .field(10, Encoded::string("blue"))
        .field(11, Encoded::uint(3))
        .field(12, Encoded::string("green"));
    for (name, value) in [
        ("n", Encoded::long(7)),
        ("ratio", double(2.5)),
        ("colour", Encoded::string("red")),
        ("quote", Encoded::string("it's \"100%\"")),
        ("urgent", Encoded::bool(true)),
        ("bytes", Encoded::binary(&[0x0A, 0xFF])),
        ("nothing", Encoded::null()),
        ("a [b].c", Encoded::long(1)),
        ("and", Encoded::long(2)),
        ("JMSType", Encoded::long(3)),
    ] {
        draft = draft.property(name, value);
    }
    draft
}

/// `None` is unknown, which neither the expression nor its negation matches.
#[track_caller]
fn assert_truth(expected: Option<bool>, texts: &[&str]) {
    for text in texts {
        let found = [text.to_string(), format!("NOT ({text})")].map(|text| sample().passes(&compile(&sql(&text))));
        assert_eq!(found, [expected == Some(true), expected == Some(false)], "{text}");
    }
}

#[test]
fn names_reach_every_field_and_property() {
    assert_truth(
        Some(true),
        &[
            "n = 7 AND a.n = 7 AND application_properties.n = 7 AND [n] = 7 AND a.[n] = 7",
            "[a [[b]].c] = 1 AND [and] = 2 AND a.and = 2 AND JMSType = 3",
            "p.message_id = 42 AND p.user_id = 'john' AND p.to = '/queues/q' AND properties.subject = 'order.new'",
            "p.reply_to = 'replies' AND p.correlation_id = 0xABABABABABABABABABABABABABABABAB",
            "p.content_type = 'text/plain' AND p.content_encoding = 'gzip'",
            "p.absolute_expiry_time - p.creation_time = 8000",
            "p.group_id = 'blue' AND p.group_sequence = 3 AND p.reply_to_group_id = 'green'",
            "h.priority = 4 AND header.priority = 4",
            "N IS NULL AND nothing IS NULL AND n IS NOT NULL",
        ],
    );
    assert_truth(Some(false), &["p.message_id = 'ID:AMQP_ULONG:42'"]);
}

#[test]
fn literals_and_operators_follow_the_dialect() {
    assert_truth(
        Some(true),
        &[
            r#"colour = "red" AND quote = 'it''s "100%"' AND quote = "it's ""100%""""#,
            "bytes = 0x0AFF AND colour = 0x726564 AND ratio = 25.0E-1 AND ratio = 0.25E+1 AND n = 007",
            "n / 2 = 3.5 AND n % 4 = 3 AND -n % 4 = -3 AND n-2*3 = 1 AND n - 2 - 1 = 4 AND +n = 7.0",
            "n != 8 AND n <> '7' AND urgent <> 1 AND urgent AND urgent = TRUE AND NOT n = 8",
            "colour > 'Red' AND colour < 'redder' AND colour >= 'red' AND bytes > 0x0A",
            "n IN (1, 'a', 3 + 4) AND colour NOT IN ('blue', missing) AND ratio IN (n - 4.5)",
            "colour LIKE 'r_d' AND quote LIKE '%0!%_' ESCAPE '!' AND colour NOT LIKE 'R%' AND p.user_id LIKE 'j%'",
            "TRUE OR FALSE AND FALSE",
            "missing = 1 OR n = 7",
        ],
    );
    assert_truth(Some(false), &["n = '7'", "n < 'a'", "n >= 'a'", "urgent > FALSE", "missing = 1 AND n = 8"]);
    assert_truth(None, &["missing <> 1", "missing IN (1)", "n LIKE '7'", "bytes LIKE '%'", "n", "'a'"]);
    assert_truth(None, &["n / 0 = 1", "ratio / 0.0 > 1", "n % 0 = 1", "ratio % 2 = 0.5", "colour + 'x' = 'redx'"]);
    let least = format!("(-{} - 1)", i128::MAX);
    assert_truth(None, &[&format!("{least} % -1 = 0"), &format!("-{least} = 0")]);
}

#[test]
fn a_jms_selector_keeps_its_own_rules() {
    for text in ["n / 2 = 3", "NOT (n <> '7')", "NOT (bytes = bytes)", "NOT (n LIKE '7')"] {
        assert!(sample().passes(&compile(&selector(text))), "{text}");
        assert!(!sample().passes(&compile(&sql(text))), "{text}");
    }
}

#[test]
fn utc_is_the_time_of_the_clock_that_the_message_was_given() {
    let (bytes, recent) = (sample().encode(), compile(&sql("p.creation_time > UTC() - 500")));
    let at = |clock: fn() -> u64| recent.try_matches(&Message::new(&bytes, None).with_clock(clock));
    assert_eq!([at(|| 1499), at(|| 1500)], [Some(true), Some(false)]);
    assert_truth(None, &["UTC() > 0"]);
    assert!(compile(&sql("n = 7")).matches(&Message::new(&bytes, None).with_clock(|| panic!("the clock was read"))));
}

#[test]
fn a_fault_is_located_and_explained() {
    for (text, message) in [
        ("", "at its end, character 1: expected a name"),
        ("TRUE TRUE", r#"the SQL filter is wrong at character 6, near "TRUE": expected AND, OR or the end"#),
        ("n = 1 and n = 2", "write AND in upper case, or [and]"),
        ("Upper = 1", "write [Upper]"),
        ("n BETWEEN 1 AND 2", "there is no BETWEEN"),
        ("n = NULL", "write IS NULL"),
        ("n + 1 IS NULL", "applies to a name"),
        ("n NOT 1", "expected IN or LIKE"),
        ("n IN ()", "expected a name"),
        ("n = 'a", "no closing quote"),
        ("[n = 1", "no closing bracket"),
        ("[a[b] = 1", "write [["),
        ("_n = 1", "no meaning"),
        ("n = 1.", "write a number as"),
        ("n = 1E3", "write a number as"),
        ("n = 1.0E999", "too large"),
        ("n = 0xAB1", "pairs of upper-case"),
        ("n = 0xab", "pairs of upper-case"),
        ("p.colour = 1", "no such field"),
        ("h.ttl = 1", "only the priority"),
        ("m.key = 1", "annotations"),
        ("app.region = 1", "put a name that has a dot in [ ]"),
        ("UTC > 1", "expected ("),
        ("n LIKE 'a\n'", "control characters"),
        ("n LIKE 'a!' ESCAPE '!'", "ends in its escape"),
        ("n LIKE 'a' ESCAPE ''", "one character"),
    ] {
        assert_mentions(refusal(&sql(text)), message);
    }
}

#[test]
fn length_tokens_and_depth_are_limited() {
    let long = |characters: usize| sql(&format!("n='{}'", "é".repeat(characters - 4)));
    let wide = |tail| sql(&format!("NOT n{}{tail}", "+1".repeat(99)));
    let deep = |levels| sql(&format!("{}n{}", "(".repeat(levels), ")".repeat(levels)));
    for within in [long(4096), wide(""), deep(32)] {
        compile(&within);
    }
    assert_mentions(refusal(&long(4097)), "4097 characters, and the limit is 4096");
    assert_mentions(refusal(&wide("+")), "limit of 200 tokens");
    for beyond in [deep(33), sql(&format!("{}n", "-".repeat(33))), sql(&format!("{}n", "NOT ".repeat(33)))] {
        assert_mentions(refusal(&beyond), "limit of 32 levels");
    }
}

#[test]
fn costly_matching_is_left_to_other_threads() {
    let bytes = Draft::default().property("n", Encoded::binary(&[b'a'; 20_000])).encode();
    for text in ["n LIKE '%a_b%'", "'b' IN (n, n, n, n)", "n > n OR n < n"] {
        let (filter, message) = (compile(&sql(text)), Message::new(&bytes, None));
        assert_eq!((filter.try_matches(&message), filter.matches(&message)), (None, false), "{text}");
    }
}
