//! Looks after the resources for which the operator or the broker had no room.

use std::collections::HashMap;
use std::time::Instant;

use kube::Api;
use kube::api::DynamicObject;
use moorline_crds::api_resource;
use moorline_model::{Cost, Resource, ResourceKey};

use crate::bounds::{LARGE_RETRY_DELAY, LARGE_RULE_BYTES};
use crate::context::Context;
use crate::metrics::{Source, count_error};
use crate::status::NotReady;
use crate::tracked::Tracked;

/// Reads the dropped specs that fit by now. One at a time, since each takes room from the next.
pub async fn take_back_dropped(context: &Context, resources: &[Tracked]) {
    for Tracked { intent, .. } in resources {
        if context.cache.can_take_back(intent) {
            let ResourceKey { kind, namespace, name } = &intent.key;
            let api = Api::<DynamicObject>::namespaced_with(context.client.clone(), namespace, &api_resource(*kind));
            match api.get_opt(name).await {
                Ok(object) => object.iter().for_each(|object| context.cache.take_back(*kind, object)),
                Err(error) => {
                    count_error(Source::ApiServer);
                    return tracing::warn!(resource = %intent.key, %error, "cannot read a spec again; putting it off");
                }
            }
        }
    }
}

/// The large resources that the broker has lately refused as over a quota. Any event starts a pass, and each would
/// otherwise send them all again.
#[derive(Default)]
pub struct LargeRefusals(HashMap<ResourceKey, (Cost, NotReady, Instant)>);

impl LargeRefusals {
    pub fn note(&mut self, resource: &Resource, problem: &NotReady, now: Instant) {
        let cost = Cost::of(resource);
        if cost.rule_bytes > LARGE_RULE_BYTES {
            self.0.insert(resource.key(), (cost, problem.clone(), now));
        }
    }

    /// Takes the resources that were refused at their present size out of `apply`, and returns those refusals.
    pub fn hold_back(&mut self, apply: &mut Vec<Resource>, now: Instant) -> Vec<(ResourceKey, NotReady)> {
        self.0.retain(|_, (.., when)| now < *when + LARGE_RETRY_DELAY);
        let mut held = Vec::new();
        apply.retain(|resource| {
            let refusal = self.0.get_key_value(&resource.key()).filter(|(_, (cost, ..))| *cost == Cost::of(resource));
            held.extend(refusal.map(|(key, (_, problem, _))| (key.clone(), problem.clone())));
            refusal.is_none()
        });
        held
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::{Manager, QueueSpec, Spec, Subscription};

    use super::*;
    use crate::status::Reason;

    #[test]
    fn a_large_refused_resource_waits_unless_its_size_changes() {
        let queue = |rules| Resource {
            namespace: "shop".into(),
            name: "big".into(),
            uid: None,
            definition_uid: None,
            manager: Manager::Operator,
            spec: Spec::Queue(QueueSpec {
                subscriptions: vec![Subscription::default(); rules],
                ..QueueSpec::default()
            }),
        };
        let (mut refusals, now) = (LargeRefusals::default(), Instant::now());
        refusals.note(&queue(1000), &Reason::OverQuota.because("no room"), now);
        let mut is_held = |rules, at| refusals.hold_back(&mut vec![queue(rules)], at).len() == 1;
        assert!(is_held(1000, now) && !is_held(999, now) && !is_held(1000, now + LARGE_RETRY_DELAY));
    }
}
