//! The way in for declared resources, whoever sends them.

use moorline_model::admin::{Alarm, Applied, Changes, Refusal, RefusalReason};
use moorline_model::{ClusterVersion, Error, Manager, Resource, Spec};
use moorline_node::limits::QUOTA_ALARM_TIME;
use moorline_registry::{Declare, refuse_excess};
use moorline_runtime::blocking;

use crate::broker::Broker;

/// Applies the changes that are valid, fit the budget and conflict with nothing. With `only`, that manager's other
/// resources go.
pub async fn declare(broker: &Broker, mut changes: Changes, only: Option<Manager>) -> Result<Applied, Error> {
    let only = only.map(|manager| (manager, changes.apply.iter().map(Resource::key).collect()));
    let (own_namespace, version) = (broker.settings.namespace.clone(), broker.node.cluster.version());
    // Thousands of selectors take a while to parse, and links should not wait for that.
    let validate = move || {
        let mut invalid = Vec::new();
        changes.apply.retain_mut(|resource| {
            resource.spec.fit_for(version);
            let Some(message) = fault_of(resource, &own_namespace, version) else { return true };
            invalid.push(Refusal { key: resource.key(), reason: RefusalReason::Invalid, message });
            false
        });
        (changes, invalid)
    };
    let (changes, mut refused) = blocking(validate).await;
    let mut declare = Declare { changes, only };
    // The coordinator decides again. This keeps an excess of any size from being copied and sent there.
    let budget = broker.settings.budgets.declared;
    refused.extend(broker.node.cluster.with_topology(|topology| refuse_excess(&mut declare, topology, budget)));
    refused.extend(broker.node.call(declare).await?);
    for Refusal { key, message, .. } in refused.iter().filter(|it| it.reason == RefusalReason::OverQuota) {
        broker.node.cluster.raise_alarm(Alarm::quota_reached(&key.namespace, None, message), QUOTA_ALARM_TIME);
    }
    Ok(Applied { refused })
}

fn fault_of(resource: &Resource, own_namespace: &str, version: ClusterVersion) -> Option<String> {
    if let Some(setting) = resource.spec.setting_beyond(version) {
        return Some(format!("{setting} needs a newer cluster version than {version}: finish the upgrade first"));
    }
    match (moorline_routing::validate(resource), &resource.spec) {
        (Err(invalid), _) => Some(format!("{}: {}", invalid.field, invalid.message)),
        (_, Spec::ClientProfile(profile)) if profile.anonymous && resource.namespace != own_namespace => Some(format!(
            "spec.authentication.anonymous: only a profile in the broker's own namespace, {own_namespace}, may be anonymous"
        )),
        _ => None,
    }
}
