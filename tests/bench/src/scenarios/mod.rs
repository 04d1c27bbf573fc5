mod amqp091;
mod bystanders;
mod clients;
mod cluster;
mod costs;
mod deep_stream;
mod fairness;
mod growth;
mod keys;
mod logins;
mod memory;
mod pauses;
mod probe;
mod queues;
mod routing;
mod security;
mod soak;
mod streams;
mod topics;
mod trial;
mod work;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

pub use self::clients::Programs;
use crate::brokers::{Broker, Launcher};
use crate::load::Amount;
use crate::report::{Part, Reading};

/// In the order of the tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Scenario {
    /// One producer and one consumer on a durable queue
    Queue,
    /// A queue with three members, through its leader and through another pod
    Replicated,
    /// Sixteen queues, each with its own producer and consumer
    #[value(name = "16-queues")]
    SixteenQueues,
    /// Bodies of 1 KiB
    #[value(name = "1-kib")]
    MediumBodies,
    /// Bodies of 64 KiB
    #[value(name = "64-kib")]
    LargeBodies,
    /// A producer that waits for each confirm
    #[value(name = "window-1")]
    WindowOfOne,
    /// Ten non-durable subscribers
    FanOut,
    /// The time from producer to consumer at 10,000 messages a second
    Latency,
    /// Memory with a million messages queued, and draining them
    Backlog,
    /// Memory with nothing to do
    Idle,
    /// Qpid Proton for Python, with properties and a disposition for each message
    Proton,
    /// The same with rhea
    Rhea,
    /// The same with the generator, which also gives each message a write of its own
    Unbatched,
    /// One producer and one consumer on a quorum queue, over AMQP 0-9-1
    #[value(name = "0-9-1-quorum")]
    Amqp091Quorum,
    /// The same with three members
    #[value(name = "0-9-1-replicated")]
    Amqp091Replicated,
    /// The same on a durable classic queue
    #[value(name = "0-9-1-classic")]
    Amqp091Classic,
    /// Publishing to a stream, and reading it from the disk with one reader and with ten
    Stream,
    /// Memory, seeks and the restart with 50 million messages in a stream, and a busy queue beside it
    DeepStream,
    /// Memory for a stream that was published one message at a time
    TrickledStream,
    /// Memory, rate and the restart after kill -9, with ten million messages queued
    DeepQueue,
    /// One busy queue beside 100,000 idle ones, against its rate alone
    ManyQueues,
    /// Memory for a backlog that was sent one message at a time
    Trickle,
    /// A quiet producer's confirms beside a busy producer
    Fairness,
    /// Bytes written for ten durable subscriptions, against one
    WriteOnce,
    /// Publishing past 100,000 topic subscriptions that do not match, against 10
    Topics,
    /// The same with subject bindings
    Bindings,
    /// How long confirms pause when the leader is killed, and when it is stopped
    Failover,
    /// CPU and memory with 10,000 idle replicated queues
    IdleQueues,
    /// A flow past a million delayed messages, against none
    Delayed,
    /// The same while the million expire
    Expiring,
    /// The data folder after 5 GB has passed one unacknowledged message
    Straggler,
    /// Memory for 10,000 idle connections that have logged in, with a link each
    Connections,
    /// A durable queue over TLS, against plain TCP
    Tls,
    /// The durable rate without keys, against the binary that --earlier names
    Plain,
    /// Eight consumers that compete for messages without keys
    Competing,
    /// Eight consumers that compete for 10,000 keys
    Groups,
    /// The durable rate with deduplication, by counted ids and by random ones
    Deduplication,
    /// Memory with ten million messages queued over a million keys
    ManyKeys,
    /// Memory with ten million ids in a deduplication window
    ManyIds,
    /// Under 256 MiB: a selector takes every other one of ten million messages
    Gaps,
    /// Under 256 MiB: ten million messages that came one to a log entry
    SingleEntries,
    /// Under 256 MiB: ten million messages of mixed priorities
    Priorities,
    /// Under 256 MiB: 2,000 subscribers behind by 100,000 messages
    Subscribers,
    /// Under 256 MiB: 100,000 declared queues, listed and exported
    Definitions,
    /// Under 256 MiB: large messages with 64 worker threads
    ManyCores,
    /// Another queue's confirms while a deep one is snapshotted, backed up, taken over and purged
    Pauses,
    /// CPU for a message beside 1,000 waiting selectors, against 10
    Selectors,
    /// CPU for draining a trickled backlog through a pod with no copy, against on the leader
    RemoteDrain,
    /// 5,000 clients log in again after kill -9 of the coordinator
    Logins,
    /// An hour of mixed work at a low rate on three pods
    Soak,
}

