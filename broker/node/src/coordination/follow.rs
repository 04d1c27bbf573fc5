//! A pod's end of its channel to the coordinator. The coordinator's own pod has one too, in memory.

use std::io;
use std::pin::pin;
use std::time::Duration;

use moorline_model::NodeId;
use moorline_queue::PipelineId;
use moorline_registry::limits::LEASE;
use moorline_registry::{ClientCommand, TableUpdate, ToCoordinator, ToPod};
use moorline_replication::{BatchReceiver, send_batches};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Coordination;
use crate::connections::Notice;
use crate::limits::{FIRST_LEASE_TIMEOUT, GOODBYE_TIMEOUT, LEASE_RENEWAL};

pub(super) enum Inbox {
    Local(mpsc::UnboundedReceiver<ToPod>),
    Remote(BatchReceiver<ToPod>),
}

impl Inbox {
    /// Another pod counts as lost after `silence`.
    async fn next(&mut self, silence: Duration) -> io::Result<ToPod> {
        match self {
            Self::Local(receiver) => receiver.recv().await.ok_or_else(|| io::Error::other("the coordinator resigned")),
            Self::Remote(receiver) => receiver.next(silence).await,
        }
    }
}

/// Registers with the coordinator on another pod, and follows it until the channel breaks or `ended` is ready.
pub(super) async fn follow_remote(
    coordination: &Coordination,
    node: NodeId,
    ended: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut ended = pin!(ended);
    let (sender, receiver) = tokio::select! {
        biased;
        () = &mut ended => return Ok(()),
        channel = coordination.cluster.dial(node) => channel?.split(),
    };
    let ((outbox, unsent), mut writer) = (mpsc::unbounded_channel(), JoinSet::new());
    writer.spawn(send_batches(sender, unsent));
    coordination.register(Box::new(move |message| drop(outbox.send(message))));
    let mut inbox = Inbox::Remote(BatchReceiver::new(receiver));
    follow(coordination, &mut inbox, ended).await?;
    if *coordination.stopping.borrow() {
        coordination.lease.give_up();
        coordination.client.send(ToCoordinator::Goodbye);
        // The coordinator hangs up once it has that.
        let _ = timeout(GOODBYE_TIMEOUT, async { while inbox.next(LEASE).await.is_ok() {} }).await;
    }
    Ok(())
}

/// Takes in what the coordinator says, one message at a time, and keeps the lease.
pub(super) async fn follow(
    coordination: &Coordination,
    inbox: &mut Inbox,
    ended: impl Future<Output = ()>,
) -> io::Result<()> {
    let (Coordination { client, lease, table, .. }, mut ended) = (coordination, pin!(ended));
    let (mut asked_at, mut renew_at, mut silence) = (Instant::now(), Some(Instant::now()), FIRST_LEASE_TIMEOUT);
    loop {
        let message = tokio::select! {
            biased;
            () = &mut ended => return Ok(()),
            () = sleep_until(renew_at.unwrap_or(asked_at)), if renew_at.is_some() => {
                (asked_at, renew_at) = (Instant::now(), None);
                client.send(ToCoordinator::Renew);
                continue;
            }
            message = inbox.next(silence) => message?,
        };
        match message {
            ToPod::Topology(version) => tokio::select! {
                biased;
                caught_up = timeout(FIRST_LEASE_TIMEOUT, table.reach(version)) => caught_up?,
                () = &mut ended => return Ok(()),
            },
            ToPod::Update(update) => {
                if let TableUpdate::Home { node, absence, .. } = update {
                    let absences = &mut *coordination.absences.lock();
                    absences.remove(&node);
                    absences.extend(absence.map(|absence| (node, absence)));
                }
                table.take_in(update).await;
            }
            ToPod::Command(connection, command) => obey(coordination, connection, command),
            ToPod::Answer(number, outcome) => client.answer(number, outcome.map_err(Into::into)),
            ToPod::Confirm(barrier) => client.send(ToCoordinator::Confirmed(barrier)),
            ToPod::Lease => {
                lease.renew(asked_at);
                (renew_at, silence) = (Some(asked_at + LEASE_RENEWAL), LEASE);
            }
        }
    }
}

fn obey(coordination: &Coordination, connection: PipelineId, command: ClientCommand) {
    coordination.client.with_calls(|calls| calls.obey(connection, &command));
    if let Some(client) = coordination.connections.lock().get(connection) {
        client.tell(match command {
            ClientCommand::Evict(link, error) => Notice::Evicted(link, Box::new(error.into())),
            ClientCommand::Move(link, queue, group) => Notice::Moved { link, queue, group },
            ClientCommand::Dismiss(error) => Notice::Dismissed(Box::new(error.into())),
        });
    }
}
