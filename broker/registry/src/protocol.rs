//! What a pod and the coordinator say to each other, in order, on one channel.
//!
//! It goes by field name, and pods of the last release speak it too: add variants and defaulted fields only.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use moorline_metadata::{QueueRecord, RoutingTable, Update};
use moorline_model::{Error, GroupId, LinkId, NodeId, QueueId, memory_group};
use moorline_queue::PipelineId;
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::holdings::Holding;

/// An error travels in its AMQP form, as it did in cluster version 1.
type WireError = moorline_amqp::Error;

/// Names one channel between a pod and the coordinator. A pod that connects again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(pub u64);

/// Which [`Call`](crate::Call) a message carries.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Kind {
    Join,
    Leave,
    /// Since version 2.
    AttachRequest,
    #[serde(rename = "Attach")]
    EncodedAttach,
    Release,
    #[serde(rename = "Lift")]
    EndScope,
    CreateOnPublish,
    MakeDeadMessageQueue,
    CountLink,
    Manage,
    Declare,
    Change,
    Delete,
    Resize,
    CountConsumers,
    ListClients,
    ListLinks,
    /// Since version 2.
    CatchUp,
}

#[derive(Serialize, Deserialize)]
pub enum ToCoordinator {
    /// The first on a channel.
    #[serde(rename = "Hello")]
    Register(Registration),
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
pub enum ToPod {
    /// Nothing after this counts until the table has that version of the topology.
    Topology(u64),
    #[serde(rename = "News")]
    Update(TableUpdate),
    #[serde(rename = "Order")]
    Command(PipelineId, ClientCommand),
    Answer(u64, Result<Bytes, WireError>),
    /// Asks the pod to say when it has taken in all that came before.
    Confirm(u64),
    /// It runs from when the pod asked for it.
    Lease,
}

/// All that a coordinator has to know of a pod.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    /// It has had a lease before, so the cluster has not been down as a whole.
    #[serde(rename = "veteran")]
    pub had_lease: bool,
    pub holdings: Vec<Holding>,
    /// Those in its memory.
    pub nodes: Vec<Arc<QueueRecord>>,
    pub owners: Vec<(QueueId, PipelineId)>,
    /// The pods in whose memory its table has any queue.
    pub homes: BTreeSet<NodeId>,
}

/// What the coordinator tells every pod, beside the topology.
#[derive(Clone, Serialize, Deserialize)]
pub enum TableUpdate {
    /// Nodes in memory, new or changed.
    Nodes(Vec<Arc<QueueRecord>>),
    Ended(Vec<QueueId>),
    /// All the nodes that one pod has in memory.
    Home {
        node: NodeId,
        nodes: Vec<Arc<QueueRecord>>,
        absence: Option<Absence>,
    },
    Owners(Vec<(QueueId, PipelineId)>),
    /// All the profiles that have sender links on several pods: each one's namespace and name, and on how many.
    Publishers(Vec<(String, String, u32)>),
}

/// A run of a pod that no one waits for any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    #[serde(rename = "boot")]
    pub incarnation: u64,
    /// It said goodbye. Otherwise it was given up, and may yet come back.
    pub stopped: bool,
}

/// What the coordinator tells one connection.
#[derive(Serialize, Deserialize)]
pub enum ClientCommand {
    Evict(LinkId, WireError),
    /// The link consumes from there now.
    Move(LinkId, QueueId, GroupId),
    Dismiss(WireError),
}

pub fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("these types can always be written").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| Error::internal(format!("the pods do not understand each other: {error}")))
}

impl TableUpdate {
    /// What it changes among the queues of `table`.
    pub fn queue_updates(&self, table: &RoutingTable) -> Vec<Update> {
        let (gone, records): (Vec<_>, &[_]) = match self {
            Self::Nodes(records) => (Vec::new(), records),
            Self::Ended(ids) => (ids.iter().filter_map(|&id| table.entry(id)).collect(), &[]),
            Self::Home { node, nodes, .. } => {
                let listed: FxHashSet<_> = nodes.iter().map(|record| record.id).collect();
                let is_gone =
                    |record: &QueueRecord| record.group == memory_group(*node) && !listed.contains(&record.id);
                (table.entries().filter(|entry| is_gone(&entry.record)).collect(), nodes)
            }
            Self::Owners(_) | Self::Publishers(_) => (Vec::new(), &[]),
        };
        let removals = gone.into_iter().map(|entry| Update::Queue { key: entry.record.key.clone(), record: None });
        let changed = records.iter().filter(|new| table.entry(new.id).is_none_or(|entry| entry.record != **new));
        removals.chain(changed.map(|new| Update::Queue { key: new.key.clone(), record: Some(new.clone()) })).collect()
    }

    /// Makes the changes that [`Self::queue_updates`] leaves out.
    pub fn apply_rest(self, table: &mut RoutingTable) {
        match self {
            Self::Owners(owners) => owners.into_iter().for_each(|(id, owner)| table.set_owner(id, owner)),
            Self::Publishers(spread) => table.set_publishing_pods(spread),
            Self::Nodes(_) | Self::Ended(_) | Self::Home { .. } => {}
        }
    }
}
