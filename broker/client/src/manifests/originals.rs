//! What Kubernetes knows of the operator's resources and the broker does not. `kubectl apply` would remove it from
//! them if a manifest left it out.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, ensure};
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use moorline_crds::manifests::{omit_password, to_manifest};
use moorline_crds::{Declaration, api_resource};
use moorline_model::admin::Listed;
use moorline_model::{Manager, Resource};
use serde_json::{Value, json};

use crate::Target;
use crate::limits::REQUEST_TIMEOUT;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default)]
pub struct Originals {
    by_uid: HashMap<String, DynamicObject>,
    /// The `brokerRef` that leads to this broker from each namespace. It is null for the default Broker.
    broker_refs: HashMap<String, Value>,
}

impl Originals {
    /// Asks Kubernetes only if the operator declared something. The UIDs show that it is the right cluster.
    pub async fn read(target: &Target, declared: &[Listed]) -> anyhow::Result<Self> {
        let resources = declared.iter().map(|listed| &listed.resource);
        let resources: Vec<_> = resources.filter(|resource| resource.manager == Manager::Operator).collect();
        let mut originals = Self::default();
        if resources.is_empty() {
            return Ok(originals);
        }
        let client = target.kubernetes_client().await?;
        let lists: BTreeSet<_> = resources.iter().map(|resource| (&resource.namespace, resource.spec.kind())).collect();
        for (namespace, kind) in lists {
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &api_resource(kind));
            let failed = || format!("cannot list each {kind:?} in {namespace}");
            let listed = tokio::time::timeout(REQUEST_TIMEOUT, api.list(&ListParams::default())).await;
            let objects = listed.with_context(failed)?.with_context(failed)?.items.into_iter();
            originals.by_uid.extend(objects.filter_map(|object| Some((object.metadata.uid.clone()?, object))));
        }
        for resource in resources {
            let broker_ref = originals.of(resource).map(|object| object.data["spec"]["brokerRef"].clone());
            ensure!(broker_ref.is_some(), "{} is not in the kubeconfig's cluster", resource.key());
            originals.broker_refs.extend(broker_ref.map(|found| (resource.namespace.clone(), found)));
        }
        Ok(originals)
    }

    /// Makes `manifest` one that leaves the resource as it is when it is applied.
    pub fn complete(&self, Listed { resource, password_fingerprint, .. }: &Listed, manifest: &mut Value) {
        let Some(DynamicObject { metadata, data, .. }) = self.of(resource) else {
            if password_fingerprint.is_some() {
                omit_password(manifest);
            }
            return self.refer_to_broker(&resource.namespace, manifest);
        };
        // Another spelling of the same settings would be an edit to Kubernetes.
        if says_the_same(&data["spec"], resource, manifest) && data["spec"] != json!({}) {
            manifest["spec"] = data["spec"].clone();
        }
        for (name, text) in metadata.labels.iter().flatten() {
            manifest["metadata"]["labels"][name] = json!(text);
        }
        for (name, text) in metadata.annotations.iter().flatten().filter(|(name, _)| *name != LAST_APPLIED) {
            manifest["metadata"]["annotations"][name] = json!(text);
        }
        if let Some(reference) = data.pointer("/spec/brokerRef") {
            manifest["spec"]["brokerRef"] = reference.clone();
        }
        if let Some(reference) = data.pointer("/spec/authentication/passwordSecretRef") {
            manifest["spec"]["authentication"]["passwordSecretRef"] = reference.clone();
        }
    }

    /// For what is not in Kubernetes yet, and would otherwise go to the default Broker.
    pub fn refer_to_broker(&self, namespace: &str, manifest: &mut Value) {
        if let Some(reference) = self.broker_refs.get(namespace).filter(|reference| !reference.is_null()) {
            manifest["spec"]["brokerRef"] = reference.clone();
        }
    }

    fn of(&self, resource: &Resource) -> Option<&DynamicObject> {
        self.by_uid.get(resource.uid.as_ref()?)
    }
}

/// Whether Kubernetes' `spec` matches `manifest`. They differ while an edit is on its way to the broker, or is refused.
fn says_the_same(spec: &Value, in_force: &Resource, manifest: &Value) -> bool {
    let Resource { namespace, name, manager, .. } = in_force;
    let written = Declaration::new(in_force.spec.kind(), namespace, name, *manager, spec).resource;
    written.is_ok_and(|written| to_manifest(namespace, name, &written.spec).as_ref() == Ok(manifest))
}
