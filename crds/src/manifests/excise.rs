//! Takes a faulty field out of a spec in such a way that no other field becomes faulty by it.

use serde_json::{Value, json};

/// Their fields depend on one another, so they go as a whole.
const INDIVISIBLE: [&str; 5] = ["authentication", "brokerRef", "deadLetter", "delayedRetry", "exchange"];
/// Valid as a topic, as a pattern of rights and as a namespace.
const STAND_IN: &str = "a";

/// `field` is a path such as `spec.subscriptions[1].topic`. Returns whether anything changed.
pub(super) fn excise(spec: &mut Value, field: &str) -> bool {
    let Some(mut path) = field.strip_prefix("spec.") else { return false };
    let mut object = spec;
    loop {
        let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        if rest.is_empty() || INDIVISIBLE.contains(&name) {
            let Some(fields) = object.as_object_mut() else { return false };
            if name == "topic" {
                fields.remove("namespace");
            }
            return fields.remove(name).is_some();
        }
        let Some(inner) = object.get_mut(name) else { return false };
        match rest.strip_prefix('.') {
            Some(rest) => (object, path) = (inner, rest),
            None => return replace_item(inner, rest, name == "subscriptions"),
        }
    }
}

/// The other items keep their positions, by which their own faults are named.
fn replace_item(list: &mut Value, index: &str, is_subscription: bool) -> bool {
    let index = index.trim_start_matches('[').split(']').next().and_then(|index| index.parse::<usize>().ok());
    let Some(item) = index.and_then(|index| list.get_mut(index)) else { return false };
    let stand_in = if is_subscription { json!({"topic": STAND_IN}) } else { json!(STAND_IN) };
    std::mem::replace(item, stand_in.clone()) != stand_in
}
