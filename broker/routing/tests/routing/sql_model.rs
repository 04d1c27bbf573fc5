//! Random SQL filter expressions. Each tree is printed with the fewest parentheses, and must then have the value that a
//! direct evaluation of the tree gives.

use std::cmp::Ordering;

use moorline_amqp::Encoded;
use moorline_routing::Filter;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{Draft, compile, double, sql};

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Binary(Vec<u8>),
}

#[derive(Clone, Debug)]
enum Tree {
    /// With the quote for a string.
    Literal(Value, char),
    Property(usize),
    Infix(Box<Tree>, &'static str, Box<Tree>),
    In(Box<Tree>, Vec<Tree>, bool),
    Like(Box<Tree>, String, bool),
    IsNull(usize, bool),
    Not(Box<Tree>),
    Minus(Box<Tree>),
}

/// Each property's name, and a way to write it.
const PROPERTIES: [(&str, &str); 4] = [("n", "n"), ("n_2", "a.n_2"), ("or", "[or]"), ("]é[", "[]]é[[]")];
const COMPARISONS: [&str; 7] = ["=", "<>", "!=", "<", "<=", ">", ">="];

fn texts() -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "é", "%", "_", "'", "\""][..]), 0..3).prop_map(|parts| parts.concat())
}

fn literals() -> impl Strategy<Value = Value> {
    prop_oneof![
        1 => any::<bool>().prop_map(Value::Bool),
        5 => (0..5i64).prop_map(Value::Integer),
        2 => (0..6).prop_map(|n| Value::Float(f64::from(n) / 2.0)),
        2 => texts().prop_map(Value::Text),
        1 => vec(select(&[b'a', 0xFF][..]), 1..3).prop_map(Value::Binary),
    ]
}

fn infix(operand: BoxedStrategy<Tree>, operators: &'static [&str]) -> impl Strategy<Value = Tree> {
    (operand.clone(), select(operators), operand)
        .prop_map(|(left, it, right)| Tree::Infix(left.into(), it, right.into()))
}

fn conditions() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![
        (literals(), select(&['\'', '"'][..])).prop_map(|(value, quote)| Tree::Literal(value, quote)),
        (0..PROPERTIES.len()).prop_map(Tree::Property),
    ];
    let term = leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            4 => infix(inner.clone(), &["+", "-", "*", "/", "%"]),
            1 => inner.prop_map(|it| Tree::Minus(it.into())),
        ]
    });
    let term = term.boxed();
    let predicate = prop_oneof![
        5 => infix(term.clone(), &COMPARISONS),
        1 => (term.clone(), vec(term.clone(), 1..3), any::<bool>())
            .prop_map(|(it, choices, not)| Tree::In(it.into(), choices, not)),
        2 => (term.clone(), texts(), any::<bool>()).prop_map(|(it, pattern, not)| Tree::Like(it.into(), pattern, not)),
        1 => (0..PROPERTIES.len(), any::<bool>()).prop_map(|(it, not)| Tree::IsNull(it, not)),
        1 => term,
    ];
    predicate.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            4 => infix(inner.clone(), &["AND", "OR"]),
            1 => infix(inner.clone(), &["=", "<>"]),
            2 => inner.prop_map(|it| Tree::Not(it.into())),
        ]
    })
}

/// In parentheses if the tree's precedence is below `least`.
fn print(tree: &Tree, least: u8) -> String {
    let not = |negated: &bool| if *negated { "NOT " } else { "" };
    let quoted = |text: &str, quote: char| format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")));
    let (precedence, text) = match tree {
        Tree::Literal(Value::Null, _) => unreachable!("NULL is no literal"),
        Tree::Literal(Value::Bool(value), _) => (7, value.to_string().to_uppercase()),
        Tree::Literal(Value::Integer(value), _) => (7, value.to_string()),
        Tree::Literal(Value::Float(value), _) => (7, format!("{value:.1E}")),
        Tree::Literal(Value::Text(text), quote) => (7, quoted(text, *quote)),
        Tree::Literal(Value::Binary(bytes), _) => (7, bytes.iter().fold("0x".into(), |it, b| format!("{it}{b:02X}"))),
        Tree::Property(position) => (7, PROPERTIES[*position].1.to_owned()),
        Tree::Minus(operand) => (6, format!("-{}", print(operand, 6))),
        Tree::Infix(left, it @ ("*" | "/" | "%"), right) => (5, format!("{}{it}{}", print(left, 5), print(right, 6))),
        Tree::Infix(left, it @ ("+" | "-"), right) => (4, format!("{}{it}{}", print(left, 4), print(right, 5))),
        Tree::Infix(left, "AND", right) => (1, format!("{} AND {}", print(left, 1), print(right, 1))),
        Tree::Infix(left, "OR", right) => (0, format!("{}\nOR\t{}", print(left, 0), print(right, 0))),
        Tree::Infix(left, it, right) => (3, format!("{}{it}{}", print(left, 4), print(right, 4))),
        Tree::In(operand, choices, negated) => {
            let choices = Vec::from_iter(choices.iter().map(|choice| print(choice, 4))).join(",");
            (3, format!("{} {}IN({choices})", print(operand, 4), not(negated)))
        }
        Tree::Like(operand, pattern, negated) => {
            (3, format!("{} {}LIKE {}", print(operand, 4), not(negated), quoted(pattern, '\'')))
        }
        Tree::IsNull(position, negated) => (3, format!("{} IS {}NULL", PROPERTIES[*position].1, not(negated))),
        Tree::Not(operand) => (2, format!("NOT {}", print(operand, 2))),
    };
    if precedence < least { format!("({text})") } else { text }
}

impl Value {
    fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }
}

