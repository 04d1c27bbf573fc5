//! The way in for declared resources, whoever sends them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use moorline_amqp::Error;
use moorline_metadata::TopologyCommand;
use moorline_model::admin::{Applied, Changes, Refusal, RefusalReason, Removal};
use moorline_model::{ClusterVersion, Kind, Manager, Resource, ResourceKey, Spec};
use moorline_runtime::unix_ms;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::refusal::{invalid, storage_failed};
use crate::registry::{Call, Registry, start_collecting};

#[derive(Serialize, Deserialize)]
pub(crate) struct Declare {
    /// Validated.
    changes: Changes,
    /// Retires whatever else this manager has declared.
    only: Option<(Manager, BTreeSet<ResourceKey>)>,
}

impl Broker {
    /// Applies the changes that are valid and conflict with nothing. With `only`, that manager's other resources go.
    pub async fn declare(self: &Arc<Self>, mut changes: Changes, only: Option<Manager>) -> Result<Applied, Error> {
        let only = only.map(|manager| (manager, changes.apply.iter().map(Resource::key).collect()));
        let (own_namespace, version) = (self.namespace.clone(), self.cluster.version());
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
        let (changes, mut refused) = tokio::task::spawn_blocking(validate).await.expect("a panic stops the process");
        refused.extend(self.call(Declare { changes, only }).await?);
        Ok(Applied { refused })
    }
}

impl Call for Declare {
    type Answer = Vec<Refusal>;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Vec<Refusal>, Error> {
        let (mut changes, retried) = (self.changes.clone(), registry.retried);
        let can_collect = registry.broker.cluster.version() >= ClusterVersion::SECOND;
        let collecting = registry.broker.cluster.with_resources(|in_force| {
            if let Some((manager, kept)) = &self.only {
                let missing = in_force.iter().filter(|(key, held)| held.manager == *manager && !kept.contains(key));
                let retire = |(key, _): (&ResourceKey, _)| Removal::retaining(key.clone());
                changes.remove.extend(missing.map(retire));
            }
            let is_in_force = |new: &Resource| in_force.get(&new.key()) == Some(new);
            // Removing a second time what the first try put back would destroy the messages that came in between.
            let put_back: HashSet<_> =
                changes.apply.iter().filter(|new| retried && is_in_force(new)).map(Resource::key).collect();
            changes.remove.retain(|removal| in_force.contains_key(&removal.key) && !put_back.contains(&removal.key));
            let removed: HashSet<_> = changes.remove.iter().map(|removal| &removal.key).collect();
            changes.apply.retain(|new| !is_in_force(new) || removed.contains(&new.key()));
            if can_collect { start_collecting(in_force, &changes, unix_ms()) } else { Vec::new() }
        });
        registry.awaits_pods = true;
        // An earlier try may have got no further than the topology.
        let applied = if retried { &self.changes.apply } else { &changes.apply };
        let [topics, profiles] =
            [Kind::Topic, Kind::ClientProfile].map(|kind| applied.iter().any(|new| new.spec.kind() == kind));
        let removes_profiles = retried || changes.remove.iter().any(|removal| removal.key.kind == Kind::ClientProfile);
        let mut refused = Vec::new();
        if changes != Changes::default() {
            let commands = [TopologyCommand::Declare(changes)].into_iter().chain(collecting).collect();
            refused = registry.change(commands).await.map_err(storage_failed)?;
        }
        if topics || profiles {
            registry.refresh_in_memory().await;
        }
        if removes_profiles {
            registry.review_the_unresumable();
        }
        if profiles || removes_profiles {
            registry.unbind_the_forbidden().await.map_err(storage_failed)?;
        }
        Ok(refused)
    }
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
