//! Moves dead letters back to where they died.
//!
//! Within a group, one entry stores the copies and removes the letters. Between groups a two-phase move does the same.
//! No letter is counted as failed, and one that cannot move is untouched.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::Envelope;
use moorline_amqp::message::{LastDeath, redriven_message};
use moorline_core::{AuditEntry, Broker, no_room, shortened};
use moorline_metadata::QueueRecord;
use moorline_model::admin::{MessageState, QueueRef, Redrive, Redriven, SkipReason};
use moorline_model::{ClusterVersion, Error, QueueId};
use moorline_node::Shortage;
use moorline_node::limits::LEADER_POLL;
use moorline_queue::{Batch, DeliveryOptions, Purpose, QueueSection, Refusal, Refused, RoomNeed, RoomUse, Route, Seq};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::death_filter::DeathFilter;
use super::origin::Origins;
use super::{Selector, Stored, list_messages, read_messages};
use crate::limits::STORAGE_TIMEOUT;
use crate::names::some_of;

struct Run<'a> {
    broker: &'a Arc<Broker>,
    source: &'a QueueRecord,
    asked: &'a Redrive,
    entry: &'a AuditEntry,
    to: Option<Arc<QueueRecord>>,
    selector: Selector,
    deaths: DeathFilter<'a>,
    origins: Origins<'a>,
    /// Targets that have refused. They are sent nothing more, since a refused batch takes room in the log too.
    closed: HashMap<QueueId, SkipReason>,
    report: Redriven,
}

struct Letter {
    position: Seq,
    bytes: Bytes,
    delivery_options: DeliveryOptions,
}

/// If this is dropped, the page that is under way is finished and no other is begun.
pub(crate) async fn redrive(
    broker: Arc<Broker>,
    source: Arc<QueueRecord>,
    asked: Redrive,
    entry: AuditEntry,
) -> Result<Redriven, Error> {
    let (answer, answered) = oneshot::channel();
    tokio::spawn(async move {
        let outcome = match Run::new(&broker, &source, &asked, &entry) {
            Ok(run) => run.run(|| answer.is_closed()).await,
            Err(error) => Err(error),
        };
        entry.end(&outcome);
        let _ = answer.send(outcome);
    });
    answered.await.unwrap_or_else(|_| Err(Error::unavailable("the broker is stopping")))
}

impl<'a> Run<'a> {
    fn new(
        broker: &'a Arc<Broker>,
        source: &'a QueueRecord,
        asked: &'a Redrive,
        entry: &'a AuditEntry,
    ) -> Result<Self, Error> {
        let deaths = DeathFilter::new(asked.from.as_deref(), asked.reason.as_deref())?;
        let (selector, namespace) = (Selector::compile(broker, asked.selector.as_deref())?, &source.key.namespace);
        let find = |to: &QueueRef| {
            let table = broker.node.table.read();
            let (node, name) = match to {
                QueueRef::Id(id) => {
                    (table.entry(*id).filter(|entry| entry.record.key.namespace == *namespace), format!("id {id}"))
                }
                QueueRef::Address(address) => (table.queue(namespace, address), format!("address {address:?}")),
            };
            let missing =
                || Error::not_found(format!("no queue that serves in the namespace {namespace} has the {name}"));
            node.map(|entry| entry.record.clone()).filter(|record| !record.is_retained()).ok_or_else(missing)
        };
        let to = asked.to.as_ref().map(find).transpose()?;
        if to.as_ref().is_some_and(|to| to.id == source.id) {
            return Err(Error::invalid("the target is the queue that the messages are in"));
        }
        let (origins, (closed, report)) = (Origins::new(namespace), Default::default());

        entry.count(0);
        entry.edit(|record| record.detail.extend(asked.dry_run.then_some("a dry run")));
        Ok(Self { broker, source, asked, entry, to, selector, deaths, origins, closed, report })
    }

    async fn run(mut self, is_abandoned: impl Fn() -> bool) -> Result<Redriven, Error> {
        let Redrive { limit, step, after, end, .. } = *self.asked;
        let mut next = Some(after.map_or(0, |position| position.saturating_add(1)));
        self.report.end = end.unwrap_or(Seq::MAX);
        while let Some(from) = next {
            next = self.move_page(from).await.map_err(|mut error| {
                if self.report.moved > 0 {
                    error.description += &format!(" ({} messages had been moved by then)", self.report.moved);
                }
                error
            })?;
            next.take_if(|_| limit.is_some_and(|limit| self.report.moved >= limit) || is_abandoned());
            if step.is_some_and(|step| self.report.examined >= step) {
                self.report.next = next.take().map(|position| position.saturating_sub(1));
            }
        }
        Ok(self.report)
    }

