//! Runs a test's steps between the ticks of a world.

use std::cell::RefCell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use moorline_core::{Broker, queue_views};
use moorline_model::admin::AlarmReason;
use moorline_model::membership::ClusterView;
use moorline_model::{QueueId, Resource};
use moorline_node::Cluster;
use moorline_registry::{Delete, Resize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::amqp::{Client, Failure, Link, Login, Terminus};
use crate::brokers::ports::Ports;
use crate::brokers::resources::{APP, declare_only, profile, set_quotas};
use crate::pod::Workload;
use crate::world::World;
use crate::{Node, amqp091};

pub const DENIED: &str = "amqp:unauthorized-access";
pub const NOT_FOUND: &str = "amqp:not-found";
pub const DELETED: &str = "amqp:resource-deleted";
pub const FORCED: &str = "amqp:connection:forced";
/// A test that waits for something that never comes fails then.
const LONGEST_TEST: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

pub struct TestCluster {
    world: RefCell<World>,
    ports: Ports,
}

/// The profile `app` has every right, unless the resources say otherwise.
pub fn on_cluster(size: u32, resources: Vec<Resource>, test: impl AsyncFnOnce(&TestCluster) -> Result<(), Failure>) {
    on_seeded_cluster(0, size, resources, test);
}

/// The seed chooses the pods' clocks, the log's sizes and the timing.
pub fn on_seeded_cluster(
    seed: u64,
    size: u32,
    resources: Vec<Resource>,
    test: impl AsyncFnOnce(&TestCluster) -> Result<(), Failure>,
) {
    fastrand::seed(seed);
    let world = World::new(Workload::Brokers, size);
    let (ports, runtime) = (world.environment.clients.ports.clone(), world.outside.handle().clone());
    let cluster = TestCluster { world: RefCell::new(world), ports };
    let mut steps = pin!(async {
        cluster.await_whole().await;
        cluster.declare(resources).await;
        cluster.await_whole().await;
        test(&cluster).await
    });
    loop {
        let clock = runtime.enter();
        if let Poll::Ready(done) = steps.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return done.unwrap();
        }
        drop(clock);
        cluster.world.borrow_mut().tick().unwrap();
        assert!(cluster.now() < LONGEST_TEST, "the test is still waiting");
    }
}

impl TestCluster {
    pub fn now(&self) -> Duration {
        self.world.borrow().now
    }

    /// Through the last pod that runs.
    pub async fn connect(&self, user: &str) -> Result<Client, Failure> {
        self.connect_to(self.last_pod(), Login::new(user)).await
    }

    pub async fn connect_to(&self, node: Node, login: Login) -> Result<Client, Failure> {
        self.ports.connect(node, &login).await
    }

    pub async fn connect_0_9_1(&self, node: Node) -> Result<amqp091::Client, Failure> {
        self.ports.connect_0_9_1(node, APP).await
    }

    pub async fn declare(&self, mut resources: Vec<Resource>) {
        let app = profile(APP, json!({}));
        resources.extend(resources.iter().all(|resource| resource.key() != app.key()).then_some(app));
        self.ports.run(self.last_pod(), |broker| declare_only(broker, resources)).await.unwrap().unwrap();
    }

    pub async fn set_quotas(&self, quotas: Value) {
        self.ports.run(self.last_pod(), |broker| set_quotas(broker, quotas)).await.unwrap().unwrap();
    }

    /// As the admin API shows it.
    pub async fn queue(&self, name: &str) -> Option<Value> {
        loop {
            let name = name.to_owned();
            let look =
                async |broker: std::sync::Arc<_>| queue_views(&broker, move |it| it.key.name.to_string() == name).await;
            match self.ports.run(self.last_pod(), look).await {
                Some(Ok(views)) => return views.first().map(|view| json!(view)),
                _ => sleep(POLL).await,
            }
        }
    }

    pub async fn view(&self, node: Node) -> ClusterView {
        self.ports.run(node, async |broker: std::sync::Arc<Broker>| broker.node.cluster.view()).await.unwrap()
    }

    /// Waits until the queue has these fields.
    pub async fn await_queue(&self, name: &str, fields: Value) -> Value {
        loop {
            let has_them = |queue: &Value| fields.as_object().unwrap().iter().all(|(key, value)| queue[key] == *value);
            match self.queue(name).await.filter(has_them) {
                Some(queue) => return queue,
                None => sleep(POLL).await,
            }
        }
    }

    pub async fn resize(&self, size: u32) -> Result<(), String> {
        let resize = async move |broker: std::sync::Arc<Broker>| broker.node.call(Resize(size)).await;
        self.ports.run(0, resize).await.unwrap().unwrap()
    }

    /// For a queue that no resource declares.
    pub async fn delete(&self, name: &str) {
        let id = QueueId(self.queue(name).await.unwrap()["id"].as_u64().unwrap());
        let delete = async move |broker: std::sync::Arc<Broker>| broker.node.call(Delete(id)).await;
        self.ports.run(self.last_pod(), delete).await.unwrap().unwrap();
    }

    pub async fn await_gone(&self, name: &str) {
        while self.queue(name).await.is_some() {
            sleep(POLL).await;
        }
    }

