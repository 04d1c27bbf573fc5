//! What the registry is told, and what it asks its driver to do.

use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::{QueueRecord, TopologyCommand, Update};
use moorline_model::admin::{Alarm, Refusal};
use moorline_model::audit::Caller;
use moorline_model::{ClusterVersion, Error, NodeId, QueueId};
use moorline_queue::Depth;
use rustc_hash::FxHashMap;

use crate::call::Declare;
use crate::protocol::{ChannelId, Registration, ToCoordinator, ToPod};

pub type Depths = FxHashMap<QueueId, Depth>;

/// The registry's surroundings at one input.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: u64,
    /// No other pod can have been elected coordinator.
    pub leads: bool,
    pub version: ClusterVersion,
}

pub enum Input {
    /// What has changed in the topology, up to this version.
    Topology(u64, Vec<Update>),
    /// A run of a pod has opened a channel, which replaces any earlier one.
    Registered {
        channel: ChannelId,
        node: NodeId,
        incarnation: u64,
        registration: Registration,
    },
    Message(ChannelId, ToCoordinator),
    Disconnected(ChannelId),
    /// It has to come after the [`Self::Topology`] that has the work's changes.
    Done(TaskId, Done),
    Timeout,
}

pub enum Effect {
    Send(ChannelId, ToPod),
    Close(ChannelId),
    /// Answer with [`Input::Done`]. Several may be under way at once. With a caller, its changes go into the audit
    /// trail. The admin API records the others itself.
    Start(TaskId, Work, Option<Caller>),
    /// A quota has refused a client.
    Alarm(Alarm),
    /// Drop the registry. The next one, here or on another pod, starts from what the pods hold.
    Resign,
}

/// Names a call, or a piece of the registry's own upkeep, from its start to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId(pub(crate) u64);

#[derive(Clone)]
pub enum Work {
    Change(Vec<TopologyCommand>),
    /// A change, with the commands that [`commands_for`](crate::commands_for) gives.
    Declare {
        declare: Arc<Declare>,
        retried: bool,
    },
    Resize(u32),
    /// Ask these queues' leaders what they hold.
    Measure(Vec<Arc<QueueRecord>>),
}

pub enum Done {
    /// With the resources that the topology refused.
    Changed(Result<Vec<Refusal>, Error>),
    /// With the objection, if there was one.
    Resized(Result<(), String>),
    /// A queue whose leader is out of reach is left out.
    Measured(Depths),
}
