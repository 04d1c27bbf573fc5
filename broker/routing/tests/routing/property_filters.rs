//! Property filters and stream filters, from a filter set as a client sends it.

use moorline_amqp::{Descriptor, Encoded};
use moorline_model::FilterSpec;
use moorline_routing::{Filter, FilterError, read_filters};

use crate::support::{CORRELATION_ID, Draft, MESSAGE_ID, assert_mentions, double, raw};

const STREAM_FILTER: &str = "rabbitmq:stream-filter";
const MATCH_UNFILTERED: &str = "rabbitmq:stream-match-unfiltered";
const OFFSET: &str = "rabbitmq:stream-offset-spec";

type Keyed = (String, Encoded);

fn map(code: u64, key: fn(&str) -> Encoded, entries: &[(&str, Encoded)]) -> Keyed {
    let entries: Vec<_> = entries.iter().map(|(name, value)| (key(name), value.clone())).collect();
    ("key".to_owned(), Encoded::described(Descriptor::Code(code), &Encoded::map(&entries)))
}

fn fields(entries: &[(&str, Encoded)]) -> Keyed {
    map(0x173, Encoded::symbol, entries)
}

fn properties(entries: &[(&str, Encoded)]) -> Keyed {
    map(0x174, Encoded::string, entries)
}

fn described(symbol: &str, value: Encoded) -> Keyed {
    ("key".to_owned(), Encoded::described(Descriptor::Symbol(symbol), &value))
}

fn compile(filters: &[Keyed]) -> Result<Filter, FilterError> {
    Filter::compile(&read_filters(filters)?.0)
}

#[test]
fn each_field_of_the_properties_section_can_be_asked_for() {
    let text = || [Encoded::string("a"), Encoded::string("A")];
    let symbol = || [Encoded::symbol("a"), Encoded::symbol("b")];
    let time = || [Encoded::timestamp(1), Encoded::timestamp(2)];
    let cases = [
        ("message-id", [Encoded::ulong(u64::MAX), Encoded::ulong(u64::MAX - 1)]),
        ("user-id", [Encoded::binary(&[0xFF]), Encoded::binary(&[0xFE])]),
        ("to", text()),
        ("subject", text()),
        ("reply-to", text()),
        ("correlation-id", [raw(0x98, &[1; 16]), raw(0x98, &[2; 16])]),
        ("content-type", symbol()),
        ("content-encoding", symbol()),
        ("absolute-expiry-time", time()),
        ("creation-time", time()),
        ("group-id", text()),
        ("group-sequence", [Encoded::uint(1), Encoded::uint(2)]),
        ("reply-to-group-id", text()),
    ];
    for (position, (name, [wanted, other])) in cases.into_iter().enumerate() {
        let filter = compile(&[fields(&[(name, wanted.clone())])]).unwrap();
        let passes = |value| Draft::default().field(position, value).passes(&filter);
        assert_eq!([wanted, other, Encoded::null()].map(passes), [true, false, false], "{name}");
    }
}

#[test]
fn a_value_matches_by_its_content_or_by_a_modifier() {
    let (text, letter) = (Encoded::string, |letter: u8| raw(0x73, &[0, 0, 0, letter]));
    for (wanted, found, expected) in [
        (Encoded::uint(2), double(2.0), true),
        (double(2.5), Encoded::long(2), false),
        (double(f64::NAN), double(f64::NAN), false),
        (Encoded::timestamp(5), Encoded::long(5), true),
        (Encoded::long(2), text("2"), false),
        (Encoded::bool(true), Encoded::wide_bool(true), true),
        (text("a"), Encoded::symbol("a"), true),
        (text("a"), Encoded::binary(b"a"), true),
        (letter(b'a'), letter(b'a'), true),
        (letter(b'a'), letter(b'b'), false),
        (Encoded::null(), text("any"), true),
        (Encoded::null(), Encoded::null(), true),
        (text("&p:a%"), text("a%b"), true),
        (text("&p:a%"), text("ab"), false),
        (text("&p:"), text(""), true),
        (text("&p:1"), Encoded::long(1), false),
        (text("&s::é"), text("a:é"), true),
        (text("&s:a"), text("ab"), false),
        (text("&&p:a"), text("&p:a"), true),
        (Encoded::symbol("&p:a"), text("&p:a"), true),
        (Encoded::symbol("&p:a"), text("ab"), false),
    ] {
        let filter = compile(&[properties(&[("n", wanted.clone())])]).unwrap();
        assert_eq!(Draft::default().property("n", found.clone()).passes(&filter), expected, "{wanted:?} {found:?}");
        assert!(!Draft::default().property("other", found).passes(&filter), "{wanted:?}");
    }
}

