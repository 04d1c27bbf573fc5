//! The objects that make up a Broker. It does no I/O.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::ApiResource;
use moorline_crds::Broker;
use serde_json::{Value, json};

use super::template::{FOUNDERS_ANNOTATION, INNER_PORTS, PLAIN_PORTS, Port, TLS_PORTS};
use super::{pause, volumes};
use crate::cache::Part;
use crate::names::{self, BROKER_LABEL, Name, PORT_FORWARD_ACCOUNT};

pub struct Manifest {
    pub part: Part,
    pub resource: ApiResource,
    pub name: Name,
    pub body: Value,
}

impl Manifest {
    fn new<K: Resource<DynamicType = ()>>(part: Part, name: Name, mut body: Value) -> Self {
        let resource = ApiResource::erase::<K>(&());
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        drop_nulls(&mut body);
        Self { part, resource, name, body }
    }
}

/// To server-side apply, a null is a claim on a field, where an absence is none.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The metadata of an object that goes when its Broker does.
pub fn owned_metadata(broker: &Broker, name: &Name) -> Value {
    json!({
        "namespace": name.namespace,
        "name": name.name,
        "labels": names::labels(&Name::of(&broker.metadata)),
        "ownerReferences": [{
            "apiVersion": Broker::api_version(&()),
            "kind": Broker::kind(&()),
            "name": broker.metadata.name,
            "uid": broker.metadata.uid,
            "controller": true,
        }],
    })
}

/// What must be there before the pods.
pub fn supporting_objects(broker: &Broker) -> [Manifest; 4] {
    let name = Name::of(&broker.metadata);
    let settings = broker.spec.service.clone().unwrap_or_default();
    let port = |(name, port): &Port| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"});
    let selector = json!({BROKER_LABEL: name.name});

    let plain = PLAIN_PORTS.iter().filter(|_| broker.spec.serves_plaintext());
    let mut clients = json!({
        "metadata": owned_metadata(broker, &name),
        "spec": {
            "type": settings.type_.as_deref().unwrap_or("ClusterIP"),
            "selector": selector,
            "ports": plain.chain(&TLS_PORTS).map(port).collect::<Value>(),
        },
    });
    clients["metadata"]["annotations"] = json!(settings.annotations);
    // The admin ports are only here, so that making the other Service a LoadBalancer does not expose them.
    let headless_name = names::headless_service(&name);
    let headless = json!({
        "metadata": owned_metadata(broker, &headless_name),
        "spec": {
            "clusterIP": "None",
            // Pods must find each other to become ready.
            "publishNotReadyAddresses": true,
            "selector": selector,
            "ports": INNER_PORTS.iter().map(port).collect::<Value>(),
        },
    });
    let budget = json!({
        "metadata": owned_metadata(broker, &name),
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": selector}, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
    });
    let account = json!({"metadata": owned_metadata(broker, &name)});
    [
        Manifest::new::<ServiceAccount>(Part::ServiceAccount, name.clone(), account),
        Manifest::new::<Service>(Part::Service, headless_name, headless),
        Manifest::new::<Service>(Part::Service, name.clone(), clients),
        Manifest::new::<PodDisruptionBudget>(Part::DisruptionBudget, name, budget),
    ]
}

pub fn stateful_set(broker: &Broker, pods: u32, template: Value, current: Option<&StatefulSet>) -> Manifest {
    let (name, storage) = (Name::of(&broker.metadata), &broker.spec.storage);
    let first_size =
        current.and_then(|set| volumes::requested(set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?));
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage.storage_class_name,
            "resources": {"requests": {"storage": first_size.map_or(json!(storage.size), |size| json!(size))}},
        },
    });
    let mut body = json!({
        "metadata": owned_metadata(broker, &name),
        "spec": {
            "replicas": pods,
            "serviceName": names::headless_service(&name).name,
            // No pod is ready before a majority runs.
            "podManagementPolicy": "Parallel",
            // Kubernetes would go by readiness alone, which does not say whether a pod has caught up.
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "selector": {"matchLabels": {BROKER_LABEL: name.name}},
            "template": template,
            "volumeClaimTemplates": [claim],
        },
    });
    body["metadata"]["annotations"][pause::SPEC_ANNOTATION] = pause::digest(&broker.spec).into();
    Manifest::new::<StatefulSet>(Part::StatefulSet, name, body)
}

pub fn founders(set: &StatefulSet) -> Option<u32> {
    set.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(FOUNDERS_ANNOTATION)?.parse().ok()
}

/// Lets the pods of `broker` write status in `namespace`. The role owns it, so that uninstalling leaves none behind.
pub fn grant(broker: &Name, namespace: &str, role: &OwnerReference) -> Manifest {
    let name = names::grant(broker, namespace);
    let body = json!({
        "metadata": {
            "namespace": name.namespace,
            "name": name.name,
            "labels": names::labels(broker),
            "ownerReferences": [role],
        },
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role.name},
        "subjects": [{"kind": "ServiceAccount", "namespace": broker.namespace, "name": broker.name}],
    });
    Manifest::new::<RoleBinding>(Part::RoleBinding, name, body)
}

/// Lets the command line reach this Broker's pods, and no others, on behalf of those who may edit these namespaces. They
/// still have to log in.
pub fn port_forwarding(broker: &Broker, namespaces: &BTreeSet<&str>) -> [Manifest; 2] {
    let own = Name::of(&broker.metadata);
    let name = own.with_suffix("port-forward");
    let pods: Vec<_> = (0..broker.spec.pod_count()).map(|node| names::pod(&own, node).name).collect();
    let rule = |resource: &str, verbs: &[&str]| json!({"apiGroups": [""], "resources": [resource], "resourceNames": pods, "verbs": verbs});
    let role = json!({
        "metadata": owned_metadata(broker, &name),
        "rules": [rule("pods", &["get"]), rule("pods/portforward", &["get", "create"])],
    });
    let account = |namespace| json!({"kind": "ServiceAccount", "namespace": namespace, "name": PORT_FORWARD_ACCOUNT});
    let binding = json!({
        "metadata": owned_metadata(broker, &name),
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name.name},
        "subjects": namespaces.iter().map(account).collect::<Value>(),
    });
    [
        Manifest::new::<Role>(Part::Role, name.clone(), role),
        Manifest::new::<RoleBinding>(Part::RoleBinding, name, binding),
    ]
}
