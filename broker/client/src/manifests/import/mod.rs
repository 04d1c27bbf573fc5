//! `moorline import`.
//!
//! ```text
//! definitions ─▶ for each vhost ─┬─▶ policies ─▶ exchanges ─▶ bindings ─▶ queues ─┬─▶ manifests
//!                                └─▶ users ───────────────────────────────────────┴─▶ remarks
//! ```

mod bindings;
mod definitions;
mod exchanges;
mod expression;
mod policies;
mod queues;
mod streams;
mod users;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Args;
use moorline_crds::manifests::{Names, read_text, to_manifest};
use moorline_model::export::Remark;
use moorline_model::names::namespace_of_vhost;
use moorline_model::{DEFAULT_NAMESPACE, Kind, Manager, Resource, Spec};
use serde_json::Value;

use self::definitions::{Definitions, root};
use self::policies::{OPERATOR_POLICY, Policies};
use super::print::ManifestFormat;
use crate::Exit;

/// They describe the file or the server that wrote it, and set nothing.
const DESCRIPTIVE: [&str; 12] = [
    "cluster_name",
    "cluster_tags",
    "description",
    "explanation",
    "imported_definition_hash_value",
    "internal_cluster_id",
    "original_cluster_name",
    "product_name",
    "product_version",
    "rabbit_version",
    "rabbitmq_definition_format",
    "rabbitmq_version",
];

#[derive(Args)]
pub struct Import {
    /// What `rabbitmqctl export_definitions` wrote. - is standard input
    #[arg(value_name = "DEFINITIONS")]
    file: PathBuf,

    /// The namespace for the vhost /. Each other vhost gets one that is named after it
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,

    #[command(flatten)]
    format: ManifestFormat,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        if namespace_of_vhost(&self.namespace).as_ref() != Some(&self.namespace) {
            return Err(Exit::Usage.because(format!("{:?} cannot be a namespace's name", self.namespace)));
        }
        let not_definitions = || format!("{} is not a RabbitMQ definitions file", self.file.display());
        let definitions: Definitions = serde_json::from_str(&read_text(&self.file)?).with_context(not_definitions)?;
        let vhosts = vhosts_in(&definitions);
        ensure!(
            !vhosts.is_empty() || !definitions.users.is_empty() || definitions.others.contains_key("rabbit_version"),
            "{}: it has no vhosts, users, exchanges or queues",
            not_definitions()
        );

        let (mut manifests, mut remarks, mut taken) = (Vec::new(), Vec::new(), HashMap::new());
        for name in vhosts {
            let namespace = namespace_of_vhost(name).unwrap_or_else(|| self.namespace.clone());
            // The broker finds the namespace from the name alone, so both vhosts' clients would end up in the first.
            if let Some(other) = taken.insert(namespace.clone(), name) {
                let remedy = if other == root() { "give / another with -n" } else { "rename one, in its clients too" };
                bail!("the vhosts {other:?} and {name:?} would both be the namespace {namespace}: {remedy}");
            }
            let mut vhost = Vhost::new(name, namespace);
            vhost.translate(&definitions, &self.namespace);
            manifests.append(&mut vhost.manifests);
            remarks.append(&mut vhost.remarks);
        }
        let mut outside = Vhost::new("", self.namespace);
        outside.remark_on_the_rest(&definitions);
        remarks.append(&mut outside.remarks);
        self.format.print(&manifests, &remarks)
    }
}

fn vhosts_in(all: &Definitions) -> BTreeSet<&str> {
    (all.vhosts.iter().map(|vhost| &vhost.name))
        .chain(all.exchanges.iter().map(|exchange| &exchange.vhost))
        .chain(all.queues.iter().map(|queue| &queue.vhost))
        .chain(all.bindings.iter().map(|binding| &binding.vhost))
        .chain(all.policies.iter().map(|policy| &policy.vhost))
        .chain(all.parameters.iter().map(|parameter| &parameter.vhost))
        .chain(all.permissions.iter().map(|permission| &permission.vhost))
        .map(String::as_str)
        .collect()
}

/// One vhost, and the namespace that it is becoming.
struct Vhost<'a> {
    name: &'a str,
    namespace: String,
    names: HashMap<Kind, Names>,
    manifests: Vec<Value>,
    remarks: Vec<Remark>,
}

impl<'a> Vhost<'a> {
    fn new(name: &'a str, namespace: String) -> Self {
        Self { name, namespace, names: HashMap::new(), manifests: Vec::new(), remarks: Vec::new() }
    }

    fn translate(&mut self, all: &Definitions, home: &str) {
        let name = self.name;
        if name != root() && name != self.namespace {
            self.remark(format!("vhost {name:?}"), "becomes this namespace");
        }
        let mut policies = Policies::read(self, all);
        let exchanges = self.read_exchanges(all, &mut policies);
        let [of_queues, of_exchanges] = self.read_bindings(all, &exchanges);
        self.add_exchanges(&exchanges, of_exchanges);
        self.add_queues(all, &mut policies, &exchanges, of_queues);
        policies.remark_on_each(self);
        self.add_users(all, &exchanges, home);
        for parameter in all.parameters.iter().filter(|it| it.vhost == name && it.component != OPERATOR_POLICY) {
            let message = match parameter.component.as_str() {
                "vhost-limits" => "is left out: set the namespace's quota on the Broker",
                _ => "has no equivalent",
            };
            self.remark(format!("{} {:?}", parameter.component, parameter.name), message);
        }
    }

    /// What belongs to no vhost.
    fn remark_on_the_rest(&mut self, all: &Definitions) {
        users::remark_on_users(self, all);
        for parameter in all.global_parameters.iter().filter(|it| !DESCRIPTIVE.contains(&it.name.as_str())) {
            self.remark(format!("global parameter {:?}", parameter.name), "has no equivalent");
        }
        let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        for (name, _) in all.others.iter().filter(|(name, it)| !DESCRIPTIVE.contains(&name.as_str()) && !is_empty(it)) {
            self.remark(format!("section {name:?}"), "is not read");
        }
    }

    fn remark(&mut self, subject: impl Display, message: impl Display) {
        let (namespace, subject, message) = (self.namespace.clone(), subject.to_string(), message.to_string());
        self.remarks.push(Remark { namespace, subject, message });
    }

    /// Adds a manifest that is named after `text`, or says why there can be none.
    fn add(&mut self, subject: &str, text: &str, spec: &Spec) -> Option<&mut Value> {
        let name = self.names.entry(spec.kind()).or_default().invent(text);
        match check(spec).and_then(|()| Ok(to_manifest(&self.namespace, &name, spec)?)) {
            Ok(manifest) => {
                self.manifests.push(manifest);
                self.manifests.last_mut()
            }
            Err(cause) => {
                self.remark(subject, format!("is left out: {cause}"));
                None
            }
        }
    }
}

/// Why a manifest with this spec would be refused, or cannot be written.
fn check(spec: &Spec) -> Result<(), String> {
    let (namespace, name) = (DEFAULT_NAMESPACE.to_owned(), DEFAULT_NAMESPACE.to_owned());
    to_manifest(&namespace, &name, spec)?;
    let resource =
        Resource { namespace, name, uid: None, definition_uid: None, manager: Manager::Files, spec: spec.clone() };
    moorline_routing::validate(&resource).map_err(|invalid| invalid.to_string())
}