#[test]
fn all_entries_and_all_filters_must_match() {
    let one = || Encoded::ulong(1);
    let filter = compile(&[
        fields(&[("message-id", one()), ("correlation-id", Encoded::long(1))]),
        properties(&[("a", one())]),
        described("amqp:sql-filter", Encoded::string("b = 1")),
    ]);
    for wrong in 0..5 {
        let [id, correlation, a, b] = [0, 1, 2, 3].map(|place| if place == wrong { Encoded::ulong(2) } else { one() });
        let draft = Draft::default().field(MESSAGE_ID, id).field(CORRELATION_ID, correlation);
        assert_eq!(draft.property("a", a).property("b", b).passes(filter.as_ref().unwrap()), wrong == 4);
    }
}

#[test]
fn a_stream_filter_takes_exactly_its_values_and_on_request_messages_with_none() {
    let passing = |filters: &[Keyed]| {
        let filter = compile(filters).unwrap();
        let annotated = |value| Draft::default().annotation("x-stream-filter-value", Encoded::string(value));
        [annotated("a"), annotated("b"), annotated("ab"), Draft::default()].map(|draft| draft.passes(&filter))
    };
    let unfiltered = |wanted| described(MATCH_UNFILTERED, Encoded::bool(wanted));
    let (a, b) = (Encoded::string("a"), Encoded::string("b"));
    assert_eq!(passing(&[described(STREAM_FILTER, a.clone()), unfiltered(false)]), [true, false, false, false]);
    assert_eq!(passing(&[described(STREAM_FILTER, Encoded::list(&[b, a]))]), [true, true, false, false]);
    let array = described(STREAM_FILTER, Encoded::string_array(&["b"]));
    assert_eq!(passing(&[unfiltered(true), array]), [false, true, false, true]);
    assert_eq!(passing(&[unfiltered(true)]), [true; 4]);
    let empty = Draft::default().annotation("x-stream-filter-value", Encoded::string(""));
    let filter = |wanted| compile(&[described(STREAM_FILTER, Encoded::string("a")), unfiltered(wanted)]).unwrap();
    assert_eq!([false, true].map(|wanted| empty.passes(&filter(wanted))), [false, true]);
}

#[test]
fn the_older_form_is_known_by_its_key_and_an_offset_is_no_filter() {
    let filters = [
        (STREAM_FILTER.to_owned(), Encoded::string("a")),
        (MATCH_UNFILTERED.to_owned(), Encoded::bool(true)),
        (OFFSET.to_owned(), Encoded::string("first")),
        described(OFFSET, Encoded::ulong(1)),
    ];
    let expected = FilterSpec { stream_values: ["a".into()].into(), match_unfiltered: true, ..FilterSpec::default() };
    assert_eq!(read_filters(&filters).unwrap(), (expected, filters[..2].to_vec()));
    assert_eq!(read_filters(&filters[1..]).unwrap(), (FilterSpec::default(), filters[1..2].to_vec()));
}

#[test]
fn an_invalid_filter_is_refused_with_the_cause() {
    let (text, names) = (Encoded::string, Vec::from_iter((0..257).map(|n| n.to_string())));
    let wide: Vec<_> = names[..17].iter().map(|name| (name.as_str(), Encoded::null())).collect();
    assert!(compile(&[properties(&wide[..16]), described(STREAM_FILTER, Encoded::string_array(&names[1..]))]).is_ok());
    for (filters, message) in [
        (vec![described("amqp:properties-filter", text("a"))], "must be a map"),
        (vec![described("amqp:application-properties-filter", Encoded::map(&[]))], "its map is empty"),
        (vec![fields(&[("colour", text("a"))])], r#"the properties filter is wrong at "colour""#),
        (vec![fields(&[("subject", Encoded::null())])], "must be a string"),
        (vec![fields(&[("message-id", Encoded::long(-1))])], "must be a ulong"),
        (vec![fields(&[("creation-time", text("now"))])], "must be a timestamp"),
        (vec![fields(&[("to", text("a"))]), fields(&[("subject", text("a"))])], "one filter of this kind"),
        (vec![properties(&[("a", text("&x:a"))])], "&p: for a prefix"),
        (vec![properties(&[("a", Encoded::list(&[]))])], "simple type"),
        (vec![properties(&[("a", text("a")), ("a", text("b"))])], "twice"),
        (vec![properties(&wide)], "17 entries, and the limit is 16"),
        (vec![properties(&[("a", text(&"a".repeat(65_536)))])], "the limit is 65536"),
        (vec![described("amqp:sql-filter", Encoded::uint(1))], "must be a string"),
        (vec![described(STREAM_FILTER, Encoded::list(&[]))], "a list of one or more"),
        (vec![described(STREAM_FILTER, Encoded::list(&[text("a"), Encoded::uint(1)]))], "must be a string"),
        (vec![described(STREAM_FILTER, Encoded::string_array(&names))], "limit of 256 values"),
        (vec![described(STREAM_FILTER, text(&"a".repeat(65_537)))], "the limit is 65536"),
        (vec![described(MATCH_UNFILTERED, text("true"))], "must be a boolean"),
    ] {
        assert_mentions(compile(&filters).unwrap_err(), message);
    }
}
