//! Restores the topology. Whatever the broker has under the same name stays as it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_core::{Broker, declare};
use moorline_metadata::{
    Admission, Exchange, ExchangeBinding, Holder, QueueKey, QueueRecord, TopicRecord, TopologyCommand,
    check_name_length, queue_key,
};
use moorline_model::admin::{Changes, Listed, Quotas};
use moorline_model::backup::Restored;
use moorline_model::{ClusterVersion, Kind, Manager, Resource, Subscription};
use moorline_registry::Change;
use moorline_routing::rabbitmq::built_in_kind;

use super::untrusted::Allowance;
use super::{RestoreError, RestoreOptions, Saved, name_of};

pub(crate) async fn restore_topology(
    broker: &Arc<Broker>,
    mut items: Vec<Saved>,
    options: &RestoreOptions,
) -> Result<Restored, RestoreError> {
    items.retain(|item| options.scope.has(item));
    let is_profile = |item: &Saved| matches!(item, Saved::Resource(it) if it.spec.kind() == Kind::ClientProfile);
    let would_close = options.logins && !options.dry_run && items.iter().any(is_profile);
    if options.stay_open && would_close && broker.node.table.read().open_profile().is_some() {
        return Ok(Restored { put_off: true, ..Restored::default() });
    }
    let mut restored = Restored { matched: items.len() as u64, ..Restored::default() };
    let (mut apply, mut commands, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    let mut allowance = options.is_team.then(|| Allowance::of(broker));
    for item in items {
        if let Some(Err(why)) = allowance.as_mut().map(|allowance| allowance.admit(&item)) {
            restored.refused.push(why);
            continue;
        }
        match item {
            Saved::Resource(resource) => {
                match (stands_in_the_way(broker, &resource), why_left_out(broker, &resource, options)) {
                    (Some(remark), _) => restored.kept.extend(remark),
                    (None, Some(why)) => restored.left_out.push(format!("{}: {why}", resource.key())),
                    // With no manager of its own, no absence from files can delete its messages.
                    (None, None) => {
                        apply.push(Resource { uid: None, definition_uid: None, manager: Manager::Api, ..*resource })
                    }
                }
            }
            Saved::Topic { namespace, address, record } => {
                let own = broker.node.table.read().topic(&namespace, &address);
                if own.as_deref() == Some(&*record) && built_in_kind(&address).is_none() {
                    continue;
                }
                let routing = |record: &TopicRecord| record.exchange.as_ref().map(Exchange::spec);
                // A built-in exchange has no type of its own until it is stored.
                if own.is_some_and(|own| routing(&own) != routing(&record)) && built_in_kind(&address).is_none() {
                    restored.kept.push(format!("the exchange {namespace}/{address} differs from the backup's"));
                }
                match restoring(namespace, address, *record, broker.node.cluster.version()) {
                    Ok(more) => commands.extend(more),
                    Err(why) => restored.refused.push(why),
                }
            }
            Saved::Queue(record) => match check_kind(broker, &record)
                .and_then(|()| fit_for(Arc::unwrap_or_clone(record), broker.node.cluster.version()))
            {
                Ok(record) => {
                    missing.extend((!has_queue(broker, &record.key)).then(|| record.key.clone()));
                    commands.push(TopologyCommand::RestoreQueue(Box::new(record)));
                }
                Err(why) => restored.refused.push(why),
            },
            Saved::Quotas(quotas) => match broker.node.table.read().quotas() {
                own if *own == quotas => {}
                _ if quotas.setting_of_second_version().is_some() && broker.node.cluster.version().is_first() => {
                    restored.refused.push("the quotas: they need a newer cluster version than 1".to_owned());
                }
                own if *own == Quotas::default() && !broker.settings.under_operator => {
                    commands.push(TopologyCommand::SetQuotas(quotas));
                }
                _ => restored.kept.push("the broker has other quotas than the backup".to_owned()),
            },
        }
    }
    if options.dry_run {
        return Ok(Restored { resources: apply.len() as u64, queues: missing.len() as u64, ..restored });
    }
    if !apply.is_empty() {
        let (count, declared): (_, Vec<_>) = (apply.len(), apply.iter().filter_map(queue_key).collect());
        let refused =
            declare(broker, Changes { apply, ..Changes::default() }, None, options.caller.clone()).await?.refused;
        restored.resources = count.saturating_sub(refused.len()) as u64;
        restored.refused.extend(refused.iter().map(|refusal| format!("{}: {}", refusal.key, refusal.message)));
        missing.extend(declared.into_iter().filter(|key| has_queue(broker, key)));
    }
    broker.node.cluster.with_topology(|topology| {
        let (mut admission, mut left_out) =
            (Admission::new(topology, broker.settings.budgets.declared), BTreeSet::new());
        commands.retain(|command| {
            let TopologyCommand::RestoreQueue(record) = command else { return true };
            let Err(why) = admission.admit_saved(record, options.is_team) else { return true };
            restored.refused.push(format!("{}: {why}", name_of(&record.key)));
            left_out.insert(record.key.clone());
            false
        });
        missing.retain(|key| !left_out.contains(key));
    });
    if !commands.is_empty() {
        broker.node.call(Change(commands)).await?;
    }
    missing.sort_unstable();
    missing.dedup();
    for key in missing {
        match has_queue(broker, &key) {
            true => restored.queues += 1,
            false => restored.refused.push(format!("{}: a Topic has the queue's address", name_of(&key))),
        }
    }
    Ok(restored)
}

/// A backup may be older than a login's revocation, or than a namespace's removal from `allowedNamespaces`.
fn why_left_out(broker: &Broker, saved: &Resource, options: &RestoreOptions) -> Option<&'static str> {
    match saved.spec.kind() {
        Kind::Queue | Kind::Stream | Kind::TopicEndpoint if broker.settings.under_operator => {
            Some("its messages are retained until Kubernetes declares it")
        }
        _ if broker.settings.under_operator => Some("only Kubernetes declares resources on this broker"),
        Kind::ClientProfile if !options.logins => Some("a restore revives no login; apply its manifest"),
        _ => None,
    }
}

