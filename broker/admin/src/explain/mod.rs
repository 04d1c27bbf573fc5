//! Says which queues a message would reach. The route that a publisher's would take decides that, and this adds the reasons.

mod reasons;
pub(crate) mod sample;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use moorline_amqp::Envelope;
use moorline_core::{Broker, is_temporary_topic, kind_of};
use moorline_metadata::{
    Hop, Identity, Place, Profile, QueueRecord, Resources, Route, RoutingTable, can_create, concerns_publisher,
    copied_to, extra_keys, for_publishing, missing_queue,
};
use moorline_model::admin::{Alarm, Explain, Explanation, Lack, Miss, PassedOn, Verdict};
use moorline_model::{DEAD_MESSAGE_QUEUE, Error, QueueId};
use moorline_queue::PipelineId;
use moorline_routing::rabbitmq::delay_ms;
use moorline_routing::{Address, Message, Side};
use moorline_runtime::unix_ms;

use self::reasons::{Publication, held_back, obstacle};
use crate::limits::{DIAGNOSIS_TIME, EXPLAINED_HOPS};

pub(crate) type Question = Explain<serde_json::Map<String, serde_json::Value>>;

type Reached = Vec<(Arc<QueueRecord>, String)>;

/// With `is_confined`, it leaves out the queues of other namespaces than the sender's.
pub(crate) async fn explain(broker: Arc<Broker>, question: Question, is_confined: bool) -> Result<Explanation, Error> {
    let (message, router) = (sample::encode(&question)?, broker.clone());
    let (size_bytes, turn) = (message.len() as u64, broker.filter_threads.turns.clone().acquire_owned().await);
    let routed = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        route(&router, &question, &message)
    });
    let (mut explanation, mut reached) = routed.await.map_err(|_| Error::unavailable("the broker is stopping"))??;
    if is_confined {
        reached.retain(|(record, _)| record.key.namespace == explanation.namespace);
        explanation.missed.retain(|verdict| verdict.namespace == explanation.namespace);
    }

    let records = Vec::from_iter(reached.iter().map(|(record, _)| record.clone()));
    let (depths, cluster) = (broker.node.cluster.depths(&records).await, broker.node.cluster.view());
    let over_quota = broker.over_quota(&records, size_bytes).await;
    // The sender's own quota refuses the message whole, so that no subscriber gets it.
    let mut own = records.iter().filter(|it| it.key.namespace == explanation.namespace && !it.is_retained());
    let refused_whole = own.find_map(|record| over_quota.get(&record.id));
    explanation.refusal = explanation.refusal.or(refused_whole.cloned());
    let is_general = |alarm: &&Alarm| {
        alarm.queue.is_none()
            && alarm.groups.is_empty()
            && alarm.namespace.as_ref().is_none_or(|it| *it == explanation.namespace)
    };
    explanation.alarms = cluster.alarms.iter().filter(is_general).cloned().collect();
    for (record, why) in reached {
        let (depth, alarms) =
            (depths.get(&record.id), cluster.alarms_of(&record.key.namespace, record.id, record.group));
        let quota = refused_whole
            .or(over_quota.get(&record.id))
            .map(|why| (Miss::Quota, format!("it is routed there, but {why}")));
        let found = quota
            .or_else(|| obstacle(&record, depth.copied().unwrap_or_default(), size_bytes))
            .or_else(|| held_back(&record, depth.is_some(), &alarms));
        for alarm in alarms {
            if !explanation.alarms.contains(&alarm) {
                explanation.alarms.push(alarm);
            }
        }
        match found {
            Some((miss, why)) => {
                if explanation.topic.is_none()
                    || concerns_publisher(&broker.node.table.read(), &explanation.namespace, record.id)
                {
                    explanation
                        .refusal
                        .get_or_insert_with(|| format!("{:?} would not take it: {why}", record.key.name.to_string()));
                }
                explanation.missed.push(verdict(&record, Some(miss), why));
            }
            None => explanation.reached.push(verdict(&record, None, why)),
        }
    }
    for verdicts in [&mut explanation.reached, &mut explanation.missed] {
        verdicts.sort_by(|a, b| (a.reason, &a.namespace, &a.name, a.id).cmp(&(b.reason, &b.namespace, &b.name, b.id)));
    }
    Ok(explanation)
}

