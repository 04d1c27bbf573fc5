//! Finds resources that cannot both be in force.

use std::collections::HashMap;
use std::path::Path;

use moorline_model::{ProfileSpec, QueueSpec, ResourceKey, Spec, TopicSpec};

use super::document::Manifest;
use crate::Invalid;

const ANONYMOUS_FIELD: &str = "spec.authentication.anonymous";

/// What only one resource can hold.
#[derive(PartialEq, Eq, Hash)]
enum Claim {
    Name(ResourceKey),
    QueueAddress { namespace: String, address: String },
    TopicAddress { namespace: String, address: String },
    LinkName { namespace: String, link_name: String },
    AnonymousLogin,
    CommonName(String),
}

pub(super) struct Claims<'a> {
    /// `None` where it is not known.
    broker_namespace: Option<&'a str>,
    holders: HashMap<Claim, (ResourceKey, &'a Path, u64)>,
}

impl<'a> Claims<'a> {
    pub fn new(broker_namespace: Option<&'a str>) -> Self {
        Self { broker_namespace, holders: HashMap::new() }
    }

    pub fn add(&mut self, file: &'a Path, manifest: &Manifest) -> Result<(), Invalid> {
        let (key, namespace) = (manifest.resource.key(), manifest.resource.namespace.clone());
        let broker_namespace = self.broker_namespace.unwrap_or(&manifest.resource.namespace);
        let mut claim = |claim, field: &str, what: &str| match self.holders.get(&claim) {
            Some((holder, file, line)) => {
                Err(Invalid::new(field, format!("{what} is already taken by {holder} at {}:{line}", file.display())))
            }
            None => {
                self.holders.insert(claim, (key.clone(), file, manifest.line));
                Ok(())
            }
        };
        claim(Claim::Name(key.clone()), "metadata.name", "the name")?;
        if let Spec::ClientProfile(ProfileSpec { common_name: Some(name), .. }) = &manifest.resource.spec {
            let field = "spec.authentication.certificate.commonName";
            claim(Claim::CommonName(name.clone()), field, &format!("the common name {name:?}"))?;
        }
        match &manifest.resource.spec {
            Spec::Queue(QueueSpec { address, .. }) => {
                let what = format!("the address {address:?}");
                claim(Claim::QueueAddress { namespace, address: address.clone() }, "spec.address", &what)
            }
            Spec::Topic(TopicSpec { address, exchange, .. }) => {
                let (what, address) = (format!("the address {address:?}"), address.clone());
                // Only an exchange may share its address with a queue.
                if exchange.is_none() {
                    let of_queue = Claim::QueueAddress { namespace: namespace.clone(), address: address.clone() };
                    claim(of_queue, "spec.address", &what)?;
                }
                claim(Claim::TopicAddress { namespace, address }, "spec.address", &what)
            }
            Spec::TopicEndpoint(endpoint) => {
                let what = format!("the link name {:?}", endpoint.link_name);
                claim(Claim::LinkName { namespace, link_name: endpoint.link_name.clone() }, "spec.linkName", &what)
            }
            Spec::ClientProfile(profile) if !profile.anonymous => Ok(()),
            Spec::ClientProfile(_) if namespace != broker_namespace => Err(Invalid::new(
                ANONYMOUS_FIELD,
                format!("only a profile in the broker's own namespace, {broker_namespace}, can be anonymous"),
            )),
            Spec::ClientProfile(_) => claim(Claim::AnonymousLogin, ANONYMOUS_FIELD, "the anonymous login"),
        }
    }
}
