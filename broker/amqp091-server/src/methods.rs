//! Carries out a client's methods, but for those that publish, acknowledge or commit.

use moorline_amqp091::{Code, Confirms, Fault, Method, Reply, Topology};
use moorline_core::Session;
use moorline_model::ErrorKind;
use moorline_net::source_of;

use crate::channel::Mode;
use crate::consuming::{cancel, consume, get};
use crate::faults::channel_fault;
use crate::peer::Peer;
use crate::settling::{recover, set_prefetch};
use crate::topology::perform;
use crate::transaction::roll_back;

/// Without a reply here, it comes later.
pub(crate) async fn on_method(
    session: &mut Session<Peer>,
    number: u16,
    method: Method,
    wants_reply: bool,
) -> Result<Option<Reply>, Fault> {
    let not_implemented = |what| Err(Fault::new(Code::NotImplemented, what));
    let Some(channel) = session.front().open_channel(number) else { return Ok(None) };
    Ok(Some(match (method, &channel.mode) {
        (Method::Flow { active: true }, _) => Reply::FlowOk,
        (Method::Flow { active: false }, _) => return not_implemented("active=false".to_owned()),
        (Method::AccessRequest, _) => Reply::AccessRequestOk,
        (Method::Topology(method), _) => on_topology(session, number, method).await?,
        (Method::Qos { prefetch_bytes: 0, prefetch_count, global }, _) => {
            set_prefetch(session.front(), number, prefetch_count, global);
            Reply::QosOk
        }
        (Method::Qos { prefetch_bytes, .. }, _) => {
            return not_implemented(format!("prefetch_size!=0 ({prefetch_bytes})"));
        }
        (Method::Consume(asked), _) => return consume(session, number, asked).await,
        (Method::Cancel { tag }, _) => return Ok(cancel(session, number, tag, wants_reply)),
        (Method::Get { queue, no_ack }, _) => return get(session, number, &queue, no_ack).await,
        (Method::Recover { requeue: true }, _) => recover(session, number).map(|()| Reply::RecoverOk)?,
        (Method::Recover { requeue: false }, _) => return not_implemented("requeue=false".to_owned()),
        (Method::SelectConfirms, Mode::Transacted(_)) => {
            return Err(Fault::precondition("cannot switch from tx to confirm mode"));
        }
        (Method::SelectTransactions, Mode::Confirming(_)) => {
            return Err(Fault::precondition("cannot switch from confirm to tx mode"));
        }
        (Method::SelectConfirms, Mode::Confirming(_)) => Reply::ConfirmSelectOk,
        (Method::SelectConfirms, Mode::Plain) => {
            channel.mode = Mode::Confirming(Confirms::starting_at(channel.publisher.next_number));
            Reply::ConfirmSelectOk
        }
        (Method::SelectTransactions, Mode::Transacted(_)) => Reply::TxSelectOk,
        (Method::SelectTransactions, Mode::Plain) => {
            channel.mode = Mode::Transacted(<_>::default());
            Reply::TxSelectOk
        }
        (Method::RollBack, _) => roll_back(session.front(), number).map(|()| Reply::TxRollbackOk)?,
        (Method::Commit, _) => unreachable!("a commit may have to wait, and is taken before"),
    }))
}

async fn on_topology(session: &mut Session<Peer>, number: u16, method: Topology) -> Result<Reply, Fault> {
    // These count messages, and have to count what the client has just published.
    if matches!(method, Topology::DeclareQueue(_) | Topology::PurgeQueue { .. } | Topology::DeleteQueue { .. }) {
        session.sync().await;
    }
    let requester = session.requester();
    let mut last_queue = session.front().open_channel(number).and_then(|channel| channel.last_queue.take());
    let reply = session.wait_for(perform(&requester, method, &mut last_queue)).await;
    session.front().channels.entry(number).and_modify(|channel| channel.last_queue = last_queue);
    reply.map_err(channel_fault)?
}

/// A password has nothing to renew, and RabbitMQ too answers that all is well.
pub(crate) async fn update_secret(session: &mut Session<Peer>, secret: &str) {
    let source = source_of(session.requester().client.peer.ip());
    let refreshed = session.refresh_token(source, secret).await;
    let engine = session.front().engine();
    match refreshed.err().filter(|error| error.kind != ErrorKind::Invalid) {
        None => engine.accept_secret(),
        Some(error) => engine.close(Fault::new(Code::NotAllowed, format!("New secret was refused: {error}"))),
    }
}
