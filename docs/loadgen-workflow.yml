# Fails a pull request that makes a RESP server slower. Copy it to .github/workflows/load.yml,
# and change the three values under `env`.
name: Load

on: pull_request

permissions:
  contents: read

env:
  # The git URL to install the load generator from.
  MINIUM_GIT: ${{ vars.MINIUM_GIT }}
  # Both run in each checkout. START is given the port as its last argument.
  BUILD: make
  START: src/my-server --port

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - run: rustup update stable && cargo install --locked --git "$MINIUM_GIT" minium-loadgen

      # Four of each, since no two processes of a program are quite as fast as each other.
      - name: Build and start both servers, on one core
        run: |
          (cd base && bash -c "$BUILD")
          (cd new && bash -c "$BUILD")
          for n in 1 2 3 4; do
            (cd base && exec taskset -c 0 bash -c "$START 700$n") &
            (cd new && exec taskset -c 0 bash -c "$START 710$n") &
          done
          for port in 700{1..4} 710{1..4}; do
            timeout 30 sh -c "until minium-loadgen -p $port -n 1 -q PING; do sleep 1; done"
          done

      # Status 1 is a slowdown. Status 3 is "too noisy to say", which is no pass either.
      - name: Hold the new server to the base, in interleaved rounds
        run: >
          taskset -c 1 minium-loadgen check
          --server base=7001,7002,7003,7004 --server new=7101,7102,7103,7104
          --mix get=9,set=1 -r 100k -d 32 --prefill -P 16
          --markdown "$GITHUB_STEP_SUMMARY" --junit junit.xml --html report.html --json results.json

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: load
          path: |
            junit.xml
            report.html
            results.json
