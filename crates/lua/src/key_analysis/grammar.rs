//! Walks Lua 5.1's grammar, keeping track of locals. Every step gives `None` to give up.

use super::Analysis;
use super::tokens::{self, Token};
use super::values::{UNKNOWN, Value, Word};
use hashbrown::{HashMap, HashSet};

const BINARY_OPERATORS: [&str; 15] =
    ["..", "==", "~=", "<", ">", "<=", ">=", "+", "-", "*", "/", "%", "^", "and", "or"];

/// One of these can backtrack for a very long time.
const PATTERN_FUNCTIONS: [&[u8]; 5] = [b"find", b"match", b"gmatch", b"gfind", b"gsub"];

/// What a reading learns only after the place where it matters.
#[derive(Default)]
pub struct Uses {
    /// For each local, in the order of their declarations, whether it is ever assigned to.
    assigned: Vec<bool>,
    /// For each function, in the order of their definitions, how often it goes anywhere but into a
    /// local or to `redis.register_function`.
    escapes: Vec<i32>,
    registered: Vec<usize>,
}

/// `known` comes from an earlier reading, if there was one.
pub fn read(code: &[u8], known: Uses) -> Option<(Analysis<'_>, Uses)> {
    let mut reader = Reader {
        token: Token::End,
        rest: code,
        locals: Vec::new(),
        in_scope: Vec::new(),
        visible: HashMap::new(),
        depth: 0,
        is_registering: false,
        analysis: Analysis::default(),
        callbacks: known.registered.into_iter().filter(|&it| known.escapes[it] == 0).collect(),
        uses: Uses { assigned: known.assigned, ..Uses::default() },
    };
    reader.advance()?;
    reader.block()?;
    (reader.token == Token::End).then_some((reader.analysis, reader.uses))
}

