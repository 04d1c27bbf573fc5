//! What a pod and the coordinator say to each other. It goes by field name: add variants and defaulted fields only.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moorline_amqp::{Error, LinkId, condition};
use moorline_cluster::{QueueRecord, Receiver, Sender};
use moorline_model::{GroupId, NodeId, QueueId};
use moorline_queue::StreamId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::limits::{LINE_BATCH_MESSAGES, LINE_PIECE_BYTES};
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

/// A hello with every link of a pod can be larger than a channel's messages may be.
#[derive(Serialize, Deserialize)]
struct Piece {
    bytes: Bytes,
    last: bool,
}

/// Sends what comes to the outbox, until that is closed or the channel breaks.
pub(super) async fn write<T: Serialize>(mut sender: Sender, mut outbox: mpsc::UnboundedReceiver<T>) -> io::Result<()> {
    let mut batch = Vec::new();
    while outbox.recv_many(&mut batch, LINE_BATCH_MESSAGES).await > 0 {
        let mut rest = encode(&batch);
        batch.clear();
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(LINE_PIECE_BYTES));
            sender.send(&Piece { bytes, last: rest.is_empty() }).await?;
        }
    }
    Ok(())
}

pub(super) struct Reader<T> {
    receiver: Receiver,
    pieces: Vec<u8>,
    batch: std::vec::IntoIter<T>,
}

impl<T: DeserializeOwned> Reader<T> {
    pub fn new(receiver: Receiver) -> Self {
        Self { receiver, pieces: Vec::new(), batch: Vec::new().into_iter() }
    }

    /// Fails after `silence`. It may be cancelled.
    pub async fn next(&mut self, silence: Duration) -> io::Result<T> {
        loop {
            if let Some(message) = self.batch.next() {
                return Ok(message);
            }
            let Piece { bytes, last } = self.receiver.recv_unless_silent(silence).await?;
            self.pieces.extend_from_slice(&bytes);
            if last {
                self.batch = decode::<Vec<T>>(&std::mem::take(&mut self.pieces)).map_err(io::Error::other)?.into_iter();
            }
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("these types can always be written").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        Error::new(condition::INTERNAL_ERROR, format!("the pods do not understand each other: {error}"))
    })
}
