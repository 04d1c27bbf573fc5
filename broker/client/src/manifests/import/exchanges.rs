//! Exchanges become Topics.

use std::collections::BTreeMap;

use moorline_model::{BUILT_IN_TOPICS, ExchangeSpec, Spec, Subscription, TopicSpec};
use moorline_routing::rabbitmq::{Fields, built_in_kind, exchange_spec, exchange_topic, is_exchange_type, type_name};

use super::bindings::Subscriptions;
use super::definitions::{Definitions, Exchange, Table};
use super::policies::Policies;
use super::{Vhost, check};

/// By name, which is the address.
pub type Exchanges = BTreeMap<String, ExchangeSpec>;

impl Vhost<'_> {
    /// The built-in ones are among them.
    pub(super) fn read_exchanges(&mut self, all: &Definitions, policies: &mut Policies) -> Exchanges {
        let (vhost, mut exchanges) = (self.name, Exchanges::new());
        let is_own = |it: &&Exchange| it.vhost == vhost && !it.name.is_empty() && built_in_kind(&it.name).is_none();
        for Exchange { name, r#type, auto_delete, internal, arguments, .. } in all.exchanges.iter().filter(is_own) {
            let subject = format!("exchange {name:?}");
            let read = match is_exchange_type(r#type) {
                _ if exchanges.contains_key(name) => {
                    self.remark(subject, "is defined again, and only the first counts");
                    continue;
                }
                false => Err(format!("the type {type:?} has no equivalent")),
                true => self.read_exchange(name, r#type, *internal, policies.for_exchange(name, arguments)),
            };
            match read {
                Ok(spec) => _ = exchanges.insert(name.clone(), spec),
                Err(cause) => self.remark(&subject, format!("is left out: {cause}")),
            }
            if *auto_delete && exchanges.contains_key(name) {
                self.remark(subject, "is auto-delete, and as a Topic it stays");
            }
        }
        for (name, kind) in BUILT_IN_TOPICS.into_iter().filter_map(|name| Some((name, built_in_kind(name)?))) {
            let read = self.read_exchange(name, type_name(kind), false, policies.for_exchange(name, &Table::default()));
            let plain = ExchangeSpec { r#type: kind, ..ExchangeSpec::default() };
            let lose = |cause: &String| self.remark(format!("exchange {name:?}"), format!("loses its policy: {cause}"));
            exchanges.insert(name.to_owned(), read.inspect_err(lose).unwrap_or(plain));
        }
        exchanges
    }

    pub(super) fn add_exchanges(&mut self, exchanges: &Exchanges, mut subscriptions: Subscriptions) {
        for (name, spec) in exchanges {
            let (subject, subscriptions) = (format!("exchange {name:?}"), subscriptions.remove(name.as_str()));
            if built_in_kind(name).is_none() || spec.alternate.is_some() || subscriptions.is_some() {
                self.add(&subject, name, &topic(name, spec.clone(), subscriptions.unwrap_or_default()));
            }
            if let Some(missing) = spec.alternate.as_ref().filter(|it| !it.is_empty() && !exchanges.contains_key(*it)) {
                self.remark(subject, format!("has the alternate {missing:?}, which is not imported"));
            }
        }
    }

    fn read_exchange(
        &mut self,
        name: &str,
        r#type: &str,
        internal: bool,
        arguments: Table,
    ) -> Result<ExchangeSpec, String> {
        let encoded = arguments.to_amqp();
        let read = Fields::of(encoded.value(), "the arguments").and_then(|it| exchange_spec(r#type, internal, &it));
        let (spec, ignored) = read.map_err(|error| error.description)?;
        check(&topic(name, spec.clone(), Vec::new()))?;
        for key in ignored {
            self.remark(format!("exchange {name:?}"), format!("loses {key}: it has no equivalent"));
        }
        Ok(spec)
    }
}

fn topic(name: &str, exchange: ExchangeSpec, subscriptions: Vec<Subscription>) -> Spec {
    let (address, topic) = (name.to_owned(), exchange_topic(name));
    Spec::Topic(Box::new(TopicSpec { address, topic, exchange: Some(exchange), subscriptions, ..TopicSpec::default() }))
}
