//! Brings a link into the session, and stops a consumer there.

use moorline_core::{ConsumerOptions, FrontEnd, Reading, Session};
use moorline_model::{Error, FilterSpec, LinkId, Role, Start};
use moorline_queue::{Consumption, Requeue};
use moorline_registry::{AttachRequest, Attached, Target};
use moorline_routing::Filter;

use crate::peer::Peer;

/// What a consumer takes, and from where in a stream. A producer has the default.
#[derive(Default)]
pub(crate) struct Selection {
    pub consumption: Consumption,
    pub start: Start,
    pub spec: FilterSpec,
    pub filter: Filter,
}

/// A link with an address is a consumer.
pub(crate) async fn attach(
    session: &mut Session<Peer>,
    link: LinkId,
    name: String,
    address: Option<String>,
    target: Target,
    filter: FilterSpec,
) -> Result<Attached, Error> {
    // A client knows nothing of the getters that are kept for it, so they must not use up its links.
    if session.requester().profile.limits.max_links.is_some() {
        for getter in session.front().idle_getters() {
            stop(session, getter).await;
        }
    }
    let (client, role) = (session.requester().client, if address.is_some() { Role::Receiver } else { Role::Sender });
    session.call(AttachRequest { client, link, name, role, address, steals: false, filter, target }).await
}

/// As on RabbitMQ's quorum queues, a channel that closes over a delivery has failed it.
pub(crate) async fn add_link(session: &mut Session<Peer>, link: LinkId, mut attached: Attached, selection: Selection) {
    let Selection { consumption, start, spec, filter } = selection;
    let options = ConsumerOptions {
        consumption: Consumption { ignores_earlier_queues: true, ..consumption },
        on_detach: Requeue::RELEASED,
        on_close: Requeue::FAILED,
        on_eviction: Requeue::RELEASED,
        pause_after_failure: None,
        reading: Reading { start, name: attached.found.reader.take() },
    };
    session.add_link(link, attached, (&spec, filter), options).await;
}

pub(crate) async fn stop(session: &mut Session<Peer>, link: LinkId) {
    if session.front().stop_consumer(link).is_some() {
        session.stop_consumer(link).await;
        // The answer promises no sync, so it need not wait for a queue that has no leader.
        session.front().answer_detach(link, None);
    }
}
