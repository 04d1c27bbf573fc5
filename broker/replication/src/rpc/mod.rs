//! How pods reach each other.
//!
//! Each exchange has a pipe to itself, so a large entry never holds up a heartbeat.

mod batches;
mod channel;
mod network;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use moorline_log::Log;
use moorline_model::{ClusterVersion, NodeId, Pod};
use moorline_runtime::Tasks;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;

pub use self::batches::{BatchReceiver, send_batches};
pub use self::channel::{Channel, Receiver, Sender};
pub use self::network::{Network, Pipe};
use crate::limits::{CALLS_IN_FLIGHT, DIAL_TIMEOUT, DIALS_IN_FLIGHT, FRAME_BYTES, IDLE_CHANNELS, OPENING_BYTES};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// That of its data folder. It may send whatever it holds, so the other pod has to be able to run this.
    pub version: ClusterVersion,
    /// The highest that it can run.
    #[serde(default)]
    pub newest_version: ClusterVersion,
    /// Unknown to a new pod, and for a moment to one that starts before its first snapshot.
    pub cluster: Option<u64>,
    pub pod: Pod,
    /// Where it listens.
    pub address: String,
}

/// The first message on a pipe. The answer is the other side's hello, or its reason to refuse.
#[derive(Serialize, Deserialize)]
struct Opening<S> {
    hello: Hello,
    to: NodeId,
    service: S,
}

/// The service that [`Peers::call`] dials. The enum of services that a pod accepts has to have this variant.
#[derive(Serialize)]
enum Service {
    Calls,
}

pub struct Peers {
    pub own: Pod,
    pub cluster: OnceLock<u64>,
    /// The addresses of this node and of every other that is known.
    pub addresses: watch::Sender<BTreeMap<NodeId, String>>,
    /// The nodes up to here were configured, and their addresses stay as they were given.
    configured: usize,
    network: Option<Arc<dyn Network>>,
    /// The node of each Raft member that has been heard of.
    members: Mutex<FxHashMap<u64, NodeId>>,
    pools: Mutex<BTreeMap<NodeId, Arc<Pool>>>,
    /// Unset while the data folder is damaged.
    log: Option<Log>,
    tasks: Tasks,
}

/// The channels for calls to one node.
struct Pool {
    idle: Mutex<Vec<Channel>>,
    turns: Arc<Semaphore>,
    /// A pod that is slow to answer must not be buried in handshakes.
    dials: Semaphore,
}

impl Default for Pool {
    fn default() -> Self {
        let (turns, dials) = (Arc::new(Semaphore::new(CALLS_IN_FLIGHT)), Semaphore::new(DIALS_IN_FLIGHT));
        Self { idle: Mutex::default(), turns, dials }
    }
}

impl Peers {
    pub fn new(
        own: Pod,
        addresses: &[String],
        network: Option<Arc<dyn Network>>,
        log: Option<Log>,
        tasks: Tasks,
    ) -> Self {
        Self {
            members: Mutex::new(FxHashMap::from_iter([(own.raft_id, own.node)])),
            own,
            cluster: OnceLock::new(),
            addresses: watch::Sender::new((0..).map(NodeId).zip(addresses.iter().cloned()).collect()),
            configured: addresses.len(),
            network,
            pools: Mutex::default(),
            log,
            tasks,
        }
    }

    pub fn hello(&self) -> Hello {
        let address = self.addresses.borrow().get(&self.own.node).cloned().unwrap_or_default();
        let (version, newest_version) =
            (self.log.as_ref().map(Log::version).unwrap_or_default(), ClusterVersion::NEWEST);
        Hello { version, newest_version, cluster: self.cluster.get().copied(), pod: self.own.clone(), address }
    }

    pub fn note_member(&self, id: u64, node: NodeId) {
        self.members.lock().insert(id, node);
    }

    pub fn node_of(&self, member: u64) -> Option<NodeId> {
        self.members.lock().get(&member).copied()
    }

    pub async fn dial(&self, node: NodeId, service: impl Serialize) -> io::Result<Channel> {
        let address = self.addresses.borrow().get(&node).cloned();
        let (Some(network), Some(address)) = (&self.network, address) else {
            return Err(io::Error::other(format!("the address of node {node} is unknown")));
        };
        let open = async {
            let mut channel = Channel::new(network.dial(&address).await?);
            channel.receiver.frame_bytes = OPENING_BYTES;
            let opening = Opening { hello: self.hello(), to: node, service };
            let hello = channel.exchange::<Result<Hello, String>>(&opening).await?;
            let hello = hello.map_err(|reason| io::Error::new(io::ErrorKind::PermissionDenied, reason))?;
            self.note_member(hello.pod.raft_id, node);
            channel.receiver.frame_bytes = FRAME_BYTES;
            Ok(channel)
        };
        timeout(DIAL_TIMEOUT, open).await?
    }

