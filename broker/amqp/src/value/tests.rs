use std::collections::BTreeMap;

use fe2o3_amqp_types::primitives::{Array, Symbol, Timestamp, Uuid};
use proptest::prelude::*;
use serde_amqp::Value as Theirs;
use serde_amqp::described::Described;

use super::write::Write;
use super::*;
use crate::limits::MAX_NESTING_LEVELS;

fn whole(bytes: &[u8]) -> Value<'_> {
    let (value, rest) = Value::split(bytes).unwrap();
    assert!(rest.is_empty());
    value
}

fn any_value() -> impl Strategy<Value = Theirs> {
    let leaf = prop_oneof![
        Just(Theirs::Null),
        any::<bool>().prop_map(Theirs::Bool),
        any::<u8>().prop_map(Theirs::Ubyte),
        any::<u16>().prop_map(Theirs::Ushort),
        (any::<u32>(), 0..32).prop_map(|(n, shift)| Theirs::Uint(n >> shift)),
        (any::<u64>(), 0..64).prop_map(|(n, shift)| Theirs::Ulong(n >> shift)),
        any::<i8>().prop_map(Theirs::Byte),
        any::<i16>().prop_map(Theirs::Short),
        (any::<i32>(), 0..32).prop_map(|(n, shift)| Theirs::Int(n >> shift)),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Theirs::Long(n >> shift)),
        any::<f32>().prop_map(Theirs::from),
        any::<f64>().prop_map(Theirs::from),
        any::<char>().prop_map(Theirs::Char),
        any::<i64>().prop_map(|ms| Theirs::Timestamp(Timestamp::from_milliseconds(ms))),
        any::<[u8; 16]>().prop_map(|bytes| Theirs::Uuid(Uuid::from(bytes))),
        "[a-zé]{0,300}".prop_map(Theirs::String),
        "[a-z]{0,300}".prop_map(|text| Theirs::Symbol(Symbol::new(text))),
        prop::collection::vec(any::<u8>(), 0..300).prop_map(|bytes| Theirs::Binary(bytes.into())),
        prop::collection::vec(any::<i32>().prop_map(Theirs::Int), 0..70).prop_map(|n| Theirs::Array(Array(n))),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        let map = |entries: BTreeMap<String, Theirs>| entries.into_iter().map(|(k, v)| (k.into(), v)).collect();
        let described = |(code, value)| Described { descriptor: serde_amqp::descriptor::Descriptor::Code(code), value };
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Theirs::List),
            prop::collection::btree_map("[a-z]{1,4}", inner.clone(), 0..4).prop_map(move |e| Theirs::Map(map(e))),
            (0..600_u64, inner).prop_map(move |parts| Theirs::Described(Box::new(described(parts)))),
        ]
    })
}

fn same(ours: Value<'_>, theirs: &Theirs) -> bool {
    let all = |items: Items<'_>, theirs: &[Theirs]| {
        items.clone().count() == theirs.len() && items.zip(theirs).all(|(a, b)| same(a, b))
    };
    match (ours.data(), theirs) {
        (Data::Null, Theirs::Null) => true,
        (Data::Bool(a), Theirs::Bool(b)) => a == *b,
        (Data::Unsigned(a), Theirs::Ubyte(b)) => a == u64::from(*b),
        (Data::Unsigned(a), Theirs::Ushort(b)) => a == u64::from(*b),
        (Data::Unsigned(a), Theirs::Uint(b)) => a == u64::from(*b),
        (Data::Unsigned(a), Theirs::Ulong(b)) => a == *b,
        (Data::Signed(a), Theirs::Byte(b)) => a == i64::from(*b),
        (Data::Signed(a), Theirs::Short(b)) => a == i64::from(*b),
        (Data::Signed(a), Theirs::Int(b)) => a == i64::from(*b),
        (Data::Signed(a), Theirs::Long(b)) => a == *b,
        (Data::Float(a), Theirs::Float(b)) => a.to_bits() == b.to_bits(),
        (Data::Double(a), Theirs::Double(b)) => a.to_bits() == b.to_bits(),
        (Data::Char(a), Theirs::Char(b)) => a == *b,
        (Data::Timestamp(a), Theirs::Timestamp(b)) => a == b.milliseconds(),
        (Data::Uuid(a), Theirs::Uuid(b)) => Uuid::from(a) == *b,
        (Data::String(a), Theirs::String(b)) => a == b,
        (Data::Symbol(a), Theirs::Symbol(b)) => a == b.as_str(),
        (Data::Binary(a), Theirs::Binary(b)) => a == &b[..],
        (Data::List(a), Theirs::List(b)) => all(a, b),
        (Data::Array(a), Theirs::Array(b)) => all(a, b),
        (Data::Map(a), Theirs::Map(b)) => {
            all(a.0, &b.iter().flat_map(|(key, value)| [key.clone(), value.clone()]).collect::<Vec<_>>())
        }
        (Data::Described(Descriptor::Code(code), a), Theirs::Described(b)) => {
            b.descriptor == serde_amqp::descriptor::Descriptor::Code(code) && same(a, &b.value)
        }
        _ => false,
    }
}

