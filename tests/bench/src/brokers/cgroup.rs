//! A memory cgroup inside this process's own, of either version.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// It is removed when dropped, which takes that its processes have ended.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn create(limit_bytes: u64) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let path = |controller| own.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller));
        let (mount, parent, limit_file) = match path("memory:/") {
            Some(parent) => ("memory", parent, "memory.limit_in_bytes"),
            None => ("", path(":/").context("this process is in no cgroup")?, "memory.max"),
        };
        let folder =
            Path::new("/sys/fs/cgroup").join(mount).join(parent).join(format!("moorline-bench-{}", std::process::id()));
        fs::create_dir(&folder).with_context(|| format!("create {}", folder.display()))?;
        let cgroup = Self(folder);
        fs::write(cgroup.0.join(limit_file), limit_bytes.to_string()).with_context(|| format!("write {limit_file}"))?;
        Ok(cgroup)
    }

    /// A process joins by writing its id to this.
    pub fn members_file(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("Cannot remove {}: {error}", self.0.display());
        }
    }
}
