//! The way in for declared resources, whoever sends them.

use moorline_metadata::audit::about_resource;
use moorline_model::admin::{Alarm, Applied, Changes, Refusal, RefusalReason};
use moorline_model::audit::{Action, Caller, Outcome};
use moorline_model::{ClusterVersion, Error, Manager, ProfileSpec, Resource, Spec};
use moorline_node::limits::QUOTA_ALARM_TIME;
use moorline_registry::{Declare, refuse_excess};
use moorline_runtime::blocking;

use crate::broker::{Broker, BrokerSettings};
use crate::issuers::Issuers;

/// Applies the changes that are valid, fit the budget and conflict with nothing. With `only`, that manager's other
/// resources go.
pub async fn declare(
    broker: &Broker,
    mut changes: Changes,
    only: Option<Manager>,
    caller: Caller,
) -> Result<Applied, Error> {
    // The operator tries again every few seconds, and says on each resource why it is refused.
    let is_operator = changes.apply.iter().all(|resource| resource.manager == Manager::Operator);
    let only = only.map(|manager| (manager, changes.apply.iter().map(Resource::key).collect()));
    let (settings, version) = (broker.settings.clone(), broker.node.cluster.version());
    // Thousands of selectors take a while to parse, and links should not wait for that.
    let validate = move || {
        let mut invalid = Vec::new();
        changes.apply.retain_mut(|resource| {
            resource.spec.fit_for(version);
            resource.spec.forget_previous_password();
            let Some(message) = fault_of(resource, &settings, version) else { return true };
            invalid.push(Refusal { key: resource.key(), reason: RefusalReason::Invalid, message });
            false
        });
        (changes, invalid)
    };
    let (changes, mut refused) = blocking(validate).await;
    let mut declare = Declare { changes, only, caller: caller.clone() };
    // The coordinator decides again. This keeps an excess of any size from being copied and sent there.
    let budget = broker.settings.budgets.declared;
    refused.extend(broker.node.cluster.with_topology(|topology| refuse_excess(&mut declare, topology, budget)));
    refused.extend(broker.node.call(declare).await?);
    for Refusal { key, message, .. } in refused.iter().filter(|it| it.reason == RefusalReason::OverQuota) {
        broker.node.cluster.raise_alarm(Alarm::quota_reached(&key.namespace, None, message), QUOTA_ALARM_TIME);
    }
    for Refusal { key, message, .. } in refused.iter().filter(|_| !is_operator) {
        let mut record = about_resource(Action::Apply, key, &caller);
        // The fault of an invalid resource may quote a selector.
        record.end(
            Outcome::Failed,
            message
                .split(": ")
                .next()
                .filter(|it| it.starts_with("spec"))
                .map_or(message.clone(), |field| format!("{field} is refused")),
        );
        broker.node.cluster.audit.write(record);
    }
    Ok(Applied { refused })
}

fn fault_of(resource: &Resource, settings: &BrokerSettings, version: ClusterVersion) -> Option<String> {
    let own_namespace = &settings.namespace;
    let has_long_name = version.is_first() && moorline_routing::has_long_name(&resource.spec);
    if let Some(setting) = resource.spec.setting_beyond(version).or(has_long_name.then_some("a name of this length")) {
        return Some(format!("{setting} needs a newer cluster version than {version}: finish the upgrade first"));
    }
    match (moorline_routing::validate(resource), &resource.spec) {
        (Err(invalid), _) => Some(format!("{}: {}", invalid.field, invalid.message)),
        (_, Spec::ClientProfile(profile)) if profile.anonymous && resource.namespace != *own_namespace => {
            Some(format!(
                "spec.authentication.anonymous: only a profile in the broker's own namespace, {own_namespace}, may be anonymous"
            ))
        }
        (_, Spec::ClientProfile(profile)) => missing_issuer(profile, &settings.issuers),
        _ => None,
    }
}

fn missing_issuer(profile: &ProfileSpec, issuers: &Issuers) -> Option<String> {
    if profile.service_account.is_some() && !issuers.iter().any(|issuer| issuer.settings.service_accounts) {
        let why = "this broker is in no pod, and none of its issuers has serviceAccounts: true";
        return Some(format!("spec.authentication.serviceAccount: {why}"));
    }
    let names: Vec<_> = issuers.iter().map(|issuer| issuer.settings.name.as_str()).collect();
    let wanted = &profile.oidc.as_ref().filter(|rule| !names.contains(&rule.issuer.as_str()))?.issuer;
    Some(format!("spec.authentication.oidc.issuer: the broker lists no issuer {wanted:?}, but only {names:?}"))
}
