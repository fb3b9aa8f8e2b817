//! Scripts and functions, against stock Redis.

use crate::differential::{self, Command, Pair, Picker, command};
use crate::{hashes, keyspace, lists, sets, sorted_sets, streams, strings};
use minium::engine::table;

/// Shows any values, with the fields of tables in the order of `pairs`.
const SHOW: &str = "local function show(...)
    local shown = {}
    for index = 1, select('#', ...) do
        local value = select(index, ...)
        if type(value) == 'table' then
            shown[index] = {}
            for key, item in pairs(value) do table.insert(shown[index], show(key, item)) end
        elseif type(value) == 'number' then
            shown[index] = value ~= value and 'nan' or string.format('%.17g', value)
        else
            shown[index] = type(value) == 'string' and value or {ok = tostring(value)}
        end
    end
    return shown
end ";

fn compare_each(protocol: i32, commands: impl IntoIterator<Item = Command>) {
    let mut pair = Pair::start(differential::seed(), protocol, &[]);
    commands.into_iter().for_each(|command| pair.compare(vec![command], |_| false));
}

/// Compares what `calls` gives for many random ARGV.
fn compare_random(calls: &str, arguments: impl Fn(&Picker) -> Vec<Vec<u8>>) {
    let (seed, script) = (differential::seed(), format!("{SHOW} return {{{calls}}}"));
    let (pick, mut pair) = (Picker::new(seed, vec![""]), Pair::start(seed, 2, &[]));
    for _ in 0..differential::commands_per_round() / 25 {
        let pipeline = pick.several(50..=50, || command!["EVAL", &script, 0, arguments(&pick)]);
        pair.compare(pipeline, |_| false);
    }
}

/// Up to `most` of the pieces that spaces separate. `_` stands for a space.
fn medley(pick: &Picker, pieces: &str, most: i64) -> Vec<u8> {
    let pieces: Vec<_> = pieces.split(' ').collect();
    pick.several(0..=most, || pick.one_of(&pieces)).concat().replace('_', " ").into()
}

#[test]
fn the_listed_scripts_reply_as_in_redis() {
    let scripts = include_str!("scripts.lua").lines();
    let scripts = scripts.filter(|line| !line.is_empty() && !line.starts_with("--"));
    for protocol in [2, 3] {
        compare_each(protocol, scripts.clone().map(|script| command!["EVAL", script, 0]));
    }
}

#[test]
fn headers_flags_and_libraries_are_judged_as_in_redis() {
    let headers = [
        "#!lua",
        "#!lua\r",
        "#!lua flags=",
        "#!lua\tflags=no-writes,allow-stale  flags=allow-oom",
        "#!lua flags=no-writes,",
        "#!lua flags=NO-WRITES",
        "#!lua name=x",
        "#!lua 'open",
        "#!LUA",
        "#!",
    ];
    let scripts = headers.into_iter().flat_map(|header| {
        ["", "\nreturn redis.call('set', 'k', 1)", "\nreturn redis.call('pfcount', 'p')"]
            .map(|code| format!("{header}{code}"))
    });
    let evals =
        scripts.flat_map(|script| ["EVAL", "EVAL_RO"].map(|name| command![name, &script, 0]));
    let libraries = [
        "return 1",
        "#!lua name=a",
        "#!lua name=a-b\n",
        "#!js name=a\n",
        "#!lua name=a\nreturn 1",
        "#!lua name=a\nx x",
        "#!lua name=a\nreturn string",
        "#!lua name=a\nredis.register_function{1}",
        "#!lua name=a\nredis.register_function{callback = function() end}",
        "#!lua NAME=a\r\nlocal n = 0\r\nredis.register_function('F', function() n = n + 1 return n end)",
        "#!lua name=b\nredis.register_function('f', function() end)",
        "#!lua name=a\nredis.register_function('f', function(keys, args)\nreturn keys[1] + args[1] end)",
        "#!lua name=a\nredis.register_function('f', function() return KEYS end)",
        "#!lua name=a\nredis.register_function('f', function() return redis.replicate_commands() end)",
        "#!lua name=a\nredis.register_function{function_name = 'f', description = 5, \
         flags = {'no-cluster', 'NO-WRITES'}, callback = function(...) return {...} end}",
    ];
    let loads = libraries.into_iter().flat_map(|library| {
        [
            command!["FUNCTION", "LOAD", library],
            command!["FUNCTION", "LOAD", "REPLACE", library],
            command!["FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", "A*"],
            command!["FUNCTION", "STATS"],
            command!["FCALL", "f", 1, "key", 2],
            command!["FCALL", "F", 0],
            command!["FCALL_RO", "f", 0],
        ]
    });
    let others = [
        "EVAL x x",
        "EVAL x -1",
        "EVAL x 1",
        "EVALSHA short x",
        "FCALL none x",
        "FCALL f x",
        "FCALL f 2 k",
        "SCRIPT EXISTS x",
        "SCRIPT LOAD x",
        "SCRIPT FLUSH x",
        "SCRIPT FLUSH sync x",
        "SCRIPT KILL",
        "SCRIPT DEBUG no",
        "SCRIPT DEBUG x",
        "FUNCTION KILL",
        "FUNCTION DELETE A",
        "FUNCTION DELETE a",
    ];
    let others = others.map(|line| command![line.split(' ').collect::<Vec<_>>()]);
    compare_each(3, evals.chain(loads).chain(others));
}

