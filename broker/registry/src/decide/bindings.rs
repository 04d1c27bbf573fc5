//! Binds queues and exchanges to exchanges. A binding is a subscription to the exchange's topic, with a filter.

use std::sync::Arc;

use moorline_amqp::{Encoded, Error};
use moorline_metadata::{Exchange, ExchangeBinding, QueueRecord, TopicRecord, TopologyCommand};
use moorline_model::{ExchangeKind, Subscription};
use moorline_node::ClusterError;
use moorline_routing::limits::{MAX_KEY_BYTES, MAX_SUBSCRIPTIONS_PER_QUEUE};
use moorline_routing::rabbitmq::{Fields, binding_subscription, built_in_kind};
use moorline_routing::{BindingDestination, BindingPath, Pattern};
use ring::digest::{SHA256, digest};

use super::{Caller, Change, check_version, exchanges, map, queues, stored, stored_map};
use crate::access::{Need, Profile};
use crate::clients::Identity;
use crate::directory::Directory;
use crate::refusal::{invalid, not_found, over_limit, storage_failed, unauthorized};
use crate::registry::Registry;

const DIGEST_BYTES: usize = 12;

impl Caller<'_> {
    pub(super) fn binding(&self, body: &Fields) -> Result<Change, Error> {
        let key = body.text("binding_key")?.unwrap_or_default();
        if key.len() > MAX_KEY_BYTES {
            return Err(invalid(format!("`binding_key` is longer than the limit of {MAX_KEY_BYTES} bytes")));
        }
        let binding = ExchangeBinding {
            exchange: body.required_text("source")?.to_owned(),
            key: key.to_owned(),
            arguments: stored(&body.arguments()?)?,
            profile: self.profile.name.clone(),
        };
        if let Some(exchange) = body.text("destination_exchange")? {
            check_version(self.broker, Some("a binding between exchanges"))?;
            return Ok(Change::BindExchange { exchange: exchange.to_owned(), binding });
        }
        Ok(Change::Bind { queue: body.required_text("destination_queue")?.to_owned(), binding })
    }

    pub(super) fn list_bindings(&self, path: &BindingPath) -> Result<Encoded, Error> {
        let (field, destination) = match &path.destination {
            BindingDestination::Queue(name) => ("destination_queue", name),
            BindingDestination::Exchange(name) => ("destination_exchange", name),
        };
        let describe = |binding: ExchangeBinding| {
            let location = BindingPath { digest: digest_of(&binding), ..path.clone() }.location();
            map([
                ("source", Encoded::string(&path.exchange)),
                (field, Encoded::string(destination)),
                ("binding_key", Encoded::string(&path.key)),
                ("arguments", stored_map(&binding.arguments)),
                ("location", Encoded::string(&location)),
            ])
        };
        Ok(Encoded::list(&self.bindings_at(path)?.into_iter().map(describe).collect::<Vec<_>>()))
    }

    pub(super) fn find_binding(&self, path: &BindingPath) -> Result<Option<ExchangeBinding>, Error> {
        Ok(self.bindings_at(path)?.into_iter().find(|binding| digest_of(binding) == path.digest))
    }

    fn bindings_at(&self, path: &BindingPath) -> Result<Vec<ExchangeBinding>, Error> {
        let directory = self.broker.directory.read();
        exchanges::find(&directory, self.profile, &path.exchange)?;
        let is_meant = |binding: &&ExchangeBinding| binding.exchange == path.exchange && binding.key == path.key;
        let meant = |bindings: &[ExchangeBinding]| bindings.iter().filter(is_meant).cloned().collect();
        let found = match &path.destination {
            BindingDestination::Queue(name) => {
                queues::find(&directory, self.profile, name)?.and_then(|it| Some(meant(&it.creation()?.bindings)))
            }
            BindingDestination::Exchange(name) => {
                exchanges::find(&directory, self.profile, name)?.map(|record| meant(&record.bindings))
            }
        };
        Ok(found.unwrap_or_default())
    }
}

