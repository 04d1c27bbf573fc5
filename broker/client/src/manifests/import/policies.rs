//! Folds policies into the arguments of what they match, since here each queue has settings of its own.

use std::cmp::Reverse;

use moorline_routing::rabbitmq::ALTERNATE_EXCHANGE;
use serde::Deserialize;
use serde_json::Value;

use super::Vhost;
use super::definitions::{Definitions, Policy, Table};
use super::expression::Expression;

pub const OPERATOR_POLICY: &str = "operator_policy";

/// Of these the lower value holds, wherever it comes from. A negative one is no bound.
const BOUNDS: [&str; 8] = [
    "consumer-timeout",
    "delayed-retry-max",
    "delayed-retry-min",
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
];

/// A policy with any key that a queue's type does not support passes that queue by, and the next in priority applies.
const FOR_NEITHER_TYPE: [&str; 5] =
    ["initial-cluster-size", "max-age", "selector-field-max-bytes", "selector-fields", "stream-max-segment-size-bytes"];
const NOT_FOR_CLASSIC: [&str; 5] =
    ["dead-letter-strategy", "delivery-limit", "max-in-memory-bytes", "max-in-memory-length", "target-group-size"];
const NOT_FOR_QUORUM: [&str; 8] = [
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-mode",
    "max-priority",
    "queue-master-locator",
    "queue-mode",
];
/// Beside those that are not for a classic queue, or not for a quorum queue.
const NOT_FOR_STREAMS: [&str; 7] = [
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "expires",
    "max-length",
    "message-ttl",
    "overflow",
    "single-active-consumer",
];

pub struct Policies(Vec<Rule>);

struct Rule {
    subject: String,
    is_operators: bool,
    expression: Expression,
    apply_to: String,
    priority: i64,
    definition: Table,
    effect: Effect,
    /// The first queue or exchange on which it lost a tie, and the policy that won.
    lost_tie: Option<(String, String)>,
}

/// The greatest effect that a policy has had on any queue or exchange.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    None,
    Unsupported(&'static str),
    Outranked,
    Folded,
}

/// A queue or an exchange, as policies see it.
struct Target<'a> {
    name: &'a str,
    /// What `apply-to` may say, beside `all`.
    classes: &'a [&'a str],
    unsupported: &'a [&'a [&'static str]],
    /// Whether a policy's key means anything for it. A policy for all things is mostly meant for queues.
    reads: fn(&str) -> bool,
}

impl Policies {
    pub fn read(vhost: &mut Vhost, all: &Definitions) -> Self {
        let (mut rules, name) = (Vec::new(), vhost.name);
        let mut add = |subject: String, is_operators, policy: Result<&Policy, String>| match policy
            .and_then(|policy| Ok((Expression::new(&policy.pattern)?, policy)))
        {
            Ok((expression, Policy { apply_to, priority, definition, .. })) => rules.push(Rule {
                subject,
                is_operators,
                expression,
                apply_to: apply_to.as_deref().unwrap_or("all").to_owned(),
                priority: *priority,
                definition: definition.clone(),
                effect: Effect::None,
                lost_tie: None,
            }),
            Err(cause) => vhost.remark(subject, format!("is left out: {cause}")),
        };
        for policy in all.policies.iter().filter(|policy| policy.vhost == name) {
            add(format!("policy {:?}", policy.name), false, Ok(policy));
        }
        for parameter in all.parameters.iter().filter(|it| it.vhost == name && it.component == OPERATOR_POLICY) {
            let policy = Table::deserialize(&parameter.value).and_then(|it| Policy::deserialize(Value::Object(it.0)));
            add(format!("operator policy {:?}", parameter.name), true, policy.as_ref().map_err(ToString::to_string));
        }
        Self(rules)
    }

