use super::{Word, analyse};

/// The calls, with `K` for a key, `?` for an unknown word and `...` after what may be several.
fn summary(code: &str) -> Option<String> {
    let spell = |word: &Word<'_>| match word {
        Word::Literal(text) => String::from_utf8_lossy(text).into_owned(),
        Word::Key => "K".into(),
        Word::Unknown => "?".into(),
    };
    let lines = analyse(code.as_bytes())?.calls.into_iter().map(|call| {
        let rest = call.rest.iter().map(|word| spell(word) + "...");
        call.words.iter().map(spell).chain(rest).collect::<Vec<_>>().join(" ")
    });
    Some(lines.collect::<Vec<_>>().join("; "))
}

#[test]
fn keys_are_followed_through_locals_and_loops() {
    for (code, expected) in [
        ("return 1", ""),
        ("return redis.call('get', KEYS[1])", "get K"),
        ("return server.call('get', KEYS[1], server.pcall('ping'))", "ping; get K ?..."),
        ("local k, r = KEYS[#KEYS], redis.pcall return r('set', k, ARGV[1])", "set K ?"),
        ("for i, k in ipairs(KEYS) do redis.call('set', k, i) end", "set K ?"),
        ("local a, b = unpack(KEYS) redis['call']('copy', a, b)", "copy K K"),
        ("redis.call('del', unpack(KEYS)) redis.call('del', unpack(ARGV))", "del K...; del ?..."),
        ("redis.call('del', (unpack(KEYS)), f(), 2)", "del K ? 2"),
        ("local k = KEYS[1] local function f() return redis.call('get', k) end", "get K"),
        ("-- redis.call('a')\n--[=[ ]] redis.call('b') ]=] x = [[redis.call('c')]]", ""),
        ("local s = 'it\\'s' .. 1e+3 .. 0x1F redis.call(\"get\", KEYS[.1e1])", "get K"),
        ("local t = {KEYS = 1, [KEYS[1]] = 2; t.redis} return cjson.encode(t)", ""),
        ("if a then elseif b then redis.call'ping' else redis.call('time') end", "ping; time"),
    ] {
        assert_eq!(summary(code).as_deref(), Some(expected), "{code}");
    }
}

#[test]
fn what_may_not_be_a_declared_key_is_unknown() {
    for code in [
        "redis.call('get', KEYS[1] .. 'x')",
        "redis.call('get', KEYS[1] or 'x')",
        "redis.call('get', KEYS[1].len)",
        "local k = KEYS[1] while true do redis.call('get', k) k = 'x' end",
        "local k = KEYS[1] local function f() a, k = 1, 'x' end f() redis.call('get', k)",
        "local k = KEYS[1] local j = k k = 'x' redis.call('get', k)",
        "local k = KEYS[1] function k() end redis.call('get', k)",
        "local k = KEYS[1] local function f(k) redis.call('get', k) end",
        "local k = KEYS[1] for k in f do redis.call('get', k) end",
        "local k = KEYS[1] repeat local k = f() until redis.call('get', k)",
        "local k = 'x' .. 1 do local k = KEYS[1] end redis.call('get', k)",
        "local self = KEYS[1] function t:f() redis.call('get', self) end",
        "local arg = KEYS[1] local function f(...) redis.call('get', arg) end",
        "local KEYS = ARGV redis.call('get', KEYS[1])",
        "local k, j = KEYS[1] redis.call('get', j)",
        "for i in ipairs(KEYS) do redis.call('get', i) end",
        "for _, k in ipairs(KEYS) do k = k .. 'x' redis.call('get', k) end",
    ] {
        assert_eq!(summary(code).as_deref(), Some("get ?"), "{code}");
    }
}