type OnMoorline = fn(&Launcher, Scale) -> Result<Vec<Reading>>;
type OnAnyBroker = fn(&dyn Broker, Scale) -> Result<Vec<Reading>>;

/// How a scenario is run.
enum Way {
    /// On one node of either broker.
    Either(OnAnyBroker),
    /// The same, where Moorline is measured in more ways than one.
    Apart(OnMoorline, OnAnyBroker),
    /// On one node of either, by a real client.
    Client(fn(&Programs, &dyn Broker, Scale) -> Result<Vec<Reading>>),
    /// On a cluster of Moorline, and on one of RabbitMQ.
    Clusters(OnMoorline, OnAnyBroker),
    MoorlineOnly(OnMoorline),
}

impl Scenario {
    fn way(self) -> Way {
        match self {
            Self::Queue => Way::Either(queues::one),
            Self::Replicated => Way::Clusters(cluster::replicated, cluster::through_the_leader),
            Self::SixteenQueues => Way::Either(queues::sixteen),
            Self::MediumBodies => Way::Either(queues::medium_bodies),
            Self::LargeBodies => Way::Either(queues::large_bodies),
            Self::WindowOfOne => Way::Either(queues::window_of_one),
            Self::FanOut => Way::Either(topics::fan_out),
            Self::Latency => Way::Either(queues::latency),
            Self::Backlog => Way::Either(queues::backlog),
            Self::Idle => Way::Apart(queues::idle_with_and_without_manifests, queues::idle),
            Self::Proton => Way::Client(Programs::proton),
            Self::Rhea => Way::Client(Programs::rhea),
            Self::Unbatched => Way::Either(clients::unbatched),
            Self::Amqp091Quorum => Way::Either(amqp091::quorum),
            Self::Amqp091Replicated => Way::Clusters(amqp091::replicated, amqp091::through_the_leader),
            Self::Amqp091Classic => Way::Either(amqp091::classic),
            Self::Stream => Way::Either(streams::publish_and_read),
            Self::DeepStream => Way::MoorlineOnly(deep_stream::deep_stream),
            Self::TrickledStream => Way::MoorlineOnly(streams::trickled),
            Self::DeepQueue => Way::MoorlineOnly(growth::deep_queue),
            Self::ManyQueues => Way::MoorlineOnly(growth::many_queues),
            Self::Trickle => Way::MoorlineOnly(growth::trickled_backlog),
            Self::Fairness => Way::MoorlineOnly(fairness::quiet_producer),
            Self::WriteOnce => Way::MoorlineOnly(topics::write_once),
            Self::Topics => Way::MoorlineOnly(routing::by_topic),
            Self::Bindings => Way::MoorlineOnly(routing::by_binding),
            Self::Failover => Way::MoorlineOnly(|launcher, _| cluster::failover(launcher)),
            Self::IdleQueues => Way::MoorlineOnly(cluster::idle_queues),
            Self::Delayed => Way::MoorlineOnly(bystanders::delayed),
            Self::Expiring => Way::MoorlineOnly(bystanders::expiring),
            Self::Straggler => Way::MoorlineOnly(bystanders::straggler),
            Self::Connections => Way::MoorlineOnly(security::connections),
            Self::Tls => Way::MoorlineOnly(security::tls),
            Self::Plain => Way::MoorlineOnly(keys::plain),
            Self::Competing => Way::MoorlineOnly(keys::competing),
            Self::Groups => Way::MoorlineOnly(keys::groups),
            Self::Deduplication => Way::MoorlineOnly(keys::deduplication),
            Self::ManyKeys => Way::MoorlineOnly(keys::many_keys),
            Self::ManyIds => Way::MoorlineOnly(keys::many_ids),
            Self::Gaps => Way::MoorlineOnly(memory::gaps),
            Self::SingleEntries => Way::MoorlineOnly(memory::single_entries),
            Self::Priorities => Way::MoorlineOnly(memory::priorities),
            Self::Subscribers => Way::MoorlineOnly(memory::subscribers),
            Self::Definitions => Way::MoorlineOnly(memory::definitions),
            Self::ManyCores => Way::MoorlineOnly(memory::many_cores),
            Self::Pauses => Way::MoorlineOnly(pauses::pauses),
            Self::Selectors => Way::MoorlineOnly(costs::selectors),
            Self::RemoteDrain => Way::MoorlineOnly(costs::remote_drain),
            Self::Logins => Way::MoorlineOnly(logins::after_failover),
            Self::Soak => Way::MoorlineOnly(soak::soak),
        }
    }

