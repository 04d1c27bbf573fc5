//! Lets a client delete a stream's named reader as it would a durable subscription: it attaches a link of that name
//! without a source, and closes it.

use moorline_amqp::{AttachReply, Durability, ExpiryPolicy, Terminus};
use moorline_core::Session;
use moorline_model::{Error, LinkId, ReaderName};

use crate::peer::Peer;

/// Accepts the link and returns true, if a stream has a reader of one of these names.
pub(crate) async fn look_up_reader(
    session: &mut Session<Peer>,
    link: LinkId,
    names: Vec<ReaderName>,
) -> Result<bool, Error> {
    let requester = session.requester();
    let Some(reader) = session.wait_for(requester.find_reader(names)).await?? else { return Ok(false) };
    session.add_own_link(link).await?;
    let terminus =
        Terminus { durable: Durability::UnsettledState, expiry_policy: ExpiryPolicy::Never, ..Terminus::default() };
    session.front().reader_lookups.insert(link, reader);
    session.front().transport.engine.accept_attach(link, AttachReply { terminus, ..AttachReply::default() });
    Ok(true)
}

/// Call it before the session detaches the link. A failure becomes the answer to the detach.
pub(crate) async fn end_lookup(session: &mut Session<Peer>, link: LinkId, closes: bool) {
    let Some(reader) = session.front().reader_lookups.remove(&link).filter(|_| closes) else { return };
    let requester = session.requester();
    if let Ok(Err(error)) = session.wait_for(requester.delete_reader(reader)).await {
        session.front().transport.engine.answer_detach(link, Some(error.into()));
    }
}
