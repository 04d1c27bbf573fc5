//! What the registry does as pods register, go missing and are given up.
//!
//! A missing pod's claims yield to new ones, so that its clients can carry on elsewhere at once. But no queue ends for
//! lack of them until the pod is back or given up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::QueueRecord;
use moorline_model::{AccessType, Error, ErrorKind, NodeId, QueueId, memory_home};
use moorline_queue::PipelineId;
use rustc_hash::FxHashSet;

use crate::holdings::{Claim, Holding, LinkKey};
use crate::limits::{POD_TIMEOUT, RESCUE_DELAY};
use crate::protocol::{ChannelId, ClientCommand, Registration, TableUpdate};
use crate::quota::{check_exclusive_use, check_room_for_consumer};
use crate::rescue::{follow_successor, rescue_from};
use crate::state::{State, client_id_taken, queue_removed, stolen};

/// Takes in a pod's queues and clients, but for what has gone to others meanwhile.
pub(crate) fn register(
    state: &mut State,
    channel: ChannelId,
    (node, incarnation): (NodeId, u64),
    registration: Registration,
) {
    let Registration { had_lease, holdings, nodes, owners, homes } = registration;
    let was_given_up = state.pods.absence(node).is_some_and(|absence| absence.incarnation == incarnation);
    let updates = catch_up(state, node, homes);
    state.pods.connect(node, incarnation, channel, updates, state.now.instant);
    forget_clients_of(state, node);
    if had_lease {
        state.ledger.transient.clear();
    }

    // Nothing was routed to those of a pod that was given up, and their consumers have to learn of the gap.
    let has_name = |record: &QueueRecord| {
        state.named(&record.key).is_none_or(|other| other.id == record.id || state.is_stranded(&other))
    };
    let kept = nodes.into_iter().filter(|record| !was_given_up && has_name(record));
    let nodes: Vec<_> = kept.map(|record| state.refreshed(&record).map_or(record, Arc::new)).collect();
    let ids: FxHashSet<_> = nodes.iter().map(|record| record.id).collect();
    rescue_from(state, node, |id| ids.contains(&id));
    state.announce(TableUpdate::Home { node, nodes, absence: None });

    restore_owners(state, owners, &holdings);
    holdings.into_iter().for_each(|holding| restore_client(state, holding, was_given_up));
    (state.has_new_limits, state.ledger.reviews_all) = (true, true);
    state.pods.ask_to_confirm(node);
}

pub(crate) fn forget_clients_of(state: &mut State, node: NodeId) {
    let clients = state.ledger.holdings.values().filter(|holding| holding.client.node == node);
    for client in clients.map(|holding| holding.client.pipeline).collect::<Vec<_>>() {
        for id in state.ledger.remove_client(client) {
            if let Some(usage) = state.ledger.usage.get_mut(&id).filter(|usage| usage.creator.is_none()) {
                usage.creator_seen = false;
            }
        }
    }
}

/// Ends what was in the memory of a pod that has gone.
pub(crate) fn clear_home(state: &mut State, node: NodeId) {
    rescue_from(state, node, |_| false);
    state.announce(TableUpdate::Home { node, nodes: Vec::new(), absence: state.pods.absence(node) });
    state.ledger.reviews_all = true;
}

/// Does what is due about the pods that are missing, and says when there will be more.
pub(crate) fn review_missing_pods(state: &mut State) -> Option<Instant> {
    let (missing, now): (Vec<_>, _) = (state.pods.missing().collect(), state.now.instant);
    for &(node, since) in &missing {
        if since + POD_TIMEOUT <= now {
            tracing::warn!(%node, "gave up on a pod; its temporary nodes and non-durable subscriptions have ended");
            state.pods.give_up(node);
            clear_home(state, node);
        } else if since + RESCUE_DELAY <= now {
            rescue_from(state, node, |_| false);
        }
    }
    let steps = missing.into_iter().flat_map(|(_, since)| [since + RESCUE_DELAY, since + POD_TIMEOUT]);
    steps.filter(|&at| at > now).min()
}

/// Over how many pods each profile's `publishRate` is shared.
pub(crate) fn publishers(state: &State) -> TableUpdate {
    let mut spread = Vec::new();
    for (namespace, tenant) in &state.ledger.tenants {
        let on_several = tenant.profiles.iter().filter(|(_, counts)| counts.publishers.len() > 1);
        spread
            .extend(on_several.map(|(name, counts)| (namespace.clone(), name.clone(), counts.publishers.len() as u32)));
    }
    TableUpdate::Publishers(spread)
}

