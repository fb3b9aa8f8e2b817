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
      WORKLOAD: --mix get=9,set=1 -r 100k -d 32 --prefill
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

      - name: Start the servers
        run: |
          for n in 1 2 3 4; do
            taskset -c 0 base/target/release/minium --port "700$n" --shards 1 --save '' &
            taskset -c 0 target/release/minium --port "710$n" --shards 1 --save '' &
          done
          for port in 700{1..4} 710{1..4}; do
            timeout 30 sh -c "until target/release/minium-loadgen -p $port -n 1 -q PING; do sleep 1; done"
          done

      - name: Check against the base commit, and against a limit
        run: |
          read -ra workload <<< "$WORKLOAD"
          loadgen() { taskset -c 1 target/release/minium-loadgen "$@" "${workload[@]}"; }
          # Status 3 is "too noisy to say", which is no pass.
          loadgen check --server base=7001,7002,7003,7004 --server new=7101,7102,7103,7104 -P 16 \
            --markdown "$GITHUB_STEP_SUMMARY" --junit junit.xml --html report.html
          loadgen check -p 7101 --rate 20k --duration 2s --rounds 8 --limit 'p99<1ms' --plot latency.svg

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: performance
          path: |
            junit.xml
            report.html
            latency.svg
