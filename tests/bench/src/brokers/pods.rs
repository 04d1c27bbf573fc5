use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::moorline::profile_manifests;
use super::{Broker, Launcher, MEMBERS, Moorline, Process, free_addresses};
use crate::amqp::Endpoint;
use crate::limits::{POLL_INTERVAL, START_UP};

/// A cluster of Moorline's processes, by node number.
pub struct Pods(pub Vec<Moorline>);

impl Pods {
    pub fn start(launcher: &Launcher) -> Result<Self> {
        Self::start_with(launcher, &[], &[])
    }

    /// Its clients log in with a password.
    pub fn start_with_profile(launcher: &Launcher, queue: &str, flags: &[&str]) -> Result<Self> {
        let (flags, manifests) = ([flags, &["topology.yaml"]].concat(), profile_manifests(queue));
        let pods = Self::start_with(launcher, &flags, &[("topology.yaml", &manifests)])?;
        Ok(Self(pods.0.into_iter().map(Moorline::with_login).collect()))
    }

    pub fn start_with(launcher: &Launcher, flags: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let peers: Vec<_> = free_addresses(MEMBERS)?.iter().map(ToString::to_string).collect();
        let launch = |node: usize| {
            launcher.launch(&[&["--node-id", &node.to_string(), "--peers", &peers.join(",")], flags].concat(), files)
        };
        let starting = (0..MEMBERS).map(launch).collect::<Result<Vec<_>>>()?;
        Ok(Self(starting.into_iter().map(|pod| pod.ready("amqp=")).collect::<Result<_>>()?))
    }

    /// The whole cluster, for clients that use this node.
    pub fn through(&self, node: usize) -> impl Broker {
        Through { pods: self, pod: &self.0[node] }
    }

    /// The node that leads a queue's group.
    pub fn leader_of(&self, queue: &str) -> Result<usize> {
        self.leader(&self.0[0].queue(queue)?["group"])
    }

    /// The node that leads the topology.
    pub fn coordinator(&self) -> Result<usize> {
        self.leader(&0.into())
    }

    /// Waits until every group has all the pods in sync, so that no run measures fewer copies than it says.
    pub fn await_rest(&self) -> Result<Vec<Value>> {
        let at_rest = |group: &Value| {
            // A data group hands its lead to its first member.
            let led =
                if group["id"] == 0 { group["leader"].is_string() } else { group["leader"] == group["members"][0] };
            led && group["moving"] == false && group["inSync"].as_array().is_some_and(|pods| pods.len() == MEMBERS)
        };
        let started = Instant::now();
        loop {
            let view = self.0[0].get("cluster")?;
            let groups = view["groups"].as_array().context("the cluster's view lists no groups")?;
            if groups.iter().all(at_rest) {
                return Ok(groups.clone());
            }
            ensure!(started.elapsed() < START_UP, "the cluster did not come to rest: {view}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn leader(&self, id: &Value) -> Result<usize> {
        let groups = self.await_rest()?;
        let name = groups.iter().find(|group| group["id"] == *id).and_then(|group| group["leader"].as_str());
        name.and_then(|name| name.strip_prefix("moorline-")?.parse().ok())
            .with_context(|| format!("no pod leads group {id}"))
    }
}

struct Through<'a> {
    pods: &'a Pods,
    pod: &'a Moorline,
}

impl Broker for Through<'_> {
    fn endpoint(&self) -> &Endpoint {
        self.pod.endpoint()
    }

    fn process(&self) -> &Process {
        self.pod.process()
    }

    fn pids(&self) -> Vec<u32> {
        self.pods.0.iter().flat_map(Broker::pids).collect()
    }

    fn profiler(&self) -> Option<&str> {
        self.pod.profiler()
    }

    fn durable_queue(&self, name: &str) -> Result<String> {
        self.pod.durable_queue(name)
    }

    fn stream(&self, name: &str) -> Result<String> {
        self.pod.stream(name)
    }

    fn data_folder(&self) -> PathBuf {
        self.pod.data_folder()
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        self.pod.fan_out()
    }
}
