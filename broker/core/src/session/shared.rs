//! What the parts of a session have in common.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;
use tokio::time::Sleep;

use moorline_metadata::Profile;
use moorline_model::{Error, LinkId};
use moorline_node::Client;

use super::links::Links;
use super::pipelines::Pipelines;
use crate::broker::Broker;
use crate::evaluator::Evaluator;

pub(super) struct Shared<F> {
    pub front: F,
    pub broker: Arc<Broker>,
    pub client: Arc<Client>,
    pub profile: Arc<Profile>,
    pub links: Links,
    pub pipelines: Pipelines,
    /// Readers that a transaction has given messages to send again.
    pub rolled_back_readers: Vec<LinkId>,
    pub evaluator: Evaluator,
    pub timer: Timer,
    /// The links that the broker is about to end, and why.
    pub evictions: Vec<(LinkId, Error)>,
}

/// One timer for several purposes. It fires at the earliest time asked for, and then each has to ask again.
#[derive(Default)]
pub(super) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub fn set(&mut self, at: Instant) {
        match &mut self.0 {
            Some(timer) if timer.deadline() <= at.into() => {}
            Some(timer) => timer.as_mut().reset(at.into()),
            None => self.0 = Some(Box::pin(tokio::time::sleep_until(at.into()))),
        }
    }

    pub fn has_fired(&mut self, cx: &mut Context) -> bool {
        self.0.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some()
    }
}
