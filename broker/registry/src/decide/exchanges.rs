//! Puts and deletes exchanges, which are Topics with a type.

use std::sync::Arc;

use moorline_amqp::Error;
use moorline_metadata::{Exchange, TopicRecord, TopologyCommand};
use moorline_model::{DEAD_MESSAGE_QUEUE, ExchangeKind, Spec, TopicSpec};
use moorline_routing::Pattern;
use moorline_routing::rabbitmq::{EXCHANGE_TYPES, Fields, built_in_kind, exchange_spec};

use super::queues::{RESERVED_PREFIX, validate};
use super::reply::{Reply, conflict};
use super::{Caller, Change, check_version};
use crate::access::{Need, Profile};
use crate::directory::Directory;
use crate::refusal::{invalid, storage_failed, unauthorized};
use crate::registry::Registry;

impl Caller<'_> {
    /// Every exchange is durable, as in RabbitMQ since it keeps its topology in a Raft log.
    pub(super) async fn put_exchange(&self, name: String, body: &Fields<'_>) -> Result<Reply, Error> {
        let (kind, arguments) = (body.choice("type", &EXCHANGE_TYPES)?.unwrap_or_default(), body.arguments()?);
        let (spec, ignored) = exchange_spec(kind, body.flag("internal")? == Some(true), &arguments)?;
        // An exchange that exists is compared with what a coordinator of any version can read.
        if kind.has_weights() || self.broker.directory.read().topic(&self.client.namespace, &name).is_none() {
            check_version(self.broker, spec.setting_of_second_version())?;
        }
        let auto_delete = body.flag("auto_delete")? == Some(true);
        let exchange = Exchange { auto_delete, profile: self.profile.name.clone(), ..spec.into() };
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
        let found = find(&self.broker.directory.read(), profile, &name)?;
        if let Some(record) = found {
            return self.put_exchange_again(profile, name, &record, wanted).await;
        }
        if name.starts_with(RESERVED_PREFIX) || name == DEAD_MESSAGE_QUEUE {
            return Err(unauthorized(format!("the name {name:?} is reserved for the broker")));
        }
        if Pattern::parse(&name).is_ok_and(|topic| topic.has_wildcards()) {
            return Err(invalid("an exchange's name is a topic, and cannot have wildcards"));
        }
        let is_shared = self.broker.directory.read().queue(&profile.namespace, &name).is_some();
        check_version(self.broker, wanted.spec().setting_of_second_version())?;
        check_version(self.broker, is_shared.then_some("an exchange with a queue's name"))?;
        check_settings(&self.broker.directory.read(), profile, &name, &wanted)?;
        profile.check_create(profile.create.topics, "topics")?;
        let record = TopicRecord { topic: name.clone(), exchange: Some(wanted), ..TopicRecord::default() };
        self.create_topic(profile.namespace.clone(), name, record).await.map(|()| true)
    }

    /// Its maker may give an exchange the alternate that it lacks, since cluster version 1 stored none.
    async fn put_exchange_again(
        &mut self,
        profile: &Profile,
        name: String,
        record: &TopicRecord,
        wanted: Exchange,
    ) -> Result<bool, Error> {
        let actual = record.exchange.clone().unwrap_or_default();
        let is_own = record.resource.is_none() && actual.profile == profile.name && built_in_kind(&name).is_none();
        let gains_alternate = is_own && record.exchange.is_some() && actual.alternate.is_none();
        let differences = [
            // A Topic without a type reads any binding.
            ("`type`", kind_of(&name, record).map_or(!wanted.kind.has_weights(), |kind| kind == wanted.kind)),
            ("`auto_delete`", actual.auto_delete == wanted.auto_delete),
            ("`internal`", actual.internal == wanted.internal),
            ("what it hashes", actual.hash == wanted.hash),
            (
                "`alternate-exchange`",
                wanted.alternate.is_none() || actual.alternate == wanted.alternate || gains_alternate,
            ),
        ];
        if let Some((what, _)) = differences.into_iter().find(|(_, same)| !same) {
            return Err(conflict(format!("the exchange {name:?} exists, and differs in {what}")));
        }
        let Some(alternate) = wanted.alternate.clone().filter(|_| gains_alternate) else { return Ok(false) };
        // A refusal would stop an application that the last release served.
        if let Err(error) = check_version(self.broker, Some("its alternate")) {
            tracing::warn!(namespace = profile.namespace, exchange = ?name, "{}", error.description);
            return Ok(false);
        }
        check_settings(&self.broker.directory.read(), profile, &name, &wanted)?;
        let set = TopologyCommand::SetAlternate { namespace: profile.namespace.clone(), address: name, alternate };
        self.change(vec![set]).await.map(|_| true).map_err(storage_failed)
    }

    pub(super) async fn delete_exchange(&mut self, profile: &Profile, name: String) -> Result<bool, Error> {
        let Some(record) = find(&self.broker.directory.read(), profile, &name)? else { return Ok(false) };
        if record.resource.is_some() {
            return Err(unauthorized(format!("a Topic resource declares {name:?}; change that instead")));
        }
        if built_in_kind(&name).is_some() || record.exchange.as_ref().is_none_or(|it| it.profile != profile.name) {
            return Err(unauthorized(format!("the exchange {name:?} was not created by this ClientProfile")));
        }
        profile.check_create(profile.create.topics, "topics")?;
        let delete = TopologyCommand::DeleteTopic { namespace: profile.namespace.clone(), address: name };
        self.change(vec![delete]).await.map(|_| true).map_err(storage_failed)
    }
}

/// The Topic with this address, if the profile may publish or subscribe to its topic.
pub(super) fn find(directory: &Directory, profile: &Profile, name: &str) -> Result<Option<Arc<TopicRecord>>, Error> {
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

/// As [`find`], but a refusal names the right that passing messages on to it takes.
pub(super) fn find_destination(
    directory: &Directory,
    profile: &Profile,
    name: &str,
) -> Result<Option<Arc<TopicRecord>>, Error> {
    let may_publish = || profile.check(&Need::PublishToTopic(name.to_owned()));
    find(directory, profile, name).map_err(|error| may_publish().err().filter(|_| !name.is_empty()).unwrap_or(error))
}

pub(crate) fn kind_of(name: &str, record: &TopicRecord) -> Option<ExchangeKind> {
    built_in_kind(name).or(record.exchange.as_ref().map(|exchange| exchange.kind))
}

/// An alternate passes messages on as a binding does, and takes the same rights.
fn check_settings(directory: &Directory, profile: &Profile, name: &str, exchange: &Exchange) -> Result<(), Error> {
    let (address, topic) = (name.to_owned(), name.to_owned());
    validate(Spec::Topic(TopicSpec { address, topic, exchange: Some(exchange.spec()), ..TopicSpec::default() }))?;
    let Some(alternate) = &exchange.alternate else { return Ok(()) };
    profile.check(&Need::subscribe(name)?)?;
    // The queues behind the empty name are checked for each message.
    if alternate.is_empty() {
        return Ok(());
    }
    let topic = find_destination(directory, profile, alternate)?
        .map_or_else(|| alternate.clone(), |record| record.topic.clone());
    profile.check(&Need::PublishToTopic(topic))
}
