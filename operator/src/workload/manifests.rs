//! The objects that make up a Broker. It does no I/O.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::Resource;
use kube::api::ApiResource;
use moorline_crds::Broker;
use serde_json::{Value, json};

use crate::bounds::MAX_STARTUP_SECONDS;
use crate::cache::Part;
use crate::commands::Settings;
use crate::names::{self, ADMIN_PORT, AMQP_PORT, BROKER_LABEL, Name, WEBSOCKET_PORT};

pub const TOKEN_KEY: &str = "token";
const TOKEN_FOLDER: &str = "/etc/moorline/admin";
const VOLUME_FOLDER: &str = "/var/lib/moorline";
const USER_ID: u32 = 65532;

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

/// What must be there before the pod.
pub fn surroundings(broker: &Broker) -> [Manifest; 3] {
    let name = Name::of(&broker.metadata);
    let settings = broker.spec.service.clone().unwrap_or_default();
    let port = |name: &str, port: u16| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"});
    let selector = json!({BROKER_LABEL: name.name});

    let mut clients = json!({
        "metadata": owned_metadata(broker, &name),
        "spec": {
            "type": settings.type_.as_deref().unwrap_or("ClusterIP"),
            "selector": selector,
            "ports": [port("amqp", AMQP_PORT), port("websocket", WEBSOCKET_PORT)],
        },
    });
    clients["metadata"]["annotations"] = json!(settings.annotations);
    // The admin port is only here, so that making the other Service a LoadBalancer does not expose it.
    let headless_name = names::headless_service(&name);
    let headless = json!({
        "metadata": owned_metadata(broker, &headless_name),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": selector,
            "ports": [port("admin", ADMIN_PORT)],
        },
    });
    let account = json!({"metadata": owned_metadata(broker, &name)});
    [
        Manifest::new::<ServiceAccount>(Part::ServiceAccount, name.clone(), account),
        Manifest::new::<Service>(Part::Service, headless_name, headless),
        Manifest::new::<Service>(Part::Service, name, clients),
    ]
}

/// `token_uid` is that of the admin Secret. The broker reads its token once, so a new Secret needs a new pod.
pub fn stateful_set(broker: &Broker, settings: &Settings, token_uid: &str) -> Manifest {
    let (name, spec) = (Name::of(&broker.metadata), &broker.spec);
    let mut labels = spec.pod_labels.clone().unwrap_or_default();
    labels.extend(names::labels(&name));
    let mut annotations = spec.pod_annotations.clone().unwrap_or_default();
    annotations.insert("moorline.dev/admin-secret-uid".into(), token_uid.into());
    let default_security = json!({
        "runAsNonRoot": true,
        "runAsUser": USER_ID,
        "runAsGroup": USER_ID,
        "fsGroup": USER_ID,
        "fsGroupChangePolicy": "OnRootMismatch",
    });

    let pod = json!({
        "serviceAccountName": name.name,
        // A Service named moorline would otherwise set MOORLINE_* variables.
        "enableServiceLinks": false,
        "securityContext": spec.pod_security_context.as_ref().map_or(default_security, |own| json!(own)),
        "imagePullSecrets": spec.image_pull_secrets,
        "nodeSelector": spec.node_selector,
        "affinity": spec.affinity,
        "tolerations": spec.tolerations,
        "priorityClassName": spec.priority_class_name,
        "containers": [container(broker, settings)],
        "volumes": [{"name": "admin", "secret": {"secretName": names::admin_secret(&name).name}}],
    });
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.storage.storage_class_name,
            "resources": {"requests": {"storage": spec.storage.size}},
        },
    });
    let body = json!({
        "metadata": owned_metadata(broker, &name),
        "spec": {
            "replicas": spec.replicas,
            "serviceName": names::headless_service(&name).name,
            // This cannot be changed later. It also lets an edit replace a pod that never became ready.
            "podManagementPolicy": "Parallel",
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "selector": {"matchLabels": {BROKER_LABEL: name.name}},
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
            "volumeClaimTemplates": [claim],
        },
    });
    Manifest::new::<StatefulSet>(Part::StatefulSet, name, body)
}

fn container(broker: &Broker, settings: &Settings) -> Value {
    let spec = &broker.spec;
    let probe = |path: &str, period_seconds: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": "admin"},
            "periodSeconds": period_seconds,
            "timeoutSeconds": 3,
            "failureThreshold": failures,
        })
    };
    json!({
        "name": "broker",
        "image": spec.image.as_ref().unwrap_or(&settings.broker_image),
        "imagePullPolicy": spec.image_pull_policy.as_ref().unwrap_or(&settings.broker_image_pull_policy),
        "args": [
            "serve",
            // The root of a volume belongs to its provisioner, and may hold lost+found.
            format!("--data-dir={VOLUME_FOLDER}/data"),
            format!("--amqp=0.0.0.0:{AMQP_PORT}"),
            format!("--http=0.0.0.0:{ADMIN_PORT}"),
            format!("--websocket=0.0.0.0:{WEBSOCKET_PORT}"),
            format!("--admin-token-file={TOKEN_FOLDER}/{TOKEN_KEY}"),
            format!("--namespace={}", Name::of(&broker.metadata).namespace),
            "--node-name=$(POD_NAME)",
            "--require-profile",
            "--report-status",
        ],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}],
        "ports": [
            {"name": "amqp", "containerPort": AMQP_PORT, "protocol": "TCP"},
            {"name": "admin", "containerPort": ADMIN_PORT, "protocol": "TCP"},
            {"name": "websocket", "containerPort": WEBSOCKET_PORT, "protocol": "TCP"},
        ],
        "resources": spec.resources,
        "startupProbe": probe("/healthz", 1, MAX_STARTUP_SECONDS),
        "readinessProbe": probe("/readyz", 1, 3),
        "livenessProbe": probe("/healthz", 10, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "data", "mountPath": VOLUME_FOLDER},
            {"name": "admin", "mountPath": TOKEN_FOLDER, "readOnly": true},
        ],
    })
}

/// Lets the pods of `broker` write status in `namespace`.
pub fn grant(broker: &Name, namespace: &str, role: &str) -> Manifest {
    let name = names::grant(broker, namespace);
    let body = json!({
        "metadata": {"namespace": name.namespace, "name": name.name, "labels": names::labels(broker)},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": broker.namespace, "name": broker.name}],
    });
    Manifest::new::<RoleBinding>(Part::RoleBinding, name, body)
}