    pub fn part(self) -> Part {
        match self {
            _ if self < Self::Proton => Part::Speed,
            _ if self < Self::Amqp091Quorum => Part::Clients,
            _ if self < Self::Stream => Part::Amqp091,
            _ if self < Self::DeepQueue => Part::Streams,
            _ if self < Self::WriteOnce => Part::Growth,
            _ if self <= Self::Tls => Part::Features,
            _ if self < Self::Gaps => Part::Keys,
            Self::Soak => Part::Soak,
            _ => Part::Bounds,
        }
    }

    pub fn is_compared(self) -> bool {
        !matches!(self.way(), Way::MoorlineOnly(_))
    }

    pub fn compares_clusters(self) -> bool {
        matches!(self.way(), Way::Clusters(..))
    }

    /// Its turn on a RabbitMQ that it shares. Memory comes first, since what a load took is not all given back.
    /// Large bodies come last, since they leave the most to clear up.
    pub fn turn(self) -> u8 {
        match self {
            Self::Idle => 0,
            Self::Backlog => 1,
            Self::MediumBodies => 3,
            Self::LargeBodies => 4,
            _ => 2,
        }
    }

    /// These measure what the machine's pace has little say in.
    pub fn runs_once(self) -> bool {
        matches!(self, Self::Trickle | Self::WriteOnce | Self::IdleQueues | Self::Straggler | Self::Connections)
            || self == Self::TrickledStream
            || self >= Self::ManyKeys
    }

    pub fn on_moorline(self, launcher: &Launcher, programs: &Programs, scale: Scale) -> Result<Vec<Reading>> {
        match self.way() {
            Way::Either(_) | Way::Client(_) => self.on(&launcher.start()?, programs, scale),
            Way::Apart(measure, _) | Way::Clusters(measure, _) | Way::MoorlineOnly(measure) => measure(launcher, scale),
        }
    }

    /// On a broker that is running. A scenario that is not compared reads nothing there.
    pub fn on(self, broker: &dyn Broker, programs: &Programs, scale: Scale) -> Result<Vec<Reading>> {
        match self.way() {
            Way::Either(measure) | Way::Apart(_, measure) | Way::Clusters(_, measure) => measure(broker, scale),
            Way::Client(measure) => measure(programs, broker, scale),
            Way::MoorlineOnly(_) => Ok(Vec::new()),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy)]
pub struct Scale(pub f64);

impl Scale {
    pub fn is_full(self) -> bool {
        self.0 == 1.0
    }

    fn count(self, full: u64) -> u64 {
        (full as f64 * self.0).ceil() as u64
    }

    fn time(self, full: Duration) -> Amount {
        Amount::For(full.mul_f64(self.0))
    }
}