impl Registry<'_> {
    pub(super) async fn bind(
        &mut self,
        client: &Identity,
        profile: &Profile,
        queue: &str,
        binding: ExchangeBinding,
    ) -> Result<bool, Error> {
        let (record, exchange) = {
            let directory = self.broker.directory.read();
            (queues::existing(&directory, profile, queue)?, existing(&directory, profile, &binding.exchange)?)
        };
        if record.bindings().any(|(other, _)| other.is_same(&binding)) {
            return Ok(false);
        }
        profile.check(&Need::subscribe(&exchange.topic)?)?;
        let subscription = subscription_for(&exchange, &binding);
        // An application goes on binding at each start, after its queue has become a resource.
        if record.declaration().is_some() && subscription.as_ref().is_ok_and(|it| record.subscriptions.contains(it)) {
            return Ok(false);
        }
        check_may_rebind(&record, client, profile)?;
        self.check_room_for_binding(&record.subscriptions)?;
        let bind = TopologyCommand::Bind { key: record.key.clone(), binding, subscription: subscription? };
        self.change(vec![bind]).await.map(|_| true).map_err(storage_failed)
    }

    pub(super) async fn unbind(
        &mut self,
        client: &Identity,
        profile: &Profile,
        queue: &str,
        binding: ExchangeBinding,
    ) -> Result<bool, Error> {
        let Some(record) = queues::find(&self.broker.directory.read(), profile, queue)? else { return Ok(false) };
        check_may_rebind(&record, client, profile)?;
        let unbind = TopologyCommand::Unbind { key: record.key.clone(), binding };
        self.change(vec![unbind]).await.map(|_| true).map_err(storage_failed)
    }

    pub(super) async fn bind_exchange(
        &mut self,
        profile: &Profile,
        address: String,
        binding: ExchangeBinding,
    ) -> Result<bool, Error> {
        let (destination, source) = {
            let directory = self.broker.directory.read();
            exchanges::find_destination(&directory, profile, &address)?;
            (existing(&directory, profile, &address)?, existing(&directory, profile, &binding.exchange)?)
        };
        check_may_pass_on(profile, &source.topic, &destination)?;
        let subscription = subscription_for(&source, &binding)?;
        let is_declared = destination.resource.is_some() && destination.subscriptions.contains(&subscription);
        if is_declared || destination.bindings.iter().any(|other| other.is_same(&binding)) {
            return Ok(false);
        }
        if destination.resource.is_some() {
            return Err(unauthorized(format!(
                "a Topic resource declares {address:?}; add to its subscriptions instead"
            )));
        }
        if Pattern::parse(&destination.topic).is_ok_and(|topic| topic.has_wildcards()) {
            return Err(invalid(format!("the Topic at {address:?} has wildcards, so nothing can be passed on to it")));
        }
        self.check_room_for_binding(&destination.subscriptions)?;
        let namespace = profile.namespace.clone();
        // A built-in exchange is stored once it has bindings to keep.
        let create = built_in_kind(&address).map(|kind| {
            let exchange = Some(Exchange { kind, ..Exchange::default() });
            let record = TopicRecord { exchange, ..TopicRecord::clone(&destination) };
            TopologyCommand::CreateTopic { namespace: namespace.clone(), address: address.clone(), record }
        });
        let bind = TopologyCommand::BindExchange { namespace, address, binding, subscription };
        self.change(create.into_iter().chain([bind]).collect()).await.map(|_| true).map_err(storage_failed)
    }

    pub(super) async fn unbind_exchange(
        &mut self,
        profile: &Profile,
        address: String,
        binding: ExchangeBinding,
    ) -> Result<bool, Error> {
        let destination = exchanges::find(&self.broker.directory.read(), profile, &address)?;
        let Some(destination) = destination else { return Ok(false) };
        let Some((_, rule)) = destination.bindings().find(|(other, _)| other.is_same(&binding)) else {
            return Ok(false);
        };
        check_may_pass_on(profile, &rule.topic, &destination)?;
        let unbind = TopologyCommand::UnbindExchange { namespace: profile.namespace.clone(), address, binding };
        self.change(vec![unbind]).await.map(|_| true).map_err(storage_failed)
    }

    fn check_room_for_binding(&self, present: &[Subscription]) -> Result<(), Error> {
        if present.len() >= MAX_SUBSCRIPTIONS_PER_QUEUE {
            return Err(over_limit(format!("the destination has the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} bindings")));
        }
        self.check_room_for_definitions()
    }

    /// Removes the bindings that their makers' profiles no longer allow, or that have lost theirs, which would go on feeding them.
    pub async fn unbind_the_forbidden(&mut self) -> Result<(), ClusterError> {
        let mut commands = Vec::new();
        {
            let directory = self.broker.directory.read();
            for record in directory.nodes().map(|node| &node.record) {
                for (binding, Subscription { topic, .. }) in record.bindings() {
                    let maker = directory.profile(&record.key.namespace, &binding.profile);
                    let forbidden =
                        maker.is_none_or(|maker| Need::subscribe(topic).and_then(|need| maker.check(&need)).is_err());
                    // One made while the broker was open never had a profile.
                    if forbidden && !binding.profile.is_empty() {
                        commands.push(TopologyCommand::Unbind { key: record.key.clone(), binding: binding.clone() });
                    }
                }
            }
            for (namespace, contents) in directory.namespaces() {
                for (address, record) in &contents.topics {
                    for (binding, rule) in record.bindings().filter(|(binding, _)| !binding.profile.is_empty()) {
                        let maker = directory.profile(namespace, &binding.profile);
                        if maker.is_none_or(|maker| check_may_pass_on(&maker, &rule.topic, record).is_err()) {
                            let (namespace, address, binding) = (namespace.clone(), address.clone(), binding.clone());
                            commands.push(TopologyCommand::UnbindExchange { namespace, address, binding });
                        }
                    }
                }
            }
        }
        if !commands.is_empty() {
            self.change(commands).await?;
        }
        Ok(())
    }
}