    /// `r#type` is `classic` or `quorum`. The result has each setting under its argument's name.
    pub fn for_queue(&mut self, name: &str, r#type: &str, arguments: &Table) -> Table {
        let (class, is_quorum) = (format!("{type}_queues"), r#type == "quorum");
        let of_other_type = if is_quorum { &NOT_FOR_QUORUM[..] } else { &NOT_FOR_CLASSIC };
        let unsupported = &[&FOR_NEITHER_TYPE, of_other_type];
        let target = Target { name, classes: &["queues", &class], unsupported, reads: |key| key != ALTERNATE_EXCHANGE };
        let mut merged = arguments.clone();
        for (key, value) in self.combined(&target).0 {
            // A classic queue matches a policy with these, and does not read them.
            let is_unread = !is_quorum && (key.starts_with("delayed-retry-") || key == "max-priority");
            if !is_unread {
                let beats_argument = is_quorum && ["delayed-retry-type", "overflow"].contains(&key.as_str());
                merge(&mut merged, format!("x-{key}"), &key, value, beats_argument);
            }
        }
        merged
    }

    /// As [`Self::for_queue`], but on a stream a policy's value always replaces the argument's.
    pub fn for_stream(&mut self, name: &str, arguments: &Table) -> Table {
        let unsupported = &[&NOT_FOR_STREAMS[..], &NOT_FOR_CLASSIC, &NOT_FOR_QUORUM];
        let target =
            Target { name, classes: &["queues", "streams"], unsupported, reads: |key| key != ALTERNATE_EXCHANGE };
        let mut merged = arguments.clone();
        merged.0.extend(self.combined(&target).0.into_iter().map(|(key, value)| (format!("x-{key}"), value)));
        merged
    }

    pub fn for_exchange(&mut self, name: &str, arguments: &Table) -> Table {
        let reads = |key: &str| key == ALTERNATE_EXCHANGE || key.starts_with("federation-");
        let mut merged = self.strongest(false, &Target { name, classes: &["exchanges"], unsupported: &[], reads });
        merged.0.extend(arguments.0.clone());
        merged
    }

    /// The strongest policy, within the strongest operator policy.
    fn combined(&mut self, target: &Target) -> Table {
        let mut definition = self.strongest(false, target);
        for (key, value) in self.strongest(true, target).0 {
            merge(&mut definition, key.clone(), &key, value, true);
        }
        definition
    }

    /// Only the policy of the highest priority counts. Among equals RabbitMQ takes the first in its hash table. It
    /// exports them in that order, but the table may have grown since it chose, so a tie gets a remark.
    fn strongest(&mut self, is_operators: bool, &Target { name, classes, unsupported, reads }: &Target) -> Table {
        let applies = |rule: &&mut Rule| {
            rule.is_operators == is_operators
                && (rule.apply_to == "all" || classes.contains(&rule.apply_to.as_str()))
                && rule.expression.matches(name)
        };
        let mut matching: Vec<_> = self.0.iter_mut().filter(applies).collect();
        matching.retain_mut(|rule| {
            let key = unsupported.iter().copied().flatten().find(|key| rule.definition.0.contains_key(**key));
            rule.effect = rule.effect.max(key.map_or(Effect::None, |key| Effect::Unsupported(key)));
            key.is_none()
        });
        matching.sort_by_key(|rule| Reverse(rule.priority));
        let Some((winner, others)) = matching.split_first_mut() else { return Table::default() };
        let has_say = |rule: &Rule| rule.definition.0.keys().any(|key| reads(key));
        if has_say(winner) {
            winner.effect = Effect::Folded;
        }
        for loser in others {
            if has_say(loser) {
                loser.effect = loser.effect.max(Effect::Outranked);
            }
            if loser.priority == winner.priority && (has_say(loser) || has_say(winner)) {
                loser.lost_tie.get_or_insert_with(|| (name.to_owned(), winner.subject.clone()));
            }
        }
        let mut definition = winner.definition.clone();
        definition.0.retain(|key, _| reads(key));
        definition
    }

    pub fn remark_on_each(self, vhost: &mut Vhost) {
        for rule in self.0 {
            let message = match rule.effect {
                Effect::None => "is left out: it applies to nothing that is imported",
                Effect::Unsupported(key) => {
                    &format!("is left out: as in RabbitMQ, it passes over queues whose type does not support {key}")
                }
                Effect::Outranked => "is left out: another policy comes first for all that it matches",
                Effect::Folded => "is folded into what it matches now, and will not reach what clients create later",
            };
            vhost.remark(&rule.subject, message);
            if let Some((name, winner)) = rule.lost_tie {
                let remedy = "RabbitMQ may have chosen either: give them different priorities, and export again";
                vhost.remark(rule.subject, format!("ties with the {winner}, which is used for {name:?}. {remedy}"));
            }
        }
    }
}

/// Puts the value of a policy's `key` under `name`. Where there is one, the lower bound stays, or else the winner.
fn merge(table: &mut Table, name: String, key: &str, value: Value, wins: bool) {
    let bound = |value: &Value| value.as_u64().unwrap_or(u64::MAX);
    if table.0.get(&name).is_none_or(|own| if BOUNDS.contains(&key) { bound(&value) < bound(own) } else { wins }) {
        table.0.insert(name, value);
    }
}
