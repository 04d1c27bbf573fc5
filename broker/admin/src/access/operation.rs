//! What reads messages or changes anything. Each call fills in the request's audit record.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::message::View;
use moorline_core::{AuditEntry, Broker, declare, purge};
use moorline_metadata::{PlacementCommand, QueueRecord, TopologyCommand, check_version};
use moorline_model::Error;
use moorline_model::admin::{
    Applied, Changes, DeleteReader, MessagePage, Peek, QueueView, Quotas, Redrive, Redriven, ReplayRequest, Replayed,
    Rewind, Rewound, SendOutcome, Sent,
};
use moorline_model::audit::{Action, Actor, Caller, Outcome};
use moorline_model::backup::{BackupQuery, RestoreQuery, Restored};
use moorline_model::membership::{ClusterView, Zones};
use moorline_registry::{Change, Delete, Resize};
use moorline_routing::limits::MAX_MEMBER_COUNT;

use super::Access;
use crate::backup::{RestoreError, RestoreOptions, Scope, Taking, restore};
use crate::explain::Question;
use crate::limits::MAX_ZONE_BYTES;
use crate::send::send;
use crate::{messages, readers};

#[derive(Clone)]
pub(crate) struct Operation {
    access: Access,
    caller: Caller,
    entry: AuditEntry,
}

impl Operation {
    /// Its record is written once it and whatever work it starts have ended.
    pub fn begin(access: Access, action: Action, caller: Caller) -> Self {
        let entry = AuditEntry::new(&access.broker.node, action, caller.clone());
        entry.about(access.scope.0.as_deref(), String::new());
        Self { access, caller, entry }
    }

    pub fn entry(&self) -> &AuditEntry {
        &self.entry
    }

    pub async fn peek(&self, id: &str, asked: Peek) -> Result<MessagePage<View>, Error> {
        let page = messages::peek(&self.access.broker, &*self.record(id).await?, asked).await?;
        self.entry.count(page.messages.len() as u64);
        Ok(page)
    }

    pub async fn redrive(&self, id: &str, asked: Redrive) -> Result<Redriven, Error> {
        let record = self.record(id).await?;
        refuse_stream(&record, "`moorline replay` copies its messages into a queue")?;
        messages::redrive(self.access.broker.clone(), record, asked, self.entry.clone()).await
    }

    pub async fn rewind(&self, id: &str, asked: Rewind) -> Result<Rewound, Error> {
        readers::rewind(&self.access.broker, &*self.record(id).await?, asked, &self.entry).await
    }

    pub async fn delete_reader(&self, id: &str, asked: DeleteReader) -> Result<(), Error> {
        readers::delete_reader(&self.access.broker, &*self.record(id).await?, asked, &self.entry).await
    }

    pub async fn replay(&self, id: &str, asked: ReplayRequest) -> Result<Replayed, Error> {
        messages::replay(self.access.broker.clone(), self.record(id).await?, asked, self.entry.clone()).await
    }

    /// A team sends as its own profile, with that profile's rights and limits.
    pub async fn send(&self, peer: SocketAddr, mut question: Question) -> Result<Sent, Error> {
        let broker = self.access.current()?;
        question.namespace = self.access.scope.narrowed(question.namespace.as_deref())?.0;
        let namespace = question.namespace.as_ref().unwrap_or(&broker.settings.namespace);
        self.entry.about(Some(namespace), format!("address {}", question.address));
        if let Some(own) = &self.access.profile {
            if question.profile.as_ref().is_some_and(|named| !named.is_empty() && *named != own.name) {
                return Err(Error::unauthorized(format!(
                    "this login sends only as its own ClientProfile, {:?}",
                    own.name
                )));
            }
            question.profile = Some(own.name.clone());
        }
        let sent = send(broker.clone(), peer, question).await?;
        self.entry.count(u64::from(sent.outcome == SendOutcome::Accepted));
        sent.reason.iter().for_each(|why| self.entry.edit(|record| record.end(Outcome::Failed, why)));
        Ok(sent)
    }

    pub async fn purge(&self, id: &str) -> Result<QueueView, Error> {
        let record = self.record(id).await?;
        refuse_stream(&record, "lower that, or have a named reader skip them with `moorline rewind --to next`")?;
        purge(&self.access.broker.node, &record, true, &self.entry).await?;
        self.access.queue(id).await
    }

    pub async fn delete_queue(&self, id: &str) -> Result<(), Error> {
        let (record, view) = (self.record(id).await?, self.access.queue(id).await?);
        if view.declared {
            return Err(declared());
        }
        self.entry.affects(&record);
        if !view.live.leader.is_empty() {
            self.entry.count(view.live.messages + view.live.dead_letters);
        }
        self.access.broker.node.call(Delete(record.id)).await
    }

    pub async fn delete_topic(&self, namespace: String, address: String) -> Result<(), Error> {
        let node = &self.access.current()?.node;
        let found = node.table.read().namespace(&namespace).and_then(|it| it.topics.get(&address).cloned());
        let found = found.filter(|_| self.access.scope.has(&namespace));
        let record = found.ok_or_else(|| Error::not_found("no Topic has that address"))?;
        self.entry.about(Some(&namespace), format!("topic {address}"));
        if record.resource.is_some() {
            return Err(declared());
        }
        node.call(Change(vec![TopologyCommand::DeleteTopic { namespace, address }])).await
    }

