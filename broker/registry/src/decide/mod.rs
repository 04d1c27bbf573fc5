//! The decision for each call. [`Step`] says how one runs.

mod attach;
mod bindings;
mod create;
mod end;
mod exchanges;
mod queues;
mod release;
mod review;
mod stats;
mod streams;
mod subscriptions;
mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use moorline_metadata::Identity;
use moorline_model::admin::{Changes, Refusal};
use moorline_model::{Error, ErrorKind};

use self::attach::attach;
use self::bindings::{bind, bind_exchange, forbidden_bindings, unbind, unbind_exchange};
use self::create::{create_on_publish, dead_message_queue};
use self::end::delete;
use self::exchanges::{delete_exchange, put_exchange};
use self::queues::{delete_queue, put_queue, renew_queue};
use self::release::release;
pub(crate) use self::review::review;
use self::stats::{count_consumers, list_clients, list_links};
pub(crate) use self::upkeep::{Upkeep, due_upkeep, next_collector_at};
use crate::attach_request::Version1Attach;
use crate::call::{Declare, Manage, Management, Received};
use crate::effect::Work;
use crate::holdings::Anchor;
use crate::locks::Key;
use crate::protocol::encode;
use crate::quota::{check_room_for_connection, check_room_for_link};
use crate::state::{State, client_id_taken};
use crate::step::{Decision, Step};

/// Returns the encoded answer.
pub(crate) fn decide(step: &mut Step, request: &Received, version1: &dyn Version1Attach) -> Decision<Bytes> {
    Ok(match request {
        Received::Join(call) => encode(&join(step.state, &call.0)?),
        Received::Leave(call) => {
            step.memo.to_review = step.state.ledger.remove_client(call.0);
            encode(&())
        }
        Received::AttachRequest(request) => encode(&attach(step, request)?),
        Received::EncodedAttach(call) => version1.answer(call, attach(step, &version1.request(call)?)?)?,
        Received::Release(call) => encode(&release(step, call)?),
        Received::EndScope(call) => {
            step.memo.to_review = step.state.ledger.remove_anchors(call.0, |anchor| anchor == Anchor::Scope(call.1));
            encode(&())
        }
        Received::CountLink(call) => {
            check_room_for_link(step.state, &call.client)?;
            step.state.ledger.add_link((call.client.pipeline, call.link), call.claim.clone());
            encode(&())
        }
        Received::CatchUp(_call) => {
            // A pod that has yet to register may have a temporary queue that only the last coordinator knew of.
            step.memo.awaits_pods = step.state.pods.is_any_missing();
            encode(&())
        }
        Received::CreateOnPublish(call) => encode(&create_on_publish(step, call)?),
        Received::MakeDeadMessageQueue(call) => encode(&dead_message_queue(step, &call.namespace).map(drop)?),
        Received::Manage(call) => encode(&manage(step, call)?),
        Received::Declare(call) => encode(&declare(step, call)?),
        Received::Change(call) => encode(&step.change(call.0.clone())?),
        Received::Delete(call) => {
            step.memo.awaits_pods = true;
            encode(&delete(step, Vec::from_iter(step.state.table.record(call.0)), Vec::new())?)
        }
        Received::Resize(call) => {
            let start = || step.start(Work::Resize(call.0), vec![(Key::Resources, None)]);
            let resized = step.memo.resized.clone().ok_or_else(start)?;
            step.memo.awaits_pods = resized.is_ok();
            encode(&resized)
        }
        Received::CountConsumers(call) => encode(&count_consumers(step.state, call.0)),
        Received::ListClients(call) => encode(&list_clients(step.state, call)),
        Received::ListLinks(call) => encode(&list_links(step.state, call)),
    })
}

fn join(state: &mut State, client: &Arc<Identity>) -> Result<(), Error> {
    let tenant = state.ledger.tenants.get(&client.namespace);
    if client.has_client_id && tenant.is_some_and(|tenant| tenant.containers.contains_key(&client.container_id)) {
        return Err(client_id_taken(ErrorKind::ClientIdInUse, client));
    }
    check_room_for_connection(state, client)?;
    state.ledger.add_client(client);
    Ok(())
}

fn manage(step: &mut Step, Manage { client, change }: &Manage) -> Decision<bool> {
    let profile = &*step.state.profile_of(client)?;
    // The client's pod goes on to read the result, even if another client made the change a moment ago.
    step.memo.awaits_pods = true;
    if !step.memo.changes.is_empty() && !matches!(change, Management::PutQueue { .. }) {
        return Ok(true);
    }
    match change.clone() {
        Management::PutQueue { name, definition } => put_queue(step, client, profile, &name, *definition),
        Management::DeleteQueue { name } => delete_queue(step, client, profile, &name, false),
        Management::DeleteUnusedQueue { name } => delete_queue(step, client, profile, &name, true),
        Management::RenewQueue { name } => renew_queue(step, profile, &name).map(|()| false),
        Management::PutExchange { name, exchange } => put_exchange(step, profile, name, exchange),
        Management::DeleteExchange { name } => delete_exchange(step, profile, name, false),
        Management::DeleteUnusedExchange { name } => delete_exchange(step, profile, name, true),
        Management::Bind { queue, binding } => bind(step, client, profile, &queue, binding),
        Management::Unbind { queue, binding } => unbind(step, client, profile, &queue, binding),
        Management::BindExchange { exchange, binding } => bind_exchange(step, profile, exchange, binding),
        Management::UnbindExchange { exchange, binding } => unbind_exchange(step, profile, exchange, binding),
    }
}

fn declare(step: &mut Step, declare: &Arc<Declare>) -> Decision<Vec<Refusal>> {
    let Changes { apply, remove, .. } = &declare.changes;
    let Some(refused) = step.memo.declared.clone() else {
        let namespaces: BTreeSet<_> = apply.iter().map(|resource| &resource.namespace).collect();
        let keys = namespaces.into_iter().cloned().map(Key::QueueCount).chain([Key::Resources]);
        let work = Work::Declare { declare: declare.clone(), retried: step.memo.retried };
        return Err(step.start(work, keys.map(|key| (key, None)).collect()));
    };
    step.memo.awaits_pods = true;
    let mut kinds =
        apply.iter().map(|resource| resource.spec.kind()).chain(remove.iter().map(|removal| removal.key.kind));
    if declare.only.is_some() || kinds.any(|kind| kind == moorline_model::Kind::ClientProfile) {
        step.change(forbidden_bindings(&step.state.table))?;
    }
    Ok(refused)
}
