//! Declared resources and quotas, in the admin API's JSON, and those that the workload uses.

use std::sync::Arc;

use moorline_core::{Broker, declare};
use moorline_metadata::TopologyCommand;
use moorline_model::admin::Changes;
use moorline_model::audit::Actor;
use moorline_model::{Error, GroupId, Manager, Resource};
use moorline_node::Cluster;
use moorline_registry::Change;
use serde_json::{Value, from_value, json};

use crate::Node;

pub const APP: &str = "app";
/// The profile of the namespace that has quotas.
pub const TENANT: &str = "app@tenant";
pub const NEWS: &str = "topic://news";
/// A queue and a declared subscription. Both are exclusive, and get all the news.
pub const EXCLUSIVE_QUEUE: &str = "exclusive";
pub const EXCLUSIVE_SUBSCRIPTION: &str = "audit";
/// The tenant's queue, which no one consumes.
pub const BACKLOG: &str = "backlog";
/// Queues with one member each, on different pods. One has no leader for as long as its pod is away.
pub const UNREPLICATED: [&str; 3] = ["single-0", "single-1", "single-2"];
pub const TENANT_CONNECTIONS: usize = 3;
/// Besides its declared queue.
pub const TENANT_QUEUES: usize = 2;
pub const TENANT_BYTES: usize = 16 << 10;

/// A replicated queue for the clients of one pod.
pub fn queue_of(node: Node) -> String {
    format!("own-{node}")
}

pub fn group_of(cluster: &Cluster, queue: &str) -> Option<GroupId> {
    cluster.with_topology(|topology| {
        topology.queues.values().find(|it| it.key.name.to_string() == queue).map(|it| it.group)
    })
}

/// `name` may end in `@NAMESPACE`.
fn resource(kind: &str, name: &str, mut spec: Value, defaults: Value) -> Resource {
    let (name, namespace) = name.split_once('@').unwrap_or((name, "default"));
    for (key, value) in defaults.as_object().expect("it is a map") {
        spec.as_object_mut().expect("it is a map").entry(key).or_insert_with(|| value.clone());
    }
    let resource = json!({"namespace": namespace, "name": name, "manager": "Files", "spec": {kind: spec}});
    from_value(resource).expect("it is a resource")
}

pub fn queue(name: &str, spec: Value) -> Resource {
    resource("queue", name, spec, json!({"address": name.split('@').next()}))
}

pub fn stream(name: &str, spec: Value) -> Resource {
    resource("stream", name, spec, json!({"address": name}))
}

pub fn topic(name: &str, spec: Value) -> Resource {
    resource("topic", name, spec, json!({"address": name, "topic": name}))
}

pub fn topic_endpoint(name: &str, spec: Value) -> Resource {
    resource("topicEndpoint", name, spec, json!({"linkName": name}))
}

/// It has every right that `spec` does not mention, and takes a certificate with `name` as its common name.
pub fn profile(name: &str, spec: Value) -> Resource {
    let anything = json!(["queue://>", "topic://>", "#P2P/>"]);
    let create = json!({"queues": true, "topicEndpoints": true, "topics": true, "temporary": true});
    let defaults = json!({"commonName": name, "publish": anything, "consume": anything, "create": create});
    resource("clientProfile", name, spec, defaults)
}

/// Makes these all the declared resources.
pub async fn declare_only(broker: Arc<Broker>, apply: Vec<Resource>) -> Result<(), Error> {
    let applied =
        declare(&broker, Changes { apply, ..Changes::default() }, Some(Manager::Files), Actor::Files.into()).await?;
    assert_eq!(applied.refused, []);
    Ok(())
}

pub async fn set_quotas(broker: Arc<Broker>, quotas: Value) -> Result<(), Error> {
    let quotas = from_value(quotas).expect("they are quotas");
    broker.node.call(Change(vec![TopologyCommand::SetQuotas(quotas)])).await.map(drop)
}

pub fn workload_resources(pods: u32, access_type: &str) -> Vec<Resource> {
    // Consumers that vanish would otherwise turn messages into dead letters.
    let policy = json!({"accessType": access_type, "deliveryLimit": -1});
    let mut resources = vec![
        profile(APP, json!({})),
        profile(TENANT, json!({})),
        queue(&format!("{BACKLOG}@tenant"), json!({})),
        queue(EXCLUSIVE_QUEUE, json!({"subscriptions": [{"topic": "news"}], "policy": policy})),
        topic_endpoint(EXCLUSIVE_SUBSCRIPTION, json!({"topic": "news", "policy": policy})),
    ];
    resources.extend((0..pods).map(|node| queue(&queue_of(node), json!({"policy": {"deliveryLimit": -1}}))));
    resources.extend(UNREPLICATED.iter().enumerate().map(|(shard, name)| {
        let limits = json!({"maxMessages": 4, "overflow": "DropOldest"});
        queue(name, json!({"policy": {"initialMemberCount": 1, "shard": shard, "limits": limits}}))
    }));
    resources
}

pub fn workload_quotas() -> Value {
    let quota = json!({"maxConnections": TENANT_CONNECTIONS, "maxQueues": TENANT_QUEUES + 1, "maxBytes": TENANT_BYTES});
    json!({"namespaces": {"tenant": quota}})
}