/// What brings a pod's table up to date, but for the topology and for its own queues.
fn catch_up(state: &State, pod: NodeId, known_to_it: BTreeSet<NodeId>) -> Vec<TableUpdate> {
    // It may still have the queues of a pod that left the cluster before this coordinator started.
    let mut homes: BTreeMap<_, Vec<_>> = state.pods.nodes().chain(known_to_it).map(|node| (node, Vec::new())).collect();
    let mut owners = Vec::new();
    for entry in state.table.entries() {
        owners.extend(entry.owner.map(|owner| (entry.record.id, owner)));
        if let Some(home) = memory_home(entry.record.group) {
            homes.entry(home).or_default().push(entry.record.clone());
        }
    }
    homes.remove(&pod);
    // The pod may know more than we do of a home that has not registered, so nothing of that is taken from it.
    let update = |(node, nodes)| match state.pods.is_missing(node) {
        true => TableUpdate::Nodes(nodes),
        false => TableUpdate::Home { node, nodes, absence: state.pods.absence(node) },
    };
    homes.into_iter().map(update).chain([TableUpdate::Owners(owners), publishers(state)]).collect()
}

fn restore_owners(state: &mut State, mut owners: Vec<(QueueId, PipelineId)>, holdings: &[Holding]) {
    let arriving: FxHashSet<_> = holdings.iter().map(|holding| holding.client.pipeline).collect();
    owners.retain(|&(id, owner)| match state.table.entry(id).map(|entry| entry.owner) {
        Some(Some(current)) => current != owner && arriving.contains(&owner) && !state.ledger.is_open(current),
        Some(None) => true,
        None => false,
    });
    state.announce(TableUpdate::Owners(owners));
}

fn restore_client(state: &mut State, Holding { client, links, anchors }: Holding, was_given_up: bool) {
    let tenant = state.ledger.tenants.get(&client.namespace);
    if client.has_client_id && tenant.is_some_and(|tenant| tenant.client_ids.contains_key(&client.container_id)) {
        return state.dismiss(&client, client_id_taken(ErrorKind::ConnectionClosed, &client));
    }
    state.ledger.add_client(&client);
    for (link, mut claim) in links {
        follow_successor(state, (client.pipeline, link), &mut claim);
        match restore_link(state, (client.pipeline, link), claim, was_given_up) {
            Ok(()) => {}
            // Clients make their links again after a lost connection, and not after a lost link.
            Err(lost) if was_given_up => {
                let why = format!("this pod was cut off from the others, and meanwhile {lost}");
                return state.dismiss(&client, Error::new(ErrorKind::ConnectionClosed, why));
            }
            Err(lost) => state.command(&client, ClientCommand::Evict(link, lost.into())),
        }
    }
    for (id, anchor) in anchors {
        if state.table.entry(id).is_some() && state.ledger.consumers(id) == 0 {
            state.ledger.add_anchor(client.pipeline, id, anchor);
        }
    }
}

fn restore_link(state: &mut State, (client, link): LinkKey, claim: Claim, was_given_up: bool) -> Result<(), Error> {
    let serving = |id| state.table.record(id).filter(|record| !record.is_retained()).ok_or_else(queue_removed);
    let record = claim.node.map(serving).transpose()?;
    let rivals = claim.name.as_ref().map(|name| state.ledger.rivals(name, client)).unwrap_or_default();
    let is_newer =
        |(client, link): &(_, _)| state.ledger.holdings[client].links[link].since_unix_ms > claim.since_unix_ms;
    if rivals.iter().any(is_newer) {
        return Err(stolen());
    }
    rivals.into_iter().for_each(|rival| _ = state.evict(rival, stolen()));
    let consumed = record.filter(|_| claim.consumes);
    consumed.iter().try_for_each(|record| check_exclusive_use(state, record, claim.sharing))?;
    if let Some(record) = consumed
        && let Some(usage) = state.ledger.usage.get(&record.id).filter(|usage| usage.consumers > 0)
        // A limit that was lowered evicts no one. Only a consumer that was let in for lack of knowledge can.
        && (usage.admitted_in_doubt || was_given_up)
    {
        check_still_consumes(state, &record, client)?;
    }
    state.ledger.add_link((client, link), claim);
    Ok(())
}

fn check_still_consumes(state: &State, record: &QueueRecord, client: PipelineId) -> Result<(), Error> {
    let is_taken = match record.is_queue() {
        true => state.table.entry(record.id).and_then(|entry| entry.owner).is_some_and(|owner| owner != client),
        false => record.settings().access_type == AccessType::Exclusive,
    };
    if is_taken {
        return Err(Error::locked(format!("another consumer has taken {:?}", record.key.name.to_string())));
    }
    check_room_for_consumer(state, record)
}
