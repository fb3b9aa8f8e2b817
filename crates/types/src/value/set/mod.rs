//! The set: an intset while it holds a few integers, a listpack while it holds a few short strings,
//! and a table from then on. It changes form at the same moments as in Redis.

mod element;

use crate::encoding::intset::IntSet;
use crate::encoding::listpack::{self, Listpack};
use crate::encoding::members::Members;
pub use element::Element;
use minium_base::config::Config;
use minium_base::memory::footprint;

#[derive(Clone)]
pub struct Set(Form);

#[derive(Clone)]
enum Form {
    Integers(IntSet),
    Packed(Listpack),
    Table(Box<Members>),
}

/// An empty intset, from which any form can be reached.
impl Default for Set {
    fn default() -> Self {
        Self(Form::Integers(IntSet::default()))
    }
}

fn intset_may_hold(len: usize, config: &Config) -> bool {
    len <= config.set_max_intset_entries.min(IntSet::MAX_LEN)
}

/// Whether a listpack of `len` members in `size` bytes may take `member` too.
fn listpack_may_take(len: usize, size: usize, member: &[u8], config: &Config) -> bool {
    len < config.set_max_listpack_entries
        && member.len() <= config.set_max_listpack_value
        && size + member.len() < listpack::MAX_BYTES
}

impl Set {
    /// An empty set, in the form that suits `count` members of which `first` is one.
    pub fn expecting(first: &[u8], count: usize, config: &Config) -> Self {
        if intset_may_hold(count, config) && Element::Text(first).integer().is_some() {
            Self::default()
        } else if count <= config.set_max_listpack_entries {
            Self(Form::Packed(Listpack::default()))
        } else {
            Self(Form::Table(Box::new(Members::with_capacity(count))))
        }
    }

