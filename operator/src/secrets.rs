//! Reads and writes the Secrets that one Broker needs, and holds no others.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use ring::rand::SystemRandom;

use crate::bounds::GENERATED_SECRET_BYTES;
use crate::context::Context;
use crate::names::{FIELD_MANAGER, Name};
use crate::status::NotReady;

/// Each Secret, and its revision in the cache just before it was read.
type Copies = HashMap<Name, (u64, Option<Arc<Secret>>)>;

pub struct Secrets {
    context: Arc<Context>,
    broker: Name,
    this_pass: Mutex<Copies>,
    last_pass: Copies,
}

impl Secrets {
    pub fn new(context: Arc<Context>, broker: Name) -> Self {
        Self { context, broker, this_pass: Mutex::default(), last_pass: Copies::new() }
    }

    /// Forgets the Secrets that the last pass did not ask for.
    pub fn begin_pass(&mut self) {
        self.last_pass = std::mem::take(self.this_pass.get_mut());
        self.context.cache.retain_secrets(&self.broker, |name| self.last_pass.contains_key(name));
    }

    /// A copy is used until the watch sees the Secret change. `None` always comes from an uncached read.
    pub async fn get(&self, name: &Name) -> Result<Option<Arc<Secret>>, NotReady> {
        let revision = self.context.cache.secret_revision(&self.broker, name);
        let copy = self.this_pass.lock().get(name).or(self.last_pass.get(name)).cloned();
        let secret = match copy {
            Some((known, copy)) if known == revision => copy,
            _ => {
                let read = self.api(name).get_opt(&name.name).await;
                read.map_err(|error| NotReady::api(format_args!("read Secret {name}"), &error))?.map(Arc::new)
            }
        };
        self.this_pass.lock().insert(name.clone(), (revision, secret.clone()));
        Ok(secret)
    }

    /// Replaces the version that `secret` names, or else creates it. So it never overwrites what it has not seen.
    pub async fn put(&self, secret: &Secret) -> Result<Arc<Secret>, NotReady> {
        let name = Name::of(&secret.metadata);
        let revision = self.context.cache.secret_revision(&self.broker, &name);
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let written = match secret.metadata.resource_version {
            Some(_) => self.api(&name).replace(&name.name, &params, secret).await,
            None => self.api(&name).create(&params, secret).await,
        };
        let written = Arc::new(written.map_err(|error| NotReady::api(format_args!("write Secret {name}"), &error))?);
        tracing::info!(%name, "wrote a Secret");
        self.this_pass.lock().insert(name, (revision, Some(written.clone())));
        Ok(written)
    }

    fn api(&self, name: &Name) -> Api<Secret> {
        Api::namespaced(self.context.client.clone(), &name.namespace)
    }
}

/// `None` for an empty value too, which is neither a password nor a token.
pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    secret.data.as_ref()?.get(key).map(|value| value.0.as_slice()).filter(|value| !value.is_empty())
}

/// A new password or token, which needs no escaping in a URI or a header.
pub fn generate() -> String {
    let random = ring::rand::generate::<[u8; GENERATED_SECRET_BYTES]>(&SystemRandom::new());
    URL_SAFE_NO_PAD.encode(random.expect("the system has randomness").expose())
}
