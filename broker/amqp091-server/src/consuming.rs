//! Begins and ends consumers, and fetches single messages.

use std::mem;

use moorline_amqp::limits::MAX_LINKS;
use moorline_amqp091::{Code, Consume, DIRECT_REPLY_TO, Fault, Reply, Table};
use moorline_core::Session;
use moorline_metadata::{Ending, Lifetime, LifetimePolicy, Storage, find_queue, no_such_queue};
use moorline_model::{AccessType, ErrorKind, LinkId};
use moorline_queue::Consumption;
use moorline_registry::{Addressed, IfMissing, Purpose, QueueOptions, Sharing, StreamHints, Target};
use moorline_runtime::{random, random_name};

use crate::attaching::{Selection, add_link, attach};
use crate::channel::Awaited;
use crate::faults::channel_fault;
use crate::limits::LAST_DELIVERIES;
use crate::links::{Consumer, ConsumerKind, QueueFacts};
use crate::peer::{FollowUp, Peer};
use crate::publishing::queue_address;
use crate::streams::{StreamArguments, filter_fault, only_for_streams};
use crate::topology::{count_fault, not_for_streams, queue_fault, queue_named};

/// A consumer that has yet to be attached.
struct Wanted {
    queue: String,
    kind: ConsumerKind,
    no_ack: bool,
    sharing: Sharing,
    consumption: Consumption,
    of_stream: StreamArguments,
    /// The queue is made for it, and ends with it.
    is_temporary: bool,
}

pub(crate) async fn consume(session: &mut Session<Peer>, number: u16, asked: Consume) -> Result<Option<Reply>, Fault> {
    let Consume { queue, tag, no_ack, exclusive, arguments } = asked;
    let Some(channel) = session.front().open_channel(number) else { return Ok(None) };
    let is_temporary = queue == DIRECT_REPLY_TO;
    let tag = if tag.is_empty() { format!("amq.ctag-{}", random_name()) } else { tag };
    if channel.subscribed.contains_key(&tag) {
        return Err(Fault::new(Code::NotAllowed, format!("attempt to reuse consumer tag '{tag}'")));
    }
    let queue = match is_temporary {
        true if channel.replies.is_some() => return Err(Fault::precondition("reply consumer already set")),
        true if !no_ack => return Err(Fault::precondition("reply consumer cannot acknowledge")),
        true => format!("{DIRECT_REPLY_TO}.{:016x}{:016x}", random(), random()),
        false => queue_named(&queue, &channel.last_queue)?,
    };
    let wanted = Wanted {
        queue: queue.clone(),
        kind: ConsumerKind::Subscribed { tag: tag.clone(), prefetch: channel.consumer_prefetch },
        no_ack,
        sharing: if exclusive { Sharing::ExclusiveConsumer } else { Sharing::Consumer },
        consumption: read_consumption(&arguments)?,
        of_stream: StreamArguments::read(&arguments)?,
        is_temporary,
    };
    let link = add_consumer(session, number, wanted).await?;
    let peer = session.front();
    let Some(channel) = peer.open_channel(number) else { return Ok(None) };
    channel.subscribed.insert(tag.clone(), link);
    if is_temporary {
        channel.replies = Some(link);
        peer.engine().set_reply_address(number, Some(queue));
    }
    // Only after the reply, since a client drops deliveries for a tag that it does not know yet.
    peer.follow_ups.push_back(FollowUp::Demand(link));
    Ok(Some(Reply::ConsumeOk { tag }))
}

fn read_consumption(arguments: &Table) -> Result<Consumption, Fault> {
    let integer = |name, least, most| {
        let wrong = || Fault::precondition(format!("invalid arg '{name}': expected an integer from {least} to {most}"));
        let read = |field: moorline_amqp091::Field| field.as_i64().filter(|it| (least..=most).contains(it));
        arguments.get(name).map(|field| read(field).ok_or_else(wrong)).transpose()
    };
    Ok(Consumption {
        priority: integer("x-priority", i32::MIN.into(), i32::MAX.into())?.map_or(0, |priority| priority as i32),
        timeout_ms: integer("x-consumer-timeout", 1, i64::MAX)?.map(i64::unsigned_abs),
        ..Consumption::default()
    })
}

