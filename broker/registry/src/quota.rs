//! Holds clients to their profile's limits and to their namespace's quota, over all pods.

use std::cmp::Reverse;

use moorline_metadata::{Identity, Namespace, QueueKey, QueueRecord};
use moorline_model::admin::Alarm;
use moorline_model::{Error, ProfileLimits, fits_share};

use crate::effect::Effect;
use crate::holdings::Sharing;
use crate::limits::MAX_CLIENT_TOPICS;
use crate::locks::Creating;
use crate::state::State;

pub(crate) fn check_room_for_connection(state: &mut State, client: &Identity) -> Result<(), Error> {
    check_connections(state, client, 1)
}

pub(crate) fn check_room_for_link(state: &State, client: &Identity) -> Result<(), Error> {
    check_links(state, client, 1)
}

/// How the refusal ends when an exclusive consumer meets another. The words are RabbitMQ's, which clients match.
pub const IN_EXCLUSIVE_USE: &str = "in exclusive use";
/// Ends the refusal of an exclusive queue that will soon be free, unless its pod comes back.
pub const OWNER_IS_MISSING: &str = "The pod of that connection is missing, so try again in a few seconds";

pub(crate) fn check_exclusive_use(state: &State, record: &QueueRecord, sharing: Sharing) -> Result<(), Error> {
    let Some(usage) = state.ledger.usage.get(&record.id).filter(|usage| usage.consumers > 0) else { return Ok(()) };
    if usage.has_exclusive_consumer || sharing == Sharing::ExclusiveConsumer {
        return Err(Error::locked(format!("the queue {:?} is {IN_EXCLUSIVE_USE}", record.key.name.to_string())));
    }
    Ok(())
}

