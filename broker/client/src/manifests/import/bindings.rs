//! Bindings become subscriptions, of a Queue, a Stream or a Topic.

use std::collections::BTreeMap;

use moorline_model::{QueueSpec, Spec, Subscription};
use moorline_routing::limits::MAX_SUBSCRIPTIONS_PER_QUEUE;
use moorline_routing::rabbitmq::binding_subscription;

use super::definitions::{Binding, Definitions, DestinationType};
use super::exchanges::Exchanges;
use super::{Vhost, check};

const NOT_EXPORTED: &str = "is not imported. RabbitMQ exports no internal exchange, so add those to the file";

/// By the destination's name.
pub type Subscriptions<'a> = BTreeMap<&'a str, Vec<Subscription>>;

impl Vhost<'_> {
    /// Those of the queues, and those of the exchanges.
    pub(super) fn read_bindings<'a>(&mut self, all: &'a Definitions, exchanges: &Exchanges) -> [Subscriptions<'a>; 2] {
        let (vhost, mut of_queues, mut of_exchanges) = (self.name, Subscriptions::new(), Subscriptions::new());
        // Every queue is bound to the exchange without a name, here as there.
        for binding in all.bindings.iter().filter(|binding| binding.vhost == vhost && !binding.source.is_empty()) {
            let Binding { source, destination, routing_key, .. } = binding;
            let added = subscription(binding, exchanges).and_then(|found| match binding.destination_type {
                DestinationType::Queue => add(of_queues.entry(destination).or_default(), found),
                _ if exchanges.contains_key(destination) => add(of_exchanges.entry(destination).or_default(), found),
                DestinationType::Exchange => Err(format!("its destination {NOT_EXPORTED}")),
            });
            if let Err(cause) = added {
                let subject = format!("binding of {source:?} to {destination:?} by {routing_key:?}");
                self.remark(subject, format!("is left out: {cause}"));
            }
        }
        [of_queues, of_exchanges]
    }
}

fn add(present: &mut Vec<Subscription>, new: Subscription) -> Result<(), String> {
    if !present.contains(&new) {
        if present.len() == MAX_SUBSCRIPTIONS_PER_QUEUE {
            return Err(format!("its destination has the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} bindings"));
        }
        present.push(new);
    }
    Ok(())
}

fn subscription(
    Binding { source, routing_key, arguments, .. }: &Binding,
    all: &Exchanges,
) -> Result<Subscription, String> {
    let kind = all.get(source).ok_or_else(|| format!("its source {NOT_EXPORTED}"))?.r#type;
    let subscription = binding_subscription(source, kind, routing_key, arguments.to_amqp().value())
        .map_err(|error| error.description)?;
    let alone = QueueSpec { address: "-".into(), subscriptions: vec![subscription.clone()], ..QueueSpec::default() };
    check(&Spec::Queue(alone)).map(|()| subscription)
}
