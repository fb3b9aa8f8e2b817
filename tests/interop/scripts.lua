-- Each line is a script of its own, whose reply must be that of Redis in both protocols.

-- Results
return {1, 2.9, -2.9, 'a', true, false, {}, {{'deep'}}, nil, 'unseen'}
return {2^53, 2^63, -2^63, 1e300, 0/0, 1/0, -0.0}
return {type(print == nil)}
return {function() end, coroutine.create(function() end), cjson.null}
return nil, 2
return {ok = 'two\r\nlines'}
return {ok = 'cut\0off'}
return {ok = 1, 'array'}
return {err = 'two\r\nlines\r\n'}
return {err = ''}
return {err = '-DASH x'}
return {{err = 'INNER one'}, {ok = 'inner'}}
return {{double = 1.5}, {double = 1/0}, {double = -0.0}, {double = 1e100}, {double = '1'}}
return {big_number = '12\r\n3'}
return {verbatim_string = {format = 'md', string = 'a\r\nb'}}
return {verbatim_string = {format = 'long', string = ''}}
return {verbatim_string = {format = 'txt'}, 1}
return {map = {a = {1, {map = {}}}}}
return {set = {[7] = false}}
return setmetatable({}, {__index = function() return 1 end})
redis.setresp(3) return {true, false, redis.call('get', 'none') == nil}
return {_G, redis, string}

-- Commands
return {redis.call('set', 'k', 1), redis.call('get', 'k'), redis.call('get', 'none'), redis.call('incr', 'k')}
return redis.call('mget', 'k', 'none', 'k')
redis.setresp(3) return #redis.call('mget', 'k', 'none', 'k', 'none', 'none')
redis.call('hset', 'h', 'f', 'v') redis.setresp(3) return cjson.encode(redis.call('hgetall', 'h'))
redis.call('sadd', 's', 'm') redis.setresp(3) return {redis.call('smembers', 's'), redis.call('smembers', 's').set.m}
redis.call('zadd', 'z', '-inf', 'a', 0.1, 'b') redis.setresp(3) return redis.call('zrange', 'z', 0, -1, 'withscores')
redis.setresp(3) return redis.call('info', 'cluster').verbatim_string.format
local r = {} for i, n in ipairs{1, -0.0, 0.1, 1e15, 1e17, 2^62, 2^63, 1e21, 1e-7, 1/3, 1/0, -1/0, 123456789012.5} do r[i] = redis.call('echo', n) end return r
return {redis.call('blpop', 'none', 0), redis.call('blmove', 'none', 'to', 'left', 'left', 0), redis.call('xread', 'block', 0, 'streams', 'none', '$')}
redis.call('select', 3) redis.call('set', 'elsewhere', 1) return redis.call('dbsize')
return redis.call('exists', 'elsewhere')
redis.call('sadd', 'letters', 'q', 'c', 'x', 'a') return {redis.call('sort', 'letters', 'by', 'nosort'), redis.call('sort_ro', 'letters', 'by', 'nosort', 'desc')}
local a = redis.call('time') for i = 1, 1e5 do end return a[2] == redis.call('time')[2]
return redis.call('publish', 'channel', 'x')
return redis.call()
return redis.pcall()
return redis.call('get', {})
return redis.pcall('get', nil)
return redis.call('nonesuch')
return redis.call('object', 'nonesuch')
return redis.call('object')
return redis.call('get')
return redis.call('mset', 'a', 1, 'b')
return redis.call('eval', 'return 1', 0)
return redis.call('multi')
return redis.call('subscribe', 'channel')
return redis.call('lpush', 'k', 1)
return redis.pcall('lpush', 'k', 1)
return {redis.pcall('lpush', 'k', 1).ignore_error_stats_update, pcall(redis.call, 'lpush', 'k', 1)}
return {xpcall(function() redis.call('lpush', 'k', 1) end, function(e) return type(e) end)}

-- The rest of `redis`
return {redis.error_reply('CODE text'), redis.error_reply('word'), redis.error_reply('-CODE text\r\n'), redis.error_reply(''), redis.error_reply('-')}
return {redis.status_reply('fine'), redis.sha1hex(''), redis.sha1hex(12), redis.sha1hex({})}
return redis.error_reply(1)
return redis.status_reply()
return redis.sha1hex()
return redis.setresp(4)
return redis.setresp()
return redis.set_repl(4)
return redis.set_repl()
return {redis.set_repl(redis.REPL_NONE), redis.REPL_AOF}
return {redis.replicate_commands(), redis.breakpoint(), redis.debug('x')}
return {redis.REPL_ALL, redis.REPL_AOF, redis.REPL_SLAVE, redis.REPL_REPLICA, redis.LOG_DEBUG, redis.LOG_WARNING}
return redis.log(redis.LOG_DEBUG, 'a', 1, {})
return redis.log(1)
return redis.log('x', 'y')
return redis.log(4, 'y')
return redis.acl_check_cmd('get', 'k')
return redis.acl_check_cmd('nonesuch')
return redis.acl_check_cmd()