#[test]
fn it_gives_up_when_it_loses_sight_of_keys_or_of_the_dispatcher() {
    for code in [
        "KEYS[1] = 'x'",
        "local k = KEYS k[1] = 'x'",
        "table.insert(KEYS, 1, 'x')",
        "local t = {KEYS}",
        "local _, k = ipairs(KEYS)",
        "f(pairs(KEYS))",
        "local unpack = f unpack(KEYS)",
        "local ipairs = ipairs ipairs = f for _ in ipairs(KEYS) do end",
        "return #KEYS ^ t",
        "return KEYS + t",
        "KEYS:f()",
        "function KEYS.f() end",
        "pcall(redis.call, 'get', 'x')",
        "local r = redis.call r = f",
        "local r r = redis.call",
        "redis[ARGV[1]]('get', 'x')",
        "redis['c\\97ll']('get', 'x')",
        "redis:call('x')",
        "(f or redis.call)('get', 'x')",
        "_G.redis.call('get', 'x')",
        "loadstring(ARGV[1])()",
        "cjson.encode_max_depth(1)",
    ] {
        assert_eq!(summary(code), None, "{code}");
    }
}

#[test]
fn the_first_parameter_is_keys_in_a_function_that_only_the_server_calls() {
    let body = "(keys, args) return redis.call('get', keys[1], args[1]) end";
    for (code, key) in [
        ("redis.register_function('f', function@)", "K"),
        ("local function f@ redis.register_function('f', f) redis.register_function('g', f)", "K"),
        ("local f = function@ local g = f redis.register_function{callback = g}", "K"),
        ("local function f@ redis.register_function('f', f) f({'x'})", "?"),
        ("local function f@ redis.register_function('f', function() return f({'x'}) end)", "?"),
        ("local function f@ local t = {f} redis.register_function('f', f)", "?"),
        ("local function f@ local g g = f redis.register_function('f', f)", "?"),
        ("local function f@ local g = f g = nil redis.register_function('f', f)", "?"),
        ("local function f@ redis.register_function('f', f or f)", "?"),
        ("local function f@ redis.register_function('f', wrap{f})", "?"),
        ("local function f@", "?"),
    ] {
        assert_eq!(summary(&code.replace('@', body)), Some(format!("get {key} ?")), "{code}");
    }
    assert_eq!(summary("redis.register_function('f', function(keys) keys[1] = 'x' end)"), None);
}

#[test]
fn a_library_keeps_no_state_if_loading_it_only_defines_constants_and_functions() {
    let keeps_state = |code: &str| analyse(code.as_bytes()).unwrap().keeps_state;
    assert!(!keeps_state(
        "local limit = 5 * 60 local function f(keys) local t, n = {}, 0 n = g(t) return limit end
         redis.register_function{function_name = 'f', callback = f, flags = {'no-writes'}}"
    ));
    for code in [
        "local n = 0 redis.register_function('f', function() n = n + 1 end)",
        "local t = {} redis.register_function('f', function() t[1] = 1 end)",
        "local t = nil or {}",
        "local f = (function() local n return function() n = 1 end end)()",
        "redis.register_function('f', (function() end)())",
        "redis.log(redis.LOG_NOTICE, 'loaded')",
        "for f in function() end do end",
    ] {
        assert!(keeps_state(code), "{code}");
    }
}

#[test]
fn only_loops_over_data_are_known_to_end() {
    let may_loop = |code: &str| analyse(code.as_bytes()).unwrap().may_loop;
    assert!(!may_loop(
        "for i = 1, #ARGV, 2 do for _ in pairs(t) do end end for i = 1, #KEYS do end"
    ));
    assert!(!may_loop("redis.register_function('f', function(k) for _ in ipairs(k) do end end)"));
    for code in [
        "while true do end",
        "repeat until false",
        "for i = 1, ARGV[1] do end",
        "for i = 1, #KEYS, 0 do end",
        "for i in f do end",
        "local function f() return f() end",
        "return ARGV[1]:match(ARGV[2])",
    ] {
        assert!(may_loop(code), "{code}");
    }
}
