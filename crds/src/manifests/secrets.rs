//! Secret documents among the manifests. Only those that a profile names are checked.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use moorline_model::password_in;

use super::yaml::Node;
use super::{Fault, ManifestError};
use crate::SecretKeyRef;

pub(super) struct Secret {
    namespace: String,
    name: String,
    root: Node,
}

impl Secret {
    /// `None` for one without a name, to which nothing can refer.
    pub fn new(root: Node, default_namespace: &str) -> Option<Self> {
        let text = |name| root.get("metadata")?.get(name)?.as_str().filter(|text| !text.is_empty());
        let (namespace, name) = (text("namespace").unwrap_or(default_namespace).into(), text("name")?.into());
        Some(Self { namespace, name, root })
    }

    /// As in Kubernetes, `stringData` wins over `data`.
    fn value(&self, key: &str) -> Option<Result<Vec<u8>, Fault>> {
        let find = |section| Some((section, self.root.get(section)?.get(key)?));
        let (section, node) = find("stringData").or_else(|| find("data"))?;
        let value = match node.as_str() {
            None => Err("must be a string: put it in quotes"),
            Some(text) if section == "stringData" => Ok(text.as_bytes().to_vec()),
            Some(text) => STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map(password_in)
                .map_err(|_| "is not base64; stringData takes plain text"),
        };
        let value =
            value.and_then(|value| if value.is_empty() { Err("a password cannot be empty") } else { Ok(value) });
        Some(value.map_err(|message| Fault::in_field(node.line, format!("{section}.{key}"), message)))
    }
}

#[derive(Default)]
pub(super) struct Secrets<'a>(HashMap<(String, String), Vec<(&'a Path, Secret)>>);

impl<'a> Secrets<'a> {
    pub fn add(&mut self, file: &'a Path, secret: Secret) {
        self.0.entry((secret.namespace.clone(), secret.name.clone())).or_default().push((file, secret));
    }

    pub fn has(&self, namespace: &str, reference: &SecretKeyRef) -> bool {
        self.0.contains_key(&(namespace.to_owned(), reference.name.clone()))
    }

    /// `at_reference` places the errors that are not the Secret's own fault.
    pub fn value(
        &self,
        namespace: &str,
        SecretKeyRef { name, key }: &SecretKeyRef,
        at_reference: impl Fn(String) -> ManifestError,
    ) -> Result<Vec<u8>, ManifestError> {
        match self.0.get(&(namespace.to_owned(), name.clone())).map_or(&[][..], Vec::as_slice) {
            [] => Err(at_reference(format!("no Secret {namespace}/{name} is among the manifests"))),
            [(file, secret)] => match secret.value(key) {
                Some(value) => value.map_err(|fault| fault.of(file)),
                None => Err(at_reference(format!("Secret {namespace}/{name} has no key {key}"))),
            },
            [(first_file, first), (file, second), ..] => {
                let place = format!("{}:{}", first_file.display(), first.root.line);
                let message = format!("Secret {namespace}/{name} is already declared at {place}");
                Err(Fault::in_field(second.root.line_of("metadata.name"), "metadata.name", message).of(file))
            }
        }
    }
}
