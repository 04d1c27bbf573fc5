use kube::CustomResource;
use moorline_model as model;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAME_BYTES;
use crate::policy::CreationPolicy;
use crate::status::ProfileStatus;
use crate::{BrokerRef, Invalid};

/// The profile's credentials and rights. What it does not list is denied.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "ClientProfile", namespaced, status = "ProfileStatus")]
#[kube(shortname = "mcp", doc = "A login, and what its clients may do in the profile's namespace.")]
#[serde(rename_all = "camelCase")]
pub struct ClientProfileSpec {
    /// The Broker that clients log in to. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// How clients prove who they are. By default the operator generates a password.
    authentication: Option<Authentication>,
    /// Where clients may send: patterns such as queue://orders, topic://orders/> or #P2P/>.
    publish: Option<Vec<String>>,
    /// What clients may receive from: patterns such as queue://orders* or topic://orders/>.
    consume: Option<Vec<String>>,
    /// What clients may create. Everything defaults to false.
    create: Option<Create>,
    /// Settings for what clients create. A client cannot ask for a limit above its template's.
    templates: Option<Templates>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Authentication {
    /// The Secret, in the profile's namespace, that holds the password.
    password_secret_ref: Option<SecretKeyRef>,
    /// Clients that give no name get this profile. A Broker has at most one such, in its own namespace.
    anonymous: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub name: String,
    /// The key within the Secret.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub key: String,
}

fn default_key() -> String {
    "password".into()
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Create {
    /// Durable queues, by consuming from one that is missing or by asking for create-on-demand.
    queues: Option<bool>,
    /// Durable subscriptions.
    topic_endpoints: Option<bool>,
    /// Topic addresses, by asking for create-on-demand.
    topics: Option<bool>,
    /// Temporary queues and topics, and the use of one's own.
    temporary: Option<bool>,
    /// Durable queues, by sending to one that is missing.
    on_publish: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Templates {
    /// For queues.
    queue: Option<CreationPolicy>,
    /// For subscriptions.
    topic_endpoint: Option<CreationPolicy>,
}

impl ClientProfileSpec {
    /// The password is left for the caller, who knows where Secrets come from.
    pub fn to_model(&self) -> Result<model::ProfileSpec, Invalid> {
        let create = self.create.unwrap_or_default();
        let Templates { queue, topic_endpoint } = self.templates.clone().unwrap_or_default();
        Ok(model::ProfileSpec {
            password: None,
            anonymous: self.authentication.as_ref().and_then(|login| login.anonymous).unwrap_or_default(),
            publish: self.publish.clone().unwrap_or_default(),
            consume: self.consume.clone().unwrap_or_default(),
            create: model::CreateRights {
                queues: create.queues.unwrap_or_default(),
                topic_endpoints: create.topic_endpoints.unwrap_or_default(),
                topics: create.topics.unwrap_or_default(),
                temporary: create.temporary.unwrap_or_default(),
                on_publish: create.on_publish.unwrap_or_default(),
            },
            templates: model::Templates {
                queue: CreationPolicy::to_model(queue.as_ref(), "spec.templates.queue")?,
                topic_endpoint: CreationPolicy::to_model(topic_endpoint.as_ref(), "spec.templates.topicEndpoint")?,
            },
        })
    }
}
