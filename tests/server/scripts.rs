//! EVAL, SCRIPT, FCALL and FUNCTION. `tests/interop` compares their replies with Redis's.

use crate::support::{Client, Launch, Server, Value, at_1_and_4_shards, encode, eventually};

fn eval(client: &mut Client, script: &str, rest: &str) -> Value {
    client.call_args(&["EVAL", script].into_iter().chain(rest.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn assert_fails(reply: Value, cause: &str) {
    assert!(reply.is_error() && reply.text().contains(cause), "{reply:?} should say {cause:?}");
}

fn impatient(shards: usize) -> Server {
    Launch::minium(shards).flags(&["--busy-reply-threshold", "5"]).start()
}

fn wait_until_busy(client: &mut Client) {
    eventually("the server is busy", || client.call("PING").text().starts_with("BUSY"));
}

#[test]
fn a_script_may_use_any_key_and_database_and_leaves_the_connection_as_it_was() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let script = "for i = 1, 20 do redis.call('INCR', 'key:' .. i) end
            local keys = #redis.call('KEYS', '*')
            redis.call('SELECT', 5)
            redis.setresp(3)
            return {keys, redis.call('DBSIZE')}";
        for count in ["1", "2"] {
            assert_eq!(eval(&mut client, script, "0").items(), [20, 0].map(Value::Integer));
            assert_eq!(client.call("GET key:17"), Value::bulk(count));
        }
        assert_eq!(eval(&mut client, "return redis.call('GET', 'no') == false", "0").integer(), 1);
    });
}

#[test]
fn concurrent_scripts_are_atomic_whether_or_not_they_declare_their_keys() {
    let server = Server::with_shards(4);
    let declared = "redis.call('DECR', KEYS[1]) redis.call('INCR', KEYS[2])";
    let undeclared = "redis.call('DECR', ARGV[1]) redis.call('INCR', ARGV[2])";
    let sum = "local sum = 0
        for _, key in ipairs(KEYS) do sum = sum + (redis.call('GET', key) or 0) end return sum";
    std::thread::scope(|scope| {
        for (script, keys, seed) in [(declared, 2, 1), (declared, 2, 2), (undeclared, 0, 3)] {
            let (mut client, mut random) = (server.connect(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for n in 0..300 {
                    let rest = format!("{keys} k{} k{}", n % 6, random.u8(..6));
                    assert!(eval(&mut client, script, &rest).is_null());
                    assert_eq!(eval(&mut client, sum, "6 k0 k1 k2 k3 k4 k5").integer(), 0);
                }
            });
        }
    });
}

#[test]
fn every_core_shares_the_cache_and_sees_it_flushed() {
    let server = Server::with_shards(4);
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    for round in 0..3 {
        let script = format!("return {round}");
        let digest = clients[round].call_args(&["SCRIPT", "LOAD", &script]).text().to_uppercase();
        let calls = [digest.to_lowercase(), digest].map(|digest| format!("EVALSHA {digest} 0"));
        for client in &mut clients {
            calls.iter().for_each(|call| assert_eq!(client.call(call).integer(), round as i64));
        }
        clients[7].check("SCRIPT FLUSH", "+OK\r\n");
        clients.iter_mut().for_each(|client| assert_fails(client.call(&calls[0]), "NOSCRIPT"));
    }
}

#[test]
fn a_pipeline_may_name_a_script_that_it_has_just_sent() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let digest = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
        let by_digest = encode(&["EVALSHA", digest, "1", "b"]);
        let (by_source, flush) =
            (encode(&["EVAL", "return 1", "1", "a"]), encode(&["SCRIPT", "FLUSH"]));
        client.send_raw([&by_source[..], &by_digest, &flush, &by_digest].concat());
        client.expect(":1\r\n:1\r\n+OK\r\n-NOSCRIPT No matching script. Please use EVAL.\r\n");
    });
}

