use std::collections::BTreeMap;

use kube::CustomResource;
use moorline_model as model;
use moorline_routing::limits::{MAX_CLAIMS, MAX_COMMON_NAME_BYTES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAME_BYTES;
use crate::duration::{Duration, or_zero};
use crate::from_model::{capped, unless_default};
use crate::policy::CreationPolicy;
use crate::size::{Size, at_most_one_message};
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
    /// How clients prove who they are. In Kubernetes, the operator generates a password by default.
    authentication: Option<Authentication>,
    /// What this login may do with its namespace in the admin API, the command line and the console. View shows lists,
    /// depths, findings and routes. Operate adds peek, send, redrive, replay, purge, delete, backup and restore. The
    /// default is no access.
    admin: Option<Admin>,
    /// Where clients may send: patterns such as queue://orders or topic://orders/>. #P2P/> allows replying to
    /// others' temporary nodes.
    publish: Option<Vec<String>>,
    /// What clients may receive from: patterns such as queue://orders* or topic://orders/>.
    consume: Option<Vec<String>>,
    /// What clients may create. Everything defaults to false.
    create: Option<Create>,
    /// Settings for what clients create. A client cannot ask for a limit above its template's.
    templates: Option<Templates>,
    /// Bounds on the profile's clients, all together and over all pods. Each is unlimited by default.
    limits: Option<ProfileLimits>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum Admin {
    View,
    Operate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Authentication {
    /// The Secret, in the profile's namespace, that holds the password. Every byte counts, a final newline too.
    password_secret_ref: Option<SecretKeyRef>,
    /// How long the last password still logs in once it is replaced, so that clients can be given the new one. The
    /// default is 15m. 0s also ends an overlap that is under way.
    #[schemars(transform = or_zero)]
    password_overlap: Option<Duration>,
    /// The ServiceAccount whose pods log in with a projected token. Its audience is BROKER.NAMESPACE.svc.
    service_account: Option<ServiceAccount>,
    /// The tokens of an OpenID Connect issuer that log in as this profile.
    oidc: Option<Oidc>,
    /// The client certificates that log in as this profile, by SASL EXTERNAL.
    certificate: Option<Certificate>,
    /// Clients that give no name get this profile. A Broker has at most one such, in its own namespace.
    anonymous: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ServiceAccount {
    /// Its name, in the profile's namespace.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Oidc {
    /// The name of one of the Broker's oidcIssuers.
    #[schemars(length(min = 1, max = model::MAX_ISSUER_NAME_BYTES))]
    issuer: String,
    /// A token needs all of these, such as groups: shop. A claim that is a list, or scope, has to contain the value.
    /// Dots in a name lead into nested claims.
    #[schemars(extend("minProperties" = 1, "maxProperties" = MAX_CLAIMS))]
    claims: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    /// The common name in the certificate's subject. The broker must trust its issuer. One profile of the whole
    /// broker can have it.
    #[schemars(length(min = 1, max = MAX_COMMON_NAME_BYTES))]
    common_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProfileLimits {
    /// The most connections open at once.
    #[schemars(range(min = 1))]
    max_connections: Option<u64>,
    /// The most links attached at once.
    #[schemars(range(min = 1))]
    max_links: Option<u64>,
    /// The most queues and subscriptions that its clients may have created.
    #[schemars(range(min = 1))]
    max_endpoints: Option<u64>,
    /// The largest message that its clients may send, such as 1Mi. The default, and the most, is 16Mi.
    #[schemars(transform = at_most_one_message)]
    max_message_bytes: Option<Size>,
    /// Messages a second. Faster senders wait for credit.
    #[schemars(range(min = 1))]
    publish_rate: Option<u64>,
}

impl ClientProfileSpec {
    /// The password is left for the caller, who knows where Secrets come from.
    pub fn to_model(&self) -> Result<model::ProfileSpec, Invalid> {
        let create = self.create.unwrap_or_default();
        let Templates { queue, topic_endpoint } = self.templates.clone().unwrap_or_default();
        let limits = self.limits.clone().unwrap_or_default();
        let login = self.authentication.clone().unwrap_or_default();
        Ok(model::ProfileSpec {
            common_name: login.certificate.map(|certificate| certificate.common_name),
            service_account: login.service_account.map(|account| account.name),
            oidc: login.oidc.map(|Oidc { issuer, claims }| model::OidcRule { issuer, claims }),
            password_overlap_ms: Invalid::read(
                "spec.authentication",
                "passwordOverlap",
                &login.password_overlap,
                Duration::milliseconds,
            )?,
            previous_password: None,
            admin: self.admin.map(|admin| match admin {
                Admin::View => model::AdminAccess::View,
                Admin::Operate => model::AdminAccess::Operate,
            }),
            limits: model::ProfileLimits {
                max_connections: limits.max_connections,
                max_links: limits.max_links,
                max_endpoints: limits.max_endpoints,
                max_message_bytes: Invalid::read(
                    "spec",
                    "limits.maxMessageBytes",
                    &limits.max_message_bytes,
                    Size::bytes,
                )?,
                publish_rate: limits.publish_rate,
            },
            password: None,
            anonymous: login.anonymous.unwrap_or_default(),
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

/// The password is left out: the broker has only its verifier.
impl From<model::ProfileSpec> for ClientProfileSpec {
    fn from(spec: model::ProfileSpec) -> Self {
        let model::ProfileSpec {
            password: _,
            previous_password: _,
            service_account,
            oidc,
            admin,
            password_overlap_ms,
            common_name,
            anonymous,
            publish,
            consume,
            create,
            templates,
            limits,
        } = spec;
        let model::CreateRights { queues, topic_endpoints, topics, temporary, on_publish } = create;
        let model::Templates { queue, topic_endpoint } = templates;
        let model::ProfileLimits { max_connections, max_links, max_endpoints, max_message_bytes, publish_rate } =
            limits;
        Self {
            broker_ref: None,
            admin: admin.map(|admin| match admin {
                model::AdminAccess::View => Admin::View,
                model::AdminAccess::Operate => Admin::Operate,
            }),
            authentication: Some(Authentication {
                password_secret_ref: None,
                password_overlap: password_overlap_ms.map(Duration::of),
                service_account: service_account.map(|name| ServiceAccount { name }),
                oidc: oidc.map(|model::OidcRule { issuer, claims }| Oidc { issuer, claims }),
                certificate: common_name.map(|common_name| Certificate { common_name }),
                anonymous: unless_default(anonymous),
            }),
            publish: Some(publish),
            consume: Some(consume),
            create: Some(Create {
                queues: unless_default(queues),
                topic_endpoints: unless_default(topic_endpoints),
                topics: unless_default(topics),
                temporary: unless_default(temporary),
                on_publish: unless_default(on_publish),
            }),
            templates: Some(Templates { queue: Some(queue.into()), topic_endpoint: Some(topic_endpoint.into()) }),
            limits: Some(ProfileLimits {
                max_connections: capped(max_connections),
                max_links: capped(max_links),
                max_endpoints: capped(max_endpoints),
                max_message_bytes: max_message_bytes.map(Size::of),
                publish_rate: capped(publish_rate),
            }),
        }
    }
}
