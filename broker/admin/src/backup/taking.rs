//! Writes a backup, a frame at a time as its reader asks for them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use moorline_core::{AuditEntry, Broker};
use moorline_metadata::{Declaration, Holder, QueueKey, QueueName, QueueRecord};
use moorline_model::admin::Quotas;
use moorline_model::audit::Outcome;
use moorline_model::backup::{Contents, FrameKind, MAX_PAYLOAD_BYTES, Writer};
use moorline_model::{BodiesBuilder, Kind, QueueId, Resource, Spec, is_memory};
use moorline_node::limits::READ_SNAPSHOT_IDLE;
use moorline_node::{Page, ReadSnapshot};
use moorline_queue::Cursor;
use moorline_registry::encode;
use moorline_runtime::unix_ms;
use tokio::time::Instant;

use super::{Piece, Saved, SavedBatch, Scope, name_of};
use crate::limits::BACKUP_FRAME_ITEMS;

pub(crate) struct Taking {
    writer: Writer,
    contents: Option<Contents>,
    /// In the order in which they can be restored.
    topology: VecDeque<Saved>,
    profiles: Option<Vec<Saved>>,
    queues: HashMap<QueueId, Arc<QueueRecord>>,
    /// The first is being read.
    snapshots: VecDeque<ReadSnapshot>,
    cursor: Cursor,
    kept_at: Instant,
    ended: bool,
    entry: AuditEntry,
}

