//! What the commands do to the values that a path matches. One that fails has changed nothing.
//!
//! A change moves only what comes after it or lies inside it, so matches are changed last first.

use crate::MAX_DEPTH;
use crate::document::Document;
use crate::error::{Budget, Error};
use crate::packed::{self, ARRAY, Change, FALSE, NULL, Number, OBJECT, Step, TRUE, Tape};
use crate::parse::Parsed;
use crate::path::{Location, Path, PlainSteps, Segment, locate, steps_to};
use crate::view::{Json, View, clamped};
use smallvec::SmallVec;

/// One for each match, in order: `None` for a value of another type than the command's.
pub type Outcomes<T> = SmallVec<[Option<T>; 1]>;

type Locations = SmallVec<[Location; 1]>;

/// Removing more entries than this from one container builds it anew.
const MAX_SINGLE_REMOVALS: usize = 64;

/// What JSON.SET asks of its path.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Any,
    Present,
    Absent,
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Multiply,
    Power,
}

impl Arithmetic {
    /// As in RedisJSON, only an array's element can be an integer above `i64::MAX` and stay exact.
    fn of(self, left: Number, right: Number, is_element: bool) -> Result<Number, Error> {
        let exact = |number| match number {
            Number::Integer(number) => Some(i128::from(number)),
            Number::Unsigned(number) if is_element => Some(number.into()),
            _ => None,
        };
        if let (Some(left), Some(right)) = (exact(left), exact(right)) {
            let result = match self {
                Self::Add => left.checked_add(right),
                Self::Multiply => left.checked_mul(right),
                Self::Power => u32::try_from(right).ok().and_then(|it| left.checked_pow(it)),
            };
            let unsigned = |it| u64::try_from(it).ok().filter(|_| is_element).map(Number::Unsigned);
            let narrow = |it| i64::try_from(it).ok().map(Number::Integer).or_else(|| unsigned(it));
            return result.and_then(narrow).ok_or(Error::Overflow);
        }
        let (left, right) = (left.to_f64(), right.to_f64());
        let result = match self {
            Self::Add => left + right,
            Self::Multiply => left * right,
            Self::Power => left.powf(right),
        };
        result.is_finite().then_some(Number::Float(result)).ok_or(Error::NotFinite)
    }
}

/// Where a value is to be put.
enum Target<'p> {
    Existing(Locations),
    /// A new member of the object there.
    Member(Location, &'p [u8]),
    Nowhere,
}

/// The matches of one type, last first, each with its number among all the matches.
struct Chosen {
    matches: SmallVec<[(Location, usize); 1]>,
    total: usize,
}

/// Without those that lie inside another, or repeat it. Last first.
fn outermost(mut locations: Locations) -> Locations {
    locations.sort_unstable();
    locations.dedup_by(|later, earlier| later.starts_with(earlier));
    locations.reverse();
    locations
}

/// A request pays for its value once, by sending it. Each further copy is work.
fn charge_copies(budget: &mut Budget, copies: usize, len: usize) -> Result<(), Error> {
    budget.charge(copies.saturating_sub(1).saturating_mul(len / 8))
}

fn fits(location: &[u32], depth: usize) -> bool {
    location.len() + depth <= MAX_DEPTH
}

fn inside<'a>(json: Json<'a>, location: &[u32]) -> Json<'a> {
    steps_to(location).fold(json, |json, step| json.child(step).expect("a match").1)
}

fn array_len(json: Json<'_>) -> Option<usize> {
    if let View::Array(len) = json.view() { Some(len) } else { None }
}

fn is_array(view: View<'_>) -> bool {
    matches!(view, View::Array(_))
}