    /// Only the owner's backup has the verifiers, since passwords could be guessed from them.
    pub async fn back_up(&self, query: BackupQuery) -> Result<Taking, Error> {
        let scope = self.backup_scope(query.namespace, None)?;
        let passwords = !query.without_passwords && matches!(self.caller.actor, Actor::Admin | Actor::Anyone);
        self.entry.edit(|record| record.detail = if passwords { "with passwords" } else { "without passwords" }.into());
        let taking = Taking::begin(self.access.current()?, &scope, passwords, self.entry.clone());
        let taking = taking.await.map_err(Error::unavailable)?;
        match scope.namespace.filter(|_| taking.is_empty()) {
            Some(namespace) => Err(Error::not_found(format!("the broker has nothing in the namespace {namespace:?}"))),
            None => Ok(taking),
        }
    }

    pub async fn restore(&self, query: RestoreQuery, frame: Bytes) -> Result<Restored, RestoreError> {
        let RestoreQuery { source, stay_open, namespace, queue, dry_run, logins, .. } = query;
        let (scope, is_team) = (self.backup_scope(namespace, queue)?, self.access.profile.is_some());
        if logins && is_team {
            return Err(Error::unauthorized("restoring logins takes the admin token: apply the ClientProfiles").into());
        }
        let (caller, entry) = (self.caller.clone(), self.entry.clone());
        let options = RestoreOptions { scope, dry_run, logins, stay_open, is_team, caller, entry };
        restore(self.access.current()?, &source, frame, &options).await
    }

    pub async fn change_resources(&self, changes: Changes) -> Result<Applied, Error> {
        let applied = declare(self.as_owner()?, changes, None, self.caller.clone()).await?;
        // Each resource has a record of its own.
        self.entry.discard();
        Ok(applied)
    }

    pub async fn set_quotas(&self, quotas: &Quotas) -> Result<(), Error> {
        let node = &self.as_owner()?.node;
        self.entry
            .edit(|record| (record.object, record.detail) = ("quotas".into(), serde_json::json!(quotas).to_string()));
        if quotas.min_member_counts().any(|count| !(1..=MAX_MEMBER_COUNT).contains(&count)) {
            return Err(Error::invalid(format!("minMemberCount must be from 1 to {MAX_MEMBER_COUNT}")));
        }
        check_version(node.cluster.version(), quotas.setting_of_second_version())?;
        node.call(Change(vec![TopologyCommand::SetQuotas(quotas.clone())])).await
    }

    pub async fn resize(&self, size: u32) -> Result<ClusterView, Error> {
        self.entry.edit(|record| (record.object, record.detail) = ("cluster".into(), format!("to {size} pods")));
        self.as_owner()?.node.call(Resize(size)).await?.map_err(Error::conflict)?;
        Ok(self.access.cluster())
    }

    pub async fn set_zones(&self, zones: Zones) -> Result<ClusterView, Error> {
        let node = &self.as_owner()?.node;
        self.entry
            .edit(|record| (record.object, record.detail) = ("zones".into(), serde_json::json!(zones).to_string()));
        if let Some((node, _)) = zones.iter().find(|(_, zone)| zone.is_empty() || zone.len() > MAX_ZONE_BYTES) {
            return Err(Error::invalid(format!("the zone of node {node} must have 1 to {MAX_ZONE_BYTES} bytes")));
        }
        check_version(node.cluster.version(), Some("setting zones"))?;
        node.call(Change(vec![TopologyCommand::Place(PlacementCommand::SetZones(zones))])).await?;
        Ok(self.access.cluster())
    }

    async fn record(&self, id: &str) -> Result<Arc<QueueRecord>, Error> {
        self.access.record(id).await.inspect(|record| self.entry.about_queue(record))
    }

    fn backup_scope(&self, namespace: Option<String>, queue: Option<String>) -> Result<Scope, Error> {
        let namespace = self.access.scope.narrowed(namespace.as_deref())?.0;
        let whole = if namespace.is_some() { "namespace" } else { "broker" };
        self.entry.about(namespace.as_deref(), queue.as_ref().map_or(whole.to_owned(), |name| format!("queue {name}")));
        Ok(Scope { namespace, queue })
    }

    /// The broker, for what concerns more than one namespace.
    fn as_owner(&self) -> Result<&Broker, Error> {
        match self.access.profile {
            Some(_) => Err(Error::unauthorized("this takes the admin token")),
            None => Ok(&self.access.broker),
        }
    }
}

fn refuse_stream(record: &QueueRecord, alternative: &str) -> Result<(), Error> {
    let name = record.key.name.to_string();
    match record.is_stream() {
        true => Err(Error::conflict(format!(
            "{name:?} is a stream, and messages leave it only by its retention: {alternative}"
        ))),
        false => Ok(()),
    }
}

fn declared() -> Error {
    Error::conflict("a resource declares it; remove the resource instead")
}
