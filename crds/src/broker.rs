use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use kube::api::DynamicObject;
use kube::{CustomResource, ResourceExt};
use moorline_model::metrics::MAX_LABELLED_QUEUES;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backup::Backup;
use crate::bounds::{MAX_ISSUERS, MAX_NAME_BYTES, MAX_NAMESPACE_BYTES, MAX_REPLICAS};
use crate::broker_status::BrokerStatus;
use crate::issuer::OidcIssuer;
use crate::namespace_selector::NamespaceSelector;
use crate::overrides::Overrides;
use crate::quotas::Quotas;
use crate::service::{ExternalService, ServiceSettings};
use crate::size::Size;

pub(crate) const HOSTS_WITH_SECRET: &str =
    "hosts are for the operator's own certificate: remove them, or remove secretName";

pub(crate) const PLAINTEXT_WITH_TLS_REQUIRED: &str =
    "plaintext ports would refuse every login: remove service.plaintext, or remove tls.required";

pub(crate) const SELECTOR_WITH_ALL: &str =
    "* in allowedNamespaces allows every namespace, whatever allowedNamespaceSelector says: remove one of them";

/// The broker's pods, volumes and Service.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Broker", namespaced, status = "BrokerStatus")]
#[kube(shortname = "mb", doc = "An AMQP broker. The operator runs it as a StatefulSet of the same name.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.service) && has(self.service.plaintext) && self.service.plaintext && \
             has(self.tls) && has(self.tls.required) && self.tls.required)",
    "message": PLAINTEXT_WITH_TLS_REQUIRED,
}, {
    "rule": "!has(self.allowedNamespaceSelector) || !has(self.allowedNamespaces) || !('*' in self.allowedNamespaces)",
    "message": SELECTOR_WITH_ALL,
}]))]
pub struct BrokerSpec {
    /// The number of pods; the chart sets 3. Three survive the loss of one. A pod that is removed first moves what it holds.
    #[schemars(range(min = 1, max = MAX_REPLICAS), extend("default" = 1))]
    pub replicas: Option<i32>,
    /// Each pod's volume. It outlives the Broker, and a Broker of the same name finds it again.
    #[serde(default)]
    #[schemars(extend("default" = {}, "x-kubernetes-validations" = [{
        "rule": "has(self.storageClassName) ? has(oldSelf.storageClassName) && \
                 self.storageClassName == oldSelf.storageClassName : !has(oldSelf.storageClassName)",
        "message": "storageClassName is immutable: create another Broker, and delete this one once it is drained",
    }]))]
    pub storage: Storage,
    /// TLS, which the pods always offer: AMQP on 5671, WebSocket on 8674 and the admin API on 8671.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Tls,
    /// Bounds on each namespace, which its own resources cannot raise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quotas: Quotas,
    /// The issuers whose tokens can log in, where a ClientProfile takes them. Changing them replaces the pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ISSUERS))]
    pub oidc_issuers: Vec<OidcIssuer>,
    /// Announces the broker as RabbitMQ, for clients that talk to nothing else. The default is false.
    pub rabbitmq_compat: Option<bool>,
    /// How the pods write their logs: text, the default, or json, with one object on each line.
    #[schemars(extend("enum" = ["text", "json"]))]
    pub log_format: Option<String>,
    /// How many queues get series of their own in each pod's metrics. The default is 1000, and 0 shows no names there.
    #[schemars(range(min = 0, max = MAX_LABELLED_QUEUES))]
    pub max_labelled_queues: Option<i32>,
    /// The broker container's requests and limits, as in a pod. The broker sizes its caches from the memory limit.
    /// By default it requests 100m and 128Mi, with a limit of 512Mi.
    #[schemars(transform = without_inner_descriptions)]
    pub resources: Option<ResourceRequirements>,
    /// The namespaces, besides its own, whose resources may use this Broker. * allows all.
    #[schemars(inner(length(max = MAX_NAMESPACE_BYTES), pattern(crate::NAMESPACE_OR_ALL_FORM)))]
    pub allowed_namespaces: Option<Vec<String>>,
    /// Also allows the namespaces whose labels match, by matchLabels and matchExpressions. An empty
    /// selector matches all. Whoever can label a
    /// namespace can then admit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_namespace_selector: Option<NamespaceSelector>,
    /// The container image. The default is the operator's own.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// Keeps the cluster version from rising beyond this, so that a finished upgrade can still be rolled back. It never
    /// lowers the version. The default is the chart's broker.maxClusterVersion, if that is set. Changing it replaces
    /// the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u8::MAX))]
    pub max_cluster_version: Option<i32>,
    /// When the image is pulled. The default is the operator's own policy.
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    /// Secrets for pulling the image, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// The Service that clients connect to.
    pub service: Option<ServiceSettings>,
    /// A second Service, NAME-external, for clients outside the cluster. It has only the TLS ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_service: Option<ExternalService>,
    /// Backups that the operator has taken on a schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// Changes to the objects that the operator makes, each as part of that object. Maps are merged, and so are lists
    /// whose items have names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Overrides,
    /// Labels added to the pods.
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// Annotations added to the pods.
    pub pod_annotations: Option<BTreeMap<String, String>>,
    /// Replaces the pods' security context, which by default runs them with user, group and fsGroup 65532.
    #[schemars(transform = without_inner_descriptions)]
    pub pod_security_context: Option<PodSecurityContext>,
    /// Labels that a node must have to run the pods.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Scheduling constraints, as in a pod. Without a podAntiAffinity, the pods prefer separate nodes.
    #[schemars(transform = without_inner_descriptions)]
    pub affinity: Option<Affinity>,
    /// How the pods spread, as in a pod. By default they prefer separate zones.
    #[schemars(transform = without_inner_descriptions)]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// Taints that the pods tolerate, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub tolerations: Option<Vec<Toleration>>,
    /// The pods' PriorityClass.
    pub priority_class_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The space to ask for. It can grow where the StorageClass allows expansion, and never shrinks.
    #[serde(default = "default_size")]
    pub size: Size,
    /// The StorageClass. The default is the cluster's. Immutable.
    pub storage_class_name: Option<String>,
}

