//! From a `deadLetter` setting to queues, within the rights of the client that chose it.

use std::sync::Arc;

use moorline_amqp::Error;
use moorline_amqp::message::Passage;
use moorline_metadata::QueueRecord;
use moorline_model::{DEAD_MESSAGE_QUEUE, DeadLetter};

use crate::access::{Need, Profile};
use crate::broker::Broker;
use crate::directory::Directory;
use crate::route::{Hop, Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way<'a> {
    /// To the namespace's `#DEAD_MSG_QUEUE`, which takes no right.
    Default,
    Queue(&'a str),
    Exchange(Passage<'a>),
}

impl<'a> Way<'a> {
    pub fn of(setting: &'a DeadLetter, own_key: &'a str) -> Self {
        let key = setting.routing_key.as_deref().unwrap_or(own_key);
        match (setting.queue.as_deref(), setting.exchange.as_deref()) {
            (Some(queue), _) => Self::Queue(queue),
            (None, Some("")) => Self::Queue(key),
            (None, Some(exchange)) => Self::Exchange(Passage { exchange, key }),
            (None, None) => Self::Default,
        }
    }

    pub fn passage(self) -> Passage<'a> {
        match self {
            Self::Default => Passage { exchange: "", key: DEAD_MESSAGE_QUEUE },
            Self::Queue(key) => Passage { exchange: "", key },
            Self::Exchange(passage) => passage,
        }
    }

    fn check(self, directory: &Directory, profile: &Profile) -> Result<(), Error> {
        match self {
            Self::Default => Ok(()),
            Self::Queue(name) => profile.check(&Need::PublishToQueue(name.to_owned())),
            Self::Exchange(Passage { exchange, .. }) => {
                let topic = directory.topic(&profile.namespace, exchange).map(|record| record.topic.clone());
                let check = |topic: &str| profile.check(&Need::PublishToTopic(topic.to_owned()));
                check(topic.as_deref().unwrap_or(exchange)).map_err(|error| check(exchange).err().unwrap_or(error))
            }
        }
    }
}

/// Whether a client may name this target. One that each message's key decides is checked for each message.
pub(crate) fn check_target(directory: &Directory, profile: &Profile, setting: &DeadLetter) -> Result<(), Error> {
    match Way::of(setting, "") {
        Way::Queue("") => Ok(()),
        way => way.check(directory, profile),
    }
}

/// None if the target is missing or forbidden, or no binding matches.
pub(super) fn find(
    broker: &Broker,
    source: &QueueRecord,
    way: Way,
    extra_keys: &[String],
    message: &[u8],
) -> Vec<Arc<QueueRecord>> {
    let (directory, namespace) = (broker.directory.read(), &source.key.namespace);
    // What a resource or a template names is the administrator's choice. So is anything, while the broker is open.
    let chooser = source.creation().filter(|made| made.asked.dead_letter.is_some() && !made.profile.is_empty());
    if let Some(made) = chooser.filter(|_| way != Way::Default)
        && directory.profile(namespace, &made.profile).is_none_or(|profile| way.check(&directory, &profile).is_err())
    {
        return Vec::new();
    }
    let Way::Exchange(Passage { exchange, key }) = way else {
        let queue = directory.queue(namespace, way.passage().key).filter(|node| !node.record.is_retained());
        return Vec::from_iter(queue.map(|node| node.record.clone()));
    };
    let Some(topic) = directory.topic(namespace, exchange) else { return Vec::new() };
    let first = Hop::first(&directory, namespace, exchange, topic.topic.clone());
    drop(directory);
    let mut route = Route::new(namespace, first, Some(key.to_owned()), extra_keys.to_vec(), fastrand::u64(..));
    route.run(&broker.directory, message, || true);
    let directory = broker.directory.read();
    route.reached().filter_map(|(id, _)| Some(directory.node(id)?.record.clone())).collect()
}