/// What the consumer has been sent stays with the channel, to be acknowledged there.
///
/// RabbitMQ has sent what was ready before it reads a cancel, and kombu counts on that. So the consumer is drained
/// first, unless it does not acknowledge: its client might drop those messages, and they would be lost. Nor
/// is a stream's, whose messages are all ready.
pub(crate) fn cancel(session: &mut Session<Peer>, number: u16, tag: String, wants_reply: bool) -> Option<Reply> {
    let channel = session.front().open_channel(number)?;
    let Some(&link) = channel.subscribed.get(&tag) else { return Some(Reply::CancelOk { tag }) };
    channel.awaited = Some(Awaited::Cancel { link, tag: wants_reply.then_some(tag) });
    match session.front().links.consumer(link).filter(|consumer| !consumer.no_ack && !consumer.queue.is_stream) {
        Some(consumer) => {
            (consumer.last_deliveries, consumer.is_recent) = (Some(LAST_DELIVERIES), true);
            session.note_demand(link);
        }
        None => session.front().end_drain(link),
    }
    None
}

/// A message, if the count has promised one, comes as a delivery to a getter with one credit.
pub(crate) async fn get(
    session: &mut Session<Peer>,
    number: u16,
    queue: &str,
    no_ack: bool,
) -> Result<Option<Reply>, Fault> {
    let requester = session.requester();
    let peer = session.front();
    let Some(channel) = peer.open_channel(number) else { return Ok(None) };
    let queue = queue_named(queue, &channel.last_queue)?;
    // The notice that its queue was deleted may still be on the way.
    let is_current = |getter: &mut Consumer| requester.broker.node.table.read().entry(getter.queue.id).is_some();
    let kept = channel.getters.get(&queue).copied().filter(|&link| peer.links.consumer(link).is_some_and(is_current));
    let link = match kept {
        Some(link) => link,
        None => {
            let (kind, sharing, (consumption, of_stream)) = (ConsumerKind::Getter, Sharing::Getter, <_>::default());
            let wanted =
                Wanted { queue: queue.clone(), kind, no_ack, sharing, consumption, of_stream, is_temporary: false };
            add_consumer(session, number, wanted).await?
        }
    };
    if mem::take(&mut session.front().has_unsynced) {
        session.sync().await;
    }
    let Some(getter) = session.front().links.consumer(link) else { return Ok(Some(Reply::GetEmpty)) };
    (getter.is_recent, getter.no_ack) = (true, no_ack);
    let count = requester.ready_messages(getter.queue.id);
    let ready = session.wait_for(count).await.map_err(channel_fault)?;
    let ready = ready.map_err(|error| count_fault(&requester, &queue, error))?;
    let peer = session.front();
    let Some(channel) = peer.open_channel(number) else { return Ok(None) };
    channel.getters.insert(queue, link);
    let Some(messages_left) = ready.checked_sub(1) else {
        peer.finish_get(number, link);
        return Ok(Some(Reply::GetEmpty));
    };
    channel.awaited = Some(Awaited::Get { link, messages_left });
    session.note_demand(link);
    Ok(None)
}

/// Stops the getters that were not used since the last call, and the cancelled consumers that were already draining
/// then, as one whose queue has no leader would for ever. It also sweeps the channels' prefetches. Returns
/// whether it has to be called again.
pub(crate) fn sweep(peer: &mut Peer) -> bool {
    let (mut has_work, mut drained) = (false, Vec::new());
    for (link, consumer) in peer.links.iter_mut().filter(|(_, consumer)| !consumer.is_stopped) {
        let is_getter = matches!(consumer.kind, ConsumerKind::Getter);
        has_work |= is_getter || consumer.last_deliveries.is_some();
        match mem::take(&mut consumer.is_recent) {
            false if is_getter => peer.follow_ups.push_back(FollowUp::StopGetter(link)),
            false if consumer.last_deliveries.is_some() => drained.push(link),
            _ => {}
        }
    }
    drained.into_iter().for_each(|link| peer.end_drain(link));
    for (&number, channel) in &mut peer.channels {
        peer.follow_ups.extend(channel.prefetch.sweep().then_some(FollowUp::DemandOfChannel(number)));
        has_work |= channel.prefetch.needs_sweep();
    }
    has_work
}

