use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Broker, Process, SUBSCRIBERS, Signal};
use crate::amqp::Endpoint;
use crate::limits::{QUEUES_PER_REQUEST, SILENCE};

const ANY_PORT: &str = "127.0.0.1:0";
const USER: &str = "bench";
const PASSWORD: &str = "only-for-the-benchmark";
const BLOCK_BYTES: u64 = 512;

/// Starts fresh brokers, with their default settings.
pub struct Launcher {
    pub binary: PathBuf,
    pub data_dir: PathBuf,
    pub profiler: Option<String>,
}

/// A broker that is not known to be ready.
pub(super) struct Starting {
    process: Process,
    profiler: Option<String>,
    folder: TempDir,
}

pub struct Moorline {
    endpoint: Endpoint,
    http: SocketAddr,
    profiler: Option<String>,
    process: Process,
    /// Last, so that it is removed after the process has ended.
    folder: TempDir,
}

impl Launcher {
    pub fn start(&self) -> Result<Moorline> {
        self.launch(&[], &[])?.ready("amqp=")
    }

    /// Its clients log in with a password, and may use `queue`.
    pub fn start_with_profile(&self, queue: &str) -> Result<Moorline> {
        let resource = |kind, name, spec| json!({ "apiVersion": "moorline.dev/v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
        let authentication = json!({ "passwordSecretRef": { "name": USER, "key": "password" } });
        let manifests = [
            resource("Queue", queue, json!({})),
            resource("ClientProfile", USER, json!({ "authentication": authentication, "consume": [queue] })),
            json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": { "name": USER }, "stringData": { "password": PASSWORD },
            }),
        ];
        let manifests = manifests.map(|manifest| manifest.to_string()).join("\n---\n");
        let mut broker = self.launch(&["topology.yaml"], &[("topology.yaml", &manifests)])?.ready("amqp=")?;
        broker.endpoint.login = Some((USER, PASSWORD));
        Ok(broker)
    }

    /// Its clients use TLS.
    pub fn start_with_tls(&self) -> Result<Moorline> {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let flags = ["--amqps", ANY_PORT, "--tls-cert", "tls.crt", "--tls-key", "tls.key"];
        let files = [("tls.crt", &*issued.cert.pem()), ("tls.key", &*issued.signing_key.serialize_pem())];
        let mut broker = self.launch(&flags, &files)?.ready("amqps=")?;
        let mut roots = RootCertStore::empty();
        roots.add(issued.cert.der().clone())?;
        #[expect(deprecated, reason = "the provider that the broker uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        broker.endpoint.tls = Some(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        Ok(broker)
    }

    /// The flags can name the files, which are given with their contents.
    pub(super) fn launch(&self, flags: &[&str], files: &[(&str, &str)]) -> Result<Starting> {
        let folder = tempfile::tempdir_in(&self.data_dir)?;
        files.iter().try_for_each(|(name, contents)| fs::write(folder.path().join(name), contents))?;
        self.launch_in(folder, flags)
    }

    /// Kills a broker that `start` gave, and starts another on its data. Also says when that one was started.
    pub fn restart_after_kill(&self, mut broker: Moorline) -> Result<(Moorline, Instant)> {
        broker.process.end(Signal::Kill)?;
        let started = Instant::now();
        Ok((self.launch_in(broker.folder, &[])?.ready("amqp=")?, started))
    }

    fn launch_in(&self, folder: TempDir, flags: &[&str]) -> Result<Starting> {
        let mut command = Command::new(std::path::absolute(&self.binary)?);
        command.args(["serve", "--amqp", ANY_PORT, "--http", ANY_PORT, "--data-dir", "data"]).args(flags);
        let process = Process::spawn(command.current_dir(folder.path()), folder.path().join("output"))?;
        Ok(Starting { process, profiler: self.profiler.clone(), folder })
    }
}

impl Starting {
    /// Clients will use the listener that has this label in the broker's ready line.
    pub(super) fn ready(self, label: &str) -> Result<Moorline> {
        let Self { mut process, profiler, folder } = self;
        let listeners = |output: &str| listener(output, label).zip(listener(output, "http="));
        let (address, http) = process.await_ready(listeners).context("start Moorline")?;
        Ok(Moorline { endpoint: Endpoint { address, login: None, tls: None }, http, profiler, process, folder })
    }
}

impl Moorline {
    /// Declares queues, each by its name and the topics that it subscribes to.
    pub fn declare(&self, queues: &[(String, &[String])]) -> Result<()> {
        let spec = |(name, topics): &(String, &[String])| {
            let subscriptions: Vec<_> = topics.iter().map(|topic| json!({ "topic": topic })).collect();
            json!({ "address": name, "subscriptions": subscriptions })
        };
        self.declare_specs(&queues.iter().map(spec).collect::<Vec<_>>())
    }

    /// Declares queues, each as the admin API has its spec.
    pub fn declare_specs(&self, specs: &[Value]) -> Result<()> {
        let resource =
            |spec: &Value| json!({ "namespace": "default", "name": spec["address"], "spec": { "queue": spec } });
        for specs in specs.chunks(QUEUES_PER_REQUEST) {
            let changes = json!({ "apply": specs.iter().map(resource).collect::<Vec<_>>() });
            let answer = self.request("POST", "resources", &changes.to_string())?;
            ensure!(answer["refused"] == json!([]), "a queue was refused: {}", answer["refused"][0]);
        }
        Ok(())
    }

    /// A queue, as the admin API shows it.
    pub fn queue(&self, name: &str) -> Result<Value> {
        let queues = self.get("queues")?;
        let queue = queues.as_array().into_iter().flatten().find(|queue| queue["name"] == name);
        queue.cloned().with_context(|| format!("the admin API lists no queue {name}"))
    }

    pub fn purge(&self, queue: &str) -> Result<()> {
        self.request("DELETE", &format!("queues/{}/messages", self.queue(queue)?["id"]), "").map(drop)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.request("GET", path, "")
    }

    /// The space that the data folder takes.
    pub fn disk_bytes(&self) -> Result<u64> {
        disk_bytes(&self.folder.path().join("data"))
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut socket = TcpStream::connect(self.http)?;
        socket.set_read_timeout(Some(SILENCE))?;
        let headers =
            format!("Host: {}\r\nContent-Type: application/json\r\nContent-Length: {}", self.http, body.len());
        socket.write_all(format!("{method} /api/v1/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).context("read the admin API's answer")?;
        let body = answer.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
        Ok(serde_json::from_str(body.with_context(|| format!("the admin API answered: {answer}"))?.1)?)
    }
}

fn listener(output: &str, label: &str) -> Option<SocketAddr> {
    let (line, _) = output.split_once("moorline ready ")?.1.split_once('\n')?;
    line.split(' ').find_map(|word| word.strip_prefix(label)?.parse().ok())
}

fn disk_bytes(folder: &Path) -> Result<u64> {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => disk_bytes(&entry.path()),
        // A segment may go while it is counted.
        found => Ok(found.map_or(0, |file| file.blocks() * BLOCK_BYTES)),
    };
    fs::read_dir(folder)?.map(|entry| size(entry?)).sum()
}

impl Broker for Moorline {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn profiler(&self) -> Option<&str> {
        self.profiler.as_deref()
    }

    fn durable_queue(&self, name: &str) -> Result<String> {
        self.declare(&[(name.into(), &[])])?;
        Ok(name.into())
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        ("topic://prices".into(), vec!["topic://prices".into(); SUBSCRIBERS])
    }
}
