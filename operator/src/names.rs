//! What the things that the operator makes are called, and how it knows them again.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use kube::api::ObjectMeta;
use moorline_admin_client::names as shared;
pub use moorline_admin_client::names::{
    ADMIN_PORT, AMQP_PORT, AMQPS_PORT, AUTHORITY_KEY, BROKER_LABEL, CERTIFICATE_KEY, HOST_KEY, HTTPS_PORT,
    PASSWORD_KEY, PEER_PORT, PORT_FORWARD_ACCOUNT, TOKEN_KEY, USERNAME_KEY, WEBSOCKET_PORT, WSS_PORT,
};
use moorline_model::Kind;

use crate::bounds::MAX_CRON_JOB_NAME_BYTES;

pub const FIELD_MANAGER: &str = "moorline-operator";
/// On the pods that take a Broker's backups. Those have none of its other labels, by which Services find their pods.
pub const BACKUP_LABEL: &str = "moorline.dev/backup-of";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";

const GRANT_PREFIX: &str = "moorline-status:";

/// An object's place in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self::new(&self.namespace, format!("{}-{suffix}", self.name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        parts.map(|(namespace, name)| Self::new(namespace, name)).ok_or("expected NAMESPACE/NAME")
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Queue => "Queue",
        Kind::Stream => "Stream",
        Kind::Topic => "Topic",
        Kind::TopicEndpoint => "TopicEndpoint",
        Kind::ClientProfile => "ClientProfile",
    }
}

pub fn pod(broker: &Name, node: u32) -> Name {
    broker.with_suffix(&node.to_string())
}

/// The Broker, and the node in it.
pub fn owner_of_pod(pod: &Name) -> Option<(Name, u32)> {
    let (broker, node) = pod.name.rsplit_once('-')?;
    Some((Name::new(&pod.namespace, broker), node.parse().ok()?))
}

pub fn owner_of_claim(claim: &Name) -> Option<(Name, u32)> {
    owner_of_pod(&Name::new(&claim.namespace, claim.name.strip_prefix("data-")?))
}

/// The clients' Service, and the audience of the ServiceAccount tokens that log in.
pub fn host(broker: &Name) -> String {
    format!("{}.{}.svc", broker.name, broker.namespace)
}

pub fn headless_service(broker: &Name) -> Name {
    broker.with_suffix("headless")
}

pub fn external_service(broker: &Name) -> Name {
    broker.with_suffix("external")
}

pub fn backup_service(broker: &Name) -> Name {
    broker.with_suffix("backup")
}

/// A CronJob's name may be no longer than a Broker's, so the longest do without the suffix.
pub fn backup_cron_job(broker: &Name) -> Name {
    Some(backup_service(broker)).filter(|it| it.name.len() <= MAX_CRON_JOB_NAME_BYTES).unwrap_or_else(|| broker.clone())
}

pub fn backed_up_by(pod: &ObjectMeta) -> Option<Name> {
    Some(Name::new(pod.namespace.as_ref()?, label(pod, BACKUP_LABEL)?))
}

pub fn backup_secret(broker: &Name) -> Name {
    broker.with_suffix("backup-token")
}

pub fn admin_secret(broker: &Name) -> Name {
    Name::new(&broker.namespace, shared::admin_secret(&broker.name))
}

pub fn metrics_secret(broker: &Name) -> Name {
    broker.with_suffix("metrics-token")
}

pub fn cluster_secret(broker: &Name) -> Name {
    broker.with_suffix("cluster")
}

/// These two leave `NAME-ca` and `NAME-tls` to the user's own.
pub fn issuer_secret(broker: &Name) -> Name {
    broker.with_suffix("issuer")
}

pub fn serving_secret(broker: &Name) -> Name {
    Name::new(&broker.namespace, shared::serving_secret(&broker.name))
}

pub fn binding_secret(profile: &Name) -> Name {
    Name::new(&profile.namespace, shared::binding_secret(&profile.name))
}

/// The RoleBinding that lets `broker` write status in `namespace`. An owner reference cannot cross namespaces, so the
/// name says whose it is.
pub fn grant(broker: &Name, namespace: &str) -> Name {
    Name::new(namespace, format!("{GRANT_PREFIX}{}:{}", broker.namespace, broker.name))
}

pub fn grantee(grant: &Name) -> Option<Name> {
    let (namespace, name) = grant.name.strip_prefix(GRANT_PREFIX)?.split_once(':')?;
    Some(Name::new(namespace, name))
}

pub fn labels(broker: &Name) -> BTreeMap<String, String> {
    let labels =
        [("app.kubernetes.io/name", "moorline"), (MANAGED_BY_LABEL, FIELD_MANAGER), (BROKER_LABEL, &broker.name)];
    labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn is_ours(metadata: &ObjectMeta) -> bool {
    label(metadata, MANAGED_BY_LABEL) == Some(FIELD_MANAGER)
}

pub fn belongs_to(metadata: &ObjectMeta, broker: &Name) -> bool {
    is_ours(metadata) && label(metadata, BROKER_LABEL) == Some(&broker.name)
}
