//! Documents and paths beside a plain tree, under seeded random work.

use crate::document::Root;
use crate::path::{self, Path};
use crate::text::{self, Printer, Style};
use crate::*;
use fastrand::Rng;
use minium_types::module::ModuleValue;
use minium_types::rdb::{self, Output};

#[derive(Clone, PartialEq, Debug)]
enum Tree {
    /// As text.
    Word(&'static str),
    Integer(i64),
    String(String),
    Array(Vec<Tree>),
    Object(Vec<(String, Tree)>),
}

const NULL: Tree = Tree::Word("null");

fn name(random: &mut Rng, range: usize) -> String {
    format!("k{}", random.usize(..range))
}

impl Tree {
    /// With about `size` values.
    fn random(random: &mut Rng, size: usize) -> Self {
        if size <= 1 {
            return match random.u32(..100) {
                ..15 => Self::Word(["null", "true", "false", "1.5", "-1e-300"][random.usize(..5)]),
                15..50 => Self::Integer(random.i64(-3..5)),
                50..60 => Self::Integer(random.i64(..) >> random.u32(8..64)),
                60 => Self::String("long".repeat(random.usize(..1500))),
                _ => Self::String("é".repeat(random.usize(..80))),
            };
        }
        let len = if random.bool() { random.usize(..=size.min(5)) } else { random.usize(..=size) };
        let (is_array, size) = (random.bool(), size / len.max(2));
        let mut members = Vec::<(String, Self)>::new();
        for _ in 0..len {
            let name = name(random, 2 * len);
            if is_array || members.iter().all(|it| it.0 != name) {
                members.push((name, Self::random(random, size)));
            }
        }
        if is_array {
            Self::Array(members.into_iter().map(|it| it.1).collect())
        } else {
            Self::Object(members)
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Word(word) => word.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::String(string) => format!("\"{string}\""),
            Self::Array(all) => {
                format!("[{}]", Vec::from_iter(all.iter().map(Self::text)).join(","))
            }
            Self::Object(all) => {
                let members =
                    all.iter().map(|(name, value)| format!("\"{name}\":{}", value.text()));
                format!("{{{}}}", Vec::from_iter(members).join(","))
            }
        }
    }

    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Array(all) => all.iter().collect(),
            Self::Object(all) => all.iter().map(|it| &it.1).collect(),
            _ => Vec::new(),
        }
    }

    fn member(&self, name: &str) -> Option<&Self> {
        let Self::Object(all) = self else { return None };
        all.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    fn descendants(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children().into_iter().flat_map(Self::descendants)).collect()
    }

    /// Some value in it, whose path is added to `path`.
    fn pick(&mut self, random: &mut Rng, path: &mut String) -> &mut Self {
        let len = self.children().len();
        if len == 0 || random.u32(..3) == 0 {
            return self;
        }
        let (index, is_plain) = (random.usize(..len), random.bool());
        let (step, child) = match self {
            Self::Array(all) => (
                format!("[{}]", index as i64 - if is_plain { 0 } else { len as i64 }),
                &mut all[index],
            ),
            Self::Object(all) => {
                let (name, child) = &mut all[index];
                (if is_plain { format!(".{name}") } else { format!("['{name}']") }, child)
            }
            _ => unreachable!(),
        };
        *path += &step;
        child.pick(random, path)
    }

    fn merge(&mut self, patch: &Self) {
        let Self::Object(changes) = patch else { return *self = patch.clone() };
        if !matches!(self, Self::Object(_)) {
            *self = Self::Object(Vec::new());
        }
        let Self::Object(all) = self else { unreachable!() };
        for (name, change) in changes {
            match all.iter().position(|it| it.0 == *name) {
                Some(at) if *change == NULL => drop(all.swap_remove(at)),
                Some(at) => all[at].1.merge(change),
                None if *change == NULL => {}
                None => all.push_mut((name.clone(), NULL)).1.merge(change),
            }
        }
    }
}

fn parsed(text: &str) -> Parsed {
    Parsed::new(text.as_bytes()).unwrap()
}

fn text_of(json: Json<'_>) -> String {
    let mut out = Vec::new();
    text::write_minified(&mut out, json);
    String::from_utf8(out).unwrap()
}

fn select(document: &Document, path: &str) -> Result<Vec<String>, Error> {
    let matches = path::select(document.root(), path.as_bytes(), &mut Budget::default())?;
    Ok(matches.into_iter().map(text_of).collect())
}

fn stored(document: &Document) -> Vec<u8> {
    let mut out = Output::new(false);
    rdb::encode(&mut out, Some(&document.clone().into()), &[]);
    out.bytes
}

