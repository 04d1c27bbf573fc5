//! One pod: a volume that lasts, and a process that may not.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use moorline_log::{Config, Disk, Log, Salvage, SimulatedDisk, Stepper};
use moorline_model::{ClusterVersion, NodeId};
use moorline_node::{Cluster, ClusterError, Settings, open_log};
use moorline_replication::LogSizes;
use moorline_runtime::simulation::set_wall_clock;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{advance, interval, sleep};

use super::hooks::EPOCH_UNIX_MS;
use super::network::{SimulatedNetwork, address};
use super::{Node, up_to};
use crate::brokers::clients::Context;
use crate::brokers::process::run_broker;
use crate::groups::consumer::consume;
use crate::groups::history::History;
use crate::groups::producer::produce;
use crate::groups::queues::{PodContext, SHARDS, await_queues, forward_dead_letters};
use crate::groups::redriver::redrive;
use crate::{CLOCK_SKEW, OLD_VERSION};

const USUAL_SYNC: Duration = Duration::from_millis(6);
/// The scrub that begins with each start reads one segment a second.
const SOON_SCRUBBED_SEGMENTS: usize = 6;
const RECLAIM_STEPS: usize = 4;
const ROOMY_DISK_BYTES: u64 = 1 << 40;

/// What all pods of a run share. The sizes are so small that a short run rolls, purges, compacts and sends snapshots.
#[derive(Clone)]
pub struct Environment {
    pub workload: Workload,
    pub clients: Context,
    pub network: SimulatedNetwork,
    pub history: Arc<Mutex<History>>,
    pub producing: watch::Sender<bool>,
    pub log: Config,
    pub log_sizes: LogSizes,
    pub compaction_due_runs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Brokers,
    Groups,
}

pub struct Pod {
    pub node: Node,
    pub disk: SimulatedDisk,
    pub process: Option<Process>,
    /// Its next run holds the cluster at the old version.
    pub held: bool,
    pub sync_delay: SyncDelay,
    /// A file in which a bit was flipped, the offset there, and the Raft id of its folder.
    damaged: Option<(String, u64, u64)>,
    disk_lies: bool,
    /// How far its wall clock is ahead.
    pub skew: Duration,
}

/// What each sync takes beyond the usual. It belongs to the disk, and outlasts a process.
pub type SyncDelay = Arc<Mutex<Range<Duration>>>;

pub struct Process {
    pub state: Arc<ProcessState>,
    runtime: Runtime,
    /// The world's time that its own clock has reached.
    ran_until: Duration,
    pub paused: bool,
}

/// What the world sees of a process, and how it signals it.
#[derive(Default)]
pub struct ProcessState {
    pub cluster: OnceLock<Arc<Cluster>>,
    pub context: OnceLock<PodContext>,
    pub producers: Mutex<JoinSet<()>>,
    pub exit: OnceLock<Result<(), ClusterError>>,
    pub sigterm: Notify,
    sync_delay: SyncDelay,
}

