//! Keeps the second copy of the data from taking the memory that the old process needs to go on.

use minium_base::{log, process};
use std::cell::Cell;
use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

const MIN_RESERVE: u64 = 8 << 20;
const INTERVAL: Duration = Duration::from_millis(20);

/// Where one version of cgroups keeps a group's figures.
struct Hierarchy {
    controller: &'static str,
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// In `memory.stat`. The kernel drops the page cache before it kills.
    cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        mount: "sys/fs/cgroup",
        // Past the second, the old process would be throttled too.
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

fn read(directory: &Path, name: &str) -> String {
    fs::read_to_string(directory.join(name)).unwrap_or_default()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

impl Hierarchy {
    fn room_in(&self, group: &Path) -> Option<(u64, String)> {
        let number = |name| read(group, name).trim().parse::<u64>().ok();
        let (limit, name) = self.limits.iter().filter_map(|&it| Some((number(it)?, it))).min()?;
        let stat = read(group, "memory.stat");
        let cache = self.cache.iter().filter_map(|name| field(&stat, name)).sum();
        let room = limit.saturating_sub(number(self.usage)?.saturating_sub(cache));
        Some((room, format!("under {}", group.join(name).display())))
    }

    /// In this process's group, and in each above it. A container sees its own as the top one.
    fn rooms(&self, root: &Path, memberships: &str) -> Vec<(u64, String)> {
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|it| it == self.controller).then_some(Path::new(path))
        });
        let groups = own.into_iter().flat_map(Path::ancestors);
        groups.filter_map(|group| self.room_in(&root.join(self.mount).join(group))).collect()
    }
}

/// The bytes that can be had without swapping, and where the limit is. `None` if nothing tells.
fn free_memory(root: &Path) -> Option<(u64, String)> {
    let available = field(&read(root, "proc/meminfo"), "MemAvailable:");
    let memberships = read(root, "proc/self/cgroup");
    let in_groups = HIERARCHIES.iter().flat_map(|it| it.rooms(root, &memberships));
    in_groups.chain(available.map(|kb| (kb << 10, "on this machine".into()))).min()
}

pub struct Room {
    reserve: u64,
    checked_at: Cell<Instant>,
}

impl Room {
    /// Fails unless there is room for a copy of that many bytes.
    pub fn for_copy_of(bytes: u64) -> io::Result<Self> {
        let reserve = (bytes / 64).max(MIN_RESERVE);
        // The allowance is for partly filled pages, and for the writes that come meanwhile.
        let needed = bytes.saturating_add(bytes / 16 + reserve);
        match free_memory(Path::new("/")) {
            Some((free, place)) if free < needed => Err(io::Error::other(format!(
                "a second copy of the data needs {} MB, and {} MB are free {place}",
                needed >> 20,
                free >> 20
            ))),
            _ => Ok(Self { reserve, checked_at: Instant::now().into() }),
        }
    }

    /// Fails once memory is about to run out.
    pub fn check(&self) -> io::Result<()> {
        if self.checked_at.get().elapsed() < INTERVAL {
            return Ok(());
        }
        self.checked_at.set(Instant::now());
        match free_memory(Path::new("/")) {
            Some((free, place)) if free < self.reserve => {
                Err(io::Error::other(format!("memory is running out {place}")))
            }
            _ => Ok(()),
        }
    }
}

/// While this lasts, the kernel kills this process for memory before the old one, which is the larger.
pub struct Expendable(i32);

impl Expendable {
    pub fn begin() -> Self {
        let usual = Self(process::oom_score());
        set_oom_score(1000);
        usual
    }
}

impl Drop for Expendable {
    fn drop(&mut self) {
        set_oom_score(self.0);
    }
}

fn set_oom_score(score: i32) {
    if let Err(error) = fs::write("/proc/self/oom_score_adj", score.to_string()) {
        log::warning(format_args!("Could not set oom_score_adj to {score}: {error}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        free_memory(root.path()).map(|(free, _)| free)
    }

    #[test]
    fn the_tightest_of_the_machine_and_the_groups_counts() {
        let machine = ("proc/meminfo", "MemFree:  1 kB\nMemAvailable:   10 kB\n");
        assert_eq!((free_with(&[]), free_with(&[machine])), (None, Some(10_240)));
        let nested = [
            machine,
            ("proc/self/cgroup", "0::/slice/unit\n"),
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/unit/memory.current", "1000\n"),
            ("sys/fs/cgroup/slice/memory.max", "9000\n"),
            ("sys/fs/cgroup/slice/memory.current", "5000\n"),
            ("sys/fs/cgroup/slice/memory.stat", "file 900\ninactive_file 200\nactive_file 30\n"),
            ("sys/fs/cgroup/slice/unit/memory.high", "900\n"),
        ];
        assert_eq!((free_with(&nested[..7]), free_with(&nested)), (Some(4230), Some(0)));
        let container = [
            machine,
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/one\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 500\n"),
        ];
        assert_eq!(free_with(&container), Some(3500));
    }
}
