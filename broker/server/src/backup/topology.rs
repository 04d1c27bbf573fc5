//! Restores the topology. Whatever the broker has under the same name stays as it is.

use std::sync::Arc;

use moorline_cluster::{QueueKey, TopologyCommand, queue_key};
use moorline_model::admin::{Changes, Listed, Quotas};
use moorline_model::backup::Restored;
use moorline_model::{Kind, Manager, Resource};

use super::{RestoreError, Saved, name_of};
use crate::broker::Broker;
use crate::registry::Change;

impl Broker {
    pub async fn restore_topology(
        self: &Arc<Self>,
        items: Vec<Saved>,
        stay_open: bool,
    ) -> Result<Restored, RestoreError> {
        let is_profile = |item: &Saved| matches!(item, Saved::Resource(it) if it.spec.kind() == Kind::ClientProfile);
        if stay_open && items.iter().any(is_profile) && self.directory.read().open_profile().is_some() {
            return Ok(Restored { put_off: true, ..Restored::default() });
        }
        let (mut restored, mut apply, mut commands, mut missing) =
            (Restored::default(), Vec::new(), Vec::new(), Vec::new());
        for item in items {
            match item {
                Saved::Resource(resource) => match self.stands_in_the_way(&resource) {
                    Some(remark) => restored.kept.extend(remark),
                    // With no manager of its own, no absence from files or from Kubernetes can delete its messages.
                    None => {
                        apply.push(Resource { uid: None, definition_uid: None, manager: Manager::Api, ..*resource })
                    }
                },
                Saved::Topic { namespace, address, record } => {
                    commands.push(TopologyCommand::CreateTopic { namespace, address, record: *record });
                }
                Saved::Queue(record) => {
                    missing.extend((!self.has_queue(&record.key)).then(|| record.key.clone()));
                    commands.push(TopologyCommand::RestoreQueue(Box::new(Arc::unwrap_or_clone(record))));
                }
                Saved::Quotas(quotas) => match self.directory.read().quotas() {
                    own if *own == quotas => {}
                    own if *own == Quotas::default() => commands.push(TopologyCommand::SetQuotas(quotas)),
                    _ => restored.kept.push("the broker has other quotas than the backup".to_owned()),
                },
            }
        }
        if !apply.is_empty() {
            let (count, declared): (_, Vec<_>) = (apply.len(), apply.iter().filter_map(queue_key).collect());
            let refused = self.declare(Changes { apply, ..Changes::default() }, None).await?.refused;
            restored.resources = count.saturating_sub(refused.len()) as u64;
            restored.refused.extend(refused.iter().map(|refusal| format!("{}: {}", refusal.key, refusal.message)));
            missing.extend(declared.into_iter().filter(|key| self.has_queue(key)));
        }
        if !commands.is_empty() {
            self.call(Change(commands)).await?;
        }
        missing.sort_unstable();
        missing.dedup();
        for key in missing {
            match self.has_queue(&key) {
                true => restored.queues += 1,
                false => restored.refused.push(format!("{}: a Topic has the queue's address", name_of(&key))),
            }
        }
        Ok(restored)
    }

    /// `Some` if the resource is not to be declared, with a remark unless the broker has the very same.
    fn stands_in_the_way(&self, saved: &Resource) -> Option<Option<String>> {
        let key = saved.key();
        if let Some(own) = self.cluster.with_resources(|in_force| in_force.get(&key).cloned()) {
            // Two verifiers of one password differ, by their salts.
            let [own, saved] = [own, saved.clone()].map(|resource| Listed::from(resource).resource.spec);
            return Some((own != saved).then(|| format!("{key} differs from the backup's")));
        }
        // Declaring would give that queue other limits, which could cost it messages.
        let queue = queue_key(saved).filter(|queue| self.has_queue(queue))?;
        Some(Some(format!("{key} is not declared, as the broker has a queue {} already", name_of(&queue))))
    }

    fn has_queue(&self, key: &QueueKey) -> bool {
        self.directory.read().named(&key.namespace, &key.name).is_some()
    }
}
