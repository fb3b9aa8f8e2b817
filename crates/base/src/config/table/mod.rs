//! Every directive, with its type, default and bounds.

mod directive;

pub use directive::{Change, Directive, Effect};

use super::save_rules::{SaveRule, SaveRules};
use super::slot_metrics::{MetricNames, SlotMetrics};
use super::source::Source;
use super::syntax::*;
use super::title_template::title_template;
use super::values::*;
use crate::collation::Collation;
use crate::log::Level;
use directive::{directives, is_list};

const INT: i128 = i32::MAX as i128;
const LONG: i128 = i64::MAX as i128;
const PORT: Number = Number(0..=65535);
const COUNT: Number = Number(0..=INT);
const LONG_COUNT: Number = Number(0..=LONG);
const THRESHOLD: Number = Number(-1..=LONG);
const STOP_OPTIONS: SomeOf = SomeOf("default save nosave now force safe failover");
const SIZE: Size = Size(0..=LONG);
const ALLOWED: Choice<Allowed> =
    Choice(&[("no", Allowed::Nobody), ("yes", Allowed::Everybody), ("local", Allowed::Local)]);
const DRIVERS: Choice<IoDriver> = Choice(&[
    ("auto", IoDriver::Auto),
    ("io_uring", IoDriver::IoUring),
    ("epoll", IoDriver::Epoll),
]);
const PACKINGS: Choice<CorePacking> = Choice(&[
    ("yes", CorePacking::On),
    ("no", CorePacking::Off),
    ("shuffle", CorePacking::Shuffle),
]);
const LEVELS: Choice<Level> = Choice(&[
    ("debug", Level::Debug),
    ("verbose", Level::Verbose),
    ("notice", Level::Notice),
    ("warning", Level::Warning),
    ("nothing", Level::Nothing),
]);
const FACILITIES: Choice<i32> = Choice(&[
    ("user", libc::LOG_USER),
    ("local0", libc::LOG_LOCAL0),
    ("local1", libc::LOG_LOCAL1),
    ("local2", libc::LOG_LOCAL2),
    ("local3", libc::LOG_LOCAL3),
    ("local4", libc::LOG_LOCAL4),
    ("local5", libc::LOG_LOCAL5),
    ("local6", libc::LOG_LOCAL6),
    ("local7", libc::LOG_LOCAL7),
]);
const POLICIES: Choice<Policy> = Choice(Policy::NAMES);