    /// Answers the opening of a pipe that another pod dialled.
    pub async fn greet<S: DeserializeOwned>(&self, pipe: Box<dyn Pipe>) -> io::Result<(Hello, S, Channel)> {
        let mut channel = Channel::new(pipe);
        channel.receiver.frame_bytes = OPENING_BYTES;
        let Opening { hello, to, service } = timeout(DIAL_TIMEOUT, channel.receiver.recv()).await??;
        let own = self.hello();
        let answer = objection_to(&own, &hello, to).map_or(Ok(own), Err);
        timeout(DIAL_TIMEOUT, channel.sender.send(&answer)).await??;
        answer.map_err(io::Error::other)?;
        self.note_member(hello.pod.raft_id, hello.pod.node);
        self.addresses.send_if_modified(|addresses| {
            hello.pod.node.0 as usize >= self.configured
                && addresses.insert(hello.pod.node, hello.address.clone()).as_ref() != Some(&hello.address)
        });
        channel.receiver.frame_bytes = FRAME_BYTES;
        Ok((hello, service, channel))
    }

    /// The call runs in a task of its own. A heartbeat is given up within a third of a second, and that must not
    /// cut short every attempt to connect.
    pub async fn call<A: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        node: NodeId,
        call: impl Serialize + Send + Sync + 'static,
        limit: Duration,
    ) -> io::Result<A> {
        let pool = self.pools.lock().entry(node).or_default().clone();
        let turn = timeout(limit, pool.turns.clone().acquire_owned()).await?.map_err(io::Error::other)?;
        let (peers, (mut sender, receiver)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let answer = timeout(limit, peers.exchange(node, &pool, &call, &mut sender)).await;
            drop((sender.send(answer.map_err(io::Error::from).flatten()), turn));
        });
        receiver.await.map_err(io::Error::other)?
    }

    async fn exchange<A: DeserializeOwned>(
        &self,
        node: NodeId,
        pool: &Pool,
        call: &impl Serialize,
        caller: &mut oneshot::Sender<io::Result<A>>,
    ) -> io::Result<A> {
        loop {
            let (mut idle, mut may_dial) = (pool.idle.lock().pop(), None);
            if idle.is_none() {
                may_dial = tokio::select! {
                    biased;
                    permit = pool.dials.acquire() => permit.ok(),
                    () = caller.closed() => return Err(io::ErrorKind::Interrupted.into()),
                };
                idle = pool.idle.lock().pop();
            }
            let (mut channel, reused) = match idle {
                Some(channel) => (channel, true),
                None => (self.dial(node, Service::Calls).await?, false),
            };
            drop(may_dial);
            match channel.exchange(call).await {
                // The peer may have restarted since the channel was last used.
                Err(_) if reused => pool.idle.lock().clear(),
                answer => {
                    let mut idle = pool.idle.lock();
                    if answer.is_ok() && idle.len() < IDLE_CHANNELS {
                        idle.push(channel);
                    }
                    return answer;
                }
            }
        }
    }
}

/// Why `own` refuses a connection that `caller` meant for the node `to`.
fn objection_to(own: &Hello, caller: &Hello, to: NodeId) -> Option<String> {
    let node = own.pod.node;
    let too_old = [(own, caller), (caller, own)].into_iter().find(|(one, other)| one.newest_version < other.version);
    match (too_old, own.cluster, caller.cluster) {
        _ if to != node => Some(format!("the address given for node {to} is that of node {node}; check --peers")),
        (_, Some(own), Some(other)) if own != other => {
            Some(format!("node {node} belongs to the cluster {own:016x}, and node {} to {other:016x}", caller.pod.node))
        }
        (Some((old, new)), ..) => Some(format!(
            "the cluster has version {}, and node {} runs versions up to {}; give it a newer Moorline",
            new.version, old.pod.node, old.newest_version
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(node: u32, version: u8, newest: u8) -> Hello {
        let pod = Pod { node: NodeId(node), raft_id: node.into(), name: String::new(), incarnation: 1 };
        let (version, newest_version) = (ClusterVersion(version), ClusterVersion(newest));
        Hello { version, newest_version, cluster: None, pod, address: String::new() }
    }

    #[test]
    fn pods_speak_while_each_can_run_what_the_other_holds() {
        let objection = |own: Hello, caller| objection_to(&own, &caller, own.pod.node);
        assert_eq!(objection(hello(0, 1, 2), hello(1, 1, 1)), None);
        assert_eq!(objection(hello(0, 2, 2), hello(1, 1, 2)), None);
        let refusal = "the cluster has version 2, and node 1 runs versions up to 1; give it a newer Moorline";
        assert_eq!(objection(hello(0, 2, 2), hello(1, 1, 1)).as_deref(), Some(refusal));
        assert_eq!(objection(hello(1, 1, 1), hello(0, 2, 2)).as_deref(), Some(refusal));
    }
}
