//! Runs a Broker: applies its objects, and finds out whether its pod serves.

mod health;
mod manifests;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use moorline_crds::Broker;
use serde_json::{Value, json};

use self::manifests::{Manifest, TOKEN_KEY};
use crate::admin::Admin;
use crate::cache::{Part, Snapshot, Version};
use crate::names::{self, ADMIN_PORT, FIELD_MANAGER, Name};
use crate::secrets::{self, Secrets};
use crate::status::{NotReady, Reason, Verdict};
use crate::worker::Context;

pub struct Workload {
    context: Arc<Context>,
    name: Name,
    /// What was last applied, and the version that came of it. While both hold there is nothing to send.
    applied: HashMap<(Part, Name), (Value, Version)>,
}

pub struct Running {
    /// A pod that serves is used even while the Broker is not as it should be.
    pub admin: Result<Admin, NotReady>,
    pub verdict: Verdict,
}

struct Token {
    text: String,
    secret_uid: String,
}

impl Workload {
    pub fn new(context: Arc<Context>, name: Name) -> Self {
        Self { context, name, applied: HashMap::new() }
    }

    pub async fn reconcile(&mut self, broker: &Broker, snapshot: &Snapshot, secrets: &Secrets) -> Running {
        let token = match self.token(broker, secrets).await {
            Ok(token) => token,
            Err(problem) => return Running { admin: Err(problem.clone()), verdict: Err(problem) },
        };
        let applied = self.apply_all(broker, &token).await;
        let (set, pod) = (snapshot.stateful_set.as_deref(), snapshot.pod.as_deref());
        let address = health::address(&self.name, pod);
        Running {
            verdict: applied.and_then(|version| address.clone().and(health::rollout(&version, set, pod))),
            admin: address.map(|ip| Admin::new(SocketAddr::new(ip, ADMIN_PORT), token.text)),
        }
    }

    /// Gives the broker status rights in the `wanted` namespaces and no others. False if that has to be tried again.
    pub async fn grant(&mut self, wanted: &BTreeSet<&str>, granted: &BTreeSet<String>) -> bool {
        let mut problems = Vec::new();
        for namespace in wanted {
            let manifest = manifests::grant(&self.name, namespace, &self.context.settings.status_role);
            problems.extend(self.apply(manifest).await.err());
        }
        for namespace in granted.iter().filter(|namespace| !wanted.contains(namespace.as_str())) {
            let grant = names::grant(&self.name, namespace);
            let api = Api::<RoleBinding>::namespaced(self.context.client.clone(), namespace);
            let deleted = api.delete_opt(&grant.name, &DeleteParams::default()).await;
            problems
                .extend(deleted.err().map(|error| NotReady::api(format_args!("delete RoleBinding {grant}"), &error)));
        }
        self.applied.retain(|(part, name), _| *part != Part::RoleBinding || wanted.contains(name.namespace.as_str()));
        for problem in &problems {
            tracing::warn!(broker = %self.name, error = problem.message, "cannot set the broker's status rights");
        }
        problems.is_empty()
    }

    async fn token(&self, broker: &Broker, secrets: &Secrets) -> Result<Token, NotReady> {
        let name = names::admin_secret(&self.name);
        let secret = match secrets.get(&name).await? {
            Some(secret) => secret,
            None => {
                let metadata = manifests::owned_metadata(broker, &name);
                let new =
                    json!({"metadata": metadata, "immutable": true, "stringData": {TOKEN_KEY: secrets::generate()}});
                secrets.put(&serde_json::from_value(new).expect("this is a Secret")).await?
            }
        };
        let text = secrets::value(&secret, TOKEN_KEY).filter(|_| names::belongs_to(&secret.metadata, &self.name));
        let text = String::from_utf8_lossy(text.ok_or_else(|| in_the_way("Secret", &name))?).into_owned();
        Ok(Token { text, secret_uid: secret.metadata.uid.clone().unwrap_or_default() })
    }

    /// Returns the version of the StatefulSet.
    async fn apply_all(&mut self, broker: &Broker, token: &Token) -> Result<Version, NotReady> {
        for manifest in manifests::surroundings(broker) {
            self.apply(manifest).await?;
        }
        self.apply(manifests::stateful_set(broker, &self.context.settings, &token.secret_uid)).await
    }

    async fn apply(&mut self, Manifest { part, resource, name, body }: Manifest) -> Result<Version, NotReady> {
        let watched = self.context.cache.version(&self.name, part, &name);
        let (kind, key) = (&resource.kind, (part, name.clone()));
        if let Some((last, version)) = self.applied.get(&key)
            && (last, Some(version)) == (&body, watched.as_ref())
        {
            return Ok(version.clone());
        }

        let api = Api::<DynamicObject>::namespaced_with(self.context.client.clone(), &name.namespace, &resource);
        let failed = |error| NotReady::api(format_args!("apply {kind} {name}"), &error);
        let existing = api.get_metadata_opt(&name.name).await.map_err(failed)?;
        if existing.is_some_and(|existing| !names::belongs_to(&existing.metadata, &self.name)) {
            return Err(in_the_way(kind, &name));
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let result = api.patch_metadata(&name.name, &params, &Patch::Apply(&body)).await.map_err(failed)?;
        let version = Version::of(part, &result.metadata);
        self.applied.insert(key, (body, version.clone()));
        Ok(version)
    }
}

fn in_the_way(kind: &str, name: &Name) -> NotReady {
    Reason::Conflict.because(format!("{kind} {name} exists and is not this Broker's: delete it, or rename the Broker"))
}
