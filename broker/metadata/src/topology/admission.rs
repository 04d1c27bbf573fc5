//! Holds each namespace to its share of the budget for definitions.
//!
//! The budget follows a pod's memory limit, which is not replicated. So this decides before a change is proposed, and
//! apply knows nothing of it. Only growth is refused: what is in force stays, whatever the budget.

use std::collections::{HashMap, HashSet};

use moorline_model::admin::{Refusal, RefusalReason, Removal};
use moorline_model::{Cost, Resource, ResourceKey, Shortage};

use super::declare::destroys_messages;
use super::{Declaration, QueueKey, QueueName, QueueRecord, Topology, queue_key};

const REMEDY: &str = "Remove definitions, delete retained queues, or have the broker's owner raise its memory limit";

/// Decides on the resources of one change, in turn.
///
/// What one of them shrinks by makes no room for the next, since apply may yet refuse it for a conflict.
pub struct Admission<'a> {
    topology: &'a Topology,
    budget: Cost,
    /// These two count what has been admitted, and not what has been released.
    total: Cost,
    namespaces: HashMap<String, Cost>,
    /// The resources whose cost the change's removals have freed.
    released: HashSet<ResourceKey>,
}

impl<'a> Admission<'a> {
    pub fn new(topology: &'a Topology, budget: Cost) -> Self {
        let retained = topology.queues.sums().values().map(|sums| sums.retained);
        let total = topology.resources.costs().values().copied().chain(retained).sum();
        Self { topology, budget, total, namespaces: HashMap::new(), released: HashSet::new() }
    }

    /// Counts a removal that comes before the resources. A queue that is retained frees nothing.
    pub fn release(&mut self, removal: &Removal) {
        let Some(held) = self.topology.removed_by(removal) else { return };
        if (queue_key(held).is_none() || destroys_messages(removal, held)) && self.released.insert(held.key()) {
            let (own, cost) = (self.own(&held.namespace), Cost::of(held));
            self.namespaces.insert(held.namespace.clone(), own - cost);
            self.total = self.total - cost;
        }
    }

    pub fn admit(&mut self, resource: &Resource) -> Result<(), Refusal> {
        let (namespace, growth) = (&resource.namespace, Cost::of(resource) - self.replaced_by(resource));
        if growth == Cost::default() {
            return Ok(());
        }
        let own = self.own(namespace);
        if let Some(shortage) = self.budget.shortage(own, self.total, growth) {
            let message = self.describe(shortage, namespace, own, growth);
            return Err(Refusal { key: resource.key(), reason: RefusalReason::OverQuota, message });
        }
        self.namespaces.insert(namespace.clone(), own + growth);
        self.total = self.total + growth;
        Ok(())
    }

    /// For a queue that a restore would leave retained. Shares depend on who came first, and a backup has to fit a
    /// broker like its own, so only the whole budget counts here, unless it is `within_share`.
    pub fn admit_saved(&mut self, saved: &QueueRecord, within_share: bool) -> Result<(), String> {
        let Some(declaration) = saved.declaration().filter(|_| !self.topology.queues.contains_key(&saved.key)) else {
            return Ok(());
        };
        let (namespace, growth) = (&saved.key.namespace, cost_of(saved, declaration));
        if within_share {
            let own = self.own(namespace);
            if let Some(shortage) = self.budget.shortage(own, self.total, growth) {
                return Err(self.describe(shortage, namespace, own, growth));
            }
            self.namespaces.insert(namespace.clone(), own + growth);
        }
        let (total, Cost { resources, rule_bytes }) = (self.total + growth, self.budget);
        if total - self.budget != Cost::default() {
            return Err(format!(
                "the broker's budget for definitions, {resources} resources and {rule_bytes} bytes of rules, has no room \
                 for more of the namespace {}. {REMEDY}",
                saved.key.namespace
            ));
        }
        self.total = total;
        Ok(())
    }

    fn own(&self, namespace: &str) -> Cost {
        self.namespaces.get(namespace).copied().unwrap_or_else(|| {
            let retained = self.topology.queues.sums().get(namespace).map(|sums| sums.retained);
            self.topology.resources.costs().get(namespace).copied().into_iter().chain(retained).sum()
        })
    }

    /// The cost of what the resource takes the place of. A Queue whose address changes leaves its old queue retained,
    /// so for a queue it is whatever has the address.
    fn replaced_by(&self, resource: &Resource) -> Cost {
        let Topology { queues, resources, .. } = self.topology;
        let held = match queue_key(resource).map(|key| queues.get(&key)) {
            None => resources.version_of(resource),
            Some(Some(record)) if record.is_retained() => return record.retained_cost(),
            Some(record) => record
                .and_then(|record| resources.find(record.kind(), &resource.namespace, &record.declaration()?.resource)),
        };
        held.filter(|held| !self.released.contains(&held.key())).map(Cost::of).unwrap_or_default()
    }

    fn describe(&self, shortage: Shortage, namespace: &str, own: Cost, growth: Cost) -> String {
        let (measure, unit): (fn(Cost) -> u64, _) = match shortage {
            Shortage::Resources => (|cost| cost.resources, "resources and retained queues"),
            Shortage::RuleBytes => (|cost| cost.rule_bytes, "bytes of subscriptions, selectors and rights"),
        };
        let [has, more, share, budget] = [own, growth, self.budget.share(self.total - own), self.budget].map(measure);
        format!(
            "the namespace {namespace} has {has} {unit}, and this needs {more} more, but its share of the broker's \
             budget for definitions is {share} of {budget}. {REMEDY}"
        )
    }
}

impl QueueRecord {
    /// Nothing unless its resource is gone. Until then the resource counts for it.
    pub(super) fn retained_cost(&self) -> Cost {
        let retained = self.declaration().filter(|declaration| declaration.retained);
        retained.map(|declaration| cost_of(self, declaration)).unwrap_or_default()
    }
}

fn cost_of(record: &QueueRecord, declaration: &Declaration) -> Cost {
    let QueueKey { namespace, name } = &record.key;
    let address = if let QueueName::Queue(name) | QueueName::Durable { name, .. } = name { name.len() } else { 0 };
    let name_bytes = namespace.len() + address + declaration.resource.len();
    // A TopicEndpoint that has no topic yet has its selector in no subscription.
    let selector = declaration.selector.as_ref().filter(|_| record.subscriptions.is_empty()).map_or(0, String::len);
    Cost::of_retained(name_bytes, &declaration.policy, &record.subscriptions)
        + Cost { resources: 0, rule_bytes: selector as u64 }
}
