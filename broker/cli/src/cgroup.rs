//! How much memory the kernel lets this process use.

use std::fs;
use std::path::Path;

/// The least of the machine's memory and the limits of this process's cgroup and those above it.
pub fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    limit_under(Path::new("/sys/fs/cgroup"), &groups).into_iter().chain(machine_memory()).min()
}

/// A container may see its own cgroup as the root, which is then the only one of these folders that exists.
fn limit_under(root: &Path, groups: &str) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(lowest).min()
}

fn machine_memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: u64 = text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(files: &[(&str, &str)], groups: &str) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        limit_under(root.path(), groups)
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let files = [("pod/memory.max", "500\n"), ("pod/app/memory.max", "max\n"), ("other/memory.max", "1\n")];
        assert_eq!(limit(&files, "0::/pod/app\n"), Some(500));
        assert_eq!(limit(&files, "0::/\n"), None);
    }

    #[test]
    fn a_container_on_the_first_version_finds_its_limit_at_the_root() {
        let groups = "5:cpu,cpuacct:/pods/x\n4:memory:/pods/x\n0::/\n";
        assert_eq!(limit(&[("memory/memory.limit_in_bytes", "700\n")], groups), Some(700));
    }
}
