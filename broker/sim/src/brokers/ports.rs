//! How clients and administrators reach the brokers. No fault of the network comes between a client and its pod.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use moorline_core::Broker;
use moorline_net::{Arrival, HandshakeLimiter, Security};
use moorline_runtime::now;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::amqp::{Client, Failure, Login};
use crate::{Node, amqp091};

const SOCKET_BYTES: usize = 64 << 10;

/// What a pod runs in a task of its own.
pub type Job = Box<dyn FnOnce(Arc<Broker>) -> BoxFuture<'static, ()> + Send>;

#[derive(Clone, Default)]
pub struct Ports(Arc<Mutex<BTreeMap<Node, mpsc::UnboundedSender<Job>>>>);

impl Ports {
    pub fn listen(&self, node: Node) -> mpsc::UnboundedReceiver<Job> {
        let (sender, jobs) = mpsc::unbounded_channel();
        self.0.lock().insert(node, sender);
        jobs
    }

    /// A pod that is paused or cut off is among them.
    pub fn listening(&self) -> Vec<Node> {
        self.0.lock().iter().filter(|(_, port)| !port.is_closed()).map(|(&node, _)| node).collect()
    }

    /// Starts `work` on the pod at once. The answer is `None` if the pod is down, or ends first.
    pub fn run<T, F, W>(&self, node: Node, work: W) -> impl Future<Output = Option<T>> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        W: FnOnce(Arc<Broker>) -> F + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(|broker| work(broker).map(|done| drop(answer.send(done))).boxed());
        drop(self.0.lock().get(&node).map(|port| port.send(job)));
        answered.map(Result::ok)
    }

    /// A client without a password comes with a certificate, which spares a run the time of hashing.
    pub async fn connect(&self, node: Node, login: &Login) -> Result<Client, Failure> {
        let (near, far) = tokio::io::duplex(SOCKET_BYTES);
        let common_name = login.password.is_none().then(|| login.user.clone());
        drop(self.run(node, |broker| async move {
            let arrival = arrive(&broker, common_name).await;
            moorline_amqp_server::serve(broker, Box::new(far), &[], arrival).await;
        }));
        Client::open(near, login).await
    }

    /// The client comes with a certificate that has this common name.
    pub async fn connect_0_9_1(&self, node: Node, user: &str) -> Result<amqp091::Client, Failure> {
        let ((near, far), common_name) = (tokio::io::duplex(SOCKET_BYTES), Some(user.to_owned()));
        drop(self.run(node, |broker| async move {
            let arrival = arrive(&broker, common_name).await;
            moorline_amqp091_server::serve(broker, Box::new(far), arrival).await;
        }));
        amqp091::Client::open(near).await
    }
}

async fn arrive(broker: &Broker, common_name: Option<String>) -> Arrival {
    let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 1));
    let permit = Arc::new(HandshakeLimiter::new(broker.settings.budgets.handshake_bytes, 1).enter(peer.ip()).await);
    Arrival { peer, since: now(), permit, security: Security::Plain, common_name }
}
