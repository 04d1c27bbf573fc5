//! The way in for declared resources, whoever sends them.

use moorline_cluster::ClusterError;
use moorline_model::admin::{Applied, Changes, Refusal, RefusalReason};
use moorline_model::{Resource, Spec};

use crate::broker::Broker;

impl Broker {
    /// Applies the changes that are valid and conflict with nothing. Do not cancel it.
    pub async fn declare(&self, mut changes: Changes) -> Result<Applied, ClusterError> {
        let own_namespace = self.namespace.clone();
        // Thousands of selectors take a while to parse, and links should not wait for that.
        let validate = move || {
            let mut invalid = Vec::new();
            changes.apply.retain(|resource| {
                let Some(message) = fault_of(resource, &own_namespace) else { return true };
                invalid.push(Refusal { key: resource.key(), reason: RefusalReason::Invalid, message });
                false
            });
            (changes, invalid)
        };
        let (changes, mut refused) = tokio::task::spawn_blocking(validate).await.expect("a panic stops the process");
        refused.extend(self.registry().await.declare(changes).await?);
        Ok(Applied { refused })
    }
}

fn fault_of(resource: &Resource, own_namespace: &str) -> Option<String> {
    match (moorline_routing::validate(resource), &resource.spec) {
        (Err(invalid), _) => Some(format!("{}: {}", invalid.field, invalid.message)),
        (_, Spec::ClientProfile(profile)) if profile.anonymous && resource.namespace != own_namespace => Some(format!(
            "spec.authentication.anonymous: only a profile in the broker's own namespace, {own_namespace}, may be anonymous"
        )),
        _ => None,
    }
}