fn default_size() -> Size {
    Size::Quantity("10Gi".into())
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: default_size(), storage_class_name: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.secretName) || !has(self.hosts)",
    "message": HOSTS_WITH_SECRET,
}]))]
pub struct Tls {
    /// A Secret with tls.crt and tls.key, and ca.crt if clients need it, as cert-manager writes it. The pods reload it
    /// when it changes. By default the operator issues a certificate from a CA of its own, and renews both.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub secret_name: Option<String>,
    /// DNS names and IP addresses that the operator's certificate has besides the Services', such as a load balancer's.
    #[schemars(inner(length(max = MAX_NAME_BYTES), pattern(r"^(\*\.)?[a-z0-9:][-a-z0-9.:]*$")))]
    pub hosts: Option<Vec<String>>,
    /// The CA whose certificates let clients log in with SASL EXTERNAL.
    #[serde(rename = "clientCASecretRef")]
    pub client_ca: Option<ClientCa>,
    /// Refuses logins and admin calls without TLS, and takes the plain ports off the Service. Probes stay, and the metrics that name no queue.
    /// The default is false.
    pub required: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientCa {
    /// The Secret's name, in the Broker's namespace.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub name: String,
    /// The key that holds the CA's certificates, as PEM.
    #[serde(default = "default_ca_key")]
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub key: String,
}

fn default_ca_key() -> String {
    "ca.crt".into()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BrokerRef {
    /// The Broker's name.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub name: String,
    /// The Broker's namespace. The default is that of this resource.
    #[schemars(length(min = 1, max = MAX_NAMESPACE_BYTES))]
    pub namespace: Option<String>,
}

impl BrokerSpec {
    pub fn pod_count(&self) -> u32 {
        self.replicas.map_or(1, i32::unsigned_abs)
    }

    pub fn requires_tls(&self) -> bool {
        self.tls.required == Some(true)
    }

    /// Whether the clients' Service has the ports without TLS.
    pub fn serves_plaintext(&self) -> bool {
        let ServiceSettings { type_, plaintext, .. } = self.service.clone().unwrap_or_default();
        !self.requires_tls() && plaintext.unwrap_or(type_.is_none_or(|type_| type_ == "ClusterIP"))
    }
}

/// The rule and its message. A size that the volumes never reached can be taken back.
pub(crate) fn storage_never_shrinks() -> (String, String) {
    let size = |object| {
        let size = format!("{object}.spec.storage.size");
        format!("(type({size}) == int ? quantity('0').add({size}) : quantity({size}))")
    };
    let (new, old) = (size("self"), size("oldSelf"));
    let rule = format!(
        "!{new}.isLessThan({old}) || \
         has(oldSelf.status.volumeSize) && !{new}.isLessThan(quantity(oldSelf.status.volumeSize))"
    );
    (rule, "volumes cannot shrink: create another Broker, and delete this one once it is drained".into())
}

impl Broker {
    /// Also returns what is wrong with the first field of the spec that cannot be decoded. Those are left out, so that
    /// the rest can still be read. The API server keeps such values from before a bound was in the schema.
    pub fn decode(DynamicObject { metadata, mut data, .. }: DynamicObject) -> (Self, Option<String>) {
        let mut fault = None;
        if let Some(fields) = data["spec"].as_object_mut() {
            fields.retain(|name, value| {
                let error = BrokerSpec::deserialize(json!({name: value})).err();
                error.inspect(|error| _ = fault.get_or_insert(format!("spec.{name}: {error}"))).is_none()
            });
        }
        let spec = BrokerSpec::deserialize(&data["spec"]).unwrap_or_default();
        (Self { metadata, spec, status: BrokerStatus::deserialize(&data["status"]).ok() }, fault)
    }

    /// Whether resources in `namespace` may use this Broker. Its `labels` are `None` if they are not known.
    pub fn allows(&self, namespace: &str, labels: Option<&BTreeMap<String, String>>) -> bool {
        let mut allowed = self.spec.allowed_namespaces.iter().flatten();
        self.namespace().as_deref() == Some(namespace)
            || allowed.any(|entry| entry == "*" || entry == namespace)
            || self
                .spec
                .allowed_namespace_selector
                .as_ref()
                .zip(labels)
                .is_some_and(|(selector, labels)| selector.matches(labels))
    }
}

/// `kubectl explain pod.spec` has these texts, which would make the definition several times larger.
fn without_inner_descriptions(schema: &mut Schema) {
    fn strip(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|name, value| !(name == "description" && value.is_string()));
            fields.values_mut().for_each(strip);
        }
    }
    schema.ensure_object().values_mut().for_each(strip);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(spec: Value) -> (Broker, Option<String>) {
        Broker::decode(serde_json::from_value(json!({"metadata": {"namespace": "infra"}, "spec": spec})).unwrap())
    }