-- Errors
return 1 +
error('plain')
error('bare', 0)
error()
error(12)
error(true)
error({err = 'CODE text'})
error(redis.error_reply('CODE text'))
error({})
local function inner() return nil + 1 end inner()
return {pcall(error, {err = 'text'})}
return {pcall(error)}
return {pcall(function(...) return ... end, 1, 2)}
return {xpcall(function() return 1, 2 end, error)}
return {xpcall(function() error('a') end, function(e) return e .. 'b' end)}
return {xpcall(function() error('a') end, function(e) error('b') end)}
return coroutine.wrap(function() return coroutine.yield(redis.call('echo', 'inside')) end)()
return {coroutine.resume(coroutine.create(function() return missing end))}
local function f() return 1 + f() end return f()
return {unpack({1, 2, 3}, -1, 2) == nil, unpack({1, 2, 3}, 2)}
return unpack({}, 1, 1e6)
return unpack({}, -2^31, 2^31 - 1)
return unpack(1)
return {('ab'):rep(3), ('ab'):rep(-1), string.rep(1, 2.9)}
return ('ab'):rep()

-- The sandbox
local names = {} for _, library in ipairs{string, table, math, coroutine, os, bit, struct, cjson, redis} do for name in pairs(library) do names[#names + 1] = name end end table.sort(names) return names
local names = {} for name in next, _G do if name:sub(1, 2) ~= '__' and name ~= 'server' then names[#names + 1] = name end end table.sort(names) return names
return {rawget(_G, 'missing') == nil, rawget(redis, 'call') == redis.call, redis.missing == nil, _G._G == _G}
fresh = 1
KEYS = {}
string.len = nil
getmetatable('').__index = {}
getmetatable('').__index.len = nil
rawset(_G, 'fresh', 1)
setmetatable(math, {})
table.insert(math, 1)
KEYS[1] = 'writable' return KEYS
return debug
return loadstring('return ...')(4)
return loadstring('fresh = 1')()
return {select(2, loadstring('x x', '=name')), select(2, loadstring('x x'))}
return select(2, loadstring(string.dump(function() end), '=name'))
local pieces = {'return ', 4, '2'} return load(function() return table.remove(pieces, 1) end)()

-- math.random
math.randomseed(7) return {math.random(100), math.random(-5, 5), tostring(math.random()), math.random(2^30)}
math.randomseed(-1) return math.random(1e9)
return math.random(0)
return math.random(3, 2)
return math.random(1, 2, 3)

-- bit
return {bit.tobit(2^32 + 5), bit.tobit(2.5), bit.tobit(-3.5), bit.tobit('7'), bit.tobit(2^60), bit.bnot(0), bit.bswap(0x12345678)}
return {bit.band(255, 60, 15), bit.bor(1, 2^31), bit.bxor(-1, 5), bit.lshift(1, 33), bit.rshift(-1, 4), bit.arshift(-256, 4), bit.rol(2^31, 1), bit.ror(1, -1)}
return {bit.tohex(-1), bit.tohex(255, 3), bit.tohex(255, -2), bit.tohex(1, 0), bit.tohex(1, 99), bit.tohex(65535, -2^31)}
return bit.band(1, 'x', {})
return bit.lshift(1)

-- cjson
return cjson.encode{1, 'two', {}, {a = true}, cjson.null, false, 0.1, 1e14, 123456789012345, -0.0, 1e-5}
return cjson.encode{name = 'x', id = 1, tags = {'a'}, [2.5] = 1, [-1] = 2}
local all = '' for byte = 0, 255 do all = all .. string.char(byte) end return cjson.encode(all)
return {cjson.encode(nil), cjson.encode{[3] = 1}, cjson.encode{[10] = 1}}
return cjson.encode{[11] = 1}
return cjson.encode{[true] = 1}
return cjson.encode{print == nil}
return cjson.encode{type}
return cjson.encode(0/0)
return cjson.encode()
return cjson.decode('1', 2)
return cjson.decode({})
local t = {} t[1] = t return cjson.encode(t)
return cjson.decode(string.rep('[', 2000))
return {cjson.encode_sparse_array(), cjson.encode_max_depth(), cjson.encode_number_precision(), cjson.encode_keep_buffer(), cjson.encode_invalid_numbers(), cjson.decode_invalid_numbers(), cjson.encode_sparse_array()}
local j = cjson.new() j.encode_sparse_array(true, 1, 0) j.encode_number_precision(3) return {j.encode{[2] = 1234}, cjson.encode{[2] = 1234}}
local j = cjson.new() return {j.encode_invalid_numbers('null'), j.encode(1/0), j.encode_invalid_numbers('on'), j.encode{-1/0, 0/0}}
local j = cjson.new() j.decode_invalid_numbers(false) return {select(2, pcall(j.decode, '0x1')), select(2, pcall(j.decode, 'nan')), select(2, pcall(j.decode, '-01'))}
return cjson.encode_number_precision(15)
return cjson.encode_keep_buffer('maybe')
return cjson.encode_max_depth(1, 2)

-- cmsgpack
local r = {} for bits = 0, 64 do r[#r + 1] = cmsgpack.pack(2^bits - 1, 2^bits, -2^bits, -2^bits - 1) end return r
return cmsgpack.pack(0.5, 0.1, 1/0, -0.0, nil, true, type, cjson.null, {}, {1, nil, 3}, {a = {1}}, {[0] = 1})
local r = {} for i, n in ipairs{31, 32, 255, 256, 65535, 65536} do r[i] = cmsgpack.pack(('x'):rep(n)):sub(1, 6) end return r
local r, t, m = {}, {}, {} for i = 1, 65536 do t[i], m[-i] = 0, 0 if i == 15 or i == 16 or i >= 65535 then r[#r + 1] = cmsgpack.pack(t):sub(1, 5) .. #cmsgpack.pack(m) end end return r
local t = {} t[1] = t return cmsgpack.pack(t)
return cmsgpack.pack()
return {cmsgpack.unpack('')}
return {cmsgpack.unpack_one('\1\2\3', 1)}
return {cmsgpack.unpack_one('\1', 1)}
return {cmsgpack.unpack_limit('\1\2\3', 5)}
return {cmsgpack.unpack_limit('\1\2\3', 0)}
return {cmsgpack.unpack_limit('\1\2\3', 0, 1)}
return cmsgpack.unpack_one('\1', 2)
return cmsgpack.unpack_limit('\1', -1)
return cmsgpack.unpack('\129\192\1')
return #cmsgpack.unpack('\149\1\192\3\192\5')

-- struct
return struct.pack('>bHi3<lfd!4bi sc2c0x', -1, 258, -2, 2^40, 1.5, 0.1, 1, 2, 'zero', 'abc', 'rest')
return {struct.unpack('Bc0s>h', '\2abcd\0\255\254')}
return {struct.unpack('B', 'abc', 3)}
return struct.unpack('B', 'abc', 0)
return struct.unpack('B', 'abc', 9)
return struct.pack('i')
return struct.pack('i33', 1)
return struct.pack('q', 1)
return struct.pack('c99999999999', '')
return {struct.size('bi'), struct.size('!bi'), struct.size('!2bdc3x')}
return struct.size('s')
return struct.size('c0')

-- Patterns
return {('hello world'):gsub('o', {o = 0})}
return {('hello world'):gsub('%w+', setmetatable({}, {__index = function(_, word) return #word end}))}
return {('abc'):gsub('()(.)', function(at, letter) return at ~= 2 and at .. letter end)}
return {('abc'):gsub('', '-', 2)}
return ('abc'):gsub('b', function() return {} end)
return ('abc'):gsub('b', true)
return ('abc'):gsub('b', function() error('inside') end)
return {('a.b'):find('.', 1, true), ('a\0b'):find('\0b'), ('abc'):find('', 9), ('abc'):find('c', -1)}
return {('THE (quick (brown)) fox'):match('%f[%u]%u+%f[%U] (%b())')}
return ('a'):match(('()'):rep(33))

-- The order of keys up to 64 bytes, wherever they differ
local t = {} for len = 30, 62 do t[('k'):rep(len / 2) .. len .. ('k'):rep(len / 2)] = len end return cjson.encode(t)

-- Arrays that stay arrays
local c = cjson.new() c.decode_array_with_array_mt(true) local t = c.decode('[[],{},[1]]') t.x = 1 return {c.encode(t), cjson.encode(cjson.decode('[]'))}
return {cjson.encode(setmetatable({a = 1}, {__is_cjson_array = 1})), cjson.encode(setmetatable({}, {__is_cjson_array = false}))}
