//! Writes a Broker's objects, and only those that differ.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::RoleBinding;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use serde_json::Value;

use super::manifests::{self, Manifest};
use super::pods::Member;
use crate::cache::{Part, Version};
use crate::context::Context;
use crate::names::{self, FIELD_MANAGER, Name};
use crate::release;
use crate::status::{NotReady, Reason, Verdict};

pub struct Applier {
    context: Arc<Context>,
    broker: Name,
    /// What was last applied, and the version that came of it. While both hold there is nothing to send.
    applied: HashMap<(Part, Name), (Value, Version)>,
    status_role: OwnerReference,
}

impl Applier {
    pub fn new(context: Arc<Context>, broker: Name) -> Self {
        Self { context, broker, applied: HashMap::new(), status_role: OwnerReference::default() }
    }

    pub async fn apply(&mut self, manifest: Manifest) -> Result<Version, NotReady> {
        if let Some(version) = self.in_force(&manifest) {
            return Ok(version);
        }
        let Manifest { part, resource, name, body } = manifest;
        let api = Api::<DynamicObject>::namespaced_with(self.context.client.clone(), &name.namespace, &resource);
        let failed = |error| NotReady::api(format_args!("apply {} {name}", resource.kind), &error);
        let existing = api.get_metadata_opt(&name.name).await.map_err(failed)?;
        if existing.is_some_and(|existing| !names::belongs_to(&existing.metadata, &self.broker)) {
            return Err(name_conflict(&resource.kind, &name));
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let result = api.patch_metadata(&name.name, &params, &Patch::Apply(&body)).await.map_err(failed)?;
        let version = Version::of(part, &result.metadata);
        self.applied.insert((part, name), (body, version.clone()));
        Ok(version)
    }

    fn in_force(&self, Manifest { part, name, body, .. }: &Manifest) -> Option<Version> {
        let watched = self.context.cache.version(&self.broker, *part, name)?;
        let (last, version) = self.applied.get(&(*part, name.clone()))?;
        (last == body && *version == watched).then_some(watched)
    }

    /// Deletes this very pod, and never its successor.
    pub async fn delete_pod(&self, pod: &Member) -> Verdict {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: pod.uid.clone(), resource_version: None });
        let api = Api::<Pod>::namespaced(self.context.client.clone(), &self.broker.namespace);
        let deleted = api.delete_opt(&pod.name, &params).await;
        deleted.map(drop).map_err(|error| NotReady::api(format_args!("delete pod {}", pod.name), &error))
    }

    /// Gives the broker status rights in the `wanted` namespaces and no others. False if that has to be tried again.
    pub async fn grant(&mut self, wanted: &BTreeSet<&str>, granted: &BTreeSet<String>) -> bool {
        let mut problems = Vec::new();
        for namespace in wanted {
            problems.extend(self.grant_in(namespace).await.err());
        }
        for namespace in granted.iter().filter(|namespace| !wanted.contains(namespace.as_str())) {
            let grant = names::grant(&self.broker, namespace);
            let api = Api::<RoleBinding>::namespaced(self.context.client.clone(), namespace);
            let deleted = api.delete_opt(&grant.name, &DeleteParams::default()).await;
            problems
                .extend(deleted.err().map(|error| NotReady::api(format_args!("delete RoleBinding {grant}"), &error)));
        }
        self.applied.retain(|(part, name), _| {
            *part != Part::RoleBinding || names::grantee(name).is_none() || wanted.contains(name.namespace.as_str())
        });
        for problem in &problems {
            tracing::warn!(broker = %self.broker, error = problem.message, "cannot set the broker's status rights");
        }
        problems.is_empty()
    }

    async fn grant_in(&mut self, namespace: &str) -> Verdict {
        if self.in_force(&manifests::grant(&self.broker, namespace, &self.status_role)).is_some() {
            return Ok(());
        }
        let role = &self.context.settings.status_role;
        let read = release::owner(&self.context.client, role).await;
        self.status_role = read.map_err(|error| NotReady::api(format_args!("read ClusterRole {role}"), &error))?;
        self.apply(manifests::grant(&self.broker, namespace, &self.status_role)).await.map(drop)
    }
}

pub fn name_conflict(kind: &str, name: &Name) -> NotReady {
    Reason::Conflict.because(format!("{kind} {name} exists and is not this Broker's: delete it, or rename the Broker"))
}