/// Makes one random change to both, and returns its path.
fn change_both(document: &mut Document, tree: &mut Tree, random: &mut Rng) -> String {
    let (mut path, budget) = (String::from("$"), &mut Budget::default());
    let size = [1, 1, 1, 6, 6, 400][random.usize(..6)];
    let (target, new) = (tree.pick(random, &mut path), Tree::random(random, size));
    let (value, choice, at) = (parsed(&new.text()), random.u32(..8), path.as_bytes());
    match target {
        Tree::Array(all) if choice < 3 => {
            let index = random.usize(..=all.len());
            all.insert(index, new);
            let lens = document.insert(at, Some(index as i64), &[value], budget).unwrap();
            assert_eq!(lens[..], [Some(all.len())]);
        }
        Tree::Array(all) if choice < 5 && !all.is_empty() => {
            let index = random.usize(..all.len());
            let popped = document.pop(at, index as i64, budget).unwrap().remove(0).flatten();
            assert!(text_of(popped.unwrap().root()) == all.remove(index).text());
        }
        Tree::Array(all) if choice == 5 && all.len() > 3 => {
            let cut = random.usize(..=all.len() / 4);
            *all = all[cut..all.len() - cut].to_vec();
            document.trim(at, [cut as i64, -1 - cut as i64], budget).unwrap();
        }
        Tree::Array(all) if choice == 6 => {
            let (stride, len) = (random.usize(2..9), all.len());
            *all = (0..len).filter(|it| it % stride > 0).map(|it| all[it].clone()).collect();
            let removed = document.remove(format!("{path}[::{stride}]").as_bytes(), budget);
            assert_eq!(removed, Ok(len - all.len()));
        }
        Tree::Object(all) if choice < 3 => {
            let name = name(random, 2000);
            let member = format!("{path}.{name}");
            assert_eq!(document.set(member.as_bytes(), &value, Presence::Any, budget), Ok(true));
            match all.iter_mut().find(|it| it.0 == name) {
                Some(member) => member.1 = new,
                None => all.push((name, new)),
            }
        }
        Tree::Object(all) if choice < 6 && !all.is_empty() => {
            let count = if choice == 5 { all.len().div_ceil(3) } else { 1 };
            let mut names = random.choose_multiple(all.iter().map(|it| it.0.clone()), count);
            let members = format!("{path}['{}']", names.join("','"));
            assert_eq!(document.remove(members.as_bytes(), budget), Ok(count));
            names.sort();
            names.iter().for_each(|name| {
                drop(all.swap_remove(all.iter().position(|it| it.0 == *name).unwrap()))
            });
        }
        Tree::Object(_) if choice == 6 => {
            target.merge(&new);
            assert_eq!(document.merge(at, &value, budget), Ok(true));
        }
        Tree::String(string) if choice < 6 => {
            let suffix = "s".repeat(random.usize(..1 << (2 * choice + 2)));
            *string += &suffix;
            let lens = document.append_to_strings(at, format!("{suffix:?}").as_bytes(), budget);
            assert_eq!(lens.unwrap()[..], [Some(string.len())]);
        }
        Tree::Integer(number) if choice < 6 => {
            *number += 1000;
            let sums = document.calculate(at, Arithmetic::Add, b"1000", budget).unwrap();
            assert_eq!(sums[..], [Some(Number::Integer(*number))]);
        }
        _ => {
            *target = new;
            assert_eq!(document.set(at, &value, Presence::Present, budget), Ok(true));
        }
    }
    path
}

#[test]
fn updates_do_what_they_do_to_a_tree_and_leave_a_clone_alone() {
    let mut large = 0;
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let mut tree = Tree::random(random, [30, 900][seed as usize % 2]);
        let mut document = parsed(&tree.text()).to_document();
        for _ in 0..4 {
            let (clone, old_text) = (document.clone(), tree.text());
            for _ in 0..8 {
                let path = change_both(&mut document, &mut tree, random);
                assert!(text_of(document.root()) == tree.text(), "seed {seed}, {path}");
                document.relocate_piece(&mut random.u64(..9));
                if let Root::Branch(branch) = &document.0 {
                    branch.assert_sound();
                    large += 1;
                }
            }
            assert!(text_of(clone.root()) == old_text, "seed {seed}");
        }
        // The text of a short integer is stored as a number.
        let text = tree.text();
        assert!(
            text.parse::<i32>().is_ok()
                || stored(&document).windows(text.len()).any(|it| it == text.as_bytes()),
            "seed {seed}"
        );
    }
    assert!(large > 300, "{large}");
}

type Model = Box<dyn for<'t> Fn(&'t Tree) -> Vec<&'t Tree>>;
type Test = Box<dyn Fn(&Tree) -> bool>;

fn model(model: impl for<'t> Fn(&'t Tree) -> Vec<&'t Tree> + 'static) -> Model {
    Box::new(model)
}