/// Everything but whether the queues that are reached have room.
fn route(broker: &Broker, question: &Question, bytes: &[u8]) -> Result<(Explanation, Reached), Error> {
    let namespace = question.namespace.as_ref().unwrap_or(&broker.settings.namespace);
    let address = address_of(broker, question)?;
    let copied_by = Envelope::read(bytes).extra_keys.filter(|_| address.is_rabbitmqs());
    let extra_keys = copied_by.map(extra_keys).transpose()?.unwrap_or_default();
    let message = Message::new(bytes, address.key.as_deref()).with_clock(unix_ms);
    let (mut explanation, mut reached) =
        (Explanation { namespace: namespace.clone(), ..Default::default() }, Vec::new());

    let table = broker.node.table.read();
    let profile = profile_of(&table, namespace, question)?;
    let destination = match profile.limits.max_message_bytes.filter(|&most| bytes.len() as u64 > most) {
        Some(most) => {
            Err(Error::over_limit(format!("the message is too large: the profile's limits.maxMessageBytes is {most}")))
        }
        None => for_publishing(&table, &sender(broker, &profile), &profile, &address),
    };
    let would_create = creates_on_publish(broker, &table, &profile, &address) || address.name == DEAD_MESSAGE_QUEUE;
    let (mut route, mut addressed) = (None, Vec::new());
    match destination.map(|found| found.place) {
        Err(error) => explanation.refusal = Some(error.description),
        Ok(Place::MissingQueue) if would_create => {
            let queues = table.namespace(namespace).map_or(0, |contents| contents.counted_queues());
            let reached = table.quotas().of(namespace).max_queues.filter(|&most| queues >= most);
            explanation.refusal = reached.filter(|_| address.name != DEAD_MESSAGE_QUEUE).map(|most| {
                format!("no queue has that address, and the broker's quota maxQueues allows no more than {most}")
            });
            explanation.creates_queue = explanation.refusal.is_none();
        }
        Ok(Place::MissingQueue) => {
            let missing = missing_queue(&address.name).description;
            explanation.refusal = Some(format!("{missing}. Only a client with create.onPublish would make it"));
        }
        Ok(Place::Queue(id)) => match copied_to(&table, &profile, extra_keys) {
            Ok(copies) => addressed = [vec![id], copies].concat(),
            Err(error) => explanation.refusal = Some(error.description),
        },
        Ok(Place::Topic(topic, _)) => {
            let (first, key) = (Hop::first(&table, namespace, &address.name, topic.clone()), address.key.as_deref());
            route = Some(Route::new(namespace, first, key.map(str::to_owned), extra_keys, fastrand::u64(..), unix_ms));
            explanation.topic = Some(topic);
        }
    }
    let records: Vec<_> = table.entries().map(|entry| entry.record.clone()).collect();
    drop(table);
    if explanation.refusal.is_some() || explanation.creates_queue {
        return Ok((explanation, reached));
    }

    let records = records.into_iter().filter(|record| !is_temporary_topic(record));
    let Some(mut route) = route else {
        for record in records.filter(|record| record.key.namespace == *namespace) {
            if addressed.contains(&record.id) {
                reached.push((record, "the message is addressed to it".to_owned()));
            } else {
                let why = "the message is addressed to another queue".to_owned();
                explanation.missed.push(verdict(&record, Some(Miss::OtherQueue), why));
            }
        }
        return Ok((explanation, reached));
    };
    route.run(&broker.node.table, bytes, || true);
    let (hops, routed) = (route.hops(), route.reached().collect::<HashMap<QueueId, _>>());
    let passed_on = |hop: &Hop| {
        let (from, to) = (hops[hop.from?].topic.clone(), hop.through.as_ref()?.0.to_string());
        Some(PassedOn { from, to, alternate: hop.is_alternate })
    };
    explanation.passed_on = hops.iter().filter_map(passed_on).collect();
    explanation.missing_alternates = route.missing_alternates().to_vec();
    let (withheld, deadline) = (&withheld(broker, namespace), Instant::now() + DIAGNOSIS_TIME);
    let on = |hop: &Hop| Publication { namespace, topic: hop.topic.clone(), message: &message, withheld, deadline };
    let publications: Vec<_> = hops.iter().map(on).collect();
    let delay = hops[0].delays().then(|| delay_ms(bytes)).flatten();
    let delay = delay.map(|ms| format!("; its x-delay holds it back for {ms} ms")).unwrap_or_default();
    for record in records {
        if let Some(&hop) = routed.get(&record.id) {
            reached.push((record.clone(), publications[hop].why_reached(&record) + &delay));
        } else {
            let misses = publications.iter().take(EXPLAINED_HOPS).filter_map(|it| it.why_missed(&record));
            let nearest = misses.min_by_key(|(miss, _)| *miss);
            explanation.missed.extend(nearest.map(|(miss, why)| verdict(&record, Some(miss), why)));
        }
    }
    Ok((explanation, reached))
}

