# Stops performance regressions in pull requests. Copy it to .github/workflows/performance.yml.
name: Performance

on: pull_request

permissions:
  contents: read

jobs:
  # Instructions per command under callgrind, against the committed baseline. Noise cannot move them.
  instructions:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: sudo apt-get update && sudo apt-get install -y valgrind
      - run: cargo test --bench instructions

  # Throughput and latency. Runners differ, so the baseline is measured here, from the base commit.
  load:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      WORKLOAD: --mix get=9,set=1 -r 100k -d 32 --prefill --warmup 500ms --duration 2s --rounds 8
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - run: rustup update stable
      - run: cargo build --locked --release --workspace
      - run: cargo build --locked --release
        working-directory: base

      # Any RESP servers will do: start yours here.
      - name: Start the servers
        run: |
          taskset -c 0 base/target/release/minium --port 7001 --shards 1 &
          taskset -c 0 target/release/minium --port 7002 --shards 1 &
          for port in 7001 7002; do
            timeout 30 sh -c "until target/release/minium-loadgen -p $port -n 1 -q PING; do sleep 1; done"
          done

      - name: Check against the base commit, and against a limit
        run: |
          read -ra workload <<< "$WORKLOAD"
          loadgen() { taskset -c 1 target/release/minium-loadgen "$@" "${workload[@]}"; }
          against_base() {
            loadgen -p 7001 -P 16 --json baseline.json &&
              loadgen check -p 7002 -P 16 --baseline baseline.json --tolerance 10 --json results.json
          }
          # Status 3 is "too noisy to say", which is no pass: it is measured again, and then fails.
          until_clear() {
            for _ in 1 2 3; do
              local status=0
              "$@" || status=$?
              if [ "$status" -ne 3 ]; then return "$status"; fi
            done
            echo "::error::The runner was too noisy to say, three times."
            return 3
          }
          until_clear against_base
          until_clear loadgen check -p 7002 --rate 20k --limit 'p99<1ms' --plot latency.svg

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: performance
          path: |
            baseline.json
            results.json
            latency.svg