    /// Returns where to go on.
    async fn move_page(&mut self, from: Seq) -> Result<Option<Seq>, Error> {
        let broker = self.broker;
        let page = read_messages(broker, self.source, from..self.report.end).await?;
        self.report.end = self.report.end.min(page.end);
        let mut room = self.asked.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.report.moved));
        let (mut next, mut by_target) = (page.next, BTreeMap::new());
        for stored in page.messages {
            if room == 0 {
                next = Some(stored.position);
                break;
            }
            self.report.examined += 1;
            if self.selector.matches(&stored.bytes).await
                && let Some((target, letter)) = self.address(&stored)
            {
                by_target.entry(target.id).or_insert_with(|| (target, Vec::new())).1.push(letter);
                room -= 1;
            }
        }
        for (target, letters) in by_target.into_values() {
            self.deliver(&target, letters).await?;
        }
        Ok(next)
    }

    /// `None` if the message is not wanted, or is noted as skipped.
    fn address(&mut self, stored: &Stored) -> Option<(Arc<QueueRecord>, Letter)> {
        let death = LastDeath::of(&stored.bytes);
        if !self.deaths.matches(death) {
            return None;
        }
        let found = match (&self.to, &death) {
            _ if stored.state == MessageState::Unacknowledged && !stored.moving => Err(SkipReason::Unacknowledged),
            (Some(to), _) => Ok(to.clone()),
            (None, Some(death)) => self.origins.find(&self.broker.node.table.read(), death),
            (None, None) => Err(SkipReason::NotADeadLetter),
        };
        let name = self.to.is_none().then_some(death).flatten().map(|death| shortened(death.queue));
        let target = found.inspect_err(|&reason| self.report.note_skipped(reason, name, 1)).ok()?;

        let envelope = Envelope::read(&stored.bytes);
        let delivery_options = DeliveryOptions { priority: envelope.header.priority, ..DeliveryOptions::default() };
        let (bytes, delivery_options) = match death {
            // Its own expiry may be what it died of.
            Some(_) => (redriven_message(&stored.bytes).into(), delivery_options),
            None => {
                let by_ttl = envelope.ttl_ms().map(|ttl_ms| stored.arrived_unix_ms.saturating_add(ttl_ms));
                let own = by_ttl.into_iter().chain(envelope.expiry_unix_ms).min();
                let expires_unix_ms = own.filter(|_| stored.expires_unix_ms.is_some());
                (
                    stored.bytes.clone(),
                    DeliveryOptions { expires_unix_ms, due_unix_ms: stored.due_unix_ms, ..delivery_options },
                )
            }
        };
        let obstacle = match target.settings() {
            _ if target.id == self.source.id => Some(SkipReason::TargetIsSource),
            _ if target.is_retained() => Some(SkipReason::TargetMissing),
            settings if settings.paused.ingress => Some(SkipReason::TargetPaused),
            settings if settings.limits.max_message_bytes.is_some_and(|most| bytes.len() as u64 > most) => {
                Some(SkipReason::TooLarge)
            }
            _ => self.closed.get(&target.id).copied(),
        };
        match obstacle {
            Some(reason) => self.report.note_skipped(reason, Some(&target.key.name.to_string()), 1),
            None => return Some((target, Letter { position: stored.position, bytes, delivery_options })),
        }
        None
    }

    async fn deliver(&mut self, target: &QueueRecord, letters: Vec<Letter>) -> Result<(), Error> {
        let name = target.key.name.to_string();
        // A move would keep the letters reserved until the target is back.
        if !self.broker.node.finds_leader(target.group).await {
            self.closed.insert(target.id, SkipReason::TargetUnavailable);
            self.report.note_skipped(SkipReason::TargetUnavailable, Some(&name), letters.len() as u64);
            return Ok(());
        }
        if self.asked.dry_run {
            self.report.note_moved(target.id, &name, letters.len() as u64);
            return Ok(());
        }
        // The last is the next.
        let mut tries = vec![letters];
        while let Some(mut letters) = tries.pop() {
            let Some(Refused { positions, reason, .. }) = self.send(target, &letters).await? else {
                self.report.note_moved(target.id, &name, letters.len() as u64);
                self.audit_move(letters.len() as u64);
                continue;
            };
            let reason = match reason {
                // Someone else has taken some of them. Only a restore can repeat.
                Refusal::NotHeld | Refusal::Repeat => {
                    let held = self.sift(letters, &mut tries).await?;
                    if held > 0 {
                        self.report.note_skipped(SkipReason::Unacknowledged, None, held);
                    }
                    continue;
                }
                Refusal::MoveOutOfTurn(_) | Refusal::MoveAborted | Refusal::Grows | Refusal::Malformed => {
                    return Err(unfinished());
                }
                Refusal::NoRoom => return Err(no_room(Shortage::Disk)),
                Refusal::NoSuchQueue => SkipReason::TargetMissing,
                Refusal::Paused => SkipReason::TargetPaused,
                Refusal::MaxMessageBytes(_) | Refusal::KeyTooLong => SkipReason::TooLarge,
                Refusal::MaxMessages(_) | Refusal::MaxBytes(_) => SkipReason::TargetFull,
            };
            let rest = letters.split_off(positions.start as usize);
            self.closed.insert(target.id, reason);
            self.report.note_skipped(reason, Some(&name), rest.len() as u64);
            tries.extend(Some(letters).filter(|fitting| !fitting.is_empty()));
        }
        Ok(())
    }

    fn audit_move(&self, moved: u64) {
        let targets = some_of(self.report.targets.iter().map(|target| &target.name));
        self.entry.edit(|record| record.detail = format!("to {targets}"));
        self.entry.affects(self.source);
        self.entry.count(moved);
    }

    /// Adds to `tries` those of some refused letters that are still free, and counts those that consumers hold.
    ///
    /// It asks the leader, since finding them by trial would cost a sync for each. Every new try is smaller than the
    /// refused one, so a consumer that keeps taking and releasing cannot make this go on for ever.
    async fn sift(&mut self, mut letters: Vec<Letter>, tries: &mut Vec<Vec<Letter>>) -> Result<u64, Error> {
        let count = letters.len();
        let among = letters[0].position..letters[count - 1].position + 1;
        let (mut waited, deadline) = (false, Instant::now() + STORAGE_TIMEOUT);
        let is_ours = |position: Seq| letters.binary_search_by_key(&position, |letter| letter.position).is_ok();
        // What another redrive has reserved is soon either gone or free.
        let listing = loop {
            let listing =
                list_messages(self.broker, self.source, QueueSection::Messages, among.clone(), u64::MAX).await?;
            if !listing.messages.iter().any(|it| it.moving && is_ours(it.delivery.messages.start)) {
                break listing;
            } else if Instant::now() >= deadline {
                return Err(unfinished());
            }
            waited = true;
            sleep(LEADER_POLL).await;
        };
        let is_held: HashMap<_, _> = listing.messages.iter().map(|it| (it.delivery.messages.start, it.held)).collect();
        let held = letters.iter().filter(|letter| is_held.get(&letter.position) == Some(&true)).count();
        let is_unlisted = |position: Seq| listing.next.is_some_and(|next| position >= next);
        letters.retain(|letter| is_held.get(&letter.position) == Some(&false) || is_unlisted(letter.position));
        match letters.len() {
            0 => {}
            left if left < count || waited => tries.push(letters),
            // Whoever held it has let it go again.
            1 => return Ok(1),
            _ => {
                let second = letters.split_off(count / 2);
                tries.extend([second, letters]);
            }
        }
        Ok(held as u64)
    }

    /// Moves all the letters, or none.
    async fn send(&mut self, target: &QueueRecord, letters: &[Letter]) -> Result<Option<Refused>, Error> {
        let (broker, source) = (self.broker, self.source);
        let route = Route::new(target.id, 0..letters.len() as u32);
        let mut copies = Batch::new(0, letters.iter().map(|letter| &letter.bytes).collect(), vec![route]);
        let unusual = (0..).zip(letters).filter(|(_, letter)| letter.delivery_options != DeliveryOptions::default());
        copies.delivery_options = unusual.map(|(place, letter)| (place..place + 1, letter.delivery_options)).collect();
        let runs = letters.chunk_by(|a, b| a.position + 1 == b.position);
        let positions: Vec<_> = runs.map(|run| run[0].position..run[0].position + run.len() as u64).collect();
        let (groups, bytes) = ((source.group, target.group), copies.bodies.data().len() as u64);
        if let Some(shortage) = broker.node.cluster.rooms().refusal_to_move(groups, &target.key.namespace, bytes) {
            return Err(no_room(shortage));
        }
        copies.needs_room = Some(RoomNeed {
            namespace: target.key.namespace.as_str().into(),
            used_for: RoomUse::MovedFrom(source.group),
        });
        // A move within a group has this purpose. One between groups is given another, which reads the same keys.
        copies.purpose = Purpose::Move(source.id, Vec::clone(&positions));
        broker.node.read_keys(&mut copies, true);
        if target.group == source.group {
            let group = broker.node.group(source.group);
            let stored = group.store(broker.node.cluster.new_pipeline(), copies);
            return Ok(timeout(STORAGE_TIMEOUT, stored).await.map_err(|_| unfinished())?.pop());
        }
        let version = broker.node.cluster.version();
        if version < ClusterVersion::SECOND {
            let why = "a redrive between groups needs a newer cluster version than";
            return Err(Error::invalid(format!(
                "{why} {version}, or it could repeat messages: finish the upgrade first"
            )));
        }
        let moved = broker.node.cluster.move_messages((source, target), positions, copies);
        timeout(STORAGE_TIMEOUT, moved).await.map_err(|_| unfinished())
    }
}

fn unfinished() -> Error {
    Error::unavailable("a queue's leader did not answer in time. No message is lost or repeated: redrive again")
}
