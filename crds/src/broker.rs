use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, ResourceRequirements, Toleration,
};
use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Status;
use crate::bounds::{MAX_NAME_BYTES, MAX_NAMESPACE_BYTES};
use crate::size::Size;

/// The broker's pods, volumes and Service.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Broker", namespaced, status = "Status")]
#[kube(shortname = "mb", doc = "An AMQP 1.0 broker. The operator runs it as a StatefulSet of the same name.")]
#[serde(rename_all = "camelCase")]
pub struct BrokerSpec {
    /// The number of pods. This version does not replicate, so it must be 1.
    #[schemars(extend("default" = 1, "x-kubernetes-validations" = [
        {"rule": "self == 1", "message": "must be 1: this version of Moorline does not replicate"},
    ]))]
    pub replicas: Option<i32>,
    /// Each pod's volume. It outlives the Broker, and a Broker of the same name finds it again. Immutable.
    #[serde(default)]
    #[schemars(extend("default" = {}, "x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "storage is immutable: to grow a volume, edit its PersistentVolumeClaim",
    }]))]
    pub storage: Storage,
    /// The broker container's requests and limits, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub resources: Option<ResourceRequirements>,
    /// The namespaces, besides its own, whose resources may use this Broker. * allows all.
    #[schemars(inner(length(max = MAX_NAMESPACE_BYTES), pattern(r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")))]
    pub allowed_namespaces: Option<Vec<String>>,
    /// The container image. The default is the operator's own.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// When the image is pulled. The default is the operator's own policy.
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    /// Secrets for pulling the image, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// The Service that clients connect to.
    pub service: Option<ServiceSettings>,
    /// Labels added to the pods.
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// Annotations added to the pods.
    pub pod_annotations: Option<BTreeMap<String, String>>,
    /// Replaces the pods' security context, which by default runs them as user and group 65532.
    #[schemars(transform = without_inner_descriptions)]
    pub pod_security_context: Option<PodSecurityContext>,
    /// Labels that a node must have to run the pods.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Scheduling constraints, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub affinity: Option<Affinity>,
    /// Taints that the pods tolerate, as in a pod.
    #[schemars(transform = without_inner_descriptions)]
    pub tolerations: Option<Vec<Toleration>>,
    /// The pods' PriorityClass.
    pub priority_class_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The space to ask for.
    #[serde(default = "default_size")]
    pub size: Size,
    /// The StorageClass. The default is the cluster's.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSettings {
    /// The Service's type. The default is ClusterIP.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["ClusterIP", "NodePort", "LoadBalancer"]))]
    pub type_: Option<String>,
    /// Annotations added to the Service, such as a load balancer's settings.
    pub annotations: Option<BTreeMap<String, String>>,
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

impl Broker {
    /// Whether resources in `namespace` may use this Broker.
    pub fn allows(&self, namespace: &str) -> bool {
        let mut allowed = self.spec.allowed_namespaces.iter().flatten();
        self.namespace().as_deref() == Some(namespace) || allowed.any(|entry| entry == "*" || entry == namespace)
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
