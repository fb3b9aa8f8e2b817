//! The limit on what scripts hold, how that goes back, and strings that Lua must tell apart.

use crate::support::{Client, Server, Value, eventually};

fn eval(client: &mut Client, script: &str) -> Value {
    client.call_args(&["EVAL", script, "0"])
}

fn heap_bytes(client: &mut Client) -> usize {
    client.info("used_memory_vm_total").parse().unwrap()
}

#[track_caller]
fn assert_lacks_memory(reply: Value, script: &str) {
    assert!(reply.is_error() && reply.text().contains("not enough memory"), "{script}: {reply:?}");
}

const HOARDER: &str = "#!lua name=hoarder
    local kept = {}
    redis.register_function('keep', function(_, sizes)
        for _ = 1, sizes[1] do kept[#kept + 1] = ('x'):rep(1e6) .. #kept end
    end)
    redis.register_function('drop', function() kept = {} end)";

/// The library holds most of the limit, which shows that it is shared, and spares each script the
/// time to reach it.
#[test]
fn whatever_a_script_hoards_it_fails_at_the_limit_and_the_memory_goes_back() {
    let server = Server::with_flags(4, &["--maxmemory", "100mb", "--busy-reply-threshold", "0"]);
    let mut client = server.connect();
    client.call("SETRANGE kept 999999 v");
    client.call_args(&["FUNCTION", "LOAD", HOARDER]);
    assert_eq!(client.call("FCALL keep 0 910"), eval(&mut client, "return nil"));
    let held = heap_bytes(&mut client);
    assert!((910_000_000..940_000_000).contains(&held), "{held}");
    let prelude = "local s, t, many = ('x'):rep(1e6), {}, {} for i = 1, 2000 do many[i] = s end ";
    for script in [
        "for i = 1, 1e9 do t[i] = s .. i end",
        "for i = 1, 1e9 do t[i] = i end",
        "while true do t = {t} end",
        "while true do s = s .. s end",
        "for i = 1, 1e9 do t[i] = tostring(i):rep(100) end",
        "for i = 1, 1e9 do t[i] = coroutine.wrap(function() coroutine.yield() end) t[i]() end",
        "coroutine.wrap(function() while true do t = {t} end end)()",
        "error(select(2, xpcall(function() while true do t = {t} end end, tostring)), 0)",
        "for i = 1, 1e9 do t[i] = redis.pcall('GETRANGE', 'kept', 0, -i) end",
        "s:rep(500)",
        "table.concat(many)",
        "('%s'):rep(2000):format(unpack(many))",
        "s:gsub('x', s)",
        "s:gsub('x', function() return s end)",
        "load(function() return s end)",
        "cjson.encode(many)",
        "cjson.decode('[' .. ('[],'):rep(2e6) .. '1]')",
        "cjson.decode('[' .. ('1,'):rep(3e6) .. '1]')",
        "cmsgpack.pack(many)",
        "cmsgpack.unpack('\\221\\0\\50\\0\\0' .. ('\\1'):rep(50 * 65536))",
        "struct.pack(('s'):rep(2000), unpack(many))",
        "redis.log(redis.LOG_DEBUG, unpack(many))",
        "return many",
    ] {
        assert_lacks_memory(eval(&mut client, &format!("{prelude}; {script}")), script);
        assert_eq!(eval(&mut client, "return #('x'):rep(1e5)").integer(), 100_000);
    }
    let loading = "#!lua name=greedy\nlocal s = 'x' while true do s = s .. s end";
    assert_lacks_memory(client.call_args(&["FUNCTION", "LOAD", loading]), loading);

    // Garbage is collected before anything is refused, and the error can be caught.
    let wasteful = "local s = ('x'):rep(2e6) for i = 1, 100 do local _ = s .. i end return 1";
    assert_eq!(eval(&mut client, wasteful).integer(), 1);
    let careful = "pcall(function() local t while true do t = {t} end end)
        local t = {} for i = 1, 1e5 do t[i] = {} end return #t";
    assert_eq!(eval(&mut client, careful).integer(), 100_000);

    assert_lacks_memory(client.call("FCALL keep 0 100"), "keep");
    client.check("CONFIG SET maxmemory 2gb", "+OK\r\n");
    assert!(!client.call("FCALL keep 0 100").is_error());
    assert_eq!(client.call("STRLEN kept").integer(), 1_000_000);
    client.call("FCALL drop 0");
    eventually("the heaps shrink", || heap_bytes(&mut client) < 5 << 20);
}

#[test]
fn heaps_shrink_after_a_burst_with_no_further_script() {
    for shards in [1, 4] {
        let server = Server::with_shards(shards);
        let mut client = server.connect();
        let burst = "local t = {} for i = 1, 1e5 do t[i] = 'item ' .. i end return #t";
        let library = format!("#!lua name=l\nredis.register_function('f', function() {burst} end)");
        client.call_args(&["FUNCTION", "LOAD", &library]);
        assert_eq!(client.call("FCALL f 0").integer(), 100_000);
        for _ in 0..shards {
            assert_eq!(eval(&mut server.connect(), burst).integer(), 100_000);
        }
        client.call_args(&["EVAL", "return 1", "0", &"v".repeat(30 << 20)]);
        eventually("the heaps shrink", || heap_bytes(&mut client) < 3 << 19);
        assert_eq!(eval(&mut client, burst).integer(), 100_000);
    }
}

/// Keys with one hash are chained in the order of their arrival, so `pairs` gives it away.
#[test]
fn long_strings_are_hashed_by_every_byte() {
    let server = Server::with_shards(1);
    let script = "for _, len in ipairs({65, 100, 405, 5000}) do
            for at = 0, len - 1, len > 1000 and 37 or 1 do
                local keys, steps, last = {}, 0, 0
                for byte = 1, 64 do
                    keys[('x'):rep(at) .. string.char(byte) .. ('x'):rep(len - at - 1)] = byte
                end
                for _, byte in pairs(keys) do
                    if math.abs(byte - last) == 1 then steps = steps + 1 end
                    last = byte
                end
                if steps > 20 then return {len, at} end
            end
        end
        return 'spread'";
    assert_eq!(eval(&mut server.connect(), script), Value::bulk("spread"));
}
