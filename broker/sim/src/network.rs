//! Connections in memory, which behave as TLS over TCP does: in order or not at all, and only once flushed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use moorline_replication::{Network, Pipe};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Node, up_to};

/// How much a writer may be ahead of its reader.
const WINDOW_BYTES: usize = 16 << 10;
const USUAL_DELAY: Duration = Duration::from_millis(6);
const RETRANSMIT: Duration = Duration::from_millis(200);
/// How long the peers of a machine that lost power may take to find their connections dead.
const UNNOTICED: Duration = Duration::from_secs(8);

pub fn address(node: Node) -> String {
    format!("pod-{node}")
}

/// All the network between the pods.
#[derive(Clone, Default)]
pub struct SimulatedNetwork(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Duration,
    /// Sources and destinations. Packets wait there until the cut heals.
    cuts: BTreeSet<(Node, Node)>,
    delays: BTreeMap<Node, Duration>,
    /// In place of [`WINDOW_BYTES`].
    window_bytes: Option<usize>,
    listeners: BTreeMap<String, (Node, mpsc::UnboundedSender<Box<dyn Pipe>>)>,
    /// The two of a connection differ in their lowest bit. A flow goes when its reader does.
    flows: BTreeMap<u64, Flow>,
    next_flow: u64,
}

/// One direction of a connection.
#[derive(Default)]
struct Flow {
    route: (Node, Node),
    unflushed: BytesMut,
    /// Each with its time of arrival. `None` ends the flow.
    travelling: VecDeque<(Duration, Option<BytesMut>)>,
    arrived: BytesMut,
    unread_bytes: usize,
    ended: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Flow {
    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl SimulatedNetwork {
    pub fn listen(&self, node: Node) -> Arc<dyn Network> {
        let (sender, accepted) = mpsc::unbounded_channel();
        self.0.lock().listeners.insert(address(node), (node, sender));
        Arc::new(Port { network: self.clone(), node, accepted: accepted.into() })
    }

    pub fn deliver(&self, now: Duration) {
        let state = &mut *self.0.lock();
        state.now = now;
        for flow in state.flows.values_mut().filter(|flow| !flow.travelling.is_empty()) {
            while !state.cuts.contains(&flow.route)
                && let Some((_, packet)) = flow.travelling.pop_front_if(|(due, _)| *due <= now)
            {
                match packet {
                    Some(bytes) if !flow.ended => flow.arrived.unsplit(bytes),
                    _ => flow.ended = true,
                }
                flow.wake();
            }
        }
    }

    pub fn set_cuts(&self, cuts: BTreeSet<(Node, Node)>) {
        self.0.lock().cuts = cuts;
    }

    /// What the pod sends takes up to this much longer.
    pub fn delay(&self, node: Node, most: Duration) {
        self.0.lock().delays.insert(node, most);
    }

    pub fn delay_of(&self, node: Node) -> Duration {
        self.0.lock().delays.get(&node).copied().unwrap_or_default()
    }

    /// In either direction.
    pub fn is_cut(&self, one: Node, other: Node) -> bool {
        let cuts = &self.0.lock().cuts;
        cuts.contains(&(one, other)) || cuts.contains(&(other, one))
    }

    /// Lets every connection carry this much in one round trip. Call it once, with more than the usual.
    pub fn widen(&self, window_bytes: usize) {
        self.0.lock().window_bytes = Some(window_bytes);
    }

    /// Ends about half of the pod's connections, with whatever they were carrying.
    pub fn reset(&self, node: Node) {
        let flows = &mut self.0.lock().flows;
        let chosen = flows.iter().filter(|(_, flow)| flow.route.0 == node && fastrand::bool());
        for id in chosen.flat_map(|(&id, _)| [id, id ^ 1]).collect::<Vec<_>>() {
            if let Some(flow) = flows.get_mut(&id) {
                flow.ended = true;
                flow.wake();
            }
        }
    }

    /// The machine is gone without a word, and with what it had not yet sent.
    pub fn silence(&self, node: Node) {
        let state = &mut *self.0.lock();
        for flow in state.flows.values_mut().filter(|flow| flow.route.0 == node) {
            flow.travelling = [(state.now + up_to(UNNOTICED), None)].into();
        }
    }

    /// `None` while packets do not get there and back.
    fn connect(&self, from: Node, address: &str) -> Option<io::Result<Box<dyn Pipe>>> {
        let refused = || Some(Err(io::ErrorKind::ConnectionRefused.into()));
        let mut state = self.0.lock();
        let Some((to, listener)) = state.listeners.get(address).cloned() else { return refused() };
        if state.cuts.contains(&(from, to)) || state.cuts.contains(&(to, from)) {
            return None;
        }
        let id = state.next_flow;
        state.next_flow += 2;
        for (id, route) in [(id, (from, to)), (id + 1, (to, from))] {
            state.flows.insert(id, Flow { route, ..Flow::default() });
        }
        drop(state);
        let [near, far] = [id, id + 1].map(|outbound| Box::new(End { network: self.clone(), outbound }));
        match listener.send(far) {
            Ok(()) => Some(Ok(near)),
            // A pod that is down refuses, or does not answer at all.
            Err(_) => refused().filter(|_| fastrand::bool()),
        }
    }
}

impl State {
    fn send(&mut self, id: u64, packet: impl FnOnce(&mut Flow) -> Option<BytesMut>) {
        if let Some(flow) = self.flows.get_mut(&id) {
            let most = USUAL_DELAY + self.delays.get(&flow.route.0).copied().unwrap_or_default();
            let packet = packet(flow);
            flow.travelling.push_back((self.now + up_to(most), packet));
        }
    }
}

struct Port {
    network: SimulatedNetwork,
    node: Node,
    accepted: tokio::sync::Mutex<mpsc::UnboundedReceiver<Box<dyn Pipe>>>,
}

impl Network for Port {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        let (network, node, address) = (self.network.clone(), self.node, address.to_owned());
        async move {
            sleep(up_to(USUAL_DELAY)).await;
            loop {
                if let Some(outcome) = network.connect(node, &address) {
                    return outcome;
                }
                sleep(RETRANSMIT).await;
            }
        }
        .boxed()
    }

    fn accept(&self) -> BoxFuture<'_, Box<dyn Pipe>> {
        async { self.accepted.lock().await.recv().await.expect("a port is replaced only when its pod is gone") }.boxed()
    }
}