fn naive_like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['%', pattern @ ..], _) => (0..=text.len()).any(|taken| naive_like(pattern, &text[taken..])),
        ([wanted, pattern @ ..], [next, text @ ..]) => ['_', *next].contains(wanted) && naive_like(pattern, text),
        _ => pattern.is_empty() && text.is_empty(),
    }
}

fn naive_infix(left: &Value, operator: &str, right: &Value) -> Value {
    use Value::{Bool, Float, Integer, Null};
    let numbers = left.number().zip(right.number());
    let order = match numbers {
        Some((left, right)) => left.partial_cmp(&right),
        None => left.bytes().zip(right.bytes()).map(|(left, right)| left.cmp(right)),
    };
    let equal = order == Some(Ordering::Equal) || left == right;
    match (left, operator, right) {
        (Bool(false), "AND", _) | (_, "AND", Bool(false)) => Bool(false),
        (Bool(true), "OR", _) | (_, "OR", Bool(true)) => Bool(true),
        (Bool(both), "AND" | "OR", Bool(_)) => Bool(*both),
        (Null, ..) | (.., Null) => Null,
        (_, "=", _) => Bool(equal),
        (_, "<>" | "!=", _) => Bool(!equal),
        (_, "<", _) => Bool(order.is_some_and(Ordering::is_lt)),
        (_, "<=", _) => Bool(order.is_some_and(Ordering::is_le)),
        (_, ">", _) => Bool(order.is_some_and(Ordering::is_gt)),
        (_, ">=", _) => Bool(order.is_some_and(Ordering::is_ge)),
        (Integer(left), "+", Integer(right)) => Integer(left + right),
        (Integer(left), "-", Integer(right)) => Integer(left - right),
        (Integer(left), "*", Integer(right)) => Integer(left * right),
        (Integer(left), "%", Integer(right)) if *right != 0 => Integer(left % right),
        _ => match (operator, numbers) {
            ("+", Some((left, right))) => Float(left + right),
            ("-", Some((left, right))) => Float(left - right),
            ("*", Some((left, right))) => Float(left * right),
            ("/", Some((left, right))) if right != 0.0 => Float(left / right),
            _ => Null,
        },
    }
}

fn naive_value(tree: &Tree, properties: &[Value]) -> Value {
    let value = |tree| naive_value(tree, properties);
    let known = |truth: Option<bool>, negated: &bool| truth.map_or(Value::Null, |truth| Value::Bool(truth != *negated));
    match tree {
        Tree::Literal(literal, _) => literal.clone(),
        Tree::Property(position) => properties[*position].clone(),
        Tree::Infix(left, operator, right) => naive_infix(&value(left), operator, &value(right)),
        Tree::Minus(operand) => naive_infix(&Value::Integer(0), "-", &value(operand)),
        Tree::Not(operand) => known(if let Value::Bool(truth) = value(operand) { Some(truth) } else { None }, &true),
        Tree::IsNull(position, negated) => known(Some(properties[*position] == Value::Null), negated),
        Tree::In(operand, choices, negated) => {
            let found = value(operand);
            let is_listed = choices.iter().any(|choice| naive_infix(&found, "=", &value(choice)) == Value::Bool(true));
            known((found != Value::Null).then_some(is_listed), negated)
        }
        Tree::Like(operand, pattern, negated) => {
            let (found, characters) = (value(operand), |text: &str| Vec::from_iter(text.chars()));
            let text = found.bytes().and_then(|bytes| str::from_utf8(bytes).ok());
            known(text.map(|text| naive_like(&characters(pattern), &characters(text))), negated)
        }
    }
}

fn draft(properties: &[Value]) -> Draft {
    PROPERTIES.iter().zip(properties).fold(Draft::default(), |draft, ((name, _), value)| match value {
        Value::Null => draft,
        Value::Bool(value) => draft.property(name, Encoded::bool(*value)),
        Value::Integer(value) => draft.property(name, Encoded::long(*value)),
        Value::Float(value) => draft.property(name, double(*value)),
        Value::Text(text) => draft.property(name, Encoded::string(text)),
        Value::Binary(bytes) => draft.property(name, Encoded::binary(bytes)),
    })
}

fn fragments() -> impl Strategy<Value = String> {
    let known =
        "AND OR NOT IN IS NULL LIKE ESCAPE UTC TRUE n a. p. h. subject [ ] ' \" ( ) , . 0x 0 1 9 E - + % / = < ! é";
    let fragment = prop_oneof![
        12 => select(Vec::from_iter(known.split(' '))).prop_map(str::to_owned),
        6 => Just(" ".to_owned()),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(fragment, 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_printed_tree_has_the_value_of_the_tree(
        tree in conditions(),
        properties in vec(prop_oneof![1 => Just(Value::Null), 6 => literals()], PROPERTIES.len()),
    ) {
        let (expected, message) = (naive_value(&tree, &properties), draft(&properties));
        for (text, truth) in [(print(&tree, 0), true), (print(&Tree::Not(tree.into()), 0), false)] {
            prop_assert_eq!(message.passes(&compile(&sql(&text))), expected == Value::Bool(truth), "{}", text);
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic(tree in conditions(), inserted in fragments(), cut in any::<(usize, usize)>()) {
        let mut damaged = print(&tree, 0);
        let start = damaged.floor_char_boundary(cut.0 % damaged.len());
        damaged.replace_range(start..damaged.floor_char_boundary(start + cut.1 % 4), &inserted);
        for text in [inserted, damaged] {
            match Filter::compile(&sql(&text)) {
                Ok(filter) => _ = Draft::default().property("n", Encoded::long(1)).passes(&filter),
                Err(error) => prop_assert!(error.to_string().starts_with("the SQL filter is wrong at")),
            }
        }
    }
}