/// `Some` if the resource is not to be declared, with a remark unless the broker has the very same.
fn stands_in_the_way(broker: &Broker, saved: &Resource) -> Option<Option<String>> {
    let key = saved.key();
    if let Some(own) = broker.node.cluster.with_resources(|in_force| in_force.get(&key).cloned()) {
        // Two verifiers of one password differ, by their salts.
        let [own, saved] = [own, saved.clone()].map(|resource| Listed::from(resource).resource.spec);
        return Some((own != saved).then(|| format!("{key} differs from the backup's")));
    }
    // Declaring would give that queue other limits, which could cost it messages.
    let queue = queue_key(saved).filter(|queue| has_queue(broker, queue))?;
    Some(Some(format!("{key} is not declared, as the broker has a queue {} already", name_of(&queue))))
}

fn has_queue(broker: &Broker, key: &QueueKey) -> bool {
    broker.node.table.read().named(&key.namespace, &key.name).is_some()
}

/// A queue never becomes a stream, nor a stream a queue.
fn check_kind(broker: &Broker, saved: &QueueRecord) -> Result<(), String> {
    let table = broker.node.table.read();
    match table.named(&saved.key.namespace, &saved.key.name).filter(|own| own.record.kind() != saved.kind()) {
        Some(own) => Err(format!(
            "{}: it is a {} in the backup, and a {} on the broker",
            name_of(&saved.key),
            saved.noun(),
            own.record.noun()
        )),
        None => Ok(()),
    }
}

/// Makes a Topic, or gives the one of that address the bindings that it lacks.
fn restoring(
    namespace: String,
    address: String,
    record: TopicRecord,
    version: ClusterVersion,
) -> Result<Vec<TopologyCommand>, String> {
    let is_newer = |it: &Exchange| it.is_from_amqp091() || it.spec().setting_of_second_version().is_some();
    let is_newer = record.exchange.as_ref().is_some_and(is_newer) || check_name_length(version, &record.topic).is_err();
    if version < ClusterVersion::SECOND && (is_newer || !record.bindings.is_empty()) {
        return Err(format!("the exchange {namespace}/{address}: it needs a newer cluster version than {version}"));
    }
    let bind = |(binding, subscription): (&ExchangeBinding, &Subscription)| TopologyCommand::BindExchange {
        namespace: namespace.clone(),
        address: address.clone(),
        binding: binding.clone(),
        subscription: subscription.clone(),
    };
    let bindings: Vec<_> = record.bindings().map(bind).collect();
    Ok([TopologyCommand::CreateTopic { namespace, address, record }].into_iter().chain(bindings).collect())
}

/// The record as a cluster of this version can take it in, or why it cannot.
fn fit_for(mut record: QueueRecord, version: ClusterVersion) -> Result<QueueRecord, String> {
    let policies = match &mut record.holder {
        Holder::Declared(declaration) => {
            declaration.collects_until_unix_ms = None;
            vec![&*declaration.policy]
        }
        Holder::Client(made) => vec![&made.topic_policy, &made.template, &made.asked],
    };
    let is_newer = policies.iter().any(|policy| policy.setting_of_second_version().is_some())
        || record.counts_only_ready()
        || record.is_stream()
        || record.subscriptions.iter().any(|rule| rule.filter.needs_second_version())
        || record.subscriptions.iter().any(|rule| check_name_length(version, &rule.topic).is_err());
    let has_weight = record.subscriptions.iter().any(|rule| rule.weight.is_some());
    if version < ClusterVersion::SECOND && (is_newer || has_weight || record.has_ended()) {
        return Err(format!("{}: it needs a newer cluster version than {version}", name_of(&record.key)));
    }
    Ok(record.migrated())
}