    #[test]
    fn a_field_that_cannot_be_decoded_is_named_and_the_others_are_read() {
        let spread =
            json!([{"maxSkew": 99_999_999_999u64, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
        let (broker, fault) = decode(json!({"topologySpreadConstraints": spread, "allowedNamespaces": ["shop"]}));
        let fault = fault.unwrap();
        assert!(fault.starts_with("spec.topologySpreadConstraints: ") && fault.contains("99999999999"), "{fault}");
        assert!(broker.allows("shop", None));
    }

    #[test]
    fn a_selector_adds_the_namespaces_whose_labels_are_known_to_match() {
        let expressions = json!([
            {"key": "tier", "operator": "NotIn", "values": ["test"]},
            {"key": "banned", "operator": "DoesNotExist"},
        ]);
        let selector = json!({"matchLabels": {"amqp": "yes"}, "matchExpressions": expressions});
        let (broker, _) = decode(json!({"allowedNamespaces": ["listed"], "allowedNamespaceSelector": selector}));
        let allows =
            |labels: Value| broker.allows("shop", serde_json::from_value::<Option<_>>(labels).unwrap().as_ref());
        assert!(allows(json!({"amqp": "yes", "tier": "live"})) && broker.allows("listed", None));
        for labels in
            [json!(null), json!({}), json!({"amqp": "yes", "tier": "test"}), json!({"amqp": "yes", "banned": ""})]
        {
            assert!(!allows(labels));
        }
    }
}
