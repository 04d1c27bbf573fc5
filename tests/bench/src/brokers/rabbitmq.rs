use std::cell::Cell;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Broker, Process, SUBSCRIBERS, free_addresses};
use crate::amqp::decode::{map_entry, readable};
use crate::amqp::encode::Value::{Bool, Map, Text};
use crate::amqp::{Endpoint, put};
use crate::amqp091::{self, QueueType};

const USER: &str = "guest";
const PASSWORD: &str = "guest";
const QUEUE_PREFIX: &str = "/queues/";
/// With its defaults, RabbitMQ would not let a producer use the benchmark's window.
const OPEN_FLOW_CONTROL: &str =
    "[{rabbit, [{max_link_credit, 5000}, {max_queue_credit, 5000}, {max_incoming_window, 5000}]}].\n";

/// Nodes without plugins, apart from any other Erlang node on the machine. Clients use the last, which leads the queues.
pub struct RabbitMq {
    endpoint: Endpoint,
    process: Process,
    others: Vec<Process>,
    queues_declared: Cell<u32>,
    _port_mapper: Process,
    /// Last, so that it is removed after the processes have ended.
    folder: TempDir,
}

/// What the nodes of one cluster share.
struct Site<'a> {
    environment: PathBuf,
    folder: &'a Path,
    port_mapper: SocketAddr,
}

impl RabbitMq {
    pub fn start(environment: &Path, data_dir: &Path, nodes: usize) -> Result<Self> {
        let folder = tempfile::tempdir_in(std::path::absolute(data_dir)?)?;
        let (environment, file) = (std::path::absolute(environment)?, |name| folder.path().join(name));
        fs::write(file("advanced.config"), OPEN_FLOW_CONTROL)?;
        fs::write(file("definitions.json"), definitions().to_string())?;
        fs::write(file("plugins"), "[].\n")?;
        let site = Site { environment, folder: folder.path(), port_mapper: free_addresses(1)?[0] };
        // Left to itself, Erlang starts a port mapper that outlives it.
        let mut port_mapper = Process::spawn(&mut site.command("bin/epmd")?, file("epmd-output"))?;
        port_mapper.await_ready(|_| TcpStream::connect(site.port_mapper).ok()).context("start Erlang's port mapper")?;

        let last = nodes - 1;
        let others = (0..last).map(|node| Ok(site.start_node(node, false)?.0)).collect::<Result<_>>()?;
        let (process, address) = site.start_node(last, true)?;
        let endpoint = Endpoint { address, login: Some((USER, PASSWORD)), tls: None };
        Ok(Self { endpoint, process, others, queues_declared: Cell::new(0), _port_mapper: port_mapper, folder })
    }

    /// Each queue is a new one, so that measurements which share a server share no queue.
    fn unused_name(&self, name: &str) -> String {
        format!("{name}-{}", self.queues_declared.replace(self.queues_declared.get() + 1))
    }

    /// Declares a queue of a replicated type, and gives its address.
    fn declare(&self, name: &str, queue_type: &str) -> Result<String> {
        let address = format!("{QUEUE_PREFIX}{}", self.unused_name(name));
        let arguments = Map(vec![Text("x-queue-type"), Text(queue_type)]);
        let queue =
            put(&self.endpoint, &address, Map(vec![Text("durable"), Bool(true), Text("arguments"), arguments]))?;

        // The comparison is fair only if every node holds the queue, and clients reach it through its leader.
        let has = |key, text: &str| map_entry(&queue, key).is_some_and(|value| readable(value).contains(text));
        let last = self.others.len();
        let is_everywhere = (0..=last).all(|node| has("replicas", &node_name(node)));
        let is_fair = has("type", queue_type) && has("leader", &node_name(last)) && is_everywhere;
        ensure!(is_fair, "RabbitMQ's queue is not as it should be: {}", readable(&queue));
        Ok(address)
    }

    /// From the banner that the server printed.
    pub fn version(&self) -> Option<String> {
        Some(self.process.output().split_once(" RabbitMQ ")?.1.split_whitespace().next()?.into())
    }
}

