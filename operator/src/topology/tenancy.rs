//! A namespace that returns with another UID may be another tenant's. The messages that the earlier one left wait
//! until the Broker's owner adopts or purges them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use moorline_admin_client::encode;
use moorline_model::admin::{Listed, QUEUES_PATH, QueueView, TOPICS_PATH, TopicView};
use moorline_model::{Manager, ResourceKey};

use super::converge::Pass;
use crate::bounds::{ADMIN_REQUEST_TIMEOUT, CONCURRENT_REQUESTS, MAX_LEFTOVER_DELETIONS_PER_PASS};
use crate::status::{NotReady, Reason};

/// On the Broker, followed by the namespace's name. The value is the new UID, so that each counts only once.
const ADOPT_ANNOTATION: &str = "adopt.moorline.dev/";
const PURGE_ANNOTATION: &str = "purge.moorline.dev/";

pub enum Tenancy {
    /// What the broker holds under this name belongs to the namespace as it is now.
    Own {
        uid: String,
    },
    Refused(NotReady),
    /// A later pass will decide.
    Undecided,
}

/// Without a leader, a queue's counts mean nothing.
fn is_known_to_be_empty(QueueView { live, .. }: &QueueView) -> bool {
    live.messages + live.dead_letters == 0 && !live.leader.is_empty()
}

impl Pass<'_> {
    /// Looks at the namespaces from which a resource is `arriving`, and at those whose UID the broker has yet to learn.
    pub(super) async fn tenancies(
        &self,
        arriving: BTreeSet<String>,
        known_uids: &BTreeMap<String, String>,
        listed: &BTreeMap<ResourceKey, Listed>,
    ) -> HashMap<String, Tenancy> {
        let ours = listed.values().map(|listed| &listed.resource).filter(|it| it.manager == Manager::Operator);
        let in_force: BTreeSet<_> = ours.map(|resource| &resource.namespace).collect();
        let unknown = in_force.iter().copied().filter(|namespace| !known_uids.contains_key(*namespace));
        let namespaces: BTreeSet<_> = unknown.chain(&arriving).collect();
        let decisions = namespaces.into_iter().map(|namespace| async {
            let tenancy = self.tenancy(namespace, known_uids.get(namespace), in_force.contains(namespace)).await;
            (namespace.clone(), tenancy.unwrap_or_else(Tenancy::Refused))
        });
        stream::iter(decisions.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_REQUESTS).collect().await
    }

    async fn tenancy(&self, namespace: &str, known_uid: Option<&String>, in_force: bool) -> Result<Tenancy, NotReady> {
        let read = Api::<Namespace>::all(self.context.client.clone()).get_metadata_opt(namespace).await;
        let found = read.map_err(|error| NotReady::api(format_args!("read Namespace {namespace}"), &error))?;
        let Some(uid) = found.and_then(|found| found.metadata.uid) else { return Ok(Tenancy::Undecided) };
        let broker = self.broker_name();
        let is_asked = |annotation| self.broker.annotations().get(&format!("{annotation}{namespace}")) == Some(&uid);
        if known_uid.is_none_or(|known| *known == uid) {
            return Ok(Tenancy::Own { uid });
        }
        // The earlier tenant's logins and resources go first.
        if in_force {
            return Ok(Tenancy::Undecided);
        }
        // Whoever has the Broker's own namespace has its volumes anyway.
        if namespace == broker.namespace || is_asked(ADOPT_ANNOTATION) {
            return Ok(Tenancy::Own { uid });
        }

        let mut queues: Vec<QueueView> = self.admin.get(QUEUES_PATH, ADMIN_REQUEST_TIMEOUT).await?;
        queues.retain(|queue| queue.namespace == namespace);
        if !is_asked(PURGE_ANNOTATION) && !queues.iter().all(is_known_to_be_empty) {
            return Err(Reason::NamespaceReplaced.because(format!(
                "Broker {broker} holds messages of an earlier namespace of this name. Its owner can annotate it with \
                 {ADOPT_ANNOTATION}{namespace}={uid} to hand them over, or {PURGE_ANNOTATION}{namespace}={uid} to \
                 destroy them"
            )));
        }
        Ok(if self.clear(namespace, &queues).await? { Tenancy::Own { uid } } else { Tenancy::Undecided })
    }

    /// Deletes what the earlier tenant left. False if there is more.
    async fn clear(&self, namespace: &str, queues: &[QueueView]) -> Result<bool, NotReady> {
        let topics: Vec<TopicView> = self.admin.get(TOPICS_PATH, ADMIN_REQUEST_TIMEOUT).await?;
        let topics = topics
            .iter()
            .filter(|topic| topic.namespace == namespace && !topic.declared)
            .map(|topic| format!("{TOPICS_PATH}/{namespace}/{}", encode(&topic.address)));
        let queues = queues.iter().filter(|queue| !queue.declared).map(|queue| format!("{QUEUES_PATH}/{}", queue.id));
        let paths: Vec<_> = queues.chain(topics).collect();
        let deletions = paths.iter().take(MAX_LEFTOVER_DELETIONS_PER_PASS);
        let deletions = deletions.map(|path| self.admin.delete(path));
        let deletions: Vec<_> = deletions.collect();
        let deleted = deletions.len();
        stream::iter(deletions).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        tracing::info!(broker = %self.broker_name(), namespace, deleted, "cleared what an earlier namespace left");
        Ok(deleted == paths.len())
    }
}
