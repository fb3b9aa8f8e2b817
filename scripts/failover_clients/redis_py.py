"""A writer for measure_failover.py. It takes a set's name, a pause in ms, and sentinels' ports."""

import importlib
import itertools
import sys
import time

# By name, so that checking the scripts' types does not need it installed.
redis = importlib.import_module("redis")


def main() -> None:
    key, pause, *ports = sys.argv[1:]
    # The library's own retries wait longer each time, which would hide when writes are first taken.
    addresses = [("127.0.0.1", int(port)) for port in ports]
    primary = redis.Sentinel(addresses, socket_timeout=2, retry=None).master_for("main")
    for number in itertools.count():
        try:
            primary.sadd(key, number)
            print(number, flush=True)
        except redis.RedisError:
            pass
        time.sleep(int(pause) / 1000)


if __name__ == "__main__":
    main()