/// Bindings decide what a queue gets, so another profile than its creator's needs to have both rights to it.
fn check_may_rebind(record: &QueueRecord, client: &Identity, profile: &Profile) -> Result<(), Error> {
    if queues::changeable(record, client)?.profile != profile.name {
        profile.check(&Need::PublishToQueue(record.key.name.to_string()))?;
        profile.check(&Need::ConsumeQueue(record.key.name.to_string()))?;
    }
    Ok(())
}

fn check_may_pass_on(profile: &Profile, topic: &str, destination: &TopicRecord) -> Result<(), Error> {
    profile.check(&Need::subscribe(topic)?)?;
    profile.check(&Need::PublishToTopic(destination.topic.clone()))
}

fn existing(directory: &Directory, profile: &Profile, exchange: &str) -> Result<Arc<TopicRecord>, Error> {
    exchanges::find(directory, profile, exchange)?
        .ok_or_else(|| not_found(format!("there is no exchange {exchange:?}")))
}

fn subscription_for(source: &TopicRecord, binding: &ExchangeBinding) -> Result<Subscription, Error> {
    let kind = exchanges::kind_of(&binding.exchange, source).unwrap_or(
        match (binding.key.is_empty(), binding.arguments.is_empty()) {
            (true, true) => ExchangeKind::Fanout,
            (true, false) => ExchangeKind::Headers,
            (false, _) => ExchangeKind::Topic,
        },
    );
    binding_subscription(&source.topic, kind, &binding.key, stored_map(&binding.arguments).value())
}

fn digest_of(binding: &ExchangeBinding) -> String {
    if binding.arguments.is_empty() {
        return String::new();
    }
    digest(&SHA256, &binding.arguments).as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}
