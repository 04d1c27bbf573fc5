use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Broker, Process, SUBSCRIBERS};
use crate::amqp::Endpoint;
use crate::limits::{QUEUES_PER_REQUEST, SILENCE};

/// The broker with its default settings.
pub struct Moorline {
    endpoint: Endpoint,
    http: SocketAddr,
    process: Process,
    /// Last, so that it is removed after the process has ended.
    _folder: TempDir,
}

impl Moorline {
    pub fn start(binary: &Path, data_dir: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(data_dir)?;
        let mut command = Command::new(binary);
        command.args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"]);
        let mut process = Process::spawn(command.arg(folder.path().join("data")), folder.path().join("output"))?;
        let (address, http) = process.await_ready(listeners).context("start Moorline")?;
        Ok(Self { endpoint: Endpoint { address, login: None }, http, process, _folder: folder })
    }

    /// Declares queues, each by its name and the topics that it subscribes to.
    pub fn declare(&self, queues: &[(String, &[String])]) -> Result<()> {
        let resource = |(name, topics): &(String, &[String])| {
            let subscriptions: Vec<_> = topics.iter().map(|topic| json!({ "topic": topic })).collect();
            let queue = json!({ "address": name, "subscriptions": subscriptions });
            json!({ "namespace": "default", "name": name, "spec": { "queue": queue } })
        };
        for queues in queues.chunks(QUEUES_PER_REQUEST) {
            let answer = self.post(&json!({ "apply": queues.iter().map(resource).collect::<Vec<_>>() }))?;
            ensure!(answer["refused"] == json!([]), "a queue was refused: {}", answer["refused"][0]);
        }
        Ok(())
    }

    fn post(&self, changes: &Value) -> Result<Value> {
        let mut socket = TcpStream::connect(self.http)?;
        socket.set_read_timeout(Some(SILENCE))?;
        let (host, body) = (self.http, changes.to_string());
        let headers = format!("Host: {host}\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        socket.write_all(format!("POST /api/v1/resources HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).context("read the admin API's answer")?;
        let body = answer.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
        Ok(serde_json::from_str(body.with_context(|| format!("the admin API answered: {answer}"))?.1)?)
    }
}

fn listeners(output: &str) -> Option<(SocketAddr, SocketAddr)> {
    let (line, _) = output.split_once("moorline ready ")?.1.split_once('\n')?;
    let listener = |label| line.split(' ').find_map(|word| word.strip_prefix(label)?.parse().ok());
    listener("amqp=").zip(listener("http="))
}

impl Broker for Moorline {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn durable_queue(&self, name: &str) -> Result<String> {
        self.declare(&[(name.into(), &[])])?;
        Ok(name.into())
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        ("topic://prices".into(), vec!["topic://prices".into(); SUBSCRIBERS])
    }
}
