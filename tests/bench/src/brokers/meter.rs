//! The CPU time that a broker's processes use, and the profiler that may watch them meanwhile.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::{Broker, Process, Signal};
use crate::limits::{LONGEST_REST, PROFILER_START, REST_CPU_SHARE, REST_TIME};

/// The unit of the times in a process's stat.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    pids: Vec<u32>,
    before: Vec<Usage>,
    /// With the file that holds its output.
    profiler: Option<(Process, TempPath)>,
}

impl Meter {
    pub fn start(pids: Vec<u32>) -> Result<Self> {
        let before = pids.iter().map(|&pid| Usage::of(pid)).collect::<Result<_>>()?;
        Ok(Self { pids, before, profiler: None })
    }

    /// Also runs the broker's profiler, if it has one.
    pub fn start_profiled(broker: &dyn Broker) -> Result<Self> {
        let profiler = broker.profiler().map(|command| start_profiler(command, &broker.pids())).transpose()?;
        Ok(Self { profiler, ..Self::start(broker.pids())? })
    }

    /// The time in user mode and in the kernel, over all processes and threads.
    pub fn stop(self) -> Result<Duration> {
        let used = self.pids.iter().zip(&self.before).map(|(&pid, before)| Ok(Usage::of(pid)?.since(before))).sum();
        if let Some((mut profiler, _output)) = self.profiler {
            profiler.end(Signal::Interrupt)?;
            eprint!("{}", profiler.output());
        }
        used
    }
}

/// Waits for what an earlier measurement left the broker to do.
pub fn await_rest(broker: &dyn Broker) -> Result<()> {
    let started = Instant::now();
    loop {
        let meter = Meter::start(broker.pids())?;
        std::thread::sleep(REST_TIME);
        if meter.stop()? < REST_TIME.mul_f64(REST_CPU_SHARE) || started.elapsed() > LONGEST_REST {
            return Ok(());
        }
    }
}

fn start_profiler(command: &str, pids: &[u32]) -> Result<(Process, TempPath)> {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed).to_string();
    let pids = pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    eprintln!("  Profiling: N={number} PIDS={pids}");
    let (mut shell, output) = (Command::new("sh"), tempfile::NamedTempFile::new()?.into_temp_path());
    shell.args(["-c", &format!("exec {command}")]).env("PIDS", pids).env("N", number);
    let profiler = Process::spawn(&mut shell, output.to_path_buf())?;
    std::thread::sleep(PROFILER_START);
    Ok((profiler, output))
}

/// The threads' times are exact, but go when a thread ends. The process's time stays, but is in ticks.
struct Usage {
    process: Duration,
    threads: HashMap<std::ffi::OsString, Duration>,
}

impl Usage {
    fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let after_name = stat.rsplit_once(") ").context("a process's stat has no name")?.1;
        let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
        let thread = |entry: fs::DirEntry| {
            let nanoseconds =
                fs::read_to_string(entry.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()?;
            Some((entry.file_name(), Duration::from_nanos(nanoseconds)))
        };
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(thread).collect();
        Ok(Self { process: TICK * ticks, threads })
    }

    fn since(&self, before: &Self) -> Duration {
        let earlier = |id| before.threads.get(id).copied().unwrap_or_default();
        let exact: Duration = self.threads.iter().map(|(id, time)| time.saturating_sub(earlier(id))).sum();
        let coarse = self.process.saturating_sub(before.process);
        // Rounding the user's and the kernel's time explains a tick each, and no more.
        if coarse > exact + 2 * TICK { coarse } else { exact }
    }
}