directives! {
    Works {
        shards: usize = "1", Number(1..=256), AtStart;
        io_driver: IoDriver = "auto", DRIVERS, AtStart;
        core_packing: CorePacking = "yes", PACKINGS;
        io_batch_delay: usize = "200", Number(0..=10_000);
        metrics_port: u16 = "0", PORT, AtStart;
        metrics_bind: Vec<String> = "127.0.0.1 -::1", List(addresses), AtStart;
        takeover_socket: String = "", Text, AtStart;
        takeover_timeout: u64 = "1000", Number(1..=INT);

        bind: Vec<String> = "* -::*", List(addresses);
        port: u16 = "6379", PORT;
        unixsocket: String = "", Text, AtStart;
        unixsocketperm: u32 = "0", Mode, AtStart;
        unixsocketgroup: String = "", Text, AtStart;
        tcp_backlog: usize = "511", COUNT, AtStart;
        tcp_keepalive: usize = "300", COUNT;
        timeout: usize = "0", COUNT;
        protected_mode: bool = "yes", YesNo;
        enable_protected_configs: Allowed = "no", ALLOWED, AtStart;
        enable_module_command: Allowed = "no", ALLOWED, AtStart;
        shard_safe_modules: Vec<String> = "", List(|_| Ok(())), AtStart;
        enable_debug_command: Allowed = "no", ALLOWED, AtStart;

        requirepass: Vec<u8> = "", Text;
        aclfile: String = "", Text, AtStart;
        acl_pubsub_default: &'static str = "resetchannels", OneOf("allchannels resetchannels");
        acllog_max_len: usize = "128", LONG_COUNT;
        tls_port: u16 = "0", PORT;
        tls_cert_file: String = "", Text;
        tls_key_file: String = "", Text;
        tls_key_file_pass: Vec<u8> = "", Text;
        tls_ca_cert_file: String = "", Text;
        tls_ca_cert_dir: String = "", Text;
        tls_auth_clients: &'static str = "yes", OneOf("no yes optional");
        tls_auth_clients_user: &'static str = "off", OneOf("CN URI off");
        tls_auto_reload_interval: u64 = "0", COUNT;
        tls_client_cert_file: String = "", Text;
        tls_client_key_file: String = "", Text;
        tls_client_key_file_pass: Vec<u8> = "", Text;
        tls_replication: bool = "no", YesNo;
        tls_protocols: String = "", Text;
        tls_ciphers: String = "", Text;
        tls_ciphersuites: String = "", Text;
        tls_prefer_server_ciphers: bool = "no", YesNo;
        tls_session_caching: bool = "yes", YesNo;
        tls_session_cache_size: usize = "20480", COUNT;
        tls_session_cache_timeout: usize = "300", COUNT;

        daemonize: bool = "no", YesNo, AtStart;
        pidfile: String = "", Text, AtStart;
        set_proc_title: bool = "yes", YesNo, AtStart;
        proc_title_template: String = "{title} {listen-addr} {server-mode}", Checked(title_template);
        dir: String = ".", Directory, Protected;
        loglevel: Level = "notice", LEVELS;
        hide_user_data_from_log: bool = "no", YesNo;
        log_format: &'static str = "legacy", OneOf("legacy logfmt json");
        log_timestamp_format: &'static str = "legacy", OneOf("legacy iso8601 milliseconds");
        logfile: String = "", Text, AtStart;
        syslog_enabled: bool = "no", YesNo, AtStart;
        syslog_ident: String = "redis", Text, AtStart;
        syslog_facility: i32 = "local0", FACILITIES, AtStart;
        oom_score_adj: &'static str = "no", OneOf("no yes relative absolute");
        oom_score_adj_values: Vec<String> = "0 200 800", List(three_scores);

        databases: usize = "16", Number(1..=65536), AtStart;
        maxclients: usize = "10000", Number(1..=u32::MAX as i128);
        proto_max_bulk_len: usize = "536870912", Size(1 << 20..=LONG);
        client_query_buffer_limit: usize = "1073741824", Size(1 << 20..=LONG);
        client_output_buffer_limit: OutputLimits =
            "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60", LimitsByClass;
        busy_reply_threshold: usize = "5000", LONG_COUNT, "lua-time-limit";
        notify_keyspace_events: KeyspaceEvents = "", EventLetters;
        locale_collate: Collation = "", LocaleName;
        tracking_table_max_keys: usize = "1000000", LONG_COUNT;

        slowlog_log_slower_than: i64 = "10000", THRESHOLD, "commandlog-execution-slower-than";
        slowlog_max_len: usize = "128", LONG_COUNT, "commandlog-slow-execution-max-len";
        slowlog_entry_max_argc: usize = "32", Number(2..=INT);
        slowlog_entry_max_string_len: usize = "128", Number(1..=LONG);
        commandlog_request_larger_than: i64 = "1048576", THRESHOLD;
        commandlog_reply_larger_than: i64 = "1048576", THRESHOLD;
        commandlog_large_request_max_len: usize = "128", LONG_COUNT;
        commandlog_large_reply_max_len: usize = "128", LONG_COUNT;
        latency_monitor_threshold: usize = "0", LONG_COUNT;
        latency_tracking: bool = "yes", YesNo;
        latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Percentiles;

        maxmemory: usize = "0", Size(0..=u64::MAX as i128);
        maxmemory_clients: Allowance = "0", SizeOrPercent;
        maxmemory_policy: Policy = "noeviction", POLICIES;
        maxmemory_samples: usize = "5", Number(1..=64);
        maxmemory_eviction_tenacity: usize = "10", Number(0..=100);
        miss_ratio_curve: bool = "no", YesNo;
        lfu_decay_time: usize = "1", COUNT;
        lfu_log_factor: usize = "10", COUNT;
        activedefrag: bool = "no", YesNo;
        active_defrag_cycle_max: usize = "25", Number(1..=99);
        active_defrag_cycle_min: usize = "1", Number(1..=99);
        active_defrag_ignore_bytes: usize = "104857600", Size(1..=LONG);
        active_defrag_max_scan_fields: usize = "1000", Number(1..=LONG);
        active_defrag_threshold_lower: usize = "10", Number(0..=1000);
        active_defrag_threshold_upper: usize = "100", Number(0..=1000);
        lazyfree_lazy_eviction: bool = "yes", YesNo;
        lazyfree_lazy_expire: bool = "yes", YesNo;
        lazyfree_lazy_server_del: bool = "yes", YesNo;
        lazyfree_lazy_user_del: bool = "yes", YesNo;
        lazyfree_lazy_user_flush: bool = "yes", YesNo;

        save: Vec<SaveRule> = "3600 1 300 100 60 10000", SaveRules;
        dbfilename: String = "dump.rdb", Checked(file_name), Protected;
        key_load_delay: u64 = "0", COUNT;
        rdbchecksum: bool = "yes", YesNo, AtStart;
        rdbcompression: bool = "yes", YesNo;
        rdb_dialect: &'static str = "redis", OneOf("redis valkey");
        rdb_version_check: &'static str = "strict", OneOf("strict relaxed");
        rdb_save_incremental_fsync: bool = "yes", YesNo;
        stop_writes_on_bgsave_error: bool = "yes", YesNo;
        shutdown_on_sigint: Vec<&'static str> = "default", STOP_OPTIONS;
        shutdown_on_sigterm: Vec<&'static str> = "default", STOP_OPTIONS;
        appendonly: bool = "no", YesNo;
        appenddirname: String = "appendonlydir", Checked(file_name), AtStart;
        appendfilename: String = "appendonly.aof", Checked(file_name), AtStart;
        appendfsync: &'static str = "everysec", OneOf("everysec always no");
        aof_load_truncated: bool = "yes", YesNo;
        aof_rewrite_incremental_fsync: bool = "yes", YesNo;
        aof_timestamp_enabled: bool = "no", YesNo;
        aof_use_rdb_preamble: bool = "yes", YesNo;
        auto_aof_rewrite_min_size: usize = "67108864", SIZE;
        auto_aof_rewrite_percentage: usize = "100", COUNT;
        no_appendfsync_on_rewrite: bool = "no", YesNo;

        replicaof: Vec<String> = "", List(host_and_port), AtStart, "slaveof";
        bind_source_addr: String = "", Text;
        dual_channel_replication_enabled: bool = "no", YesNo;
        masterauth: Vec<u8> = "", Text, "primaryauth";
        masteruser: String = "", Text, "primaryuser";
        import_mode: bool = "no", YesNo;
        min_replicas_to_write: usize = "0", COUNT, "min-slaves-to-write";
        min_replicas_max_lag: usize = "10", COUNT, "min-slaves-max-lag";
        propagation_error_behavior: &'static str = "ignore", OneOf("ignore panic panic-on-replicas");
        repl_backlog_size: usize = "1048576", Size(1..=LONG);
        repl_backlog_ttl: usize = "3600", LONG_COUNT;
        repl_disable_tcp_nodelay: bool = "no", YesNo;
        repl_diskless_load: &'static str = "disabled",
            OneOf("disabled on-empty-db swapdb flushdb flush-before-load");
        repl_diskless_sync: bool = "yes", YesNo;
        repl_diskless_sync_delay: usize = "5", COUNT;
        repl_diskless_sync_max_replicas: usize = "0", COUNT;
        repl_ping_replica_period: usize = "10", Number(1..=INT), "repl-ping-slave-period";
        repl_rdb_channel: bool = "yes", YesNo;
        repl_timeout: usize = "60", Number(1..=INT);
        replica_announce_ip: String = "", Text, "slave-announce-ip";
        replica_announce_port: u16 = "0", PORT, "slave-announce-port";
        replica_announced: bool = "yes", YesNo;
        replica_full_sync_buffer_limit: usize = "0", SIZE;
        replica_ignore_disk_write_errors: bool = "no", YesNo;
        replica_ignore_maxmemory: bool = "yes", YesNo, "slave-ignore-maxmemory";
        replica_priority: usize = "100", COUNT, "slave-priority";
        replica_read_only: bool = "yes", YesNo, "slave-read-only";
        replica_serve_stale_data: bool = "yes", YesNo, "slave-serve-stale-data";
        rdb_del_sync_files: bool = "no", YesNo;
        shutdown_timeout: usize = "10", COUNT;

        cluster_enabled: bool = "no", YesNo, AtStart;
        availability_zone: String = "", Text;
        tls_cluster: bool = "no", YesNo;
        cluster_allow_pubsubshard_when_down: bool = "yes", YesNo;
        cluster_allow_reads_when_down: bool = "no", YesNo;
        cluster_allow_replica_migration: bool = "yes", YesNo;
        cluster_announce_bus_port: u16 = "0", PORT;
        cluster_announce_client_ipv4: String = "", Checked(ipv4);
        cluster_announce_client_ipv6: String = "", Checked(ipv6);
        cluster_announce_client_port: u16 = "0", PORT;
        cluster_announce_client_tls_port: u16 = "0", PORT;
        cluster_announce_hostname: String = "", Checked(host_name);
        cluster_announce_human_nodename: String = "", Checked(node_name);
        cluster_announce_ip: String = "", Checked(plain_name);
        cluster_announce_port: u16 = "0", PORT;
        cluster_announce_tls_port: u16 = "0", PORT;
        cluster_blacklist_ttl: usize = "60", LONG_COUNT;
        cluster_config_file: String = "nodes.conf", Text, AtStart;
        cluster_config_save_behavior: &'static str = "sync", OneOf("sync best-effort");
        cluster_databases: usize = "1", Number(1..=65536), AtStart;
        cluster_link_sendbuf_limit: usize = "0", SIZE;
        cluster_manual_failover_timeout: i64 = "5000", Number(1..=INT);
        cluster_migration_barrier: usize = "1", COUNT;
        cluster_node_timeout: usize = "15000", LONG_COUNT;
        cluster_ping_interval: usize = "0", LONG_COUNT;
        cluster_port: u16 = "0", PORT, AtStart;
        cluster_preferred_endpoint_type: &'static str = "ip", OneOf("ip hostname unknown-endpoint");
        cluster_replica_no_failover: bool = "no", YesNo, "cluster-slave-no-failover";
        cluster_replica_validity_factor: usize = "10", COUNT, "cluster-slave-validity-factor";
        cluster_require_full_coverage: bool = "yes", YesNo;
        cluster_slot_migration_handoff_max_lag_bytes: usize = "1048576", SIZE;
        cluster_slot_migration_log_max_len: usize = "1000", LONG_COUNT;
        cluster_slot_migration_write_pause_timeout: usize = "10000", LONG_COUNT;
        slot_migration_max_failover_repl_bytes: i64 = "0", SizeOrUnlimited;
        cluster_slot_stats_enabled: SlotMetrics = "no", MetricNames;

        hash_max_listpack_entries: usize = "512", LONG_COUNT, "hash-max-ziplist-entries";
        hash_max_listpack_value: usize = "64", SIZE, "hash-max-ziplist-value";
        list_max_listpack_size: i64 = "-2", Number(-INT - 1..=INT), "list-max-ziplist-size";
        list_compress_depth: usize = "0", COUNT;
        set_max_intset_entries: usize = "512", LONG_COUNT;
        set_max_listpack_entries: usize = "128", LONG_COUNT;
        set_max_listpack_value: usize = "64", LONG_COUNT;
        zset_max_listpack_entries: usize = "128", LONG_COUNT, "zset-max-ziplist-entries";
        zset_max_listpack_value: usize = "64", SIZE, "zset-max-ziplist-value";
        hll_sparse_max_bytes: usize = "3000", SIZE;
        stream_node_max_bytes: usize = "4096", SIZE;
        stream_node_max_entries: usize = "100", LONG_COUNT;
        stream_idmp_duration: u32 = "100", Number(1..=86_400);
        stream_idmp_maxsize: u32 = "100", Number(1..=10_000);
    }

    Refused {
        socket_mark_id: u32 = "0", Number(0..=u32::MAX as i128), AtStart;
        rdma_port: u16 = "0", PORT;
        lua_enable_deprecated_api: bool = "no", YesNo, "lua-enable-insecure-api";
        aof_load_corrupt_tail_max_size: usize = "0", SIZE;
    }

    Dormant {
        mptcp: bool = "no", YesNo, AtStart;
        repl_mptcp: bool = "no", YesNo, AtStart;
        rdma_bind: Vec<String> = "", List(addresses);
        rdma_completion_vector: i64 = "-1", Number(-1..=1024), AtStart;
        rdma_rx_size: usize = "1048576", SIZE, AtStart;
        watchdog_period: usize = "0", COUNT;
        hash_seed: String = "", Text, AtStart;
        key_memory_histograms: bool = "no", YesNo;
        cluster_compatibility_sample_ratio: usize = "0", Number(0..=100);
    }

    Meaningless {
        sanitize_dump_payload: &'static str = "no", OneOf("no yes clients");
        io_threads: usize = "1", Number(1..=256), AtStart;
        io_threads_do_reads: bool = "no", YesNo, AtStart;
        vset_force_single_threaded_execution: bool = "no", YesNo;
        server_cpulist: String = "", Text, AtStart, "server_cpulist";
        bio_cpulist: String = "", Text, AtStart, "bio_cpulist";
        bgsave_cpulist: String = "", Text, AtStart, "bgsave_cpulist";
        aof_rewrite_cpulist: String = "", Text, AtStart, "aof_rewrite_cpulist";
        io_threads_always_active: bool = "no", YesNo;
        min_io_threads_avoid_copy_reply: usize = "7", COUNT;
        min_string_size_avoid_copy_reply: usize = "16384", SIZE;
        min_string_size_avoid_copy_reply_threaded: usize = "65536", SIZE;
        loading_process_events_interval_bytes: usize = "524288", SIZE;
        use_exit_on_panic: bool = "no", YesNo;
        lookahead: usize = "16", Number(1..=INT);
        prefetch_batch_max_size: usize = "16", Number(0..=128);
        active_defrag_cycle_us: usize = "500", Number(0..=100_000);
        extended_redis_compatibility: bool = "no", YesNo;
        array_slice_size: usize = "4096", Number(256..=65_536);
        array_sparse_kmax: usize = "10", Number(0..=256);
        array_sparse_kmin: usize = "5", Number(0..=256);
        hz: usize = "10", COUNT;
        dynamic_hz: bool = "yes", YesNo;
        activerehashing: bool = "yes", YesNo;
        active_expire_effort: usize = "1", Number(1..=10);
        max_new_connections_per_cycle: usize = "10", Number(1..=1000);
        max_new_tls_connections_per_cycle: usize = "1", Number(1..=1000);
        replica_lazy_flush: bool = "no", YesNo, "slave-lazy-flush";
        jemalloc_bg_thread: bool = "yes", YesNo;
        disable_thp: bool = "yes", YesNo, AtStart;
        supervised: &'static str = "no", OneOf("upstart systemd auto no"), AtStart;
        always_show_logo: bool = "no", YesNo, AtStart;
        ignore_warnings: String = "", Text;
        enable_debug_assert: bool = "no", YesNo;
        crash_log_enabled: bool = "yes", YesNo;
        crash_memcheck_enabled: bool = "yes", YesNo;
        tls_dh_params_file: String = "", Text;
    }
}
