// A writer for measure_failover.py. It takes a set's name, a pause in ms, and sentinels' ports.

const Redis = require("ioredis");
const { setTimeout: sleep } = require("node:timers/promises");

async function main(key, pause, ...ports) {
  const primary = new Redis({
    name: "main",
    sentinels: ports.map((port) => ({ host: "127.0.0.1", port: Number(port) })),
    // By default each retry waits longer, which would hide when writes are first taken.
    retryStrategy: () => Number(pause),
  });
  primary.on("error", () => {});
  for (let number = 0; ; number++) {
    await primary.sadd(key, number).then(
      () => console.log(String(number)),
      () => {},
    );
    await sleep(Number(pause));
  }
}

main(...process.argv.slice(2));
