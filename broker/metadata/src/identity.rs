//! Who is on a connection.

use std::net::SocketAddr;

use moorline_model::admin::ConnectionView;
use moorline_model::audit::{Actor, Caller};
use moorline_model::{NodeId, Pod, Protocol};
use moorline_queue::PipelineId;
use serde::{Deserialize, Serialize};

/// A connection's id is its number on its pod, with the node above that.
const CONNECTION_NUMBER_BITS: u32 = 40;

/// Who is on a connection, as every pod may know it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    /// Unique over all pods and their runs.
    #[serde(rename = "stream")]
    pub pipeline: PipelineId,
    pub node: NodeId,
    pub peer: SocketAddr,
    pub namespace: String,
    pub profile: String,
    pub container_id: String,
    /// No other connection of its namespace may have its container id, which JMS calls the client ID.
    #[serde(rename = "jms")]
    pub has_client_id: bool,
    pub since_unix_ms: u64,
    /// The virtual host that it named in its open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    /// Who holds the token that it logged in with. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
}

impl Identity {
    /// What the admin API knows it by.
    pub fn id(&self) -> u64 {
        u64::from(self.node.0) << CONNECTION_NUMBER_BITS | self.pipeline.number
    }

    pub fn caller(&self) -> Caller {
        let actor = match self.profile.as_str() {
            "" => Actor::Anyone,
            name => Actor::Profile { login: format!("{name}@{}", self.namespace), subject: self.subject.clone() },
        };
        Caller { actor, from: Some(self.peer) }
    }

    pub fn view(&self, pods: &[Pod]) -> ConnectionView {
        ConnectionView {
            id: self.id(),
            pod: pods.iter().find(|pod| pod.node == self.node).map(|pod| pod.name.clone()),
            peer: self.peer.to_string(),
            namespace: self.namespace.clone(),
            profile: Some(self.profile.clone()).filter(|name| !name.is_empty()),
            subject: self.subject.clone(),
            container_id: self.container_id.clone(),
            protocol: self.protocol,
            since_unix_ms: self.since_unix_ms,
        }
    }
}
