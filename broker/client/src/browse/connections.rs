//! Connections.

use moorline_model::admin::{
    CONNECTIONS_PATH, ConnectionDetail, ConnectionView, LinkRole, LinkView, QUEUES_PATH, QueueKind, QueueView,
};
use serde::Serialize;

use super::{print_list, print_part, queues, within};
use crate::words::{age, joined, or_dash, time};
use crate::{Admin, Exit, Format, Table};

#[derive(Serialize)]
struct ConnectionDescription {
    #[serde(flatten)]
    detail: ConnectionDetail,
    /// Those that it is attached to, or that belong to its client ID.
    subscriptions: Vec<QueueView>,
}

pub(super) async fn list(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let connections: Vec<ConnectionView> = admin.get(&within(CONNECTIONS_PATH, admin.namespace())).await?;
    format.show(&connections, || print_list(admin, "connections", &connections, table))
}

pub(super) async fn describe(admin: &Admin, format: Format, id: u64) -> anyhow::Result<()> {
    let detail: ConnectionDetail = admin.get(&format!("{CONNECTIONS_PATH}/{id}")).await?;
    let connection = detail.connection.clone();
    if !admin.covers(&connection.namespace) {
        return Err(Exit::NotFound.because(format!("that connection is in the namespace {}", connection.namespace)));
    }
    let mut subscriptions: Vec<QueueView> = admin.get(&within(QUEUES_PATH, Some(&connection.namespace))).await?;
    subscriptions.retain(|view| {
        let is_attached = || detail.links.iter().any(|link| link.queue == Some(view.id));
        view.kind == QueueKind::Subscription
            && (view.client_id.as_ref() == Some(&connection.container_id) || is_attached())
    });
    let description = ConnectionDescription { detail, subscriptions };
    format.show(&description, || {
        let mut facts = Table::default();
        facts.row(&[&"Id:", &connection.id]);
        facts.row(&[&"Client ID:", &connection.container_id]);
        facts.row(&[&"Namespace:", &connection.namespace]);
        facts.row(&[&"Profile:", &or_dash(connection.profile.as_ref())]);
        facts.row(&[&"Peer:", &connection.peer]);
        facts.row(&[&"Protocol:", &format!("AMQP {}", connection.protocol.version())]);
        connection.subject.iter().for_each(|subject| facts.row(&[&"Token of:", subject]));
        facts.row(&[&"Pod:", &or_dash(connection.pod.as_ref())]);
        facts.row(&[&"Since:", &time(connection.since_unix_ms)]);
        facts.print()?;
        print_part("Links", &description.detail.links, links_table)?;
        print_part("Subscriptions", &description.subscriptions, queues::table)
    })
}

pub(super) fn table(connections: &[ConnectionView]) -> Table {
    let mut table = Table::new(&["NAMESPACE", "CONNECTION", "CLIENT", "PROFILE", "PEER", "POD", "AGE"]);
    for ConnectionView { id, pod, peer, namespace, profile, container_id, since_unix_ms, .. } in connections {
        let (profile, pod) = (or_dash(profile.as_ref()), or_dash(pod.as_ref()));
        table.row(&[namespace, id, container_id, &profile, peer, &pod, &age(*since_unix_ms)]);
    }
    table
}

pub(super) fn links_table(links: &[LinkView]) -> Table {
    let mut table = Table::new(&["CONNECTION", "LINK", "ROLE", "ADDRESS", "ATTACHED TO", "ID", "AGE", "FILTER"]);
    for link in links {
        table.row(&[
            &link.connection,
            &link.name,
            &if link.role == LinkRole::Sender { "sender" } else { "receiver" },
            &or_dash(link.address.as_ref()),
            &or_dash(link.queue_name.as_ref()),
            &or_dash(link.queue),
            &age(link.since_unix_ms),
            &joined([&link.filter]),
        ]);
    }
    table
}
