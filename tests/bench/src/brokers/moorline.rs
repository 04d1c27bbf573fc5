use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cgroup::Cgroup;
use super::{Broker, Process, SUBSCRIBERS, Signal};
use crate::amqp::Endpoint;
use crate::limits::{MEMORY_LIMIT_MIB, POLL_INTERVAL, QUEUES_PER_REQUEST, SILENCE};

const ANY_PORT: &str = "127.0.0.1:0";
const USER: &str = "bench";
const PASSWORD: &str = "only-for-the-benchmark";
const BLOCK_BYTES: u64 = 512;

/// Starts fresh brokers, with their default settings.
pub struct Launcher {
    pub binary: PathBuf,
    pub data_dir: PathBuf,
    pub profiler: Option<String>,
    /// A binary to compare with.
    earlier: Option<PathBuf>,
    confinement: Option<Confinement>,
}

struct Confinement {
    /// Without one, the broker is only told the limit.
    cgroup: Option<Cgroup>,
    worker_threads: Option<u32>,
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
    pub fn new(binary: PathBuf, data_dir: PathBuf, profiler: Option<String>) -> Self {
        Self { binary, data_dir, profiler, earlier: None, confinement: None }
    }

    pub fn with_earlier(self, earlier: Option<PathBuf>) -> Self {
        Self { earlier, ..self }
    }

    pub fn of_earlier_binary(&self) -> Option<Self> {
        Some(Self::new(self.earlier.clone()?, self.data_dir.clone(), self.profiler.clone()))
    }

    /// One whose brokers have a limit on their memory. It has to outlive them.
    pub fn confined(&self, worker_threads: Option<u32>) -> Self {
        let cgroup = Cgroup::create(MEMORY_LIMIT_MIB << 20);
        let cgroup = cgroup.inspect_err(|error| eprintln!("  No cgroup, so only --memory-limit: {error:#}")).ok();
        let confinement = Some(Confinement { cgroup, worker_threads });
        Self { confinement, ..Self::new(self.binary.clone(), self.data_dir.clone(), self.profiler.clone()) }
    }

    pub fn has_cgroup(&self) -> bool {
        self.confinement.as_ref().is_some_and(|confinement| confinement.cgroup.is_some())
    }

    /// Runs one of the binary's other commands against a broker, in that one's folder.
    pub fn run_command(&self, broker: &Moorline, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(std::path::absolute(&self.binary)?);
        command.args(arguments).args(["--url", &format!("http://{}", broker.http)]);
        let output = command.current_dir(broker.folder.path()).stdout(Stdio::null()).output()?;
        ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    pub fn start(&self) -> Result<Moorline> {
        self.launch(&[], &[])?.ready("amqp=")
    }

    /// Its clients log in with a password, and may use `queue`.
    pub fn start_with_profile(&self, queue: &str) -> Result<Moorline> {
        Ok(self
            .launch(&["topology.yaml"], &[("topology.yaml", &profile_manifests(queue))])?
            .ready("amqp=")?
            .with_login())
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

    /// Stops a broker that `start` gave, has its data folder changed, and starts another on that.
    pub fn restart_after(&self, mut broker: Moorline, change: impl FnOnce(&Path) -> Result<()>) -> Result<Moorline> {
        broker.process.end(Signal::Terminate)?;
        change(&broker.folder.path().join("data"))?;
        self.launch_in(broker.folder, &[])?.ready("amqp=")
    }

    fn launch_in(&self, folder: TempDir, flags: &[&str]) -> Result<Starting> {
        let binary = std::path::absolute(&self.binary)?;
        let mut command = Command::new(&binary);
        if let Some(cgroup) = self.confinement.as_ref().and_then(|confinement| confinement.cgroup.as_ref()) {
            command = Command::new("sh");
            command.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(cgroup.members_file()).arg(binary);
        }
        command.args(["serve", "--amqp", ANY_PORT, "--http", ANY_PORT, "--data-dir", "data"]).args(flags);
        if let Some(Confinement { cgroup, worker_threads }) = &self.confinement {
            command.args(cgroup.is_none().then(|| format!("--memory-limit={MEMORY_LIMIT_MIB}Mi")));
            command.envs(worker_threads.map(|threads| ("TOKIO_WORKER_THREADS", threads.to_string())));
        }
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
    pub(super) fn with_login(mut self) -> Self {
        self.endpoint.login = Some((USER, PASSWORD));
        self
    }

    /// Waits until a queue has this many messages.
    pub fn await_depth(&self, name: &str, messages: u64) -> Result<()> {
        let (path, started) = (format!("queues/{}", self.queue(name)?["id"]), Instant::now());
        loop {
            let found = &self.get(&path)?["messages"];
            if *found == messages {
                return Ok(());
            }
            ensure!(started.elapsed() < SILENCE, "{name} has {found} messages, and not {messages}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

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
        self.apply("queue", specs)
    }

    fn apply(&self, kind: &str, specs: &[Value]) -> Result<()> {
        let resource =
            |spec: &Value| json!({ "namespace": "default", "name": spec["address"], "spec": { kind: spec } });
        for specs in specs.chunks(QUEUES_PER_REQUEST) {
            let changes = json!({ "apply": specs.iter().map(resource).collect::<Vec<_>>() });
            let answer = self.request("POST", "resources", &changes.to_string())?;
            ensure!(answer["refused"] == json!([]), "a {kind} was refused: {}", answer["refused"][0]);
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
        disk_bytes(&self.data_folder())
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut socket = TcpStream::connect(self.http)?;
        socket.set_read_timeout(Some(SILENCE))?;
        let mut headers =
            format!("Host: {}\r\nContent-Type: application/json\r\nContent-Length: {}", self.http, body.len());
        if self.endpoint.login.is_some() {
            let token = fs::read_to_string(self.folder.path().join("data/admin-token"))?;
            headers += &format!("\r\nAuthorization: Bearer {}", token.trim());
        }
        socket.write_all(format!("{method} /api/v1/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).context("read the admin API's answer")?;
        let body = answer.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
        Ok(serde_json::from_str(body.with_context(|| format!("the admin API answered: {answer}"))?.1)?)
    }
}

/// A queue, and a profile with a password that may use it.
pub(super) fn profile_manifests(queue: &str) -> String {
    let resource = |kind, name, spec| json!({ "apiVersion": "moorline.dev/v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
    let authentication = json!({ "passwordSecretRef": { "name": USER, "key": "password" } });
    let manifests = [
        resource("Queue", queue, json!({})),
        resource("ClientProfile", USER, json!({ "authentication": authentication, "consume": [queue] })),
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": { "name": USER }, "stringData": { "password": PASSWORD },
        }),
    ];
    manifests.map(|manifest| manifest.to_string()).join("\n---\n")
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

    fn stream(&self, name: &str) -> Result<String> {
        self.apply("stream", &[json!({ "address": name })])?;
        Ok(name.into())
    }

    fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn fan_out(&self) -> (String, Vec<String>) {
        ("topic://prices".into(), vec!["topic://prices".into(); SUBSCRIBERS])
    }
}