#[test]
fn only_the_least_used_scripts_of_eval_are_evicted() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    let pinned = client.call_args(&["SCRIPT", "LOAD", "return 'pinned'"]);
    for number in 1..=600 {
        assert_eq!(eval(&mut client, &format!("return {number}"), "1 key").integer(), number);
        client.check("EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0", ":1\r\n");
    }
    assert_eq!(client.call(&format!("EVALSHA {} 0", pinned.text())), Value::bulk("pinned"));
    client.check("SCRIPT EXISTS 7f923f79fe76194c868d7e1d0820de36700eb649", "*1\r\n:0\r\n");
    assert_eq!(client.info("number_of_cached_scripts"), "501");
    assert_eq!(client.info("evicted_scripts"), "100");
}

#[test]
fn state_that_outlasts_a_call_is_the_same_on_every_core() {
    let server = Server::with_shards(4);
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    let library = "#!lua name=counter\nlocal n = 0
        redis.register_function('next', function() n = n + 1 return n end)";
    assert_eq!(clients[0].call_args(&["FUNCTION", "LOAD", library]), Value::bulk("counter"));
    eval(&mut clients[0], "cjson.encode_number_precision(3)", "0");
    for (count, client) in (1..).zip(&mut clients) {
        assert_eq!(client.call(&format!("FCALL next 1 key:{count}")).integer(), count);
        assert_eq!(eval(client, "return cjson.encode(1 / 3)", "0"), Value::bulk("0.333"));
    }
}

#[test]
fn a_library_that_fails_to_load_changes_nothing() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    let mut load = |name: &str, code: &str| {
        let first = "redis.register_function('f', function() return 'version' .. ' 1' end)";
        let source = format!("#!lua name={name}\n{first} {code}");
        client.call_args(&["FUNCTION", "LOAD", "REPLACE", &source])
    };
    assert_eq!(load("a", ""), Value::bulk("a"));
    assert_fails(load("b", ""), "Function f already exists");
    assert_fails(load("a", "redis.call('PING')"), "nonexistent global variable 'call'");
    assert_fails(load("a", "while true do end"), "FUNCTION LOAD timeout");
    assert_eq!(client.call("FCALL f 0"), Value::bulk("version 1"));
    assert_eq!(client.info("number_of_libraries"), "1");
}

#[test]
fn no_script_escapes_a_kill() {
    let endless = [
        "while true do end",
        "while true do pcall(function() while true do redis.pcall('GET', KEYS[1]) end end) end",
        "local function spin() while true do end end while true do xpcall(spin, spin) end",
        "local function spin() while true do pcall(coroutine.wrap(spin)) end end spin()",
        "local function fork(n) for _ = 1, n do coroutine.wrap(fork)(n - 1) end end fork(40)",
        "return coroutine.resume(coroutine.create(function() while true do end end))",
        "load(function() while true do end end) redis.call('SET', KEYS[1], 1)",
        "return string.find(string.rep('a', 300), string.rep('.-', 30) .. 'b')",
        "local t = {} for i = 1, 60 do t = {t, t} end return cjson.encode(t)",
        "local t = {} for i = 1, 60 do t = {t, t} end return t",
    ];
    for server in [1, 4].map(impatient) {
        let (mut runner, mut other) = (server.connect(), server.connect());
        for script in endless {
            runner.send_raw(encode(&["EVAL", script, "1", "key"]));
            wait_until_busy(&mut other);
            assert_fails(other.call("FUNCTION KILL"), "only call SCRIPT KILL");
            other.check("SCRIPT KILL", "+OK\r\n");
            assert_fails(runner.read(), "killed by user");
            assert_eq!(eval(&mut runner, "return redis.call('EXISTS', 'key')", "0").integer(), 0);
        }
        assert_fails(other.call("SCRIPT KILL"), "NOTBUSY");
    }
}

