//! VSIM, as a job that is done a slice at a time: finding, sorting and then writing the reply.

use crate::beam::{Beam, Margin, Nearest, Scored, approach_width};
use crate::filter::{Filter, TooCostly};
use crate::graph::{Graph, Slot, score};
use minium_base::resp::Reply;

/// About half a millisecond, in which a search with the default effort ends.
const SLICE_WORK: usize = 4 << 20;
/// Of sorting one result, and of writing one apart from its bytes.
const RESULT_WORK: usize = 1024;
const DEFAULT_EFFORT: usize = 100;
const DEFAULT_FILTER_EFFORT_PER_RESULT: usize = 100;

pub struct Query {
    /// It has the set's dimensions, or else those that the set reduces.
    pub vector: Vec<f32>,
    pub count: usize,
    /// How many of the nearest elements the walk keeps in hand. Without it, the walk adapts.
    pub effort: Option<usize>,
    /// How far below 1 a result's score may be.
    pub epsilon: f32,
    pub filter: Option<Filter>,
    /// With a filter, how many elements' links the walk may follow.
    pub filter_effort: Option<usize>,
    /// Compares every element.
    pub is_exact: bool,
    pub with_scores: bool,
    pub with_attributes: bool,
}

impl Query {
    pub fn new(vector: Vec<f32>) -> Self {
        Self {
            vector,
            count: 10,
            effort: None,
            epsilon: 1.0,
            filter: None,
            filter_effort: None,
            is_exact: false,
            with_scores: false,
            with_attributes: false,
        }
    }
}

enum Phase {
    Walk(Beam),
    Scan(Slot, Nearest),
    Sort(Nearest),
    Write,
}

/// Each slice must be given the graph as it was at the first.
pub struct Search {
    query: Query,
    target: Vec<u8>,
    width: usize,
    /// On layer 0.
    steps_left: usize,
    phase: Phase,
    /// Farthest first.
    results: Vec<Scored>,
}

fn accepts(filter: &mut Option<Filter>, graph: &Graph, slot: Slot) -> bool {
    filter.as_mut().is_none_or(|filter| {
        graph.element(slot).attributes.as_ref().is_some_and(|it| filter.accepts(it))
    })
}

impl Search {
    pub(crate) fn new(graph: &Graph, mut query: Query) -> Self {
        let vector = std::mem::take(&mut query.vector);
        let (target, _) = graph.codec.encode(match &graph.projection {
            Some(projection) if vector.len() != graph.shape.dimensions => projection.apply(&vector),
            _ => vector,
        });
        let width = query.effort.unwrap_or(DEFAULT_EFFORT).max(query.count);
        let usual_steps = query.count.saturating_mul(DEFAULT_FILTER_EFFORT_PER_RESULT);
        let steps_left = match query.filter {
            Some(_) => query.filter_effort.unwrap_or(usual_steps),
            None => usize::MAX,
        };
        // A walk that would reach every element is slower than a scan.
        let scans = query.is_exact || graph.len() <= width.min(steps_left);
        let mut search =
            Self { query, target, width, steps_left, phase: Phase::Write, results: Vec::new() };
        search.phase = if scans {
            Phase::Scan(0, Nearest::new(search.query.count))
        } else {
            let distance = graph.codec.distance(&search.target, graph.code(graph.entry));
            search.walk(graph, graph.level(graph.entry), &[Scored::new(distance, graph.entry)])
        };
        search
    }

    fn walk(&mut self, graph: &Graph, layer: usize, seeds: &[Scored]) -> Phase {
        if layer > 0 {
            let beam = Beam::new(graph, layer, approach_width(self.width), None);
            return Phase::Walk(beam.start(graph, seeds, |_| true));
        }
        // Coming to the layer counts as a step.
        let seeds = &seeds[..seeds.len().min(self.steps_left)];
        self.steps_left -= 1;
        let margin = self.query.effort.is_none().then(|| Margin::new(self.query.count));
        let accepts = |slot| accepts(&mut self.query.filter, graph, slot);
        Phase::Walk(Beam::new(graph, 0, self.width, margin).start(graph, seeds, accepts))
    }

    /// Does one slice, and says whether the reply is whole. It fails only before it has written.
    pub(crate) fn advance(&mut self, graph: &Graph, reply: &mut Reply) -> Result<bool, TooCostly> {
        let mut work = 0;
        while work < SLICE_WORK {
            if matches!(self.phase, Phase::Write) && self.results.is_empty() {
                return Ok(true);
            }
            work += self.step(graph, reply);
            if let Some(filter) = &mut self.query.filter {
                work += filter.take_work()?;
            }
        }
        Ok(false)
    }

    /// Returns the work that it did.
    #[inline]
    fn step(&mut self, graph: &Graph, reply: &mut Reply) -> usize {
        let Self { query, target, steps_left, phase, results, .. } = self;
        match phase {
            Phase::Walk(beam) if beam.layer > 0 => {
                if let Some(work) = beam.step(graph, target, |_| true) {
                    return work;
                }
                let (below, seeds) = (beam.layer - 1, std::mem::take(&mut beam.nearest));
                self.phase = self.walk(graph, below, &seeds.into_sorted());
            }
            Phase::Walk(beam) => {
                let accepts = |slot| accepts(&mut query.filter, graph, slot);
                if *steps_left > 0
                    && let Some(work) = beam.step(graph, target, accepts)
                {
                    *steps_left -= 1;
                    return work;
                }
                *phase = Phase::Sort(std::mem::take(&mut beam.nearest));
            }
            Phase::Scan(next, nearest) if *next as usize == graph.len() => {
                *phase = Phase::Sort(std::mem::take(nearest));
            }
            Phase::Scan(next, nearest) => {
                let found = Scored::new(graph.codec.distance(target, graph.code(*next)), *next);
                if !nearest.excludes(found) && accepts(&mut query.filter, graph, *next) {
                    nearest.insert(found);
                }
                *next += 1;
                return graph.codec.cost();
            }
            Phase::Sort(nearest) => {
                let is_wanted = nearest.len() <= query.count;
                if let Some(found) = nearest.pop_farthest() {
                    if is_wanted && found.distance() / 2.0 <= query.epsilon {
                        results.push(found);
                    }
                    return RESULT_WORK;
                }
                match usize::from(query.with_scores) + usize::from(query.with_attributes) {
                    1.. if reply.resp3 => reply.map(results.len()),
                    details => reply.array(results.len() * (1 + details)),
                }
                *phase = Phase::Write;
            }
            Phase::Write => {
                let (found, start) = (results.pop().expect("it is not done"), reply.mark());
                write_result(graph, query, found, reply);
                return RESULT_WORK + reply.len_since(start);
            }
        }
        0
    }
}

fn write_result(graph: &Graph, query: &Query, found: Scored, reply: &mut Reply) {
    let element = graph.element(found.slot());
    reply.bulk(&element.name);
    if reply.resp3 && query.with_scores && query.with_attributes {
        reply.array(2);
    }
    if query.with_scores {
        reply.double(score(found.distance()));
    }
    if query.with_attributes {
        reply.bulk_or_null(element.attributes.as_deref());
    }
}
