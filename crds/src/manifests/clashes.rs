//! Finds resources that cannot both be in force.

use std::collections::HashMap;
use std::path::Path;

use moorline_model::{Kind, Spec};

use super::document::Manifest;
use super::{ANONYMOUS_FIELD, COMMON_NAME_FIELD};
use crate::Invalid;

/// What only one resource can hold. Where there are two texts, the first is a namespace.
#[derive(PartialEq, Eq, Hash)]
enum Claim<'a> {
    Name(Kind, &'a str, &'a str),
    QueueAddress(&'a str, &'a str),
    TopicAddress(&'a str, &'a str),
    LinkName(&'a str, &'a str),
    AnonymousLogin,
    CommonName(&'a str),
}

pub(super) struct Claims<'a> {
    /// `None` where it is not known.
    broker_namespace: Option<&'a str>,
    holders: HashMap<Claim<'a>, (&'a Path, &'a Manifest)>,
}

impl<'a> Claims<'a> {
    pub fn new(broker_namespace: Option<&'a str>) -> Self {
        Self { broker_namespace, holders: HashMap::new() }
    }

    pub fn add(&mut self, file: &'a Path, manifest: &'a Manifest) -> Result<(), Invalid> {
        let (resource, namespace) = (&manifest.resource, manifest.resource.namespace.as_str());
        let broker_namespace = self.broker_namespace.unwrap_or(&manifest.resource.namespace);
        let mut claim = |claim, field: &str, what: &str| match self.holders.get(&claim) {
            Some((file, Manifest { resource, line, .. })) => {
                let holder = resource.key();
                Err(Invalid::new(field, format!("{what} is already taken by {holder} at {}:{line}", file.display())))
            }
            None => {
                self.holders.insert(claim, (file, manifest));
                Ok(())
            }
        };
        claim(Claim::Name(resource.spec.kind(), namespace, &resource.name), "metadata.name", "the name")?;
        if let Spec::ClientProfile(profile) = &resource.spec
            && let Some(name) = &profile.common_name
        {
            claim(Claim::CommonName(name), COMMON_NAME_FIELD, &format!("the common name {name:?}"))?;
        }
        match &manifest.resource.spec {
            Spec::Queue(_) | Spec::Stream(_) => resource.spec.queue_address().map_or(Ok(()), |address| {
                claim(Claim::QueueAddress(namespace, address), "spec.address", &format!("the address {address:?}"))
            }),
            Spec::Topic(topic) => {
                let what = format!("the address {:?}", topic.address);
                // Only an exchange may share its address with a queue.
                if topic.exchange.is_none() {
                    claim(Claim::QueueAddress(namespace, &topic.address), "spec.address", &what)?;
                }
                claim(Claim::TopicAddress(namespace, &topic.address), "spec.address", &what)
            }
            Spec::TopicEndpoint(endpoint) => {
                let what = format!("the link name {:?}", endpoint.link_name);
                claim(Claim::LinkName(namespace, &endpoint.link_name), "spec.linkName", &what)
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