impl Pod {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            disk: SimulatedDisk::default(),
            process: None,
            held: false,
            sync_delay: SyncDelay::default(),
            damaged: None,
            disk_lies: false,
            skew: up_to(CLOCK_SKEW),
        }
    }

    pub fn start(&mut self, size: u32, environment: &Environment, now: Duration) {
        let settings = Settings {
            node: NodeId(self.node),
            name: address(self.node),
            peers: (0..size.max(self.node + 1)).map(address).collect(),
            network: Some(environment.network.listen(self.node)),
            max_version: if self.held { OLD_VERSION } else { ClusterVersion::NEWEST },
            log_sizes: environment.log_sizes,
            compaction_due_runs: environment.compaction_due_runs,
            ..Settings::default()
        };
        let (runtime, state) = (
            paused_runtime(),
            Arc::new(ProcessState { sync_delay: self.sync_delay.clone(), ..ProcessState::default() }),
        );
        let (disk, environment, main) = (self.disk.clone(), environment.clone(), state.clone());
        runtime.spawn(async move { drop(main.exit.set(main.run(disk, settings, environment).await)) });
        self.process = Some(Process { state, runtime, ran_until: now, paused: false });
    }

    /// Runs the process from `now` for one tick.
    pub fn step(&mut self, now: Duration, tick: Duration) {
        let Some(process) = self.process.as_mut().filter(|process| !process.paused) else { return };
        let missed = now - std::mem::replace(&mut process.ran_until, now + tick);
        process.runtime.block_on(async {
            set_wall_clock(EPOCH_UNIX_MS + (now - missed + self.skew).as_millis() as u64);
            if !missed.is_zero() {
                advance(missed).await;
            }
            sleep(tick).await;
        });
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.process.iter_mut().for_each(|process| process.paused = paused);
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.paused)
    }

    /// Looks at a pod that runs and has started, on its own clock.
    pub fn with_cluster<T>(&self, look: impl FnOnce(&Arc<Cluster>) -> T) -> Option<T> {
        let process = self.process.as_ref().filter(|process| !process.paused)?;
        let _clock = process.runtime.enter();
        process.state.cluster.get().map(look)
    }

    pub fn context(&self) -> Option<&PodContext> {
        self.process.as_ref()?.state.context.get()
    }

    /// Leaves this much of the disk free, or with `None` takes the limit away.
    pub fn limit_disk(&self, free_bytes: Option<u64>) {
        let used_bytes = || self.disk.volume().map_or(0, |volume| volume.total_bytes - volume.free_bytes);
        self.disk.set_capacity(free_bytes.map_or(ROOMY_DISK_BYTES, |free_bytes| used_bytes() + free_bytes));
    }

    /// What was written and not synced stays in the page cache.
    pub fn kill(&mut self) {
        self.disk = self.disk.restart_process();
        self.process = None;
    }

    pub fn cut_power(&mut self, network: &SimulatedNetwork) {
        if self.disk_lies {
            self.disk.drop_write_cache();
        }
        self.disk = self.disk.reboot(fastrand::u64(..));
        network.silence(self.node);
        self.process = None;
    }

    /// Kills the process, and copies its files to another disk.
    pub fn copy_volume(&mut self) -> io::Result<SimulatedDisk> {
        self.kill();
        let copy = SimulatedDisk::default();
        for name in self.disk.list()? {
            let file = self.disk.open(&name)?;
            let mut content = vec![0; file.size()? as usize];
            file.read_at(0, &mut content)?;
            copy.create(&name)?.write_at(0, &mut [IoSlice::new(&content)])?;
        }
        Ok(copy)
    }

    pub fn ignore_syncs(&mut self) {
        self.disk.ignore_syncs();
        self.disk_lies = true;
    }

    pub fn wipe(&mut self) {
        self.process = None;
        (self.disk, self.damaged) = (SimulatedDisk::default(), None);
    }

    /// Kills the process and flips a bit. The active segment is spared: its last batch cannot be told from a torn write.
    pub fn damage(&mut self) -> Option<String> {
        let raft_id = self.with_cluster(|cluster| cluster.log().node_id())?;
        self.kill();
        let mut names: Vec<_> = self.disk.list().ok()?.into_iter().filter(|name| name.starts_with('0')).collect();
        // A roll may have been cut short, and then the last but one is still the active one.
        names.truncate(names.len().saturating_sub(2).min(SOON_SCRUBBED_SEGMENTS));
        names.push("manifest".into());
        let name = fastrand::choice(names)?;
        self.damaged = Some((name.clone(), self.disk.flip_bit(&name, fastrand::u64(..))?, raft_id));
        Some(name)
    }

    /// Damage lasts until the pod has begun again under another id, or the bit was deleted before anything read it:
    /// with its file, or with the part of a cold segment that was never adopted.
    pub fn is_damaged(&mut self) -> bool {
        let (Some(raft_id), Ok(_)) = (self.with_cluster(|cluster| cluster.log().node_id()), self.disk.list()) else {
            return self.damaged.is_some();
        };
        let unnoticed = self.disk.is_marked_damaged().is_ok_and(|marked| !marked);
        let size = |name: &str| self.disk.open(name).and_then(|file| file.size()).unwrap_or(0);
        self.damaged.take_if(|(name, offset, damaged_id)| *damaged_id != raft_id || unnoticed && size(name) <= *offset);
        self.damaged.is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // What the cluster owns may spawn or read the clock as it goes.
        let _clock = self.runtime.enter();
        drop(std::mem::take(&mut self.state));
    }
}

pub fn paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    let _seed = fastrand::u64(..);
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&_seed.to_le_bytes()));
    builder.enable_time().start_paused(true).build().expect("a runtime without threads can be built")
}

impl ProcessState {
    /// Does what the server does, from opening the folder to SIGTERM.
    async fn run(
        self: &Arc<Self>,
        disk: SimulatedDisk,
        settings: Settings,
        environment: Environment,
    ) -> Result<(), ClusterError> {
        let (state, config) = (self.clone(), environment.log.clone());
        let open = move |disk| {
            let (log, stepper) = Log::open_stepped(disk, config.clone(), fastrand::u64(..))?;
            tokio::spawn(state.clone().drive(stepper));
            Ok(log)
        };
        let log = open_log(&settings, move || Ok(disk.clone()), open).await?;
        if environment.workload == Workload::Brokers {
            return run_broker(log, settings, environment.clients.ports, &self.cluster, &self.sigterm).await;
        }
        let cluster = Arc::new(Cluster::start(log, settings).await?);
        let node = self.cluster.get_or_init(|| cluster.clone()).node().0;
        environment.history.lock().cluster_ids.push((node, cluster.id()));

        let mut consumers = JoinSet::new();
        let serve = async {
            let strategy = environment.history.lock().strategy;
            let queues = Arc::new(await_queues(&cluster, strategy).await);
            let (history, producing) = (environment.history.clone(), environment.producing.subscribe());
            let context =
                self.context.get_or_init(|| PodContext { node, cluster: cluster.clone(), history, producing, queues });
            for shard in 0..SHARDS {
                self.producers.lock().spawn(produce(context.clone(), shard));
                consumers.spawn(consume(context.clone(), shard));
            }
            self.producers.lock().spawn(redrive(context.clone()));
            consumers.spawn(forward_dead_letters(context.clone()));
            cluster.note_ready();
            self.sigterm.notified().await;
            cluster.hand_over().await;
            self.producers.lock().abort_all();
            consumers.shutdown().await;
        };
        tokio::select! {
            biased;
            error = cluster.failed() => return Err(error),
            () = serve => {}
        }
        cluster.stop().await
    }

    /// Stands in for the log's two threads.
    async fn drive(self: Arc<Self>, mut stepper: Stepper) {
        let mut ticks = interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => stepper.tick(),
                () = poll_fn(|context| stepper.poll_batch(context)) => {
                    let Range { start, end } = self.sync_delay.lock().clone();
                    sleep(start + up_to(USUAL_SYNC + (end - start))).await;
                    stepper.write();
                }
            }
            _ = (0..RECLAIM_STEPS).all(|_| stepper.reclaim());
        }
    }
}
