//! Folds policies into the arguments of what they match, since here each queue has settings of its own.

use serde::Deserialize;
use serde_json::Value;

use super::Vhost;
use super::definitions::{Definitions, Policy, Table};
use super::expression::Expression;

pub const OPERATOR_POLICY: &str = "operator_policy";

/// Of these the lower value holds, wherever it comes from. A negative one is no bound.
const BOUNDS: [&str; 5] = ["x-delivery-limit", "x-expires", "x-max-length", "x-max-length-bytes", "x-message-ttl"];

pub struct Policies(Vec<Rule>);

struct Rule {
    subject: String,
    is_operators: bool,
    expression: Expression,
    apply_to: String,
    priority: i64,
    definition: Table,
    is_used: bool,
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
                is_used: false,
            }),
            Err(cause) => vhost.remark(subject, format!("is left out: {cause}")),
        };
        for policy in all.policies.iter().filter(|policy| policy.vhost == name) {
            add(format!("policy {:?}", policy.name), false, Ok(policy));
        }
        for parameter in all.parameters.iter().filter(|it| it.vhost == name && it.component == OPERATOR_POLICY) {
            let policy = Policy::deserialize(&parameter.value);
            add(format!("operator policy {:?}", parameter.name), true, policy.as_ref().map_err(ToString::to_string));
        }
        Self(rules)
    }

    /// `r#type` is `classic` or `quorum`. The result has each setting under its argument's name.
    pub fn for_queue(&mut self, name: &str, r#type: &str, arguments: &Table) -> Table {
        let (class, mut merged) = (format!("{type}_queues"), arguments.clone());
        for is_operators in [false, true] {
            for (key, value) in self.strongest(is_operators, name, &["queues", &class]).0 {
                let key = format!("x-{key}");
                let bound = |value: &Value| value.as_u64().unwrap_or(u64::MAX);
                let wins = merged.0.get(&key).is_none_or(|own| match key.as_str() {
                    "x-overflow" => r#type == "quorum",
                    key => BOUNDS.contains(&key) && bound(&value) < bound(own),
                });
                if wins {
                    merged.0.insert(key, value);
                }
            }
        }
        merged
    }

    pub fn for_exchange(&mut self, name: &str) -> Table {
        let mut definition = self.strongest(false, name, &["exchanges"]);
        // A policy for all things is mostly meant for queues.
        definition.0.retain(|key, _| key == "alternate-exchange" || key.starts_with("federation-"));
        definition
    }

    /// Only the policy of the highest priority counts.
    fn strongest(&mut self, is_operators: bool, name: &str, classes: &[&str]) -> Table {
        let applies = |rule: &&mut Rule| {
            rule.is_operators == is_operators
                && (rule.apply_to == "all" || classes.contains(&rule.apply_to.as_str()))
                && rule.expression.matches(name)
        };
        let Some(rule) = self.0.iter_mut().filter(applies).max_by_key(|rule| rule.priority) else {
            return Table::default();
        };
        rule.is_used = true;
        rule.definition.clone()
    }

    pub fn remark_on_each(self, vhost: &mut Vhost) {
        for rule in self.0 {
            let message = match rule.is_used {
                true => "is folded into what it matches now, and will not reach what clients create later",
                false => "is left out: it applies to nothing that is imported",
            };
            vhost.remark(rule.subject, message);
        }
    }
}
