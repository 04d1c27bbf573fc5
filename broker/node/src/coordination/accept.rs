//! The coordinator's end of the other pods' lines.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::NodeId;
use moorline_replication::{BatchReceiver, Channel, send_batches};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::protocol::{ToCoordinator, ToPod};
use super::roster::Session;
use super::{Coordinator, Hello};
use crate::broker::Broker;
use crate::limits::{GATHERING, LEASE};
use crate::registry::Kind;

/// One pod's line.
#[derive(Clone)]
struct Host {
    broker: Arc<Broker>,
    coordinator: Arc<Coordinator>,
    session: Session,
}

impl Broker {
    pub(super) async fn host_pods(self: Arc<Self>) {
        loop {
            let (node, boot, channel) = self.cluster.accept().await;
            tokio::spawn(self.clone().host((node, boot), channel));
        }
    }

    async fn host(self: Arc<Self>, pod: (NodeId, u64), channel: Channel) -> Option<()> {
        // The others can hear of an election before the winner is ready.
        let coordinator = timeout(GATHERING, self.liaison.await_coordinator()).await.ok()?;
        let (sender, receiver) = channel.split();
        let mut reader = BatchReceiver::new(receiver);
        let ToCoordinator::Hello(hello) = reader.next(LEASE).await.ok()? else { return None };
        let (outbox, unsent) = mpsc::unbounded_channel();
        let mut writer = JoinSet::new();
        writer.spawn(send_batches(sender, unsent));
        let host = Host::welcome(self, coordinator, pod, hello, outbox).await?;
        let parting = tokio::select! {
            parting = host.listen(reader) => parting,
            // The roster has dropped the outbox, or the channel has broken.
            _ = writer.join_next() => Err(io::ErrorKind::BrokenPipe.into()),
        };
        host.part(parting).await
    }
}

impl Host {
    async fn welcome(
        broker: Arc<Broker>,
        coordinator: Arc<Coordinator>,
        (node, boot): (NodeId, u64),
        hello: Hello,
        outbox: mpsc::UnboundedSender<ToPod>,
    ) -> Option<Self> {
        let mut registry = coordinator.registry(&broker).await?;
        // An earlier run that is still about must not displace the present one.
        broker.cluster.pods().iter().find(|pod| (pod.node, pod.boot) == (node, boot))?;
        let was_given_up = coordinator.roster.lock().absence(node).is_some_and(|absence| absence.boot == boot);
        let welcome = registry.welcome(node).into_iter().map(ToPod::News).collect();
        let session = coordinator.roster.lock().seat((node, boot), outbox, welcome, Instant::now());
        registry.restore(node, hello, was_given_up).await;
        coordinator.roster.lock().ask_to_confirm(session);
        drop(registry);
        coordinator.changed.notify_waiters();
        Some(Self { broker, coordinator, session })
    }

    /// Succeeds if the pod says goodbye.
    async fn listen(&self, mut reader: BatchReceiver<ToCoordinator>) -> io::Result<()> {
        let Self { broker, coordinator, session } = self;
        loop {
            match reader.next(LEASE).await? {
                ToCoordinator::Call { number, kind, retried, call } => {
                    tokio::spawn(self.clone().answer(number, kind, retried, call));
                }
                ToCoordinator::Renew => {
                    coordinator.await_gathering().await;
                    if !coordinator.still_reigns(broker).await {
                        return Err(io::Error::other("the reign is over"));
                    }
                    coordinator.roster.lock().grant_lease(*session, Instant::now());
                }
                ToCoordinator::Confirmed(number) => {
                    coordinator.roster.lock().note_confirmed(*session, number);
                    coordinator.changed.notify_waiters();
                }
                ToCoordinator::Goodbye => return Ok(()),
                ToCoordinator::Hello(_) => return Err(io::Error::other("it said hello twice")),
            }
        }
    }

    async fn answer(self, number: u64, kind: Kind, retried: bool, call: Bytes) -> Option<()> {
        let Self { broker, coordinator, session } = &self;
        coordinator.await_gathering().await;
        let mut registry = coordinator.registry(broker).await?;
        // The pod makes the call again on its next line, after a hello that this must not undo.
        if !coordinator.roster.lock().is_seated(*session) {
            return None;
        }
        registry.retried = retried;
        let outcome = kind.run(&call, &mut registry).await;
        let outcome = coordinator.conclude(registry, outcome).await?;
        coordinator.roster.lock().reply(*session, ToPod::Answer(number, outcome));
        Some(())
    }

    async fn part(&self, parting: io::Result<()>) -> Option<()> {
        let Self { broker, coordinator, session } = self;
        let mut registry = coordinator.registry(broker).await?;
        if !coordinator.roster.lock().unseat(*session, Instant::now()) {
            return None;
        }
        registry.forget_clients_of(session.node);
        match parting {
            Ok(()) => {
                coordinator.roster.lock().dismiss(session.node, true, Instant::now());
                registry.clear_home(session.node).await;
            }
            Err(error) => tracing::info!(node = %session.node, %error, "lost the line to a pod"),
        }
        coordinator.changed.notify_waiters();
        coordinator.has_work.notify_one();
        Some(())
    }
}