impl Taking {
    pub async fn begin(broker: &Broker, scope: &Scope, passwords: bool, entry: AuditEntry) -> Result<Self, String> {
        let groups: BTreeMap<_, _> = lasting_queues(broker, scope).into_iter().map(|it| (it.group, it)).collect();
        let snapshot = async |record: Arc<QueueRecord>| {
            let snapshot = broker.node.group(record.group).read_snapshot(|| broker.node.cluster.new_pipeline()).await;
            snapshot
                .map(|snapshot| (record.group, snapshot))
                .map_err(|why| format!("the group that holds {} cannot be read: {why}", name_of(&record.key)))
        };
        let (taken_unix_ms, snapshots) =
            (unix_ms(), try_join_all(groups.into_values().map(snapshot).collect::<Vec<_>>()).await?);
        let leaderless: Vec<_> =
            snapshots.iter().filter(|(_, snapshot)| snapshot.is_none()).map(|&(group, _)| group).collect();
        let mut snapshots: Vec<_> = snapshots.into_iter().filter_map(|(_, snapshot)| snapshot).collect();

        // After the cuts, so that it has every queue that they have messages for.
        let records = lasting_queues(broker, scope);
        let mut resources: Vec<_> = broker.node.cluster.with_resources(|in_force| {
            in_force.values().filter(|resource| scope.covers(&resource.namespace)).cloned().collect()
        });
        resources.sort_by_key(|resource| resource.spec.kind() != Kind::Topic);
        let queues: HashMap<_, _> = records.iter().map(|record| (record.id, record.clone())).collect();
        let mut contents = Contents {
            source: format!("{:016x}", broker.node.cluster.lineage()),
            taken_unix_ms,
            resources: resources.len() as u64,
            queues: records.len() as u64,
            passwords,
            namespace: scope.namespace.clone(),
            lacks: records.iter().filter(|it| leaderless.contains(&it.group)).map(|it| name_of(&it.key)).collect(),
            ..Contents::default()
        };
        if !leaderless.is_empty() {
            tracing::warn!(?leaderless, queues = contents.lacks.len(), "a backup lacks the groups that have no leader");
        }
        snapshots.iter_mut().for_each(|snapshot| snapshot.depths.retain(|(id, _)| queues.contains_key(id)));
        for (_, depth) in snapshots.iter().flat_map(|snapshot| &snapshot.depths) {
            contents.messages += depth.messages;
            contents.dead_letters += depth.dead_letters;
            contents.bytes += depth.bytes + depth.dead_letter_bytes;
        }

        let (profiles, others): (Vec<_>, Vec<_>) =
            resources.into_iter().partition(|it| it.spec.kind() == Kind::ClientProfile);
        let saved = |mut resource: Resource| {
            resource.spec.forget_previous_password();
            if let Spec::ClientProfile(profile) = &mut resource.spec {
                profile.password.take_if(|_| !passwords);
            }
            Saved::Resource(Box::new(resource))
        };
        let mut topology: VecDeque<_> = others.into_iter().map(saved).collect();
        let table = broker.node.table.read();
        for (namespace, contents) in table.namespaces() {
            let made = contents.topics.iter().filter(|(_, record)| record.resource.is_none());
            topology.extend(made.map(|(address, record)| Saved::Topic {
                namespace: namespace.clone(),
                address: address.clone(),
                record: Box::new(moorline_metadata::TopicRecord::clone(record)),
            }));
        }
        topology.extend(records.into_iter().map(Saved::Queue));
        topology.extend(Some(table.quotas().clone()).filter(|quotas| *quotas != Quotas::default()).map(Saved::Quotas));
        topology.retain(|item| scope.has(item));
        entry.count(contents.messages + contents.dead_letters);
        Ok(Self {
            writer: Writer::default(),
            contents: Some(contents),
            topology,
            profiles: (!profiles.is_empty()).then(|| profiles.into_iter().map(saved).collect()),
            queues,
            snapshots: snapshots.into_iter().filter(|snapshot| !snapshot.depths.is_empty()).collect(),
            cursor: Cursor::default(),
            kept_at: Instant::now(),
            ended: false,
            entry,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.topology.is_empty() && self.profiles.is_none()
    }

    /// The file's next bytes. An error is the last of them, and says why they are.
    pub async fn next(&mut self) -> Option<Result<Bytes, Bytes>> {
        if self.ended {
            // The reader has asked for more, so it has been given the last frame.
            self.entry.edit(|record| {
                if record.outcome == Outcome::Unknown {
                    record.outcome = Outcome::Done
                }
            });
            return None;
        }
        let too_long = || format!("a part of the topology takes more than {MAX_PAYLOAD_BYTES} bytes");
        let payload = self.next_payload().await;
        let frame = payload.and_then(|(kind, payload)| self.writer.frame(kind, &payload).ok_or_else(too_long));
        Some(frame.map_err(|why| {
            tracing::warn!(?why, "a backup failed");
            self.entry.edit(|record| record.end(Outcome::Failed, &why));
            self.ended = true;
            self.writer.frame(FrameKind::Failure, why.as_bytes()).unwrap_or_default()
        }))
    }

    async fn next_payload(&mut self) -> Result<(FrameKind, Bytes), String> {
        if self.kept_at.elapsed() > READ_SNAPSHOT_IDLE / 8 {
            self.kept_at = Instant::now();
            try_join_all(self.snapshots.iter().map(ReadSnapshot::keep).collect::<Vec<_>>()).await?;
        }
        if let Some(contents) = self.contents.take() {
            return Ok((FrameKind::Contents, serde_json::to_vec(&contents).map_err(|error| error.to_string())?.into()));
        }
        if !self.topology.is_empty() {
            let items = self.topology.drain(..self.topology.len().min(BACKUP_FRAME_ITEMS)).collect();
            return Ok((FrameKind::Topology, encode(&Piece::Topology(items))));
        }
        if let Some(profiles) = self.profiles.take() {
            return Ok((FrameKind::Profiles, encode(&Piece::Topology(profiles))));
        }
        let Some(snapshot) = self.snapshots.front() else {
            self.ended = true;
            return Ok((FrameKind::End, Bytes::new()));
        };
        // The group's other queues may be outside the backup.
        let wanted: Vec<_> = snapshot.depths.iter().map(|&(id, _)| id).collect();
        let page = snapshot.read(self.cursor.within(&wanted).unwrap_or(self.cursor)).await?;
        let next = page.next.and_then(|next| next.within(&wanted));
        self.cursor = next.unwrap_or_default();
        if next.is_none() {
            self.snapshots.pop_front();
        }
        Ok((FrameKind::Messages, encode(&self.piece_of(page))))
    }

    /// Leaves out the queues that are not in the backup.
    fn piece_of(&self, Page { message_ranges, bodies, saved_stream, .. }: Page) -> Piece {
        let (mut restore_batches, mut kept, mut messages) =
            (Vec::<SavedBatch>::new(), BodiesBuilder::default(), bodies.iter());
        kept.reserve(bodies.data().len());
        for (id, section, message_range) in message_ranges {
            let own = messages.by_ref().take(message_range.numbers.clone().count());
            let Some(record) = self.queues.get(&id) else {
                own.for_each(drop);
                continue;
            };
            own.for_each(|body| _ = kept.push(body));
            match restore_batches
                .last_mut()
                .filter(|restore_batch| (restore_batch.id, restore_batch.section) == (id, section))
            {
                Some(restore_batch) => restore_batch.message_ranges.push(message_range),
                None => restore_batches.push(SavedBatch {
                    section,
                    message_ranges: vec![message_range],
                    ..empty_batch(record)
                }),
            }
        }
        if let Some((record, saved)) = saved_stream.and_then(|(id, saved)| Some((self.queues.get(&id)?, saved))) {
            restore_batches.push(SavedBatch { saved_stream: Some(saved), ..empty_batch(record) });
        }
        Piece::Messages { restore_batches, bodies: kept.finish() }
    }
}

fn empty_batch(record: &QueueRecord) -> SavedBatch {
    let (section, message_ranges, saved_stream) = Default::default();
    SavedBatch {
        key: record.key.clone(),
        id: record.id,
        section,
        message_ranges,
        is_stream: record.is_stream(),
        saved_stream,
    }
}

/// Those that would outlive a restart, oldest first.
fn lasting_queues(broker: &Broker, scope: &Scope) -> Vec<Arc<QueueRecord>> {
    let lasts = |record: &Arc<QueueRecord>| {
        let is_owned = record.managed().is_some_and(|managed| managed.owner.is_some());
        scope.has_queue(&record.key)
            && !(is_memory(record.group) || is_owned || record.creation().is_some_and(|made| made.transient))
    };
    let mut records: Vec<_> =
        broker.node.table.read().entries().map(|entry| entry.record.clone()).filter(lasts).collect();
    records.sort_unstable_by_key(|record| record.id);
    records.into_iter().map(as_saved).collect()
}

/// An ended queue is saved as a retained one, or the broker that it is restored to would delete it for being empty
/// before its dead letters came. Its name takes an id that no queue there has.
fn as_saved(record: Arc<QueueRecord>) -> Arc<QueueRecord> {
    let (QueueName::Ended { id, was }, Some(_)) = (&record.key.name, record.creation()) else { return record };
    let name = QueueName::Ended { id: QueueId(!id.0), was: was.clone() };
    let holder =
        Holder::Declared(Declaration { policy: record.policy().into(), retained: true, ..Declaration::default() });
    Arc::new(QueueRecord { key: QueueKey { name, ..record.key.clone() }, holder, ..QueueRecord::clone(&record) })
}
