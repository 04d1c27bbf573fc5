//! Puts and deletes exchanges, which are Topics with a type.

use moorline_amqp::Error;
use moorline_cluster::{Exchange, ExchangeKind, TopicRecord, TopologyCommand};
use moorline_model::{DEAD_MESSAGE_QUEUE, Spec, TopicSpec};
use moorline_routing::Pattern;
use moorline_routing::rabbitmq::{EXCHANGE_KINDS, Fields};

use super::queues::{RESERVED_PREFIX, validate};
use super::reply::{Reply, conflict};
use super::{Caller, Change};
use crate::access::{Need, Profile};
use crate::directory::Directory;
use crate::refusal::{invalid, storage_failed, unauthorized};
use crate::registry::Registry;

impl Caller<'_> {
    /// Every exchange is durable, as in RabbitMQ since it keeps its topology in a Raft log.
    pub(super) async fn put_exchange(&self, name: String, body: &Fields<'_>) -> Result<Reply, Error> {
        let ignored: Vec<_> = body.arguments()?.keys().collect();
        let exchange = Exchange {
            kind: body.choice("type", &EXCHANGE_KINDS.map(|(name, _, kind)| (name, kind)))?.unwrap_or_default(),
            auto_delete: body.flag("auto_delete")? == Some(true),
            internal: body.flag("internal")? == Some(true),
            profile: self.profile.name.clone(),
        };
        if self.change(Change::PutExchange { name: name.clone(), exchange }).await? && !ignored.is_empty() {
            tracing::warn!(namespace = self.client.namespace, exchange = ?name, ?ignored, "some arguments have no effect");
        }
        Ok(Reply::DONE)
    }
}

impl Registry<'_> {
    pub(super) async fn put_exchange(
        &mut self,
        profile: &Profile,
        name: String,
        wanted: Exchange,
    ) -> Result<bool, Error> {
        {
            let directory = self.broker.directory.read();
            if let Some(record) = find(&directory, profile, &name)? {
                // A Topic without a type reads any binding.
                let kind = kind_of(&name, &record).unwrap_or(wanted.kind);
                let actual = Exchange { kind, profile: wanted.profile.clone(), ..record.exchange.unwrap_or_default() };
                let differs = || conflict(format!("the exchange {name:?} exists, with another type or other flags"));
                return if actual == wanted { Ok(false) } else { Err(differs()) };
            }
            if name.starts_with(RESERVED_PREFIX) || name == DEAD_MESSAGE_QUEUE {
                return Err(unauthorized(format!("the name {name:?} is reserved for the broker")));
            }
            if Pattern::parse(&name).is_ok_and(|topic| topic.has_wildcards()) {
                return Err(invalid("an exchange's name is a topic, and cannot have wildcards"));
            }
            if directory.queue(&profile.namespace, &name).is_some() {
                return Err(conflict(format!("{name:?} is a queue, and an exchange cannot share its name")));
            }
        }
        profile.check_create(profile.create.topics, "topics")?;
        let record = TopicRecord { topic: name.clone(), exchange: Some(wanted), ..TopicRecord::default() };
        self.create_topic(profile.namespace.clone(), name, record).await.map(|()| true)
    }

    pub(super) async fn delete_exchange(&mut self, profile: &Profile, name: String) -> Result<bool, Error> {
        let Some(record) = find(&self.broker.directory.read(), profile, &name)? else { return Ok(false) };
        if record.resource.is_some() {
            return Err(unauthorized(format!("a Topic resource declares {name:?}; change that instead")));
        }
        if record.exchange.is_none_or(|exchange| exchange.profile != profile.name) {
            return Err(unauthorized(format!("the exchange {name:?} was not created by this ClientProfile")));
        }
        profile.check_create(profile.create.topics, "topics")?;
        let delete = TopologyCommand::DeleteTopic { namespace: profile.namespace.clone(), address: name };
        self.change(vec![delete]).await.map(|_| true).map_err(storage_failed)
    }
}

/// The Topic with this address, if the profile may publish or subscribe to its topic.
pub(super) fn find(directory: &Directory, profile: &Profile, name: &str) -> Result<Option<TopicRecord>, Error> {
    if name.is_empty() {
        return Err(unauthorized("the exchange without a name cannot be declared, deleted or bound"));
    }
    validate(Spec::Topic(TopicSpec { address: name.to_owned(), topic: name.to_owned(), ..TopicSpec::default() }))?;
    let record = directory.topic(&profile.namespace, name);
    let topic = record.as_ref().map_or(name, |record| &record.topic);
    let check = |topic: &str| {
        profile.check(&Need::PublishToTopic(topic.to_owned())).or_else(|_| profile.check(&Need::subscribe(topic)?))
    };
    // Only a client with a right to the name is told which topic it stands for.
    check(topic).map_err(|error| check(name).err().unwrap_or(error))?;
    Ok(record)
}

pub(super) fn kind_of(name: &str, record: &TopicRecord) -> Option<ExchangeKind> {
    let built_in = EXCHANGE_KINDS.iter().find(|(_, address, _)| *address == name).map(|(.., kind)| *kind);
    built_in.or(record.exchange.as_ref().map(|exchange| exchange.kind))
}
