use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, Process, SUBSCRIBERS, WARM_UP_QUEUE};
use crate::amqp::Endpoint;

const USER: &str = "guest";
const PASSWORD: &str = "guest";
/// With its defaults, RabbitMQ would not let a producer use the benchmark's window.
const OPEN_FLOW_CONTROL: &str =
    "[{rabbit, [{max_link_credit, 2000}, {max_queue_credit, 5000}, {max_incoming_window, 5000}]}].\n";

/// One node without plugins, apart from any other Erlang node on the machine.
pub struct RabbitMq {
    endpoint: Endpoint,
    process: Process,
    _port_mapper: Process,
    /// Last, so that it is removed after the processes have ended.
    _folder: TempDir,
}

impl RabbitMq {
    pub fn start(environment: &Path, data_dir: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(std::path::absolute(data_dir)?)?;
        let (environment, file) = (std::path::absolute(environment)?, |name| folder.path().join(name));
        let [amqp, distribution, epmd] = free_addresses()?;
        let settings = [
            format!("listeners.tcp.default = {amqp}"),
            "distribution.listener.interface = 127.0.0.1".into(),
            format!("load_definitions = {}\n", file("definitions.json").display()),
        ];
        fs::write(file("rabbitmq.conf"), settings.join("\n"))?;
        fs::write(file("advanced.config"), OPEN_FLOW_CONTROL)?;
        fs::write(file("definitions.json"), definitions().to_string())?;
        fs::write(file("plugins"), "[].\n")?;

        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([environment.join("bin")].into_iter().chain(env::split_paths(&inherited)))?;
        let command = |program| {
            let mut command = Command::new(environment.join(program));
            command.current_dir(folder.path()).env("HOME", folder.path()).env("PATH", &path).env("LANG", "C.UTF-8");
            command.env("ERL_EPMD_ADDRESS", "127.0.0.1").env("ERL_EPMD_PORT", epmd.port().to_string());
            command
        };
        // Left to itself, Erlang starts a port mapper that outlives it.
        let mut port_mapper = Process::spawn(&mut command("bin/epmd"), file("epmd-output"))?;
        port_mapper.await_ready(|_| TcpStream::connect(epmd).ok()).context("start Erlang's port mapper")?;

        let mut server = command("lib/rabbitmq/sbin/rabbitmq-server");
        // The script then becomes the server, so the child is the process to measure and to stop.
        server.env("RUNNING_UNDER_SYSTEMD", "true");
        server.env("RABBITMQ_NODENAME", "bench@localhost").env("RABBITMQ_DIST_PORT", distribution.port().to_string());
        server.envs([
            ("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins")),
            ("RABBITMQ_MNESIA_BASE", file("data")),
            ("RABBITMQ_LOG_BASE", file("logs")),
        ]);
        let mut process = Process::spawn(&mut server, file("output"))?;
        process.await_ready(|output| output.find("completed with")).context("start RabbitMQ")?;
        let endpoint = Endpoint { address: amqp, login: Some((USER, PASSWORD)) };
        Ok(Self { endpoint, process, _port_mapper: port_mapper, _folder: folder })
    }

    /// From the banner that the server printed.
    pub fn version(&self) -> Option<String> {
        Some(self.process.output().split_once(" RabbitMQ ")?.1.split_whitespace().next()?.into())
    }
}

fn free_addresses() -> Result<[SocketAddr; 3]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second, third) = (bind()?, bind()?, bind()?);
    Ok([first.local_addr()?, second.local_addr()?, third.local_addr()?])
}

fn subscribers() -> impl Iterator<Item = String> {
    (0..SUBSCRIBERS).map(|number| format!("subscriber-{number}"))
}

fn definitions() -> Value {
    let queue = |name: &str, kind| json!({ "vhost": "/", "name": name, "durable": true, "auto_delete": false, "arguments": { "x-queue-type": kind } });
    let binding = |queue| {
        json!({
            "vhost": "/", "source": "amq.fanout", "routing_key": "", "arguments": {},
            "destination": queue, "destination_type": "queue",
        })
    };
    let quorum = [WARM_UP_QUEUE, FLOWING_QUEUE, BACKLOG_QUEUE].map(|name| queue(name, "quorum"));
    json!({
        "vhosts": [{ "name": "/" }],
        "users": [{ "name": USER, "password": PASSWORD, "tags": [] }],
        "permissions": [{ "vhost": "/", "user": USER, "configure": ".*", "read": ".*", "write": ".*" }],
        "queues": subscribers().map(|name| queue(&name, "classic")).chain(quorum).collect::<Vec<_>>(),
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

    fn durable_queue(&self, name: &str) -> Result<String> {
        Ok(format!("/queues/{name}"))
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        ("/exchanges/amq.fanout".into(), subscribers().map(|name| format!("/queues/{name}")).collect())
    }
}
