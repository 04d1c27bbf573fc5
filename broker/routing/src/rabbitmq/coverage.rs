//! Whether a resource's subscriptions already bring all that a client's binding would.

use moorline_model::{FilterSpec, Subscription};

use super::bindings::EMPTY_KEY;
use crate::Pattern;
use crate::subject::Words;

/// `wanted` is a binding's subscription. Exclusions are left to [`exclusion_of`].
pub fn is_covered(wanted: &Subscription, declared: &[Subscription]) -> bool {
    declared.iter().any(|rule| {
        !rule.exclude
            && is_about(rule, &wanted.topic)
            && rule.weight == wanted.weight
            && filter_covers(&rule.filter, &wanted.filter)
    })
}

/// The rule that keeps the messages of `topic` out, whatever else is subscribed to.
pub fn exclusion_of<'a>(topic: &str, declared: &'a [Subscription]) -> Option<&'a Subscription> {
    declared.iter().find(|rule| rule.exclude && is_about(rule, topic))
}

fn is_about(rule: &Subscription, topic: &str) -> bool {
    let patterns = Pattern::parse(&rule.topic).ok().zip(Pattern::parse(topic).ok());
    rule.namespace.is_none() && patterns.is_some_and(|(own, other)| own.covers(&other))
}

fn filter_covers(declared: &FilterSpec, wanted: &FilterSpec) -> bool {
    let FilterSpec { subjects, subject_patterns, headers, no_local: _, selectors, xpaths, .. } = declared;
    // A binding has at most one filter.
    let pattern = wanted.subject_patterns.first().map(String::as_str);
    let key = (wanted.subjects.first().map(String::as_str))
        .or(pattern.filter(|pattern| !Words::of(pattern).any(is_wildcard)))
        .or(wanted.selectors.contains(EMPTY_KEY).then_some(""));
    let covers = |own: &String| match key {
        Some(key) => pattern_covers(own, key, true),
        None => pattern_covers(own, pattern.unwrap_or("#"), false),
    };
    (subjects.is_empty() || key.is_some_and(|key| subjects.contains(key)))
        && (subject_patterns.is_empty() || subject_patterns.iter().any(covers))
        && (headers.is_empty() || wanted.headers.first().is_some_and(|binding| headers.contains(binding)))
        && selectors.is_subset(&wanted.selectors)
        && xpaths.is_empty()
        && !declared.needs_second_version()
}

fn is_wildcard(word: &str) -> bool {
    word == "*" || word == "#"
}

/// Glob matching by words, which backtracks to the last `#` only. Unless `other` is a plain key, a `*` does not cover
/// its `#`.
fn pattern_covers(pattern: &str, other: &str, is_key: bool) -> bool {
    let (mut ours, mut theirs, mut last_hash) = (Words::of(pattern), Words::of(other), None);
    loop {
        let (mut rest, word) = (theirs, ours.next());
        match (word, rest.next()) {
            (None, None) => return true,
            (Some("#"), _) => last_hash = Some((ours, theirs)),
            (Some(own), Some(word)) if own == word || (own == "*" && (is_key || word != "#")) => theirs = rest,
            _ => {
                let Some((after, absorbed)) = &mut last_hash else { return false };
                if absorbed.next().is_none() {
                    return false;
                }
                (ours, theirs) = (*after, *absorbed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use moorline_amqp::Value;
    use moorline_model::ExchangeKind::{Direct, Fanout, Topic};

    use super::*;
    use crate::rabbitmq::binding_subscription;

    fn rule(topic: &str, subjects: &[&str], patterns: &[&str]) -> Subscription {
        let [subjects, subject_patterns] = [subjects, patterns].map(|list| list.iter().map(|&it| it.into()).collect());
        let filter = FilterSpec { subjects, subject_patterns, ..FilterSpec::default() };
        Subscription { topic: topic.into(), filter, ..Subscription::default() }
    }

    #[test]
    fn a_wider_subscription_covers_a_binding_and_a_narrower_one_does_not() {
        let cases = [
            (rule("events", &[], &[]), Direct, "a", true),
            (rule("ev*", &[], &[]), Fanout, "", true),
            (rule("other", &[], &[]), Fanout, "", false),
            (rule("events", &["a", "b"], &[]), Direct, "b", true),
            (rule("events", &["a", "b"], &[]), Topic, "b", true),
            (rule("events", &["a", ""], &[]), Direct, "", true),
            (rule("events", &["*"], &[]), Topic, "*", false),
            (rule("events", &["a"], &[]), Fanout, "a", false),
            (rule("events", &[], &["#"]), Fanout, "", true),
            (rule("events", &[], &["a.#.z"]), Topic, "a.*.z.#.z", true),
            (rule("events", &[], &["a.#.z"]), Topic, "a.z.b", false),
            (rule("events", &[], &["a.*"]), Topic, "a.#", false),
            (rule("events", &[], &["a.*"]), Direct, "a.#", true),
            (rule("events", &[], &["a.b"]), Topic, "a.*", false),
            (rule("events", &[], &["*"]), Topic, "", false),
        ];
        for (declared, kind, key, covers) in cases {
            let wanted = binding_subscription("events", kind, key, Value::NULL).unwrap();
            assert_eq!(is_covered(&wanted, std::slice::from_ref(&declared)), covers, "{declared:?} {kind:?} {key}");
        }
    }
}