async fn add_consumer(session: &mut Session<Peer>, number: u16, wanted: Wanted) -> Result<LinkId, Fault> {
    // A coordinator of the first version would pass over what is asked of a stream.
    if let Some(argument) =
        wanted.of_stream.given.filter(|_| session.requester().broker.node.cluster.version().is_first())
    {
        return Err(only_for_streams(argument));
    }
    let Wanted { queue: name, kind, no_ack, sharing, consumption, of_stream, is_temporary } = wanted;
    let filter = session.compile(&of_stream.filter).await.map_err(filter_fault)?;
    let link_name = if let ConsumerKind::Subscribed { tag, .. } = &kind { tag } else { "basic.get" }.to_owned();
    let (requester, peer) = (session.requester(), session.front());
    let is_stream = || {
        let found = find_queue(&requester.broker.node.table.read(), &requester.profile, &name);
        found.is_ok_and(|record| record.is_some_and(|record| record.is_stream()))
    };
    if consumption.priority != 0 && is_stream() {
        return Err(Fault::precondition("invalid arg 'x-priority': it is for queues, and this is a stream"));
    }
    if peer.links.consumers() >= MAX_LINKS {
        return Err(Fault::precondition(format!("the connection has the limit of {MAX_LINKS} consumers")));
    }
    if !peer.engine().take_for_link(Consumer::weight_bytes(&name, &link_name)) {
        return Err(Fault::precondition(NO_MEMORY));
    }
    let policy = Some(LifetimePolicy { ending: Ending::OnClose, timeout_seconds: 0 });
    let lifetime = Lifetime { storage: Storage::Memory, policy, ..Lifetime::default() };
    let target = Target::Address(Box::new(Addressed {
        address: queue_address(&name)?,
        if_missing: if is_temporary { IfMissing::CreateTemporary } else { IfMissing::Refuse(no_such_queue(&name)) },
        creates_topic: false,
        options: Ok(QueueOptions { lifetime, ..QueueOptions::default() }),
        browses: false,
        subscription: of_stream.subscription(),
        sharing,
        streams: StreamHints { needs_stream: of_stream.given.is_some(), ..StreamHints::default() },
    }));
    let link = peer.links.add(number);
    let attached = attach(session, link, link_name, Some(name.clone()), target, of_stream.filter.clone()).await;
    let attached = attached.map_err(|error| {
        session.front().links.remove(link);
        match (error.kind, of_stream.given) {
            (ErrorKind::Conflict, Some(argument)) => only_for_streams(argument),
            (ErrorKind::NotImplemented, _) => not_for_streams(&requester, "basic.get", &name),
            _ => queue_fault(&requester, &name, error),
        }
    })?;
    let id = if let Purpose::Consume { queue, .. } = attached.purpose { queue } else { <_>::default() };
    let record = requester.broker.node.table.read().record(id);
    let is_stream = attached.found.is_stream;
    let is_quorum = !is_stream && record.as_ref().is_some_and(|record| record.is_quorum());
    let has_single_consumer = record.is_some_and(|record| record.settings().access_type == AccessType::Exclusive);
    add_link(
        session,
        link,
        attached,
        Selection { consumption, start: of_stream.start, spec: of_stream.filter, filter },
    )
    .await;
    let (peer, queue) = (session.front(), QueueFacts { name, id, is_quorum, is_stream, has_single_consumer });
    peer.links.make_consumer(
        link,
        Consumer {
            kind,
            queue,
            no_ack,
            unacknowledged: 0,
            window: Default::default(),
            last_deliveries: None,
            is_recent: true,
            is_stopped: false,
        },
    );
    peer.channels.entry(number).and_modify(|channel| _ = channel.links.insert(link));
    Ok(link)
}

pub(crate) const NO_MEMORY: &str =
    "this namespace has as many connections and links as the broker's memory limit allows";