pub(crate) fn check_room_for_consumer(state: &State, record: &QueueRecord) -> Result<(), Error> {
    match record.settings().limits.max_consumers {
        Some(most) if state.ledger.consumers(record.id) >= most => {
            Err(Error::over_limit(format!("there are as many consumers as limits.maxConsumers allows, {most}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_room_for_definitions(state: &mut State, namespace: &str) -> Result<(), Error> {
    let own = state.table.namespace(namespace).map_or(0, Namespace::client_definition_bytes);
    let (total, budget) = (state.table.client_definition_bytes(), state.definition_bytes);
    if total < budget && fits_share(own as u64, total as u64, budget as u64) {
        return Ok(());
    }
    let why = format!(
        "the queues, subscriptions and bindings that clients created in the namespace {namespace} take {} KiB, which is its \
         share of the broker's limit of {} MiB; delete some",
        own >> 10,
        budget >> 20
    );
    state.pods.effects.push(Effect::Alarm(Alarm::quota_reached(namespace, None, &why)));
    Err(Error::over_limit(why))
}

/// Queues that other tasks are creating count. One that would replace a queue of the same key takes no more room.
pub(crate) fn check_room_for_queue(state: &mut State, client: &Identity, key: &QueueKey) -> Result<(), Error> {
    check_room_for_definitions(state, &key.namespace)?;
    if state.named(key).is_some() {
        return Ok(());
    }
    let namespace = state.table.namespace(&key.namespace);
    let mut made = namespace.map_or(0, |namespace| namespace.endpoints_of(&client.profile));
    let mut queues = namespace.map_or(0, |namespace| namespace.counted_queues());
    for (other, creating) in state.locks.creating_in(&key.namespace) {
        if let Creating::Queue { profile } = creating
            && other != key
            && other.name.counts_against_quota()
            && state.named(other).is_none()
        {
            (made, queues) = (made + u64::from(*profile == client.profile), queues + 1);
        }
    }
    within_profile(
        client,
        made + 1,
        limits_of(state, client).max_endpoints,
        "maxEndpoints",
        "queues and subscriptions of its own",
    )?;
    let quota = state.table.quotas().of(&key.namespace).max_queues;
    within_quota(state, client, queues + 1, quota, "maxQueues", "queues and subscriptions")
}

pub(crate) fn check_room_for_topic(state: &State, namespace: &str) -> Result<(), Error> {
    let topics = state.table.namespace(namespace).into_iter().flat_map(|namespace| namespace.topics.values());
    let creating = state.locks.creating_in(namespace).filter(|(_, creating)| **creating == Creating::Topic);
    if topics.filter(|topic| topic.resource.is_none()).count() + creating.count() >= MAX_CLIENT_TOPICS {
        return Err(Error::over_limit(format!("clients have created the limit of {MAX_CLIENT_TOPICS} Topics")));
    }
    Ok(())
}

/// Ends the newest connections and links, as far as the limits no longer allow them. Nothing is deleted.
pub(crate) fn enforce_limits(state: &mut State) {
    let mut clients: Vec<_> = state.ledger.holdings.values().map(|holding| holding.client.clone()).collect();
    clients.sort_unstable_by_key(|client| Reverse((client.since_unix_ms, client.pipeline)));
    // A profile's excess goes first, as that may be enough for its namespace.
    for check in [check_profile_connections, check_connections] {
        for client in &clients {
            if let (true, Err(error)) = (state.ledger.is_open(client.pipeline), check(state, client, 0)) {
                state.dismiss(client, error);
            }
        }
    }
    let mut links = Vec::new();
    for held in state.ledger.holdings.values().filter(|held| check_links(state, &held.client, 0).is_err()) {
        let client = &held.client;
        links.extend(
            held.links.iter().map(|(&link, claim)| (claim.since_unix_ms, (client.pipeline, link), client.clone())),
        );
    }
    links.sort_unstable_by_key(|&(since, key, _)| Reverse((since, key)));
    for (_, key, client) in links {
        if let Err(error) = check_links(state, &client, 0) {
            state.evict(key, error).into_iter().for_each(|id| state.review_soon(id));
        }
    }
}

fn check_connections(state: &mut State, client: &Identity, more: u64) -> Result<(), Error> {
    check_profile_connections(state, client, more)?;
    let open = state.ledger.tenants.get(&client.namespace).map_or(0, |tenant| tenant.connections);
    let quota = state.table.quotas().of(&client.namespace).max_connections;
    within_quota(state, client, open + more, quota, "maxConnections", "connections")
}

fn check_profile_connections(state: &mut State, client: &Identity, more: u64) -> Result<(), Error> {
    let open = state.ledger.counts(client).map_or(0, |counts| counts.connections);
    within_profile(client, open + more, limits_of(state, client).max_connections, "maxConnections", "connections")
}

fn check_links(state: &State, client: &Identity, more: u64) -> Result<(), Error> {
    let links = state.ledger.counts(client).map_or(0, |counts| counts.links);
    within_profile(client, links + more, limits_of(state, client).max_links, "maxLinks", "links")
}

fn limits_of(state: &State, client: &Identity) -> ProfileLimits {
    state.table.profile(&client.namespace, &client.profile).map(|profile| profile.limits).unwrap_or_default()
}

fn within_profile(client: &Identity, count: u64, limit: Option<u64>, field: &str, what: &str) -> Result<(), Error> {
    let Some(most) = limit.filter(|&most| count > most) else { return Ok(()) };
    Err(Error::over_limit(format!(
        "the ClientProfile {:?} may have {most} {what}, by its limits.{field}",
        client.profile
    )))
}

fn within_quota(
    state: &mut State,
    client: &Identity,
    count: u64,
    quota: Option<u64>,
    field: &str,
    what: &str,
) -> Result<(), Error> {
    let Some(most) = quota.filter(|&most| count > most) else { return Ok(()) };
    let why = format!("the namespace {} may have {most} {what}, by the broker's quota {field}", client.namespace);
    state.pods.effects.push(Effect::Alarm(Alarm::quota_reached(&client.namespace, Some(field), &why)));
    Err(Error::over_limit(why))
}
