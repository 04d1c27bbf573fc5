//! The hardware that the figures were taken on.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::limits::PROBE_INTERVAL;

const SYNCS: usize = 101;
const SYNCED_BYTES: usize = 4096;

/// The median time to append a block to a file and sync it.
pub fn sync_ms(folder: &Path) -> Result<f64> {
    let (mut file, mut times) = (tempfile::NamedTempFile::new_in(folder)?, Vec::new());
    for _ in 0..SYNCS {
        times.push(timed_sync(file.as_file_mut())?);
    }
    times.sort_unstable();
    Ok(times[SYNCS / 2].as_secs_f64() * 1000.0)
}

/// Runs `work`, and gives the longest sync of another file meanwhile. That is the part of a wait that the disk causes.
pub fn with_longest_sync_ms<T>(folder: &Path, work: impl FnOnce() -> T) -> Result<(T, f64)> {
    let (mut file, is_done) = (tempfile::tempfile_in(folder)?, AtomicBool::new(false));
    thread::scope(|scope| {
        let probe = scope.spawn(|| -> Result<Duration> {
            let mut longest = Duration::ZERO;
            while !is_done.load(Ordering::Relaxed) {
                longest = longest.max(timed_sync(&mut file)?);
                thread::sleep(PROBE_INTERVAL);
            }
            Ok(longest)
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        Ok((outcome, probe.join().expect("syncing does not panic")?.as_secs_f64() * 1000.0))
    })
}

fn timed_sync(file: &mut fs::File) -> Result<Duration> {
    let started = Instant::now();
    file.write_all(&[1; SYNCED_BYTES])?;
    file.sync_data()?;
    Ok(started.elapsed())
}

pub fn describe(data_dir: &Path) -> Result<String> {
    let (cpu, memory) = (fs::read_to_string("/proc/cpuinfo")?, fs::read_to_string("/proc/meminfo")?);
    let model = field(&cpu, "model name").unwrap_or(std::env::consts::ARCH);
    let is_virtual = field(&cpu, "flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
    let kib = field(&memory, "MemTotal").and_then(|total| total.split(' ').next()?.parse::<f64>().ok());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let file_system = Command::new("df").arg("--output=fstype").arg(data_dir).output()?.stdout;
    Ok(format!(
        "{} {}cores ({model}), {:.0} GiB, Linux {}, {} with a sync of {:.2} ms",
        std::thread::available_parallelism()?,
        if is_virtual { "virtual " } else { "" },
        kib.unwrap_or(0.0) / f64::from(1 << 20),
        kernel.trim().split('-').next().unwrap_or_default(),
        String::from_utf8_lossy(&file_system).lines().nth(1).unwrap_or("a disk").trim(),
        sync_ms(data_dir)?,
    ))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
}