    /// A set of `members`, which all differ, in the smallest form that may hold them.
    pub fn from_distinct<'a>(members: &[Element<'a>], config: &Config) -> Self {
        if intset_may_hold(members.len(), config)
            && let Some::<Vec<_>>(mut numbers) = members.iter().map(|one| one.integer()).collect()
        {
            numbers.sort_unstable();
            return Self(Form::Integers(IntSet::from_sorted(&numbers)));
        }
        if members.len() > config.set_max_listpack_entries {
            return Self::table_of(members.iter().copied());
        }
        let fitting = |member: &Element<'a>| match *member {
            Element::Text(text) if text.len() <= config.set_max_listpack_value => Some(text),
            _ => None,
        };
        match members
            .iter()
            .map(fitting)
            .collect::<Option<Vec<_>>>()
            .as_deref()
            .and_then(Listpack::of)
        {
            Some(pack) => Self(Form::Packed(pack)),
            None => Self::of_strings(members.iter().copied(), config),
        }
    }

    /// The set that adding `numbers`, which ascend, one by one would make.
    pub fn from_ascending(numbers: &[i64], config: &Config) -> Self {
        if intset_may_hold(numbers.len(), config) {
            return Self(Form::Integers(IntSet::from_sorted(numbers)));
        }
        Self::table_of(numbers.iter().map(|&number| Element::Integer(number)))
    }

    fn table_of<'a>(members: impl ExactSizeIterator<Item = Element<'a>>) -> Self {
        let mut table = Box::new(Members::with_capacity(members.len()));
        members.for_each(|member| _ = member.spell(|member| table.insert(member)));
        Self(Form::Table(table))
    }

    pub fn as_intset(&self) -> Option<&IntSet> {
        if let Form::Integers(numbers) = &self.0 { Some(numbers) } else { None }
    }

    /// Like `from_distinct`, but never an intset.
    fn of_strings<'a>(members: impl Iterator<Item = Element<'a>>, config: &Config) -> Self {
        let mut set = Self(Form::Packed(Listpack::default()));
        members.for_each(|member| member.spell(|member| set.add_new(member, config)));
        set
    }

    pub fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Integers(_) => "intset",
            Form::Packed(_) => "listpack",
            Form::Table(_) => "hashtable",
        }
    }

    /// Whether reaching a member by chance or by position means walking to it.
    pub fn is_listpack(&self) -> bool {
        matches!(self.0, Form::Packed(_))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.0, Form::Table(_))
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Integers(numbers) => numbers.heap_bytes(),
            Form::Packed(pack) => pack.heap_bytes(),
            Form::Table(table) => footprint(size_of::<Members>()) + table.heap_bytes(),
        }
    }

    pub(crate) fn large(&self) -> Option<&Members> {
        if let Form::Table(large) = &self.0 { Some(large) } else { None }
    }

    pub(crate) fn large_mut(&mut self) -> Option<&mut Members> {
        if let Form::Table(large) = &mut self.0 { Some(large) } else { None }
    }

    pub(super) fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let Form::Table(large) = &mut self.0 else { return None };
        large.relocate_piece(cursor)
    }

    pub fn allocations(&self) -> usize {
        if self.is_table() { self.len() } else { 1 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Integers(numbers) => numbers.len(),
            Form::Packed(pack) => pack.len(),
            Form::Table(table) => table.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts loading what a lookup of `member` will need, in rounds 0 and 1.
    #[inline]
    pub fn prefetch(&self, member: &[u8], round: u8) {
        match &self.0 {
            Form::Table(table) => table.prefetch(member, round),
            Form::Integers(numbers) if round == 0 => numbers.prefetch(),
            Form::Packed(pack) if round == 0 => pack.prefetch(),
            _ => {}
        }
    }

    #[inline]
    pub fn contains<'a>(&self, member: impl Into<Element<'a>>) -> bool {
        let member = member.into();
        match &self.0 {
            Form::Integers(numbers) => member.integer().is_some_and(|one| numbers.contains(one)),
            Form::Packed(pack) => member.spell(|member| pack.find(member, 1).is_some()),
            Form::Table(table) => member.spell(|member| table.contains(member)),
        }
    }

    /// Becomes a table at once if `count` members alone would be too many for the present form.
    #[inline]
    pub fn expect(&mut self, count: usize, config: &Config) {
        let most = match self.0 {
            Form::Integers(_) => config.set_max_intset_entries,
            Form::Packed(_) => config.set_max_listpack_entries,
            Form::Table(_) => return,
        };
        if count > most {
            self.become_table(count);
        }
    }

    /// Says whether `member` is new.
    #[inline]
    pub fn insert<'a>(&mut self, member: impl Into<Element<'a>>, config: &Config) -> bool {
        match (&mut self.0, member.into()) {
            (Form::Table(table), member) => member.spell(|member| table.insert(member)),
            (_, member) => self.insert_while_small(member, config),
        }
    }

    fn insert_while_small(&mut self, member: Element<'_>, config: &Config) -> bool {
        if let Form::Integers(numbers) = &mut self.0
            && let Some(number) = member.integer()
        {
            let is_new = numbers.insert(number);
            if is_new && !intset_may_hold(numbers.len(), config) {
                self.become_table(0);
            }
            return is_new;
        }
        let is_new = !self.contains(member);
        if is_new {
            member.spell(|member| self.add_new(member, config));
        }
        is_new
    }

    /// Adds a member that is not there yet, as a string.
    fn add_new(&mut self, member: &[u8], config: &Config) {
        match &mut self.0 {
            Form::Integers(_) => {
                *self = Self::of_strings(self.iter().chain([Element::Text(member)]), config);
            }
            Form::Packed(pack) if listpack_may_take(pack.len(), pack.end(), member, config) => {
                pack.push(&[member]);
            }
            Form::Packed(_) => {
                self.become_table(0);
                self.add_new(member, config);
            }
            Form::Table(table) => {
                table.insert(member);
            }
        }
    }

    #[cold]
    fn become_table(&mut self, expected_len: usize) {
        let mut table = Members::with_capacity(expected_len.max(self.len() + 1));
        self.for_each(|member| {
            table.insert(member);
        });
        self.0 = Form::Table(Box::new(table));
    }

    /// Says whether `member` was there.
    #[inline]
    pub fn remove<'a>(&mut self, member: impl Into<Element<'a>>) -> bool {
        let member = member.into();
        match &mut self.0 {
            Form::Integers(numbers) => member.integer().is_some_and(|one| numbers.remove(one)),
            Form::Packed(pack) => {
                let position = member.spell(|member| pack.find(member, 1));
                position.map(|position| remove_at(pack, position)).is_some()
            }
            Form::Table(table) => member.spell(|member| table.remove(member).is_some()),
        }
    }

    /// Keeps the members that `keep` accepts. A table becomes a listpack if few enough remain.
    pub fn retain(&mut self, config: &Config, mut keep: impl FnMut(Element<'_>) -> bool) {
        match &mut self.0 {
            Form::Integers(numbers) => numbers.retain(|number| keep(Element::Integer(number))),
            _ => *self = Self::of_strings(self.iter().filter(|&member| keep(member)), config),
        }
    }

    /// Each member is equally likely. The set is not empty.
    pub fn random(&self) -> Element<'_> {
        match &self.0 {
            Form::Integers(numbers) => Element::Integer(numbers.get(fastrand::usize(..self.len()))),
            Form::Packed(pack) => Element::Text(pack.get(random_position(pack)).0),
            Form::Table(table) => Element::Text(table.random().expect("a member").name()),
        }
    }

    /// Shows `read` a member as `random` would choose it, and removes it.
    pub fn pop(&mut self, read: impl FnOnce(Element<'_>)) {
        match &mut self.0 {
            Form::Integers(numbers) => {
                let index = fastrand::usize(..numbers.len());
                read(Element::Integer(numbers.get(index)));
                numbers.remove_at(index);
            }
            Form::Packed(pack) => {
                let position = random_position(pack);
                read(Element::Text(pack.get(position).0));
                remove_at(pack, position);
            }
            Form::Table(table) => {
                read(Element::Text(table.remove_random().expect("a member").name()));
            }
        }
    }

    /// An intset's members ascend, and a listpack's are in the order that they came.
    pub fn iter(&self) -> impl Iterator<Item = Element<'_>> {
        let (numbers, pack, table) = match &self.0 {
            Form::Integers(numbers) => (Some(numbers.iter()), None, None),
            Form::Packed(pack) => (None, Some(pack.iter()), None),
            Form::Table(table) => (None, None, Some(table.iter())),
        };
        (numbers.into_iter().flatten().map(Element::Integer))
            .chain(pack.into_iter().flatten().map(Element::Text))
            .chain(table.into_iter().flatten().map(|member| Element::Text(member.name())))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        self.iter().for_each(|member| member.spell(&mut visit));
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A small set is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        if let Form::Table(table) = &self.0 {
            return table.scan(cursor, count, |member| visit(member.name()));
        }
        self.for_each(visit);
        0
    }
}

fn random_position(pack: &Listpack) -> usize {
    (0..fastrand::usize(..pack.len())).fold(0, |position, _| pack.get(position).1)
}

fn remove_at(pack: &mut Listpack, position: usize) {
    pack.splice(position..pack.get(position).1, 1, &[]);
}
