//! `moorline export`.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use clap::Args;
use moorline_crds::manifests::{Names, to_manifest};
use moorline_model::export::{self, Created, EXPORT_PATH, Remark};
use moorline_model::{Kind, Resource, Spec};
use serde_json::Value;

use super::originals::Originals;
use super::print::ManifestFormat;
use crate::{Exit, Target};

const NO_ORIGINALS: &str = "the operator's resources lack their brokerRef, passwordSecretRef, labels and annotations, \
    which only Kubernetes knows, so do not apply them with kubectl";

#[derive(Args)]
pub struct Export {
    /// Leave out what clients have created
    #[arg(long)]
    declared_only: bool,
    #[command(flatten)]
    format: ManifestFormat,
    #[command(flatten)]
    target: Target,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.target.admin().await?;
        let mut live: export::Export = admin.get(EXPORT_PATH).await?;
        live.declared.retain(|listed| admin.covers(&listed.resource.namespace));
        live.created.retain(|created| !self.declared_only && admin.covers(&created.namespace));
        live.remarks.retain(|remark| !self.declared_only && admin.covers(&remark.namespace));

        let originals = Originals::read(&self.target, &live.declared).await;
        let (manifests, remarks) = write(live, originals.as_ref().unwrap_or(&Originals::default()));
        self.format.print(&manifests, &remarks)?;
        originals.map(drop).map_err(|error| Exit::Incomplete.because(error)).context(NO_ORIGINALS)
    }
}

/// In order of namespace, kind and name.
fn write(live: export::Export, originals: &Originals) -> (Vec<Value>, Vec<Remark>) {
    let export::Export { declared, mut created, mut remarks } = live;
    // An address that can be a name has the first claim to it.
    let can_be_name = |text: &str| Names::default().invent(text) == text;
    created.sort_by_cached_key(|created| !address(&created.spec).is_some_and(can_be_name));
    let mut manifests = BTreeMap::new();
    let mut add = |namespace: &str, name: &str, spec: &Spec, complete: &dyn Fn(&mut Value)| match to_manifest(
        namespace, name, spec,
    ) {
        Ok(mut manifest) => {
            complete(&mut manifest);
            manifests.insert((namespace.to_owned(), spec.kind(), name.to_owned()), manifest);
        }
        Err(cause) => remarks.push(Remark {
            namespace: namespace.to_owned(),
            subject: format!("{:?} {:?}", spec.kind(), address(spec).unwrap_or(name)),
            message: format!("is left out: {cause}"),
        }),
    };
    let mut names: HashMap<(&str, Kind), Names> = HashMap::new();
    for listed in &declared {
        let Resource { namespace, name, spec, .. } = &listed.resource;
        names.entry((namespace, spec.kind())).or_default().reserve(name);
        add(namespace, name, spec, &|manifest| originals.complete(listed, manifest));
    }
    for Created { namespace, spec } in &created {
        let name = names.entry((namespace, spec.kind())).or_default().invent(address(spec).unwrap_or_default());
        add(namespace, &name, spec, &|manifest| originals.refer_to_broker(namespace, manifest));
    }
    (manifests.into_values().collect(), remarks)
}

fn address(spec: &Spec) -> Option<&str> {
    match spec {
        Spec::Queue(spec) => Some(&spec.address),
        Spec::Stream(spec) => Some(&spec.address),
        Spec::Topic(spec) => Some(&spec.address),
        Spec::TopicEndpoint(spec) => Some(&spec.link_name),
        Spec::ClientProfile(_) => None,
    }
}
