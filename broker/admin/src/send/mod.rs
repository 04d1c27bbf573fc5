//! Publishes one message as a client would: it joins, attaches a link, waits for credit, sends, and leaves. Every right,
//! limit and quota therefore applies, with no check of its own here.

mod front_end;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use moorline_core::{Admitted, Broker, ConsumerOptions, Incoming, Opening, Session, join};
use moorline_metadata::{Profile, Proof, missing_queue};
use moorline_model::admin::Sent;
use moorline_model::{ClusterVersion, Error, ErrorKind, FilterSpec, LinkId, Role};
use moorline_queue::Requeue;
use moorline_registry::{Addressed, AttachRequest, IfMissing, Sharing, Target};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use self::front_end::{OneMessage, refused};
use crate::explain::{Question, address_of, creates_on_publish, profile_of, sample};
use crate::limits::{SEND_CREDIT_TIMEOUT, SEND_LEAVE_TIMEOUT, SEND_MESSAGE_BYTES, STORAGE_TIMEOUT};

const LINK: LinkId = LinkId { serial: 0, slot: 0 };
/// The container id and the link name by which it shows among the connections.
const NAME: &str = "moorline-admin-api";

struct Request {
    peer: SocketAddr,
    profile: Arc<Profile>,
    address: String,
    target: Addressed,
    payload: Bytes,
}

/// It fails if the question is faulty, or the broker cannot say what became of the message.
pub(crate) async fn send(broker: Arc<Broker>, peer: SocketAddr, question: Question) -> Result<Sent, Error> {
    if broker.node.cluster.version() < ClusterVersion::SECOND {
        return Err(Error::unavailable("sending needs cluster version 2: finish the upgrade, or use `moorline send`"));
    }
    let (request, (answer, answered)) = (Request::new(&broker, peer, question)?, oneshot::channel());
    // A session has to leave even if the caller hangs up.
    tokio::spawn(run(broker, request, answer));
    match timeout(STORAGE_TIMEOUT, answered).await {
        Ok(Ok(outcome)) => outcome,
        _ => Err(unconfirmed("no leader confirmed it in time")),
    }
}

impl Request {
    fn new(broker: &Broker, peer: SocketAddr, question: Question) -> Result<Self, Error> {
        let payload = Bytes::from(sample::encode(&question)?);
        if payload.len() > SEND_MESSAGE_BYTES {
            return Err(Error::invalid(format!(
                "this route sends up to {SEND_MESSAGE_BYTES} bytes; use an AMQP client"
            )));
        }
        let (own, table) = (&broker.settings.namespace, broker.node.table.read());
        let namespace = question.namespace.as_ref().unwrap_or(own);
        if namespace != own && table.namespace(namespace).is_none() {
            return Err(Error::not_found(format!("the broker has nothing in the namespace {namespace:?}")));
        }
        let (profile, address) =
            (profile_of(&table, namespace, &question)?, address_of(broker, &question)?.into_owned());
        let if_missing = match creates_on_publish(broker, &table, &profile, &address) {
            true => IfMissing::CreateByProfile,
            false => IfMissing::Refuse(missing_queue(&address.name)),
        };
        let (options, subscription) = (Ok(Default::default()), Default::default());
        let target = Addressed {
            address,
            if_missing,
            creates_topic: false,
            options,
            browses: false,
            subscription,
            sharing: Sharing::Consumer,
            streams: Default::default(),
        };
        Ok(Self { peer, profile, address: question.address, target, payload })
    }
}

async fn run(broker: Arc<Broker>, request: Request, answer: oneshot::Sender<Result<Sent, Error>>) {
    let (_open, deadline) = (broker.delay_stop(), Instant::now() + STORAGE_TIMEOUT);
    let admitted = Admitted { profile: request.profile.clone(), proof: Proof::Admin };
    let opening = Opening {
        peer: request.peer,
        container_id: NAME.to_owned(),
        has_client_id: false,
        vhost: None,
        protocol: Default::default(),
    };
    let mut session = match join(&broker, admitted, opening).await {
        Ok(joined) => Session::new(broker, joined, OneMessage::until(deadline)),
        Err(error) => return drop(answer.send(not_sent(error))),
    };
    let outcome = match attach(&mut session, request.address, request.target).await {
        Ok(()) => publish(&mut session, request.payload, deadline).await,
        Err(error) => not_sent(error),
    };
    // Leaving comes first, so that the caller's next message does not find this one counted against `maxConnections`.
    let mut leaving = pin!(session.leave(true));
    let has_left = timeout(SEND_LEAVE_TIMEOUT, &mut leaving).await.is_ok();
    drop(answer.send(outcome));
    if !has_left {
        leaving.await;
    }
}

async fn attach(session: &mut Session<OneMessage>, address: String, target: Addressed) -> Result<(), Error> {
    let spec = FilterSpec::default();
    let request = AttachRequest {
        client: session.requester().client,
        link: LINK,
        name: NAME.to_owned(),
        role: Role::Sender,
        address: Some(address),
        steals: false,
        filter: spec.clone(),
        target: Target::Address(Box::new(target)),
    };
    let (filter, attached) = (session.compile(&spec).await?, session.call(request).await?);
    let unused = ConsumerOptions {
        consumption: Default::default(),
        on_detach: Requeue::EXCUSED,
        on_close: Requeue::EXCUSED,
        on_eviction: Requeue::EXCUSED,
        pause_after_failure: None,
        reading: Default::default(),
    };
    session.add_link(LINK, attached, (&spec, filter), unused).await;
    session.grant_credit();
    Ok(())
}

async fn publish(session: &mut Session<OneMessage>, payload: Bytes, deadline: Instant) -> Result<Sent, Error> {
    work_until(session, Instant::now() + SEND_CREDIT_TIMEOUT, |front| front.credit > 0).await;
    let front = session.front();
    if let Some(error) = front.ended.clone() {
        return not_sent(error);
    }
    let Some(left) = front.credit.checked_sub(1) else {
        return Ok(refused(
            "the broker gives no credit: the queue is paused, disk or memory is low, or the profile's publishRate is used up",
        ));
    };
    front.credit = left;
    session.receive(Incoming { link: LINK, number: 0, payload, transaction: None, addressing: None });
    session.publish().await;
    work_until(session, deadline, |front| front.confirmed.is_some()).await;
    let front = session.front();
    let why = front.ended.as_ref().map_or("no leader confirmed it in time", |error| &error.description);
    front.confirmed.clone().ok_or_else(|| unconfirmed(why))
}

/// It also stops at the deadline, and when the broker ends the link or the session.
async fn work_until(session: &mut Session<OneMessage>, deadline: Instant, is_done: impl Fn(&OneMessage) -> bool) {
    loop {
        session.close_if_dismissed().await;
        session.advance().await;
        if is_done(session.front()) || session.front().ended.is_some() {
            return;
        }
        if timeout_at(deadline, poll_fn(|cx| session.poll_work(cx))).await.is_err() {
            return;
        }
    }
}

/// A broker that cannot decide is a failure of the request. Anything else is its answer.
fn not_sent(error: Error) -> Result<Sent, Error> {
    match error.kind {
        ErrorKind::Unavailable | ErrorKind::ConnectionClosed | ErrorKind::Internal => Err(error),
        _ => Ok(refused(&error.description)),
    }
}

fn unconfirmed(why: &str) -> Error {
    Error::unavailable(format!("it is unknown whether the message was stored: {why}"))
}