pub(crate) fn address_of<'q>(broker: &Broker, question: &'q Question) -> Result<Address<'q>, Error> {
    let address = Address::parse(&question.address, Side::Target, None);
    let mut address = address.map_err(|error| Error::invalid(format!("bad address: {error}")))?;
    if broker.settings.rabbitmq_compat {
        address.default_to_empty_key();
    }
    Ok(address)
}

pub(crate) fn profile_of(table: &RoutingTable, namespace: &str, question: &Question) -> Result<Arc<Profile>, Error> {
    match question.profile.as_ref().filter(|name| !name.is_empty()) {
        None => Ok(Arc::new(Profile::with_every_right(namespace.to_owned()))),
        Some(name) => table
            .profile(namespace, name)
            .ok_or_else(|| Error::not_found(format!("the namespace {namespace} has no ClientProfile {name:?}"))),
    }
}

/// Whether sending to the address makes its queue, should that be missing.
pub(crate) fn creates_on_publish(broker: &Broker, table: &RoutingTable, profile: &Profile, address: &Address) -> bool {
    // Without a profile, only an open broker says who the sender would be.
    let is_known = !profile.name.is_empty() || table.open_profile().is_some();
    is_known && profile.create.on_publish && can_create(address, broker.settings.rabbitmq_compat)
}

/// The resources that would subscribe to topics of `namespace`, had they its consent.
fn withheld(broker: &Broker, namespace: &str) -> reasons::Withheld {
    let mut withheld = reasons::Withheld::new();
    let cluster = &broker.node.cluster;
    for resource in cluster.with_resources(Resources::shared).iter().filter(|it| it.namespace != namespace) {
        for lack in cluster.with_topology(|topology| topology.lacks(resource)) {
            if let Lack::Consent { namespace: owner, topic } = lack
                && owner == namespace
            {
                withheld.entry(resource.key()).or_default().push(topic);
            }
        }
    }
    withheld
}

/// A client that owns nothing.
fn sender(broker: &Broker, profile: &Profile) -> Identity {
    Identity {
        pipeline: PipelineId { incarnation: 0, number: 0 },
        node: broker.node.id(),
        peer: SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        namespace: profile.namespace.clone(),
        profile: profile.name.clone(),
        container_id: String::new(),
        has_client_id: false,
        vhost: None,
        protocol: Default::default(),
        subject: None,
        since_unix_ms: 0,
    }
}

fn verdict(record: &QueueRecord, reason: Option<Miss>, why: String) -> Verdict {
    let (namespace, name) = (record.key.namespace.clone(), record.key.name.to_string());
    Verdict { id: record.id, namespace, name, kind: kind_of(record), reason, why }
}