#[test]
fn json_is_decoded_as_in_redis() {
    fn value(pick: &Picker, depth: usize) -> String {
        let text = |pieces, most| String::from_utf8(medley(pick, pieces, most)).unwrap();
        let string = || format!("\"{}\"", text(r"a b é / \n \/ \u0041 \u0000 \ud83d\ude00", 3));
        match pick.below(if depth < 3 { 12 } else { 7 }) {
            0 => text(r#"{ } [ ] , : " \ \u \ud83d \udc00 \x 12 _ true nul"#, 4),
            1 => text("- + 0 1 9 . e E x inf nan Infinity", 4),
            2 => pick.one_of(&["true", "false", "null", " 0\t"]).into(),
            3 | 4 => (pick.fraction() * 10f64.powi(pick.between(-8..=18) as i32)).to_string(),
            5 | 6 => string(),
            7 | 8 => format!("[{}]", pick.several(0..=4, || value(pick, depth + 1)).join(",")),
            _ => {
                let fields = pick.several(0..=5, || string() + ":" + &value(pick, depth + 1));
                format!("{{{}}}", fields.join(", "))
            }
        }
    }
    let calls = "show(pcall(cjson.decode, ARGV[1])),
        show(pcall(function() return cjson.encode(cjson.decode(ARGV[1])) end))";
    compare_random(calls, |pick| vec![value(pick, 0).into()]);
}

#[test]
fn msgpack_is_decoded_as_in_redis() {
    let calls = "show(pcall(function() return cmsgpack.unpack_limit(ARGV[1], 2) end))";
    compare_random(calls, |pick| {
        let byte = || match pick.below(4) {
            0 => pick.between(0xc0..=0xe1) as u8,
            // A table as a key would be placed by its address.
            1 => pick.one_of(&[0x81, 0x90, 0x92, 0x93, 0xa0, 0xa2, 0xff]),
            _ => pick.one_of(&[0, 0, 0, 1, 0x7f]),
        };
        vec![pick.several(0..=12, byte)]
    });
}

#[test]
fn structs_are_laid_out_as_in_redis() {
    let calls = "show(pcall(struct.size, ARGV[1])), show(pcall(struct.unpack, ARGV[1], ARGV[2])),
        show(pcall(struct.pack, ARGV[1], unpack(ARGV, 3)))";
    compare_random(calls, |pick| {
        let format = medley(pick, "< > ! !2 !3 _ x b B h H l L T i I i3 I5 I9 f d c c0 c3 s", 5);
        let data = pick.several(0..=30, || pick.one_of(&[0, 1, 2, 0x7f, 0x80, 0xff]));
        let values = pick.several(3..=5, || (pick.edge_integer() / 2).to_string().into());
        [vec![format, data], values].concat()
    });
}

#[test]
fn patterns_match_as_in_redis() {
    let calls = "show(pcall(string.find, ARGV[1], ARGV[2], ARGV[4])),
        show(pcall(string.match, ARGV[1], ARGV[2], ARGV[4])),
        show(pcall(string.gsub, ARGV[1], ARGV[2], ARGV[3])),
        show(pcall(function()
            local all = {}
            for first, second in string.gmatch(ARGV[1], ARGV[2]) do all[#all + 1] = {first, second} end
            return all
        end))";
    compare_random(calls, |pick| {
        let items = "a a b . . * * + - ? ^ $ ( ) () (a*) (.-) %a %D %s %p %z %. %1 %2 %b() %baa %b \
                     %f[%w] %f [ab] [^a] [a-c] []] [%a-] [^]a] [a-%]] [ ] % \0";
        vec![
            medley(pick, "a a a b c 1 _ ( ) ] . - ^ \0", 8),
            medley(pick, items, 5),
            medley(pick, "x %0 %1 %2 %% %", 3),
            pick.between(-3..=4).to_string().into(),
        ]
    });
}

/// Each command is called from a script, with its keys in KEYS or written out, so that some scripts
/// are confined to their keys' shards and the others hold every shard.
#[test]
fn commands_have_the_same_effects_inside_scripts() {
    let families = [
        &hashes::FAMILY,
        &keyspace::FAMILY,
        &lists::FAMILY,
        &sets::FAMILY,
        &sorted_sets::FAMILY,
        &streams::FAMILY,
        &strings::FAMILY,
    ];
    let seed = differential::seed();
    let prefixes = families.iter().map(|family| family.prefix).chain(["string"]);
    let (pick, mut pair) = (Picker::new(seed, prefixes.collect()), Pair::start(seed, 2, &[]));
    for _ in 0..differential::commands_per_round() / 2 {
        let mut next = Some(differential::next_command(pick.one_of(&families), &pick));
        while let Some(mut command) = next {
            next = command.next.take().map(|command| *command);
            command.args = as_script(&pick, &command.args);
            // The second run finds the script cached, and so is routed by what it can touch.
            let load = command!["SCRIPT", "LOAD", command.args[1].clone()];
            pair.compare(vec![load], |_| false);
            pair.compare(vec![command], |arg| pick.is_key(arg));
        }
    }
    pair.compare_data();
}

fn as_script(pick: &Picker, args: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let words: Vec<_> = args.iter().map(Vec::as_slice).collect();
    let mut positions = Vec::new();
    minium::commands::install();
    if let Some(command) = table::resolve(&words).ok().filter(|known| known.accepts(words.len())) {
        command.for_each_key(&words, |position| positions.push(position));
    }
    let (mut keys, mut arguments, mut spelled) = (Vec::new(), Vec::new(), Vec::new());
    for (position, word) in args.iter().enumerate() {
        spelled.push(if positions.contains(&position) && pick.percent(90) {
            keys.push(word.clone());
            format!("KEYS[{}]", keys.len())
        } else if word.iter().all(u8::is_ascii_alphanumeric) {
            format!("'{}'", word.escape_ascii())
        } else {
            arguments.push(word.clone());
            format!("ARGV[{}]", arguments.len())
        });
    }
    let script = format!("return redis.pcall({})", spelled.join(", "));
    command!["EVAL", script, keys.len(), keys, arguments].args
}