fn random_test(random: &mut Rng) -> (String, Test) {
    let (name, bound) = (name(random, 4), random.i64(-2..3));
    let is_above = move |it: &Tree| match it {
        Tree::Integer(number) => *number > bound,
        Tree::Word("1.5") => 1.5 > bound as f64,
        Tree::Word("-1e-300") => bound < 0,
        _ => false,
    };
    match random.u32(..8) {
        0 => (format!("@.{name}"), Box::new(move |it| it.member(&name).is_some())),
        1 => (format!("@ > {bound}"), Box::new(is_above)),
        2 => (format!("{bound}<@.*"), Box::new(move |it| it.children().into_iter().any(is_above))),
        3 => (
            format!("@.{name} != {bound}.0"),
            Box::new(move |it| it.member(&name) != Some(&Tree::Integer(bound))),
        ),
        4 => (
            "@ =~ '(?i)^É{9}'".into(),
            Box::new(|it| matches!(it, Tree::String(text) if text.starts_with(&"é".repeat(9)))),
        ),
        5 => ("@==null".into(), Box::new(|it| *it == NULL)),
        _ => {
            let [(a, first), (b, second), (c, third)] = [(); 3].map(|()| random_leaf_test(random));
            if random.bool() {
                (
                    format!("{a} || {b} && {c}"),
                    Box::new(move |it| first(it) || second(it) && third(it)),
                )
            } else {
                (
                    format!("({a}||{b})&&{c}"),
                    Box::new(move |it| (first(it) || second(it)) && third(it)),
                )
            }
        }
    }
}

fn random_leaf_test(random: &mut Rng) -> (String, Test) {
    let (text, test) = random_test(random);
    (format!("({text})"), test)
}

fn random_segment(random: &mut Rng) -> (String, Model) {
    let (one, other) = (name(random, 4), name(random, 9));
    let (start, end, stride) = (random.i64(-4..4), random.i64(-4..300), random.usize(1..4));
    fn elements(tree: &Tree) -> &[Tree] {
        if let Tree::Array(all) = tree { all } else { &[] }
    }
    let place = |index: i64, tree: &Tree| {
        let len = elements(tree).len() as i64;
        (if index < 0 { index + len } else { index }).clamp(0, len) as usize
    };
    match random.u32(..9) {
        0 => (format!(".{one}"), model(move |it| it.member(&one).into_iter().collect())),
        1 => (
            format!("[ '{one}', \"{other}\" ]"),
            model(move |it| it.member(&one).into_iter().chain(it.member(&other)).collect()),
        ),
        2 => (
            format!("[{start},{end}]"),
            model(move |it| {
                [start, end].iter().filter_map(|&at| elements(it).get(place(at, it))).collect()
            }),
        ),
        3 => (
            format!("[{start}:{end}:{stride}]"),
            model(move |it| {
                (place(start, it)..place(end, it))
                    .step_by(stride)
                    .map(|at| &elements(it)[at])
                    .collect()
            }),
        ),
        4 => (
            format!("..{one}"),
            model(move |it| it.descendants().iter().filter_map(|it| it.member(&one)).collect()),
        ),
        5 => (
            "..*".into(),
            model(|it| it.descendants().into_iter().flat_map(Tree::children).collect()),
        ),
        6 => (["[*]", ".*"][random.usize(..2)].into(), model(Tree::children)),
        _ => {
            let (text, test) = random_test(random);
            (
                format!("[?({text})]"),
                model(move |it| it.children().into_iter().filter(|it| test(it)).collect()),
            )
        }
    }
}

#[test]
fn paths_match_what_they_match_in_a_tree() {
    let mut fruitful = 0;
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let tree = Tree::random(random, [40, 40, 500][seed as usize % 3]);
        let document = parsed(&tree.text()).to_document();
        for _ in 0..25 {
            let (mut path, mut expected) = (String::from("$"), vec![&tree]);
            for _ in 0..random.u32(1..4) {
                let (text, model) = random_segment(random);
                path += &text;
                expected = expected.into_iter().flat_map(model).collect();
            }
            let expected = Ok(Vec::from_iter(expected.into_iter().map(Tree::text)));
            assert!(select(&document, &path) == expected, "seed {seed}, {path}");
            assert!(select(&document, &path[1..]) == expected, "seed {seed}, legacy {path}");
            fruitful += usize::from(expected != Ok(Vec::new()));
        }
    }
    assert!(fruitful > 200, "{fruitful}");
}

