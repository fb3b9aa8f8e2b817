# Alert rules for Prometheus. List this file under rule_files. MiniumDown expects the scrape job to be
# called minium.
groups:
  - name: minium
    rules:
      - alert: MiniumDown
        expr: up{job="minium"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or its shards are held"
      - alert: MiniumOutOfMemory
        expr: increase(redis_errors_total{err="OOM"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes, as it is full and can evict nothing"
      - alert: MiniumNearlyFull
        expr: |
          redis_memory_used_bytes / (redis_memory_max_bytes > 0) > 0.9
          and on (job, instance) redis_instance_info{maxmemory_policy="noeviction"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over 90% of maxmemory, and does not evict"
      - alert: MiniumNeedsMemory
        expr: |
          minium_expected_hit_ratio{maxmemory_percent="200"}
          - ignoring (maxmemory_percent) minium_expected_hit_ratio{maxmemory_percent="100"} > 0.1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} would gain over 10 points of hit ratio from twice the memory"
      - alert: MiniumCoreSaturated
        expr: max by (job, instance) (rate(minium_shard_cpu_seconds_total[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a saturated core; HOTKEYS shows whether one key is the cause"
      - alert: MiniumSlowCommands
        expr: |
          histogram_quantile(0.99,
          sum by (job, instance, le) (rate(minium_command_duration_seconds_bucket[5m]))) > 0.004
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 4 ms for one command in a hundred; see SLOWLOG GET"
      - alert: MiniumManyClients
        expr: redis_connected_clients / redis_config_maxclients > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over 90% of maxclients"
      - alert: MiniumRejectsClients
        expr: increase(redis_rejected_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is turning connections away"
      - alert: MiniumSnapshotFailed
        expr: redis_rdb_last_bgsave_status == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not write its last snapshot"
      - alert: MiniumLogFailed
        expr: redis_aof_last_write_status == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its append-only file, and refuses writes"
      - alert: MiniumRewriteFailed
        expr: redis_aof_last_bgrewrite_status == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot rewrite its append-only file"
      - alert: MiniumLinkDown
        expr: redis_master_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its primary"
      - alert: MiniumReplicaSilent
        expr: redis_connected_slave_lag_seconds{slave_state="online"} > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a replica that has stopped answering"
      - alert: MiniumFullSyncs
        expr: increase(redis_replica_resyncs_full[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps giving full syncs; repl-backlog-size may be too small"
      - alert: MiniumClusterDown
        expr: redis_cluster_state == 0 or redis_cluster_slots_fail > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees slots that no node serves"
