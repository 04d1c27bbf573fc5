//! From the model back to manifests, by serializing the same types that read them.
//!
//! Each type's conversion takes the model's struct apart by name, so that a new field cannot be forgotten.

use std::collections::{HashMap, HashSet};

use moorline_model::Spec;
use moorline_model::names::{is_label, stem};
use serde_json::{Value, json};

use super::PASSWORD_OMITTED;
use crate::API_VERSION;
use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::client_profile::ClientProfileSpec;
use crate::from_model::Unwritable;
use crate::queue::QueueSpec;
use crate::stream::StreamSpec;
use crate::topic::TopicSpec;
use crate::topic_endpoint::TopicEndpointSpec;

/// A manifest that reads back as `spec`, less its password, and leaves out the defaults.
pub fn to_manifest(namespace: &str, name: &str, spec: &Spec) -> Result<Value, Unwritable> {
    if !name.split('.').all(is_label) || !is_label(namespace) || namespace.len() > MAX_NAMESPACE_BYTES {
        return Err("its name or its namespace is not one that Kubernetes takes");
    }
    let fields = match spec.clone() {
        Spec::Queue(spec) => json!(QueueSpec::from_model(spec, name)?),
        Spec::Stream(spec) => json!(StreamSpec::from_model(*spec, name)?),
        Spec::Topic(spec) => json!(TopicSpec::from_model(*spec, name)?),
        Spec::TopicEndpoint(spec) => json!(TopicEndpointSpec::from_model(*spec, name)),
        Spec::ClientProfile(spec) => json!(ClientProfileSpec::from(*spec)),
    };
    let metadata = json!({"name": name, "namespace": namespace});
    Ok(pruned(json!({"apiVersion": API_VERSION, "kind": spec.kind(), "metadata": metadata, "spec": fields})))
}

/// Marks a profile as having a password that is not among the manifests.
pub fn omit_password(manifest: &mut Value) {
    manifest["metadata"]["annotations"][PASSWORD_OMITTED.0] = PASSWORD_OMITTED.1.into();
}

pub fn to_yaml(manifest: &Value) -> String {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(manifest, options).expect("a manifest is plain data")
}

/// Makes names that Kubernetes takes out of any text.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// The number that each stem had last.
    numbers: HashMap<String, u64>,
}

impl Names {
    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.to_owned());
    }

    /// A name like `text` that no other has.
    pub fn invent(&mut self, text: &str) -> String {
        let fits = text.len() <= MAX_NAMESPACE_BYTES;
        if fits && text.split('.').all(is_label) && self.taken.insert(text.into()) {
            return text.to_owned();
        }
        let stem = stem(text);
        let number = self.numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = if *number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// Without the fields that are null or empty. A headers binding needs its `properties` even then, an empty
/// `deduplication` turns that on, and an empty `groups` overrides the next source.
fn pruned(value: Value) -> Value {
    let says_something = |(name, value): &(String, Value)| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty() || name == "properties",
        Value::Object(fields) => !fields.is_empty() || name == "deduplication" || name == "groups",
        _ => true,
    };
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, pruned(value))).filter(says_something).collect()
        }
        scalar => scalar,
    }
}