fn visit(value: Value<'_>) {
    match value.data() {
        Data::List(items) | Data::Array(items) | Data::Map(Entries(items)) => items.for_each(visit),
        Data::Described(_, inner) => visit(inner),
        _ => assert_eq!(value.to_encoded().value(), value),
    }
}

fn nested_lists(levels: usize) -> Vec<u8> {
    let heads = (0..levels).rev().flat_map(|inner| {
        let size = (inner * 9 + 5) as u32;
        [&[code::LIST32][..], &size.to_be_bytes(), &1_u32.to_be_bytes()].concat()
    });
    heads.chain([code::NULL]).collect()
}

proptest! {
    #[test]
    fn reads_what_fe2o3_writes(theirs in any_value()) {
        let bytes = serde_amqp::to_vec(&theirs).unwrap();
        let ours = whole(&bytes);
        prop_assert_eq!(scan::check(ours), Ok(()));
        prop_assert!(same(ours, &theirs));
        prop_assert_eq!(&ours.to_encoded().0, &bytes);
        prop_assert_eq!(Value::split(&bytes[..bytes.len() - 1]), None);
    }

    #[test]
    fn damaged_values_are_read_without_panic(theirs in any_value(), at: prop::sample::Index, byte: u8) {
        let mut bytes = serde_amqp::to_vec(&theirs).unwrap();
        *at.get_mut(&mut bytes) = byte;
        if let Some((value, rest)) = Value::split(&bytes) {
            prop_assert_eq!(value.encoded_len() + rest.len(), bytes.len());
            let _ = scan::check(value);
            visit(value);
        }
    }

    #[test]
    fn fe2o3_reads_what_we_write(text in "[a-z]{0,300}", number: u64, shift in 0..64) {
        let number = number >> shift;
        let list = Encoded::list(&[
            Encoded::null(),
            Encoded::bool(true),
            Encoded::uint(number as u32),
            Encoded::ulong(number),
            Encoded::long(number.cast_signed()),
            Encoded::binary(text.as_bytes()),
            Encoded::map(&[(Encoded::symbol(&text), Encoded::string(&text))]),
            Encoded::described(Descriptor::Code(number), &Encoded::string(&text)),
        ]);
        prop_assert!(same(list.value(), &serde_amqp::from_slice(list.as_bytes()).unwrap()));

        let mut array = Vec::new();
        array.symbols(&[text.clone(), "b".to_owned()]);
        let read: Array<Symbol> = serde_amqp::from_slice(&array).unwrap();
        prop_assert_eq!(read.0, [Symbol::new(text), Symbol::new("b")]);
    }
}

#[test]
fn a_descriptor_matches_by_code_or_by_symbol() {
    for descriptor in [Descriptor::Code(0x468c_0000_0004), Descriptor::Symbol("selector")] {
        let encoded = Encoded::described(descriptor, &Encoded::string("a = 1"));
        let (read, inner) = encoded.value().as_described().unwrap();
        assert!(read.is(0x468c_0000_0004, "selector") && !read.is(5, "other"));
        assert_eq!((inner.as_text(), encoded.value().as_text()), (Some("a = 1"), None));
    }
}

#[test]
fn nesting_is_refused_just_beyond_the_limit() {
    assert_eq!(scan::check(whole(&nested_lists(MAX_NESTING_LEVELS))), Ok(()));
    for levels in [MAX_NESTING_LEVELS + 1, 100_000] {
        assert!(scan::check(whole(&nested_lists(levels))).unwrap_err().description.contains("nested"));
    }
}

#[test]
fn a_long_chain_of_descriptors_is_delimited_without_recursion() {
    let bytes = [vec![code::DESCRIBED; 200_000], vec![code::NULL; 200_001]].concat();
    assert!(scan::check(whole(&bytes)).unwrap_err().description.contains("nested"));
}

#[test]
fn a_huge_array_of_zero_width_elements_is_never_iterated() {
    let bytes = [code::ARRAY32, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, code::NULL];
    assert!(matches!(whole(&bytes).data(), Data::Other));
    assert!(scan::check(whole(&bytes)).unwrap_err().description.contains("no width"));
    assert_eq!(scan::check(whole(&[code::ARRAY8, 2, 3, code::TRUE])), Ok(()));
}

#[test]
fn false_counts_and_unknown_types_fail_the_scan() {
    let flawed: [&[u8]; 6] = [
        &[code::LIST32, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, code::NULL],
        &[code::LIST8, 3, 1, code::NULL, code::NULL],
        &[code::LIST8, 0],
        &[code::MAP8, 2, 1, code::NULL],
        &[code::ARRAY8, 3, 2, code::UBYTE, 1],
        &[code::LIST8, 2, 1, 0x4e],
    ];
    for bytes in flawed {
        assert!(scan::check(whole(bytes)).is_err(), "{bytes:x?}");
    }
}

#[test]
fn only_a_single_whole_value_can_be_owned() {
    assert_eq!(Encoded::from_bytes(&[code::TRUE]), Some(Encoded::bool(true)));
    assert_eq!(Encoded::from_bytes(&[code::TRUE, code::TRUE]), None);
    assert_eq!(Encoded::from_bytes(&[code::UINT, 0]), None);
}
