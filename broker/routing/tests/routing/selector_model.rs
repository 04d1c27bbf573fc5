//! Random selectors, each built together with the value that a direct reading of JMS gives it.

use moorline_amqp::Encoded;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{Draft, compile, double, selector};

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug)]
enum Tree {
    Literal(Value),
    Property(usize),
    Binary(Box<Tree>, &'static str, Box<Tree>),
    Between(Box<[Tree; 3]>, bool),
    In(usize, Vec<String>, bool),
    Like(usize, String, bool),
    IsNull(usize, bool),
    Not(Box<Tree>),
    Minus(Box<Tree>),
}

const PROPERTIES: usize = 4;

fn binary(left: &Tree, operator: &'static str, right: &Tree) -> Tree {
    Tree::Binary(left.clone().into(), operator, right.clone().into())
}

fn numbers() -> impl Strategy<Value = Value> {
    prop_oneof![(-3..4i64).prop_map(Value::Integer), (-4..5).prop_map(|n| Value::Float(f64::from(n) / 2.0))]
}

fn texts() -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "é", "%", "'"][..]), 0..4).prop_map(|parts| parts.concat())
}

fn values() -> impl Strategy<Value = Value> {
    prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::Bool),
        3 => numbers(),
        3 => texts().prop_map(Value::Text),
    ]
}

fn combined(operand: BoxedStrategy<Tree>, operators: &'static [&str]) -> impl Strategy<Value = Tree> {
    (operand.clone(), select(operators), operand).prop_map(|(left, operator, right)| binary(&left, operator, &right))
}

fn conditions() -> impl Strategy<Value = Tree> {
    let property = || (0..PROPERTIES).prop_map(Tree::Property);
    let arithmetic = prop_oneof![1 => property(), 2 => numbers().prop_map(Tree::Literal)].prop_recursive(3, 6, 2, |inner| {
        prop_oneof![4 => combined(inner.clone(), &["+", "-", "*", "/"]), 1 => inner.prop_map(|tree| Tree::Minus(tree.into()))]
    });
    let arithmetic = arithmetic.boxed();
    let like = vec(select(&["a", "é", "%", "%", "_", "!%"][..]), 0..5).prop_map(|parts| parts.concat());
    let leaf = prop_oneof![
        property(),
        combined(arithmetic.clone(), &["=", "<>", "<", "<=", ">", ">="]),
        combined(prop_oneof![property(), values().prop_map(Tree::Literal)].boxed(), &["=", "<>"]),
        (proptest::array::uniform3(arithmetic), any::<bool>())
            .prop_map(|(parts, not)| Tree::Between(parts.into(), not)),
        (0..PROPERTIES, vec(texts(), 1..5), any::<bool>()).prop_map(|(name, list, not)| Tree::In(name, list, not)),
        (0..PROPERTIES, like, any::<bool>()).prop_map(|(name, pattern, not)| Tree::Like(name, pattern, not)),
        (0..PROPERTIES, any::<bool>()).prop_map(|(name, not)| Tree::IsNull(name, not)),
    ];
    leaf.prop_recursive(3, 6, 2, |inner| {
        prop_oneof![3 => combined(inner.clone(), &["AND", "OR"]), 1 => inner.prop_map(|tree| Tree::Not(tree.into()))]
    })
}

/// Writes parentheses only where the tree binds less tightly than `needed`, so that precedence is tested.
fn print(tree: &Tree, needed: u8) -> String {
    let quoted = |text: &String| format!("'{}'", text.replace('\'', "''"));
    let not = |negated: &bool| if *negated { "NOT " } else { "" };
    let (binds, text) = match tree {
        Tree::Literal(Value::Null) => (7, "NULL".into()),
        Tree::Literal(Value::Bool(value)) => (7, value.to_string()),
        Tree::Literal(Value::Integer(value)) => (7, value.to_string()),
        Tree::Literal(Value::Float(value)) => (7, format!("{value:?}")),
        Tree::Literal(Value::Text(text)) => (7, quoted(text)),
        Tree::Property(name) => (7, format!("p{name}")),
        Tree::Minus(operand) => (7, format!("- {}", print(operand, 7))),
        Tree::Binary(left, operator, right) => {
            let binds = match *operator {
                "OR" => 1,
                "AND" => 2,
                "+" | "-" => 5,
                "*" | "/" => 6,
                _ => 4,
            };
            (binds, format!("{} {operator} {}", print(left, binds), print(right, binds + 1)))
        }
        Tree::Between(parts, negated) => {
            let [value, low, high] = parts.each_ref().map(|part| print(part, 5));
            (4, format!("{value} {}BETWEEN {low} AND {high}", not(negated)))
        }
        Tree::In(name, list, negated) => {
            (4, format!("p{name} {}IN ({})", not(negated), list.iter().map(quoted).collect::<Vec<_>>().join(",")))
        }
        Tree::Like(name, pattern, negated) => (4, format!("p{name} {}LIKE '{pattern}' ESCAPE '!'", not(negated))),
        Tree::IsNull(name, negated) => (4, format!("p{name} IS {}NULL", not(negated))),
        Tree::Not(operand) => (3, format!("NOT {}", print(operand, 3))),
    };
    if binds < needed { format!("({text})") } else { text }
}

