use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::limits::{LOG_TAIL_LINES, POLL_INTERVAL, SILENCE, START_UP};

#[derive(Clone, Copy)]
pub enum Signal {
    Interrupt = 2,
    Kill = 9,
    Terminate = 15,
}

/// A child process with its output in a file. It is killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    told_to_end: AtomicBool,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.with_context(|| format!("start {}", command.get_program().display()))?;
        Ok(Self { child, log, told_to_end: AtomicBool::new(false) })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends the signal, and waits for the process to end.
    pub fn end(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let started = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(started.elapsed() < SILENCE, "process {} did not end", self.id());
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.told_to_end.store(true, Ordering::Relaxed);
        let kill = format!("kill -{} {}", signal as u8, self.child.id());
        ensure!(Command::new("sh").args(["-c", &kill]).status()?.success(), "{kill} failed");
        Ok(())
    }

    /// Waits until `ready`, which is shown the output so far, finds what it looks for.
    pub fn await_ready<T>(&mut self, ready: impl Fn(&str) -> Option<T>) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < START_UP && self.child.try_wait()?.is_none() {
            if let Some(found) = ready(&self.output()) {
                return Ok(found);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        bail!("it did not become ready:\n{}", self.last_output())
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn resident_mib(&self) -> Result<f64> {
        Ok(self.figure("status", "VmRSS:")? / 1024.0)
    }

    /// Resident memory but for the pages of files, which the kernel can drop.
    pub fn anonymous_mib(&self) -> Result<f64> {
        Ok(self.figure("status", "RssAnon:")? / 1024.0)
    }

    /// The most resident memory that the process had while `work` ran.
    pub fn peak_mib_during(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        const RESET_PEAK: &str = "5";
        fs::write(format!("/proc/{}/clear_refs", self.child.id()), RESET_PEAK).context("reset the peak of memory")?;
        work()?;
        self.peak_mib()
    }

    pub fn peak_mib(&self) -> Result<f64> {
        Ok(self.figure("status", "VmHWM:")? / 1024.0)
    }

    /// What the kernel has sent, or will send, to storage for this process.
    pub fn written_bytes(&self) -> Result<f64> {
        self.figure("io", "write_bytes:")
    }

    fn figure(&self, file: &str, label: &str) -> Result<f64> {
        let path = format!("/proc/{}/{file}", self.child.id());
        let text = fs::read_to_string(&path).with_context(|| format!("read {path}"))?;
        let figure = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
        figure.with_context(|| format!("{path} has no {label}"))
    }

    fn last_output(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(Some(status)) = self.child.try_wait() {
            if !*self.told_to_end.get_mut() {
                eprintln!("A broker ended by itself, with {status}:\n{}", self.last_output());
            }
        } else if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("Cannot stop process {}: {error}", self.child.id());
        }
    }
}