#[test]
fn scalars_come_back_as_they_went_in() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..3000 {
        let integer = random.i64(..) >> random.u32(..64);
        let decimal = (integer % 9_999_999_999) as f64 / 10f64.powi(random.i32(0..12));
        let floats =
            [decimal, f64::from_bits(random.u64(..))].into_iter().filter(|it| it.is_finite());
        let others = [Number::Integer(integer), random.u64(..).into()];
        for number in floats.map(Number::Float).chain(others) {
            let mut text = Vec::new();
            text::write_number(&mut text, number);
            assert!(
                Parsed::new(&text).unwrap().json().view() == View::Number(number),
                "{number:?}"
            );
        }
        let letter = |_| if random.u32(..9) == 0 { random.char('\0'..'\u{100}') } else { 'a' };
        let text =
            serde_json::to_string(&String::from_iter((0..integer % 20).map(letter))).unwrap();
        assert_eq!(text_of(parsed(&text).json()), text);
    }
    let odd = r#"{"a":1,"b":[-0,1E2,1e30,1e-7,18446744073709551616],"a":"\u00e9\/"}"#;
    let plain = r#"{"a":"é/","b":[-0.0,100.0,1e30,1e-7,1.8446744073709552e19]}"#;
    assert_eq!(text_of(parsed(odd).json()), plain);
}

#[test]
fn depth_work_and_length_are_bounded() {
    let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
    assert!(Parsed::new(nested(MAX_DEPTH + 1).as_bytes()).is_err());
    let (mut document, budget) = (parsed(&nested(MAX_DEPTH)).to_document(), &mut Budget::default());
    let innermost = format!("${}", "[0]".repeat(MAX_DEPTH - 1));
    let innermost = innermost.as_bytes();
    assert_eq!(document.set(innermost, &parsed("[[]]"), Presence::Any, budget), Ok(false));
    assert_eq!(document.merge(innermost, &parsed(r#"{"a":{}}"#), budget), Ok(false));
    assert_eq!(document.insert(innermost, None, &[parsed("[]")], budget), Err(Error::TooDeep));
    assert!(document.insert(innermost, None, &[parsed("1")], budget).is_ok());

    let explosive = Path::new(b"$..*..*..*..*..*..*").unwrap();
    assert_eq!(
        explosive.select(document.root(), &mut Budget::of(9999)).err(),
        Some(Error::TooMuchWork)
    );
    let restarting = |times| {
        format!(
            "{}{}",
            format!("${}[?", "[0]".repeat(99)).repeat(times),
            "1]".to_owned() + &"]".repeat(times - 1)
        )
    };
    assert_eq!(select(&document, &restarting(30)), Err(Error::TooMuchWork));
    assert!(matches!(select(&document, &restarting(9999)), Err(Error::Path(_))));

    let (mut out, style) = (Vec::new(), Style { indent: &[b' '; 99], ..Style::default() });
    assert_eq!(Printer::new(&mut out, &style, 5000).value(document.root()), Err(Error::TooLong));
    assert!(out.len() <= 5001);
}

#[test]
fn a_failed_update_changes_no_match() {
    let text = r#"[[1,2],[],1,9223372036854775807,1]"#;
    let (mut document, budget) = (parsed(text).to_document(), &mut Budget::default());
    assert_eq!(
        document.calculate(b"$.*", Arithmetic::Multiply, b"3", budget),
        Err(Error::Overflow)
    );
    assert_eq!(
        document.insert(b"$.*", Some(1), &[parsed("0")], budget),
        Err(Error::IndexOutOfBounds)
    );
    assert_eq!(text_of(document.root()), text);
}

#[test]
fn cbor_is_read_with_its_arrays_of_numbers() {
    let read = |bytes: &[u8]| cbor::pack(bytes).map(|tape| text_of(Json::Packed(&tape)));
    let cases: [(&[u8], &str); 7] = [
        (b"\xa2\x61a\x01\x61b\x83\xf4\xf6\x39\x03\xe7", r#"{"a":1,"b":[false,null,-1000]}"#),
        (
            b"\x83\xf9\x3e\x00\xfa\x47\xc3\x50\x00\xfb\x3f\xf1\x99\x99\x99\x99\x99\x9a",
            "[1.5,100000.0,1.1]",
        ),
        (b"\xd8\x48\x42\x01\xff", "[1,-1]"),
        (b"\xd8\x45\x44\x01\x00\xff\xff", "[1,65535]"),
        (b"\xd8\x54\x44\x66\x2e\xb1\xdc", "[0.1,-300.25]"),
        (b"\xd8\x55\x44\xcd\xcc\xcc\x3d", "[0.1]"),
        (b"\xda\x00\x01\x00\x00\x42\xcd\x3d", "[0.1]"),
    ];
    for (bytes, text) in cases {
        assert_eq!(read(bytes).as_deref(), Some(text));
        assert!((0..bytes.len()).all(|len| read(&bytes[..len]).is_none()));
    }
    assert_eq!(read(&[&[0x81; MAX_DEPTH][..], &[0x80]].concat()), None);
    assert_eq!(read(b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff"), None);
}
