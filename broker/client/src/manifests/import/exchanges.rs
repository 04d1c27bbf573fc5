//! Exchanges become Topics.

use std::collections::{BTreeMap, HashSet};

use moorline_model::{BUILT_IN_TOPICS, ExchangeKind, ExchangeSpec, Spec, TopicSpec};
use moorline_routing::Pattern;
use moorline_routing::rabbitmq::EXCHANGE_KINDS;

use super::Vhost;
use super::definitions::{Definitions, Exchange, Table};
use super::policies::Policies;

/// Built into RabbitMQ, and not into this broker.
const SECOND_HEADERS_EXCHANGE: &str = "amq.headers";

/// By an exchange's name, which is always its topic.
pub type Exchanges = BTreeMap<String, Imported>;

pub struct Imported {
    pub kind: ExchangeKind,
    /// Its name, unless a queue has that.
    pub address: String,
}

impl Vhost<'_> {
    pub(super) fn add_exchanges(&mut self, all: &Definitions, policies: &mut Policies) -> Exchanges {
        let vhost = self.name;
        let built_in = |(_, name, kind): (_, &str, _)| (name.to_owned(), Imported { kind, address: name.to_owned() });
        let mut imported = Exchanges::from(EXCHANGE_KINDS.map(built_in));

        let mut listed: Vec<_> = all.exchanges.iter().filter(|exchange| exchange.vhost == vhost).collect();
        let second_headers = Exchange {
            vhost: vhost.to_owned(),
            name: SECOND_HEADERS_EXCHANGE.to_owned(),
            r#type: "headers".to_owned(),
            auto_delete: false,
            internal: false,
            arguments: Table::default(),
        };
        let is_bound = all.bindings.iter().any(|it| it.vhost == vhost && it.source == SECOND_HEADERS_EXCHANGE);
        listed.extend(is_bound.then_some(&second_headers));

        let queues: HashSet<_> = all.queues.iter().filter(|it| it.vhost == vhost).map(|queue| &queue.name).collect();
        let names: HashSet<_> = listed.iter().map(|exchange| &exchange.name).collect();
        for Exchange { name, r#type, auto_delete, internal, arguments, .. } in listed.iter().copied() {
            let subject = format!("exchange {name:?}");
            if name.is_empty() || name == SECOND_HEADERS_EXCHANGE && imported.contains_key(name) {
                continue;
            } else if imported.contains_key(name) {
                if !BUILT_IN_TOPICS.contains(&name.as_str()) {
                    self.remark(subject, "is defined again, and only the first counts");
                }
                continue;
            }
            let Some(&(.., kind)) = EXCHANGE_KINDS.iter().find(|(known, ..)| known == r#type) else {
                self.remark(subject, format!("is left out: the type {type:?} has no equivalent"));
                continue;
            };
            if Pattern::parse(name).is_ok_and(|topic| topic.has_wildcards()) {
                self.remark(subject, "is left out: as a topic, its name has wildcards");
                continue;
            }
            let mut address = name.clone();
            while queues.contains(&address) || (address != *name && names.contains(&address)) {
                address += "-exchange";
            }
            let exchange = Some(ExchangeSpec { r#type: kind, internal: *internal });
            let spec = TopicSpec { address: address.clone(), topic: name.clone(), exchange, ..TopicSpec::default() };
            if self.add(&subject, &address, &Spec::Topic(spec)).is_none() {
                continue;
            }
            if address != *name {
                self.remark(&subject, format!("shares its name with a queue, so clients must call it {address:?}"));
            }
            if *auto_delete {
                self.remark(&subject, "is auto-delete, and as a Topic it stays");
            }
            for key in arguments.0.keys().chain(policies.for_exchange(name).0.keys()) {
                self.remark(&subject, format!("loses {key}: it has no equivalent"));
            }
            imported.insert(name.clone(), Imported { kind, address });
        }
        imported
    }
}