#[test]
fn a_slow_function_is_reported_and_is_killed_only_if_it_has_not_written() {
    for server in [1, 4].map(impatient) {
        let (mut runner, mut other) = (server.connect(), server.connect());
        let library = "#!lua name=slow\nredis.register_function('spin', function(keys)
            if keys[1] then redis.call('SET', keys[1], 1) end while true do end end)";
        runner.call_args(&["FUNCTION", "LOAD", library]);
        runner.send(&["FCALL spin 0 extra"]);
        wait_until_busy(&mut other);
        let stats = other.call("FUNCTION STATS");
        let command = stats.field("running_script").field("command").texts();
        assert_eq!(command, ["FCALL", "spin", "0", "extra"]);
        other.check("FUNCTION KILL", "+OK\r\n");
        assert_fails(runner.read(), "killed by user");

        runner.send(&["FCALL spin 1 key"]);
        wait_until_busy(&mut other);
        assert_fails(other.call("FUNCTION KILL"), "UNKILLABLE");
        other.send(&["SHUTDOWN NOSAVE"]);
        other.expect_closed();
    }
}

#[test]
fn depth_and_size_past_the_limits_are_errors() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    let nested = "local t = {} for i = 1, 20000 do t = {t} end local json = cjson.new() ";
    for (script, cause) in [
        ("local function f() ('a'):gsub('.', f) end f()", "stack overflow"),
        ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
        ("local function f() error(select(2, load(f)), 0) end f()", "stack overflow"),
        ("string.find(('a'):rep(3e5), ('a?'):rep(3e5))", "pattern too complex"),
        ("string.rep('abc', 2^30)", "memory"),
        ("table.insert({}, -2^31, 1)", "out of bounds"),
        ("cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow"),
        ("cmsgpack.unpack('\\221\\255\\255\\255\\255')", "Missing bytes"),
        ("struct.unpack(('b'):rep(1e5), ('b'):rep(1e5))", "too many results"),
        ("json.encode_max_depth(1e9) json.encode(t)", "excessive nesting"),
        ("json.decode_max_depth(1e9) json.decode(('['):rep(1e6))", "too many nested"),
        ("t = {} t[1], t[2] = t, t return t", "too large"),
    ] {
        assert_fails(eval(&mut client, &format!("{nested}{script}"), "0"), cause);
    }
    assert_eq!(eval(&mut client, "return #string.rep('', 2^31 - 1)", "0").integer(), 0);
}

#[test]
fn a_reply_cut_short_at_the_output_limit_is_an_error_in_a_script() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    client.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "normal 100kb 0 0"]);
    client.check("SADD set member", ":1\r\n");
    for count in ["20000", "4000000000"] {
        let script = "return #redis.call('SRANDMEMBER', KEYS[1], -ARGV[1])";
        assert_fails(eval(&mut client, script, &format!("1 set {count}")), "too large");
    }
}

#[test]
fn a_full_server_refuses_a_script_only_before_its_first_write() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("CONFIG SET maxmemory 1", "+OK\r\n");
        let set = "return redis.call('SET', KEYS[1], 1)";
        assert_fails(eval(&mut client, set, "1 key"), "OOM");
        assert_fails(eval(&mut client, "#!lua\nreturn 1", "0"), "OOM");
        assert_eq!(eval(&mut client, "#!lua flags=no-writes\nreturn 1", "0").integer(), 1);
        for opening in ["#!lua flags=allow-oom\n", "redis.call('DEL', KEYS[1]) "] {
            assert_eq!(eval(&mut client, &format!("{opening}{set}"), "1 key"), Value::ok());
        }
    });
}

#[test]
fn garbage_is_collected_even_after_a_script_has_stopped_the_collector() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    eval(&mut client, "collectgarbage('stop')", "0");
    eval(&mut client, "for i = 1, 300 do local _ = ('x'):rep(1e5) .. i end", "0");
    let bytes: usize = client.info("used_memory_lua").parse().unwrap();
    assert!((10_000..5_000_000).contains(&bytes), "{bytes}");
}

#[test]
fn numbers_become_strings_with_fourteen_digits() {
    let server = Server::with_shards(1);
    let source = "return table.concat({0, 7, -7, 10, 1.5, 1e14 - 1, 1e14, 2^63, 1/0}, ' ')";
    assert_eq!(
        eval(&mut server.connect(), source, "0").text(),
        "0 7 -7 10 1.5 99999999999999 1e+14 9.2233720368548e+18 inf"
    );
}