impl Document {
    fn at(&self, location: &[u32]) -> Json<'_> {
        inside(self.root(), location)
    }

    fn change(&mut self, location: &[u32], change: Change<'_>) {
        self.apply(steps_to(location), &change).expect("a match");
    }

    fn matches(&self, path: &Path<'_>, budget: &mut Budget) -> Result<Locations, Error> {
        Ok(locate(&path.segments, self.root(), budget)?.into_iter().map(|it| it.0).collect())
    }

    fn choose(
        &self,
        path: &[u8],
        budget: &mut Budget,
        test: fn(View<'_>) -> bool,
    ) -> Result<Chosen, Error> {
        let all = locate(&Path::new(path)?.segments, self.root(), budget)?;
        let mut chosen = Chosen { matches: SmallVec::new(), total: all.len() };
        let passing = all.into_iter().enumerate().filter(|(_, (_, json))| test(json.view()));
        chosen.matches.extend(passing.map(|(number, (location, _))| (location, number)));
        chosen.matches.sort_by(|left, right| right.0.cmp(&left.0));
        Ok(chosen)
    }

    fn for_each<T>(
        &mut self,
        chosen: &Chosen,
        mut act: impl FnMut(&mut Self, &[u32]) -> T,
    ) -> Outcomes<T> {
        let mut outcomes = Outcomes::from_iter((0..chosen.total).map(|_| None));
        for (location, number) in &chosen.matches {
            outcomes[*number] = Some(act(self, location));
        }
        outcomes
    }

    fn target<'p>(
        &self,
        path: &'p Path<'_>,
        presence: Presence,
        budget: &mut Budget,
    ) -> Result<Target<'p>, Error> {
        let matches = self.matches(path, budget)?;
        if presence == Presence::Present || presence == Presence::Any && !matches.is_empty() {
            return Ok(Target::Existing(matches));
        }
        let is_single = |segment: &Segment<'_>| match segment {
            Segment::Names(names) => names.len() == 1,
            Segment::Indexes(indexes) => indexes.len() == 1,
            _ => false,
        };
        match &path.segments[..] {
            segments if !segments.iter().all(is_single) => Err(Error::NotStatic),
            _ if !matches.is_empty() => Ok(Target::Nowhere),
            [parent @ .., Segment::Names(names)] => {
                Ok(match locate(parent, self.root(), budget)?.pop() {
                    Some((location, json)) if matches!(json.view(), View::Object(_)) => {
                        Target::Member(location, &names[0])
                    }
                    _ => Target::Nowhere,
                })
            }
            _ => Err(Error::IndexOutOfRange),
        }
    }

    fn add_member(&mut self, object: &[u32], name: &[u8], value: &[u8]) -> u32 {
        let View::Object(len) = self.at(object).view() else { unreachable!("an object") };
        let mut entry = Tape::new();
        packed::put_string(&mut entry, name);
        entry.extend_from_slice(value);
        self.change(object, Change::Splice { positions: len..len, entries: &entry, count: 1 });
        len as u32
    }

    /// Fails as `set` would.
    pub fn check_set(&self, path: &[u8], budget: &mut Budget) -> Result<(), Error> {
        self.target(&Path::new(path)?, Presence::Any, budget).map(drop)
    }

    /// Replaces each match, or else adds the member that the path names. Says whether it did either:
    /// it does not where the document would be too deep.
    #[inline]
    pub fn set(
        &mut self,
        path: &[u8],
        value: &Parsed,
        presence: Presence,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        // A step of a path takes two bytes or more, apart from the first.
        let is_shallow = value.depth == 0 || path.len().div_ceil(2) + value.depth <= MAX_DEPTH;
        if is_shallow
            && presence != Presence::Absent
            && self.apply(PlainSteps::new(path), &Change::Replace(&value.tape)).is_some()
        {
            return Ok(true);
        }
        self.put(path, value, presence, budget, false)
    }

    /// Like `set`, but applies `patch` to each match as RFC 7396 says.
    pub fn merge(
        &mut self,
        path: &[u8],
        patch: &Parsed,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        self.put(path, patch, Presence::Any, budget, true)
    }

    fn put(
        &mut self,
        path: &[u8],
        value: &Parsed,
        presence: Presence,
        budget: &mut Budget,
        is_patch: bool,
    ) -> Result<bool, Error> {
        let path = Path::new(path)?;
        match self.target(&path, presence, budget)? {
            Target::Existing(mut locations) => {
                let is_patch = is_patch && matches!(value.json().view(), View::Object(_));
                if is_patch {
                    locations.sort_unstable_by(|left, right| right.cmp(left));
                    locations.dedup();
                } else {
                    locations = outermost(locations);
                }
                locations.retain(|location| fits(location, value.depth));
                // A patch is applied a member at a time, which is slower than copying.
                let len = value.tape.len() * if is_patch { 32 } else { 1 };
                charge_copies(budget, locations.len(), len)?;
                for location in &mut locations {
                    if is_patch {
                        self.merge_at(location, value.json());
                    } else {
                        self.change(location, Change::Replace(&value.tape));
                    }
                }
                Ok(!locations.is_empty())
            }
            Target::Member(object, name) if fits(&object, 1 + value.depth) => {
                self.add_member(&object, name, &value.tape);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn merge_at(&mut self, location: &mut Location, patch: Json<'_>) {
        let Json::Packed(bytes) = patch else { unreachable!("a parsed value") };
        if bytes[0] != OBJECT {
            return self.change(location, Change::Replace(bytes));
        }
        if !matches!(self.at(location).view(), View::Object(_)) {
            self.change(location, Change::Replace(&[OBJECT, 1, 0]));
        }
        let position_of = |document: &Self, location: &[u32], name: &[u8]| {
            document.at(location).child(Step::Name(name)).map(|(position, _)| position as u32)
        };
        let removed = patch.entries().filter(|(_, value)| value.view() == View::Null);
        if removed.clone().count() > MAX_SINGLE_REMOVALS {
            let positions = removed.filter_map(|(name, _)| position_of(self, location, name));
            self.remove_entries(location, &Vec::from_iter(positions));
        }
        for (name, value) in patch.entries() {
            match (position_of(self, location, name), value.view()) {
                (position, View::Null) => self.remove_entries(location, position.as_slice()),
                (position, _) => {
                    let position =
                        position.unwrap_or_else(|| self.add_member(location, name, &[NULL]));
                    location.push(position);
                    self.merge_at(location, value);
                    location.pop();
                }
            }
        }
    }

    /// Removes each match, and counts them. The path is not the root.
    pub fn remove(&mut self, path: &[u8], budget: &mut Budget) -> Result<usize, Error> {
        let mut locations = outermost(self.matches(&Path::new(path)?, budget)?);
        let parent = |location: &Location| location.len().saturating_sub(1);
        locations.sort_by(|left, right| right[..parent(right)].cmp(&left[..parent(left)]));
        for siblings in
            locations.chunk_by(|left, right| left[..parent(left)] == right[..parent(right)])
        {
            let positions = siblings.iter().filter_map(|location| location.last().copied());
            let positions = SmallVec::<[u32; 4]>::from_iter(positions);
            self.remove_entries(&siblings[0][..parent(&siblings[0])], &positions);
        }
        Ok(locations.len())
    }

    /// For an array, `positions` descend. An object's members go in order of name, as in RedisJSON,
    /// which decides the order of those that stay.
    fn remove_entries(&mut self, container: &[u32], positions: &[u32]) {
        let json = self.at(container);
        let is_object = array_len(json).is_none();
        if positions.len() > MAX_SINGLE_REMOVALS {
            let rebuilt = without(json, is_object, positions);
            self.change(container, Change::Replace(&rebuilt));
        } else if !is_object {
            for position in positions.iter().map(|&position| position as usize) {
                self.drain(container, position..position + 1);
            }
        } else if let [position] = *positions {
            self.change(container, Change::SwapRemove(position as usize));
        } else {
            let member = |&position: &u32| json.entries_from(position as usize).next();
            let mut names =
                Vec::from_iter(positions.iter().filter_map(member).map(|it| it.0.to_vec()));
            names.sort_unstable();
            for name in names {
                let (position, _) = self.at(container).child(Step::Name(&name)).expect("a member");
                self.change(container, Change::SwapRemove(position));
            }
        }
    }

    fn drain(&mut self, array: &[u32], positions: std::ops::Range<usize>) {
        self.change(array, Change::Splice { positions, entries: &[], count: 0 });
    }

    /// Empties containers and zeroes numbers, and counts those that this changed.
    pub fn clear(&mut self, path: &[u8], budget: &mut Budget) -> Result<usize, Error> {
        let chosen = self.choose(path, budget, |view| match view {
            View::Array(len) | View::Object(len) => len > 0,
            View::Number(number) => number.to_f64() != 0.0,
            _ => false,
        })?;
        let locations = outermost(chosen.matches.into_iter().map(|it| it.0).collect());
        for location in &locations {
            match self.at(location).view() {
                View::Array(_) => self.change(location, Change::Replace(&[ARRAY, 1, 0])),
                View::Object(_) => self.change(location, Change::Replace(&[OBJECT, 1, 0])),
                _ => self.set_number(location, Number::Integer(0)),
            }
        }
        Ok(locations.len())
    }

    fn set_number(&mut self, location: &[u32], number: Number) {
        let mut value = Tape::new();
        packed::put_number(&mut value, number);
        self.change(location, Change::Replace(&value));
    }

    /// Gives the new numbers. `operand` is text, and is read only if some match is a number.
    pub fn calculate(
        &mut self,
        path: &[u8],
        arithmetic: Arithmetic,
        operand: &[u8],
        budget: &mut Budget,
    ) -> Result<Outcomes<Number>, Error> {
        let chosen = self.choose(path, budget, |view| matches!(view, View::Number(_)))?;
        let mut results = SmallVec::<[Number; 1]>::new();
        if !chosen.matches.is_empty() {
            let View::Number(operand) = Parsed::operand(operand)?.json().view() else {
                return Err(Error::NotNumber);
            };
            for repeats in chosen.matches.chunk_by(|left, right| left.0 == right.0) {
                let (outer, last) = repeats[0].0.split_at(repeats[0].0.len().saturating_sub(1));
                let parent = self.at(outer);
                let View::Number(mut number) = inside(parent, last).view() else {
                    unreachable!("a number")
                };
                for _ in repeats {
                    number = arithmetic.of(number, operand, is_array(parent.view()))?;
                    results.push(number);
                }
            }
        }
        let mut results = results.into_iter();
        Ok(self.for_each(&chosen, |document, location| {
            let number = results.next().expect("one for each");
            document.set_number(location, number);
            number
        }))
    }

    /// Gives the new booleans.
    pub fn toggle(&mut self, path: &[u8], budget: &mut Budget) -> Result<Outcomes<bool>, Error> {
        let chosen = self.choose(path, budget, |view| matches!(view, View::Bool(_)))?;
        Ok(self.for_each(&chosen, |document, location| {
            let flag = document.at(location).view() == View::Bool(false);
            document.change(location, Change::Replace(&[if flag { TRUE } else { FALSE }]));
            flag
        }))
    }

    /// Gives the new lengths. `suffix` is text, and is read only if some match is a string.
    pub fn append_to_strings(
        &mut self,
        path: &[u8],
        suffix: &[u8],
        budget: &mut Budget,
    ) -> Result<Outcomes<usize>, Error> {
        let chosen = self.choose(path, budget, |view| matches!(view, View::String(_)))?;
        let suffix = Parsed::operand(if chosen.matches.is_empty() { b"\"\"" } else { suffix })?;
        let View::String(suffix) = suffix.json().view() else { return Err(Error::NotString) };
        charge_copies(budget, chosen.matches.len(), suffix.len())?;
        Ok(self.for_each(&chosen, |document, location| {
            document.change(location, Change::AppendToString(suffix));
            let View::String(string) = document.at(location).view() else {
                unreachable!("a string")
            };
            string.len()
        }))
    }

    /// Inserts `values` before `index` in each array, or else at its end. Gives the new lengths.
    pub fn insert(
        &mut self,
        path: &[u8],
        index: Option<i64>,
        values: &[Parsed],
        budget: &mut Budget,
    ) -> Result<Outcomes<usize>, Error> {
        let (chosen, mut entries) = (self.choose(path, budget, is_array)?, Tape::new());
        values.iter().for_each(|value| entries.extend_from_slice(&value.tape));
        charge_copies(budget, chosen.matches.len(), entries.len())?;
        let depth = values.iter().map(|value| value.depth).max().unwrap_or(0);
        for (location, _) in &chosen.matches {
            let len = array_len(self.at(location)).expect("an array");
            // A location has 32 bits for each position.
            if index.is_some_and(|index| index.unsigned_abs() > len as u64)
                || len + values.len() * chosen.matches.len() > u32::MAX as usize
            {
                return Err(Error::IndexOutOfBounds);
            } else if !fits(location, 1 + depth) {
                return Err(Error::TooDeep);
            }
        }
        Ok(self.for_each(&chosen, |document, location| {
            let (len, count) = (array_len(document.at(location)).expect("an array"), values.len());
            let at = index.map_or(len, |index| clamped(index, len));
            document
                .change(location, Change::Splice { positions: at..at, entries: &entries, count });
            len + count
        }))
    }

    /// Takes from each array the element that is nearest to `index`, if it has any.
    pub fn pop(
        &mut self,
        path: &[u8],
        index: i64,
        budget: &mut Budget,
    ) -> Result<Outcomes<Option<Self>>, Error> {
        let chosen = self.choose(path, budget, is_array)?;
        Ok(self.for_each(&chosen, |document, location| {
            let (array, mut popped) = (document.at(location), Tape::new());
            let len = array_len(array)?;
            let (at, element) =
                array.child(Step::Index(clamped(index, len).min(len.checked_sub(1)?)))?;
            element.flatten(&mut popped);
            document.drain(location, at..at + 1);
            Some(Self::from_packed(&popped))
        }))
    }

    /// Keeps each array's elements from `first` to `last`, and gives the new lengths.
    pub fn trim(
        &mut self,
        path: &[u8],
        [first, last]: [i64; 2],
        budget: &mut Budget,
    ) -> Result<Outcomes<usize>, Error> {
        let chosen = self.choose(path, budget, is_array)?;
        Ok(self.for_each(&chosen, |document, location| {
            let len = array_len(document.at(location)).expect("an array");
            let end = (clamped(last, len) + 1).min(len);
            let start = clamped(first, len).min(end);
            document.drain(location, end..len);
            document.drain(location, 0..start);
            end - start
        }))
    }
}

/// A container, packed, as removing the entries at `positions` one by one would leave it.
fn without(container: Json<'_>, is_object: bool, positions: &[u32]) -> Tape {
    let (entries, mut tape) = (Vec::from_iter(container.entries()), Tape::new());
    let (mut kept, mut removed) = (Vec::from_iter(0..entries.len() as u32), positions.to_vec());
    if is_object {
        removed.sort_unstable_by_key(|&position| entries[position as usize].0);
        let mut places = kept.clone();
        for place in removed.iter().map(|&position| position as usize) {
            let (place, moved) = (places[place], kept[kept.len() - 1]);
            kept.swap_remove(place as usize);
            places[moved as usize] = place;
        }
    } else {
        kept.retain(|position| removed.pop_if(|next| next == position).is_none());
    }
    let start = packed::open(&mut tape, if is_object { OBJECT } else { ARRAY });
    for &(name, value) in kept.iter().map(|&position| &entries[position as usize]) {
        if is_object {
            packed::put_string(&mut tape, name);
        }
        value.flatten(&mut tape);
    }
    packed::close(&mut tape, start, kept.len());
    tape
}
