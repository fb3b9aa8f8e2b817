//! The workload files that are built into the program.

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../workloads/", $name, ".toml")))),*]
    };
}

pub const FILES: &[(&str, &str)] = files!(
    "cache-aside" "session" "transfer" "check-and-set" "job-script" "function" "queues"
    "stream-group" "fan-out" "reply-channels" "short-connections" "full-cache" "durable" "logged"
    "ycsb-a" "ycsb-b" "ycsb-c" "ycsb-d" "ycsb-e" "ycsb-f"
);

pub fn find(name: &str) -> Option<&'static str> {
    FILES.iter().find(|file| file.0.eq_ignore_ascii_case(name)).map(|file| file.1)
}
