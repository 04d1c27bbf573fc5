//! From what a user calls a queue or a subscription to the one that is meant.

use clap::Args;
use moorline_admin_client::with_query;
use moorline_model::admin::{QUEUES_PATH, QueueKind, QueueView};

use crate::{Admin, Exit};

#[derive(Args)]
pub(crate) struct Named {
    /// The address of a queue or a stream, or a subscription's name
    #[arg(required_unless_present = "id")]
    name: Option<String>,

    /// Its id, in place of a name that several have
    #[arg(long, conflicts_with = "name")]
    id: Option<u64>,
}

/// Those that have a queue's address.
pub(crate) const ADDRESSED: &[QueueKind] = &[QueueKind::Queue, QueueKind::Stream];

impl Named {
    pub fn called(name: &str) -> Self {
        Self { name: Some(name.to_owned()), id: None }
    }

    pub async fn find(&self, admin: &Admin, kind: Option<QueueKind>) -> anyhow::Result<QueueView> {
        self.find_among(admin, kind.as_slice()).await
    }

    /// Without `kinds`, any will do.
    pub async fn find_among(&self, admin: &Admin, mut kinds: &[QueueKind]) -> anyhow::Result<QueueView> {
        let name = self.name.as_deref().unwrap_or_default();
        if kinds.is_empty() && name.starts_with("queue://") {
            kinds = ADDRESSED;
        }
        let name = name.strip_prefix("queue://").unwrap_or(name);
        let (all, called): (Vec<QueueView>, _) = match self.id {
            Some(id) => (vec![admin.get(&format!("{QUEUES_PATH}/{id}")).await?], format!("with the id {id}")),
            None => (admin.get(&with_query(QUEUES_PATH, &[("name", Some(name))])).await?, format!("{name:?}")),
        };
        let is_meant =
            |node: &QueueView| admin.covers(&node.namespace) && (kinds.is_empty() || kinds.contains(&node.kind));
        let (mut meant, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_meant);
        // What is left of a queue that has ended goes by its name only until another has that.
        if meant.iter().any(|node| !node.ended) {
            meant.retain(|node| !node.ended);
        }
        let listed = |nodes: &[QueueView]| -> String {
            nodes.iter().map(|node| format!("\n--id {}: {}", node.id, title(node))).collect()
        };
        match meant.len() {
            1 => Ok(meant.remove(0)),
            0 => Err(Exit::NotFound.because(format!(
                "{} has no {} {called}{}{}{}",
                admin.place(),
                kinds.first().map_or("queue or subscription", |kind| kind.as_str()),
                admin.namespace().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default(),
                if others.is_empty() { "" } else { ". It does have:" },
                listed(&others),
            ))),
            _ => {
                Err(Exit::Usage
                    .because(format!("several are called {called}; choose with -n or --id:{}", listed(&meant))))
            }
        }
    }
}

pub(crate) fn title(node: &QueueView) -> String {
    let owner = node.client_id.as_ref().map(|client_id| format!(" of the client {client_id:?}")).unwrap_or_default();
    format!("the {} {:?}{owner} in the namespace {}", node.kind.as_str(), node.name, node.namespace)
}

pub(crate) fn path(node: &QueueView, below: &str) -> String {
    format!("{QUEUES_PATH}/{}{below}", node.id)
}