fn naive_like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['%', pattern @ ..], _) => (0..=text.len()).any(|taken| naive_like(pattern, &text[taken..])),
        (['_', pattern @ ..], [_, text @ ..]) => naive_like(pattern, text),
        (['!', wanted, pattern @ ..] | [wanted, pattern @ ..], [found, text @ ..]) => {
            wanted == found && naive_like(pattern, text)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

fn naive_binary(left: Value, operator: &str, right: Value) -> Value {
    use Value::*;
    let float = |value: &Value| match *value {
        Integer(value) => Some(value as f64),
        Float(value) => Some(value),
        _ => None,
    };
    let floats = float(&left).zip(float(&right));
    match (&left, operator, &right) {
        (Bool(false), "AND", _) | (_, "AND", Bool(false)) | (Bool(false), "OR", Bool(false)) => Bool(false),
        (Bool(true), "OR", _) | (_, "OR", Bool(true)) | (Bool(true), "AND", Bool(true)) => Bool(true),
        (_, "AND" | "OR", _) | (Null, ..) | (.., Null) | (Integer(_), "/", Integer(0)) => Null,
        (Integer(a), "+", Integer(b)) => Integer(a + b),
        (Integer(a), "-", Integer(b)) => Integer(a - b),
        (Integer(a), "*", Integer(b)) => Integer(a * b),
        (Integer(a), "/", Integer(b)) => Integer(a / b),
        (_, "+", _) => floats.map_or(Null, |(a, b)| Float(a + b)),
        (_, "-", _) => floats.map_or(Null, |(a, b)| Float(a - b)),
        (_, "*", _) => floats.map_or(Null, |(a, b)| Float(a * b)),
        (_, "/", _) => floats.map_or(Null, |(a, b)| Float(a / b)),
        (Bool(_), "=" | "<>", Bool(_)) | (Text(_), "=" | "<>", Text(_)) => Bool((left == right) == (operator == "=")),
        _ => Bool(floats.is_some_and(|(a, b)| match operator {
            "=" => a == b,
            "<>" => a != b,
            "<" => a < b,
            "<=" => a <= b,
            ">" => a > b,
            _ => a >= b,
        })),
    }
}

fn naive_value(tree: &Tree, properties: &[Value]) -> Value {
    let value = |tree: &Tree| naive_value(tree, properties);
    let negated_if = |negated: bool, value: Value| match value {
        Value::Bool(truth) => Value::Bool(truth != negated),
        _ => Value::Null,
    };
    match tree {
        Tree::Literal(value) => value.clone(),
        Tree::Property(name) => properties[*name].clone(),
        Tree::Binary(left, operator, right) => naive_binary(value(left), operator, value(right)),
        Tree::Minus(operand) => match value(operand) {
            Value::Integer(value) => Value::Integer(-value),
            Value::Float(value) => Value::Float(-value),
            _ => Value::Null,
        },
        Tree::Between(parts, negated) => {
            let [above, join, below] = if *negated { ["<", "OR", ">"] } else { [">=", "AND", "<="] };
            value(&binary(&binary(&parts[0], above, &parts[1]), join, &binary(&parts[0], below, &parts[2])))
        }
        Tree::In(name, list, negated) => {
            let equals =
                list.iter().map(|text| naive_binary(properties[*name].clone(), "=", Value::Text(text.clone())));
            negated_if(*negated, equals.fold(Value::Bool(false), |any, next| naive_binary(any, "OR", next)))
        }
        Tree::Like(name, pattern, negated) => {
            let characters = |text: &str| text.chars().collect::<Vec<_>>();
            match &properties[*name] {
                Value::Null => Value::Null,
                Value::Text(text) => Value::Bool(naive_like(&characters(pattern), &characters(text)) != *negated),
                _ => Value::Bool(*negated),
            }
        }
        Tree::IsNull(name, negated) => Value::Bool((properties[*name] == Value::Null) != *negated),
        Tree::Not(operand) => negated_if(true, value(operand)),
    }
}

fn draft(properties: &[Value]) -> Draft {
    properties.iter().enumerate().fold(Draft::default(), |draft, (name, value)| {
        let value = match value {
            Value::Null => return draft,
            Value::Bool(value) => Encoded::bool(*value),
            Value::Integer(value) => Encoded::long(*value),
            Value::Float(value) => double(*value),
            Value::Text(text) => Encoded::string(text),
        };
        draft.property(&format!("p{name}"), value)
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn selectors_agree_with_a_naive_evaluator(tree in conditions(), messages in vec(vec(values(), PROPERTIES), 8)) {
        for tree in [Tree::Not(tree.clone().into()), tree] {
            let text = print(&tree, 0);
            let filter = compile(&selector(&text));
            for properties in &messages {
                let expected = naive_value(&tree, properties) == Value::Bool(true);
                prop_assert_eq!(draft(properties).passes(&filter), expected, "{} on {:?}", text, properties);
            }
        }
    }
}