struct End {
    network: SimulatedNetwork,
    outbound: u64,
}

impl End {
    fn inbound(&self) -> u64 {
        self.outbound ^ 1
    }
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let flow = state.flows.get_mut(&self.inbound()).expect("a flow lasts as long as its reader");
        if flow.arrived.is_empty() && !flow.ended {
            flow.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let length = flow.arrived.len().min(buffer.remaining());
        buffer.put_slice(&flow.arrived[..length]);
        flow.arrived.advance(length);
        flow.unread_bytes -= length;
        flow.wake();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        if state.flows[&self.inbound()].ended {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let window_bytes = state.window_bytes.unwrap_or(WINDOW_BYTES);
        let Some(flow) = state.flows.get_mut(&self.outbound) else { return Poll::Ready(Ok(bytes.len())) };
        let length = bytes.len().min(window_bytes - flow.unread_bytes);
        flow.unflushed.extend_from_slice(&bytes[..length]);
        flow.unread_bytes += length;
        if length < bytes.len() {
            flow.writer = Some(context.waker().clone());
            drop(state);
            _ = self.poll_flush(context);
        }
        if length == 0 && !bytes.is_empty() { Poll::Pending } else { Poll::Ready(Ok(length)) }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        if state.flows.get(&self.outbound).is_some_and(|flow| !flow.unflushed.is_empty()) {
            state.send(self.outbound, |flow| Some(flow.unflushed.split()));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = self.as_mut().poll_flush(context);
        self.network.0.lock().send(self.outbound, |_| None);
        flushed
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut state = self.network.0.lock();
        state.send(self.outbound, |_| None);
        let inbound = state.flows.remove(&self.inbound());
        drop(state);
        inbound.into_iter().for_each(|mut flow| flow.wake());
    }
}
