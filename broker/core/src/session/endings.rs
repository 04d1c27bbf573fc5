//! Links and scopes that have ended, until what they did is synced and the registry has let go of them.
//!
//! The session waits for an ending, so that a client's requests take effect in order. But it does not wait for one that
//! has stalled on a group without a leader: that is a state of the one link, and the others go on.

use std::collections::BTreeSet;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use moorline_model::{Error, GroupId, LinkId, ScopeId};

use super::barrier::{SyncBarrier, SyncState};
use super::outbox::PendingBatches;
use super::shared::Shared;
use crate::front_end::FrontEnd;
use crate::limits::MAX_STALLED_LINKS;

#[derive(Default)]
pub(super) struct Endings(Vec<Ending>);

struct Ending {
    subject: Subject,
    /// `None` once it has passed.
    barrier: Option<SyncBarrier>,
    /// Tells the registry. It starts after the barrier, or another consumer might be let in too soon.
    release: BoxFuture<'static, Result<(), Error>>,
    is_stalled: bool,
}

pub(super) enum Subject {
    /// The client detached the link, and waits for the answer.
    Detach(LinkId),
    /// The client is told after the link's last messages are confirmed, or it could not know what became of them.
    Eviction(LinkId, Error),
    /// The link has gone already, as far as the client knows.
    Gone(LinkId),
    /// It comes after these, which are its links that have not finished.
    Scope(ScopeId, Vec<LinkId>),
}

impl Subject {
    fn link(&self) -> Option<LinkId> {
        match *self {
            Self::Detach(link) | Self::Eviction(link, _) | Self::Gone(link) => Some(link),
            Self::Scope(..) => None,
        }
    }
}

impl Endings {
    /// `groups` are those in which the link has done something.
    pub fn add(&mut self, subject: Subject, mut groups: Vec<GroupId>, release: BoxFuture<'static, Result<(), Error>>) {
        // A client may detach a link whose eviction it has yet to hear of.
        let earlier = self.0.iter().filter(|ending| ending.subject.link() == subject.link());
        groups.extend(earlier.flat_map(|ending| &ending.barrier).flat_map(SyncBarrier::needed));
        let barrier = subject.link().map(|_| SyncBarrier::needing(groups));
        self.0.push(Ending { subject, barrier, release, is_stalled: false });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the session has to wait before it takes the client's next request.
    pub fn hold_up_session(&self) -> bool {
        self.0.len() > MAX_STALLED_LINKS || self.0.last().is_some_and(|ending| !ending.is_stalled)
    }

    /// Takes each as far as it can go. Returns whether the front end has been told anything.
    pub fn poll(&mut self, cx: &mut Context, shared: &mut Shared<impl FrontEnd>, outbox: &PendingBatches) -> bool {
        let (mut has_told, mut unfinished) = (false, BTreeSet::new());
        self.0.retain_mut(|ending| {
            if let Some(barrier) = &mut ending.barrier {
                let state = barrier.check(&mut shared.pipelines, outbox);
                ending.is_stalled |= state == SyncState::Stalled;
                ending.barrier.take_if(|_| state == SyncState::Passed);
                if let (None, Subject::Eviction(link, error)) = (&ending.barrier, &ending.subject) {
                    shared.front.evict(*link, error.clone());
                    has_told = true;
                }
            }
            let is_behind_links = matches!(&ending.subject, Subject::Scope(_, links) if links.iter().any(|link| unfinished.contains(link)));
            ending.is_stalled |= is_behind_links;
            let released = if ending.barrier.is_some() || is_behind_links { Poll::Pending } else { ending.release.as_mut().poll(cx) };
            let Poll::Ready(released) = released else {
                unfinished.extend(ending.subject.link());
                return true;
            };
            match ending.subject {
                Subject::Detach(link) => shared.front.answer_detach(link, released.err()),
                Subject::Scope(scope, _) => shared.front.answer_end(scope),
                Subject::Eviction(..) | Subject::Gone(_) => {}
            }
            has_told = true;
            false
        });
        has_told
    }
}