    /// The coordinator, and then the two other pods of three.
    pub fn coordinator_and_others(&self) -> [Node; 3] {
        let coordinator = self.world.borrow().leaders()[0];
        [0, 1, 2].map(|step| (coordinator + step) % 3)
    }

    /// It stays down until it is started.
    pub fn kill(&self, node: Node) {
        self.world.borrow_mut().keep_down(node, Duration::MAX);
    }

    /// The pod stays down until it is started.
    pub fn lose_volume(&self, node: Node) {
        self.kill(node);
        self.world.borrow_mut().pod(node).wipe();
    }

    pub async fn terminate(&self, node: Node) {
        self.world.borrow_mut().pod(node).process.iter().for_each(|process| process.state.sigterm.notify_one());
        while self.world.borrow_mut().pod(node).process.is_some() {
            sleep(Duration::from_millis(1)).await;
        }
        self.kill(node);
    }

    pub async fn start(&self, nodes: &[Node]) {
        nodes.iter().for_each(|&node| self.world.borrow_mut().keep_down(node, Duration::ZERO));
        self.await_whole().await;
    }

    pub fn set_paused(&self, node: Node, paused: bool) {
        self.world.borrow_mut().pod(node).set_paused(paused);
    }

    /// Sets how far the pod's wall clock is ahead.
    pub fn set_skew(&self, node: Node, skew: Duration) {
        self.world.borrow_mut().pod(node).skew = skew;
    }

    /// What the pod sends to the others takes up to this much longer.
    pub fn delay_network(&self, node: Node, most: Duration) {
        self.world.borrow().environment.network.delay(node, most);
    }

    /// Lets a pod send a small disk's worth between two reports.
    pub fn speed_up_network(&self) {
        self.world.borrow().environment.network.widen(4 << 20);
    }

    pub fn delay_syncs(&self, node: Node, time: Duration) {
        *self.world.borrow_mut().pod(node).sync_delay.lock() = time..time;
    }

    /// Leaves this much of the pod's disk free, or with `None` takes the limit away.
    pub fn limit_disk(&self, node: Node, free_bytes: Option<u64>) {
        self.world.borrow_mut().pod(node).limit_disk(free_bytes);
    }

    /// Starts the pod, and does not wait for it to catch up.
    pub fn restart(&self, node: Node) {
        self.world.borrow_mut().keep_down(node, Duration::ZERO);
    }

    /// Waits until the pod knows of such an alarm, or with `is_raised` false of none.
    pub async fn await_alarm(&self, node: Node, reason: AlarmReason, namespace: Option<&str>, is_raised: bool) {
        let has_it = |cluster: &std::sync::Arc<Cluster>| {
            cluster.alarms().iter().any(|alarm| (alarm.reason, alarm.namespace.as_deref()) == (reason, namespace))
        };
        while self.world.borrow_mut().pod(node).with_cluster(has_it) != Some(is_raised) {
            sleep(POLL).await;
        }
    }

    pub async fn await_whole(&self) {
        while !self.world.borrow_mut().is_whole() {
            sleep(POLL).await;
        }
    }

    fn last_pod(&self) -> Node {
        let world = self.world.borrow();
        self.ports.listening().into_iter().rfind(|&node| world.pods[node as usize].is_running()).unwrap_or_default()
    }
}

/// Sends each on a link that is then closed.
pub async fn send(client: &mut Client, target: impl Into<Terminus>, bodies: &[&str]) -> Result<(), Failure> {
    let link = client.sender(target).await?;
    for &body in bodies {
        client.send(link, body).await?;
    }
    client.detach(link, true).await
}

/// Consumes all that is there, on a link that is then closed.
pub async fn take_all(client: &mut Client, source: impl Into<Terminus>) -> Result<Vec<String>, Failure> {
    let link = client.receiver(source).await?;
    let bodies = client.drain(link).await?;
    client.detach(link, true).await.map(|()| bodies)
}

pub async fn attach(client: &mut Client, is_sender: bool, terminus: impl Into<Terminus>) -> Result<Link, Failure> {
    if is_sender { client.sender(terminus).await } else { client.receiver(terminus).await }
}

/// The ways in which a link goes.
#[derive(Clone, Copy, Debug)]
pub enum Leaving {
    Close,
    Detach,
    EndSession,
    DropSocket,
}

impl Leaving {
    /// Returns the client if it is still connected.
    pub async fn leave(self, mut client: Client, link: Link) -> Result<Option<Client>, Failure> {
        match self {
            Self::Close => client.detach(link, true).await?,
            Self::Detach => client.detach(link, false).await?,
            Self::EndSession => client.end_session().await?,
            Self::DropSocket => return Ok(None),
        }
        Ok(Some(client))
    }
}

#[track_caller]
pub fn assert_refused<T>(answer: Result<T, Failure>, condition: &str, words: &str) {
    assert_failure(answer.err().expect("it was not refused"), condition, words);
}

#[track_caller]
pub fn assert_failure(failure: Failure, condition: &str, words: &str) {
    assert!(failure.condition == condition && failure.description.contains(words), "{failure:?}");
}
