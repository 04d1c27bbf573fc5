//! What a pod and the coordinator say to each other. It goes by field name: add variants and defaulted fields only.

use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::{Error, LinkId, condition};
use moorline_metadata::QueueRecord;
use moorline_model::{GroupId, NodeId, QueueId};
use moorline_queue::StreamId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::registry::{Holding, Kind};

#[derive(Serialize, Deserialize)]
pub(super) enum ToCoordinator {
    /// The first on a line.
    Hello(Hello),
    Call {
        number: u64,
        kind: Kind,
        retried: bool,
        call: Bytes,
    },
    /// Sent only once the last lease has been taken in, so a pod that is stuck falls silent.
    Renew,
    Confirmed(u64),
    /// The pod is stopping, and has given its lease up.
    Goodbye,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToPod {
    /// Nothing after this counts until the directory has that version of the topology.
    Topology(u64),
    News(News),
    Order(StreamId, Order),
    Answer(u64, Result<Bytes, Error>),
    Confirm(u64),
    /// It runs from when the pod asked for it.
    Lease,
}

/// All that a coordinator has to know of a pod.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hello {
    /// It has had a lease before, so the cluster has not been down as a whole.
    pub veteran: bool,
    pub holdings: Vec<Holding>,
    /// Those in its memory.
    pub nodes: Vec<Arc<QueueRecord>>,
    pub owners: Vec<(QueueId, StreamId)>,
}

/// What the coordinator tells every pod, beside the topology.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum News {
    /// Nodes in memory, new or changed.
    Nodes(Vec<Arc<QueueRecord>>),
    Ended(Vec<QueueId>),
    /// All the nodes that one pod has in memory.
    Home {
        node: NodeId,
        nodes: Vec<Arc<QueueRecord>>,
        absence: Option<Absence>,
    },
    Owners(Vec<(QueueId, StreamId)>),
    /// All the profiles that have sender links on several pods: each one's namespace and name, and on how many.
    Publishers(Vec<(String, String, u32)>),
}

/// A run of a pod that no one waits for any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Absence {
    pub boot: u64,
    /// It said goodbye. Otherwise it was given up, and may yet come back.
    pub stopped: bool,
}

/// What the coordinator tells one connection.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Evict(LinkId, Error),
    /// The link consumes from there now.
    Move(LinkId, QueueId, GroupId),
    Dismiss(Error),
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("these types can always be written").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        Error::new(condition::INTERNAL_ERROR, format!("the pods do not understand each other: {error}"))
    })
}
