//! What happens when a link goes.

use moorline_metadata::Identity;
use moorline_model::{Error, ErrorKind, QueueId};

use crate::call::Release;
use crate::holdings::{Claim, OnClose};
use crate::state::State;
use crate::step::Step;

pub(super) fn release(step: &mut Step, &Release { client, link, closes }: &Release) -> Result<(), Error> {
    let Step { state, memo } = step;
    let Some(Claim { node: Some(id), on_close, anchor, .. }) = state.ledger.remove_link((client, link)) else {
        return Ok(());
    };
    memo.to_review.push(id);
    if !closes {
        anchor.into_iter().for_each(|anchor| state.ledger.add_anchor(client, id, anchor));
        return Ok(());
    }
    if on_close == OnClose::Unsubscribe {
        check_unsubscribe(state, &state.ledger.holdings[&client].client, id)?;
    }
    memo.to_end.extend((on_close != OnClose::Keep).then_some(id));
    Ok(())
}

fn check_unsubscribe(state: &State, client: &Identity, id: QueueId) -> Result<(), Error> {
    let Some(record) = state.table.record(id) else { return Ok(()) };
    match record.creation() {
        None => Err(Error::new(
            ErrorKind::NotAllowed,
            "the subscription is declared by a TopicEndpoint; delete that resource instead",
        )),
        Some(creation) if creation.profile != client.profile => {
            Err(Error::unauthorized("the subscription was created by another ClientProfile"))
        }
        Some(_) if state.ledger.consumers(id) > 0 => {
            Err(Error::locked("the subscription is in use; close its consumers first"))
        }
        Some(_) => Ok(()),
    }
}