struct Reader<'a> {
    token: Token<'a>,
    rest: &'a [u8],
    /// The value and the depth of each local, in the order of their declarations.
    locals: Vec<(Value<'a>, usize)>,
    /// Each name in scope, with the local that it hides.
    in_scope: Vec<(&'a [u8], Option<usize>)>,
    visible: HashMap<&'a [u8], usize>,
    /// How many functions lie around this place.
    depth: usize,
    /// Among the arguments of `redis.register_function`.
    is_registering: bool,
    /// The functions that only the server calls.
    callbacks: HashSet<usize>,
    analysis: Analysis<'a>,
    uses: Uses,
}

/// What an assignment to an expression would change.
enum Place<'a> {
    Local(usize),
    FieldOf(Value<'a>),
    /// A global, which cannot be assigned to, or no place at all.
    Other,
}

impl<'a> Reader<'a> {
    fn advance(&mut self) -> Option<Token<'a>> {
        Some(std::mem::replace(&mut self.token, tokens::next(&mut self.rest)?))
    }

    fn is_at(&self, symbols: &[&str]) -> bool {
        matches!(self.token, Token::Symbol(symbol) if symbols.contains(&symbol))
    }

    fn accept(&mut self, symbol: &str) -> Option<bool> {
        if self.is_at(&[symbol]) { self.advance().map(|_| true) } else { Some(false) }
    }

    fn expect(&mut self, symbol: &str) -> Option<()> {
        self.accept(symbol)?.then_some(())
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        match self.advance()? {
            Token::Name(name) => {
                self.analysis.may_loop |= PATTERN_FUNCTIONS.contains(&name);
                Some(name)
            }
            _ => None,
        }
    }

    fn separated<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",")? {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn declare(&mut self, name: &'a [u8], value: Value<'a>) -> Option<()> {
        let (local, assigned) = (self.locals.len(), &mut self.uses.assigned);
        assigned.resize(assigned.len().max(local + 1), false);
        let value = if assigned[local] { value.release().map(|_| UNKNOWN)? } else { value };
        self.count_escapes(value, -1);
        self.locals.push((value, self.depth));
        self.in_scope.push((name, self.visible.insert(name, local)));
        Some(())
    }

    /// Each mention of a function counts as an escape, until it turns out not to be one.
    fn count_escapes(&mut self, value: Value<'a>, change: i32) {
        if let Value::Function(function) = value {
            self.uses.escapes[function] += change;
        }
    }

    fn register(&mut self, value: Value<'a>) {
        if let Value::Function(function) = value {
            self.uses.registered.push(function);
            self.count_escapes(value, -1);
        }
    }

    /// For what may make a table or a closure, or have effects, as a library is loaded.
    fn note_possible_state(&mut self) {
        self.analysis.keeps_state |= self.depth == 0;
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let outer = self.in_scope.len();
        inside(self)?;
        for (name, hidden) in self.in_scope.drain(outer..).rev() {
            match hidden {
                Some(local) => self.visible.insert(name, local),
                None => self.visible.remove(name),
            };
        }
        Some(())
    }

    fn block(&mut self) -> Option<()> {
        self.scoped(Self::statements)
    }

    fn block_and_end(&mut self) -> Option<()> {
        self.block()?;
        self.expect("end")
    }

    fn is_at_end_of_block(&self) -> bool {
        self.token == Token::End || self.is_at(&["end", "else", "elseif", "until"])
    }

    fn statements(&mut self) -> Option<()> {
        while !self.is_at_end_of_block() {
            match self.token {
                Token::Name(_) | Token::Symbol("(") => self.call_or_assignment()?,
                _ => self.keyword_statement()?,
            }
        }
        Some(())
    }

    fn keyword_statement(&mut self) -> Option<()> {
        let Token::Symbol(keyword) = self.advance()? else { return None };
        self.analysis.may_loop |= matches!(keyword, "while" | "repeat");
        match keyword {
            ";" | "break" => Some(()),
            "do" => self.block_and_end(),
            "while" => {
                self.released()?;
                self.expect("do")?;
                self.block_and_end()
            }
            "repeat" => self.scoped(|reader| {
                reader.statements()?;
                reader.expect("until")?;
                reader.released()
            }),
            "if" => self.conditional(),
            "for" => self.scoped(Self::for_loop),
            "function" => {
                let (mut value, mut place) = self.primary()?;
                let mut is_method = false;
                while self.is_at(&[".", ":"]) {
                    is_method = self.advance()? == Token::Symbol(":");
                    self.name()?;
                    (value, place) = (value.release().map(|_| UNKNOWN)?, Place::Other);
                }
                self.assign(place)?;
                let function = self.new_function();
                self.function(function, is_method)
            }
            "local" => self.local(),
            "return" if self.is_at_end_of_block() || self.is_at(&[";"]) => Some(()),
            "return" => self.separated(Self::released).map(drop),
            _ => None,
        }
    }

    fn conditional(&mut self) -> Option<()> {
        loop {
            self.released()?;
            self.expect("then")?;
            self.block()?;
            if !self.accept("elseif")? {
                self.accept("else")?;
                return self.block_and_end();
            }
        }
    }

    fn for_loop(&mut self) -> Option<()> {
        let names = self.separated(Self::name)?;
        let is_generic = self.advance()? == Token::Symbol("in");
        let sources = self.separated(Self::expression)?;
        let is_over_keys = is_generic && sources == [Value::KeysIterator];
        let is_bounded = match sources[..] {
            [Value::KeysIterator | Value::TableIterator] => is_generic,
            [Value::Single(Word::Literal(_)), Value::Length] => !is_generic,
            [
                Value::Single(Word::Literal(_)),
                Value::Length,
                Value::Single(Word::Literal(step)),
            ] => !is_generic && minium_base::integer::parse(step).is_some_and(|step| step > 0),
            _ => false,
        };
        self.analysis.may_loop |= !is_bounded;
        self.note_possible_state();
        if !is_over_keys {
            sources.iter().try_for_each(|source| source.release().map(drop))?;
        }
        for (index, name) in names.into_iter().enumerate() {
            let is_key = is_over_keys && index == 1;
            self.declare(name, if is_key { Value::Single(Word::Key) } else { UNKNOWN })?;
        }
        self.expect("do")?;
        self.block_and_end()
    }

    fn local(&mut self) -> Option<()> {
        if self.accept("function")? {
            let (name, function) = (self.name()?, self.new_function());
            self.declare(name, Value::Function(function))?;
            return self.function(function, false);
        }
        let names = self.separated(Self::name)?;
        let values = if self.accept("=")? { self.separated(Self::expression)? } else { Vec::new() };
        let further = match values.last() {
            Some(&Value::Several(word)) => Value::Single(word),
            _ => UNKNOWN,
        };
        names.into_iter().enumerate().try_for_each(|(index, name)| {
            self.declare(name, values.get(index).map_or(Some(further), |value| value.first())?)
        })
    }

    fn new_function(&mut self) -> usize {
        self.uses.escapes.push(1);
        self.uses.escapes.len() - 1
    }

    /// The parameters and body.
    fn function(&mut self, function: usize, is_method: bool) -> Option<()> {
        let is_callback = self.callbacks.contains(&function);
        self.analysis.may_loop |= !is_callback;
        let mut parameter = if is_callback { Value::Keys } else { UNKNOWN };
        let was_registering = std::mem::take(&mut self.is_registering);
        self.depth += 1;
        self.scoped(|reader| {
            if is_method {
                reader.declare(b"self", UNKNOWN)?;
            }
            reader.expect("(")?;
            loop {
                match reader.advance()? {
                    Token::Name(name) => {
                        reader.declare(name, std::mem::replace(&mut parameter, UNKNOWN))?
                    }
                    Token::Symbol("...") => reader.declare(b"arg", UNKNOWN)?,
                    Token::Symbol(",") => {}
                    Token::Symbol(")") => return reader.block_and_end(),
                    _ => return None,
                }
            }
        })?;
        (self.depth, self.is_registering) = (self.depth - 1, was_registering);
        Some(())
    }

    fn call_or_assignment(&mut self) -> Option<()> {
        let targets = self.separated(Self::suffixed)?;
        if self.accept("=")? {
            targets.into_iter().try_for_each(|(_, place)| self.assign(place))?;
            self.separated(Self::released)?;
        }
        Some(())
    }

    fn assign(&mut self, place: Place<'a>) -> Option<()> {
        match place {
            Place::Local(local) => {
                self.uses.assigned[local] = true;
                self.analysis.keeps_state |= self.locals[local].1 == 0;
            }
            Place::FieldOf(table) => _ = table.release()?,
            Place::Other => {}
        }
        Some(())
    }

    /// An expression whose value goes where it cannot be followed.
    fn released(&mut self) -> Option<()> {
        self.expression()?.release().map(drop)
    }

    /// Precedence does not matter, since nothing is known of any operator's result.
    fn expression(&mut self) -> Option<Value<'a>> {
        let mut value = self.operand()?;
        while self.is_at(&BINARY_OPERATORS) {
            self.advance()?;
            value = value.release().and(self.operand()?.release()).map(|_| UNKNOWN)?;
        }
        Some(value)
    }

    fn operand(&mut self) -> Option<Value<'a>> {
        if let Token::Name(_) | Token::Symbol("(") = self.token {
            return Some(self.suffixed()?.0);
        }
        match self.advance()? {
            Token::String(text) | Token::Number(text) => {
                return Some(Value::Single(text.map_or(Word::Unknown, Word::Literal)));
            }
            Token::Symbol("...") => return Some(Value::Several(Word::Unknown)),
            Token::Symbol("nil" | "true" | "false") => {}
            // In `#KEYS ^ x` the operand of `#` is the power, whose metamethod is handed KEYS.
            Token::Symbol("#") => {
                return match self.operand()? {
                    Value::Keys if !self.is_at(&["^"]) => Some(Value::Length),
                    other => other.release().map(|_| Value::Length),
                };
            }
            Token::Symbol("-" | "not") => _ = self.operand()?.release()?,
            Token::Symbol("function") => {
                let function = self.new_function();
                return self.function(function, false).map(|()| Value::Function(function));
            }
            Token::Symbol("{") => self.constructor()?,
            _ => return None,
        }
        Some(UNKNOWN)
    }

    /// What follows `{`.
    fn constructor(&mut self) -> Option<()> {
        if !self.is_registering {
            self.note_possible_state();
        }
        while !self.accept("}")? {
            if self.accept("[")? {
                self.released()?;
                self.expect("]")?;
                self.expect("=")?;
            } else if let Token::Name(_) = self.token
                && tokens::next(&mut { self.rest })? == Token::Symbol("=")
            {
                self.advance()?;
                self.advance()?;
            }
            let value = self.expression()?;
            value.release()?;
            if self.is_registering {
                self.register(value);
            }
            _ = self.accept(",")? || self.accept(";")?;
        }
        Some(())
    }

    fn primary(&mut self) -> Option<(Value<'a>, Place<'a>)> {
        if self.accept("(")? {
            let value = self.expression()?.first()?;
            self.expect(")")?;
            return Some((value, Place::Other));
        }
        let name = self.name()?;
        match self.visible.get(name) {
            Some(&local) => {
                let value = self.locals[local].0;
                self.count_escapes(value, 1);
                Some((value, Place::Local(local)))
            }
            None => Some((Value::of_global(name)?, Place::Other)),
        }
    }

    /// A name or a bracketed expression, with any indexes and calls.
    fn suffixed(&mut self) -> Option<(Value<'a>, Place<'a>)> {
        let (mut value, mut place) = self.primary()?;
        loop {
            (value, place) = if self.accept(".")? {
                (value.index(Value::Single(Word::Literal(self.name()?)))?, Place::FieldOf(value))
            } else if self.accept("[")? {
                let key = self.expression()?;
                self.expect("]")?;
                (value.index(key)?, Place::FieldOf(value))
            } else if self.accept(":")? {
                value.release()?;
                self.name()?;
                (self.call(UNKNOWN)?, Place::Other)
            } else if self.is_at(&["(", "{"]) || matches!(self.token, Token::String(_)) {
                (self.call(value)?, Place::Other)
            } else {
                return Some((value, place));
            };
        }
    }

    fn call(&mut self, function: Value<'a>) -> Option<Value<'a>> {
        let registers = function == Value::Register;
        let was_registering = std::mem::replace(&mut self.is_registering, registers);
        let arguments = if !self.accept("(")? {
            vec![self.operand()?]
        } else if self.accept(")")? {
            Vec::new()
        } else {
            let arguments = self.separated(Self::expression)?;
            self.expect(")")?;
            arguments
        };
        self.is_registering = was_registering;
        if !registers {
            self.note_possible_state();
            return function.call(&arguments, &mut self.analysis.calls);
        }
        for argument in arguments {
            argument.release()?;
            self.register(argument);
        }
        Some(UNKNOWN)
    }
}