impl Site<'_> {
    fn command(&self, program: &str) -> Result<Command> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.environment.join("bin")].into_iter().chain(env::split_paths(&inherited)))?;
        let mut command = Command::new(self.environment.join(program));
        command.current_dir(self.folder).env("HOME", self.folder).env("PATH", path).env("LANG", "C.UTF-8");
        command.env("ERL_EPMD_ADDRESS", "127.0.0.1").env("ERL_EPMD_PORT", self.port_mapper.port().to_string());
        Ok(command)
    }

    /// It joins the nodes before it. Returns where it listens for AMQP.
    fn start_node(&self, node: usize, makes_queues: bool) -> Result<(Process, SocketAddr)> {
        let (addresses, file) = (free_addresses(2)?, |name: &str| self.folder.join(name));
        let (amqp, distribution, settings_file) = (addresses[0], addresses[1], file(&format!("{node}.conf")));
        let mut settings = vec![
            format!("listeners.tcp.default = {amqp}"),
            "distribution.listener.interface = 127.0.0.1".into(),
            "cluster_formation.peer_discovery_backend = classic_config".into(),
        ];
        let peer =
            |other: usize| format!("cluster_formation.classic_config.nodes.{} = {}", other + 1, node_name(other));
        settings.extend((0..=node).map(peer));
        settings.extend(makes_queues.then(|| format!("load_definitions = {}", file("definitions.json").display())));
        fs::write(&settings_file, settings.join("\n") + "\n")?;

        let mut server = self.command("lib/rabbitmq/sbin/rabbitmq-server")?;
        // The script then becomes the server, so the child is the process to measure and to stop.
        server.env("RUNNING_UNDER_SYSTEMD", "true");
        server.env("RABBITMQ_NODENAME", node_name(node)).env("RABBITMQ_DIST_PORT", distribution.port().to_string());
        server.envs([
            ("RABBITMQ_CONFIG_FILE", settings_file),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins")),
            ("RABBITMQ_MNESIA_BASE", file("data")),
            ("RABBITMQ_LOG_BASE", file("logs")),
        ]);
        let mut process = Process::spawn(&mut server, file(&format!("{node}-output")))?;
        process.await_ready(|output| output.find("completed with")).context("start RabbitMQ")?;
        Ok((process, amqp))
    }
}

fn node_name(node: usize) -> String {
    format!("bench{node}@localhost")
}

fn subscribers() -> impl Iterator<Item = String> {
    (0..SUBSCRIBERS).map(|number| format!("subscriber-{number}"))
}

fn definitions() -> Value {
    let queue = |name| json!({ "vhost": "/", "name": name, "durable": true, "auto_delete": false, "arguments": { "x-queue-type": "classic" } });
    let binding = |queue| {
        json!({
            "vhost": "/", "source": "amq.fanout", "routing_key": "", "arguments": {},
            "destination": queue, "destination_type": "queue",
        })
    };
    json!({
        "vhosts": [{ "name": "/" }],
        "users": [{ "name": USER, "password": PASSWORD, "tags": [] }],
        "permissions": [{ "vhost": "/", "user": USER, "configure": ".*", "read": ".*", "write": ".*" }],
        "queues": subscribers().map(queue).collect::<Vec<_>>(),
        "bindings": subscribers().map(binding).collect::<Vec<_>>(),
    })
}

impl Broker for RabbitMq {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn pids(&self) -> Vec<u32> {
        self.others.iter().chain([&self.process]).map(Process::id).collect()
    }

    fn durable_queue(&self, name: &str) -> Result<String> {
        self.declare(name, "quorum")
    }

    fn stream(&self, name: &str) -> Result<String> {
        self.declare(name, "stream")
    }

    fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn amqp091_queue(&self, name: &str, queue_type: QueueType) -> Result<String> {
        match queue_type {
            // Only the answer to a declare over AMQP 1.0 says where the members and the leader are.
            QueueType::Quorum => Ok(self.durable_queue(name)?.split_off(QUEUE_PREFIX.len())),
            QueueType::Classic => {
                let name = self.unused_name(name);
                amqp091::declare(&self.endpoint, &name, queue_type).map(|()| name)
            }
        }
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        ("/exchanges/amq.fanout".into(), subscribers().map(|name| format!("/queues/{name}")).collect())
    }
}
