//! Binds queues to exchanges. A binding is a subscription to the exchange's topic, with a filter.

use moorline_amqp::{Encoded, Error};
use moorline_cluster::{ClusterError, ExchangeKind, QueueBinding, QueueRecord, TopologyCommand};
use moorline_model::{FilterSpec, Subscription};
use moorline_routing::limits::{MAX_KEY_BYTES, MAX_SUBSCRIPTIONS_PER_QUEUE};
use moorline_routing::rabbitmq::{Fields, binding_filter};
use moorline_routing::{BindingPath, PathError};
use ring::digest::{SHA256, digest};

use super::{Caller, Change, exchanges, map, queues, stored, stored_map};
use crate::access::{Need, Profile};
use crate::clients::Identity;
use crate::refusal::{invalid, not_found, over_limit, storage_failed};
use crate::registry::Registry;

const DIGEST_BYTES: usize = 12;

impl Caller<'_> {
    pub(super) fn binding(&self, body: &Fields) -> Result<Change, Error> {
        if body.text("destination_exchange")?.is_some() {
            return Err(invalid(PathError::ExchangeAsDestination));
        }
        let key = body.text("binding_key")?.unwrap_or_default();
        if key.len() > MAX_KEY_BYTES {
            return Err(invalid(format!("`binding_key` is longer than the limit of {MAX_KEY_BYTES} bytes")));
        }
        let binding = QueueBinding {
            exchange: body.required_text("source")?.to_owned(),
            key: key.to_owned(),
            arguments: stored(&body.arguments()?)?,
            profile: self.profile.name.clone(),
        };
        Ok(Change::Bind { queue: body.required_text("destination_queue")?.to_owned(), binding })
    }

    pub(super) fn list_bindings(&self, path: &BindingPath) -> Result<Encoded, Error> {
        let describe = |binding: QueueBinding| {
            let location = BindingPath { digest: digest_of(&binding), ..path.clone() }.location();
            map([
                ("source", Encoded::string(&path.exchange)),
                ("destination_queue", Encoded::string(&path.queue)),
                ("binding_key", Encoded::string(&path.key)),
                ("arguments", stored_map(&binding.arguments)),
                ("location", Encoded::string(&location)),
            ])
        };
        Ok(Encoded::list(&self.bindings_at(path)?.into_iter().map(describe).collect::<Vec<_>>()))
    }

    pub(super) fn find_binding(&self, path: &BindingPath) -> Result<Option<QueueBinding>, Error> {
        Ok(self.bindings_at(path)?.into_iter().find(|binding| digest_of(binding) == path.digest))
    }

    fn bindings_at(&self, path: &BindingPath) -> Result<Vec<QueueBinding>, Error> {
        let directory = self.broker.directory.read();
        exchanges::find(&directory, self.profile, &path.exchange)?;
        let record = queues::find(&directory, self.profile, &path.queue)?;
        let bindings = record.iter().flat_map(|record| record.bindings()).map(|(binding, _)| binding);
        Ok(bindings.filter(|binding| binding.exchange == path.exchange && binding.key == path.key).cloned().collect())
    }
}

impl Registry<'_> {
    pub(super) async fn bind(
        &mut self,
        client: &Identity,
        profile: &Profile,
        queue: &str,
        binding: QueueBinding,
    ) -> Result<bool, Error> {
        let (record, exchange) = {
            let directory = self.broker.directory.read();
            (queues::existing(&directory, profile, queue)?, exchanges::find(&directory, profile, &binding.exchange)?)
        };
        let exchange = exchange.ok_or_else(|| not_found(format!("there is no exchange {:?}", binding.exchange)))?;
        if record.bindings().any(|(other, _)| other.is_same(&binding)) {
            return Ok(false);
        }
        profile.check(&Need::subscribe(&exchange.topic)?)?;
        let subscription = filter(exchanges::kind_of(&binding.exchange, &exchange), &binding)
            .map(|filter| Subscription { topic: exchange.topic, filter, ..Subscription::default() });
        // An application goes on binding at each start, after its queue has become a resource.
        if record.declaration().is_some() && subscription.as_ref().is_ok_and(|it| record.subscriptions.contains(it)) {
            return Ok(false);
        }
        check_may_rebind(&record, client, profile)?;
        if record.subscriptions.len() >= MAX_SUBSCRIPTIONS_PER_QUEUE {
            return Err(over_limit(format!("the queue has the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} bindings")));
        }
        self.check_room_for_definitions()?;
        let bind = TopologyCommand::Bind { key: record.key.clone(), binding, subscription: subscription? };
        self.change(vec![bind]).await.map(|_| true).map_err(storage_failed)
    }

    pub(super) async fn unbind(
        &mut self,
        client: &Identity,
        profile: &Profile,
        queue: &str,
        binding: QueueBinding,
    ) -> Result<bool, Error> {
        let Some(record) = queues::find(&self.broker.directory.read(), profile, queue)? else { return Ok(false) };
        check_may_rebind(&record, client, profile)?;
        let unbind = TopologyCommand::Unbind { key: record.key.clone(), binding };
        self.change(vec![unbind]).await.map(|_| true).map_err(storage_failed)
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

fn filter(kind: Option<ExchangeKind>, binding: &QueueBinding) -> Result<FilterSpec, Error> {
    let kind = kind.unwrap_or(match (binding.key.is_empty(), binding.arguments.is_empty()) {
        (true, true) => ExchangeKind::Fanout,
        (true, false) => ExchangeKind::Headers,
        (false, _) => ExchangeKind::Topic,
    });
    binding_filter(kind, &binding.key, stored_map(&binding.arguments).value())
}

fn digest_of(binding: &QueueBinding) -> String {
    if binding.arguments.is_empty() {
        return String::new();
    }
    digest(&SHA256, &binding.arguments).as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}
