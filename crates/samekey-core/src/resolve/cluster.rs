//! From links to entities: the strongest link first, unless something speaks against it.

use foldhash::HashMap;
use itertools::Itertools;

/// A group of this many is not joined to another such by one weak link.
const LARGE: usize = 3;
/// How many of each group are compared before two are joined.
const WITNESSES: usize = 3;

/// What linked two records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Why {
    /// A must-link decision.
    Decision,
    /// The rule at this position.
    Rule(usize),
    /// The model.
    Model,
}

/// A link between two records.
#[derive(Debug, Clone, Copy)]
pub struct Edge {
    /// The records, ascending.
    pub pair: (u32, u32),
    /// Its strength. From the model, the odds of a match in bits.
    pub score: f32,
    /// Where it comes from.
    pub why: Why,
    pub(super) is_weak: bool,
}

/// Says whether the pairs across two groups are, taken together, those of one entity.
pub(super) type Judge<'a> = &'a dyn Fn(&[(u32, u32)]) -> bool;

pub(super) struct Groups<'a> {
    /// For each record, the one that stands for its group.
    pub leader: Vec<u32>,
    /// The members of each group of several, by its leader.
    members: HashMap<u32, Vec<u32>>,
    /// For each record, its source if that has no duplicates.
    clean_sources: &'a [Option<u32>],
    apart: HashMap<u32, Vec<u32>>,
    /// The weak link that two large groups have been found to have.
    bridges: HashMap<(u32, u32), (u32, u32)>,
    /// Each record's strongest link inside its group.
    pub links: Vec<Option<Edge>>,
    /// The links that were too little to join two groups.
    pub held_back: Vec<Edge>,
}

impl<'a> Groups<'a> {
    pub fn new(leader: Vec<u32>, clean_sources: &'a [Option<u32>], cannot: &[(u32, u32)]) -> Self {
        let mut members = HashMap::<u32, Vec<u32>>::default();
        for (record, &leader) in (0..).zip(&leader).filter(|(record, leader)| record != *leader) {
            members.entry(leader).or_insert_with(|| vec![leader]).push(record);
        }
        let apart = cannot.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).into_group_map().into_iter().collect();
        Self {
            links: vec![None; leader.len()],
            leader,
            members,
            clean_sources,
            apart,
            bridges: HashMap::default(),
            held_back: Vec::new(),
        }
    }

    fn of<'b>(&'b self, leader: &'b u32) -> &'b [u32] {
        self.members.get(leader).map_or(std::slice::from_ref(leader), Vec::as_slice)
    }

    fn is_forbidden(&self, small: u32, large: u32) -> bool {
        self.of(&small).iter().any(|record| {
            let source = self.clean_sources[*record as usize];
            self.apart
                .get(record)
                .is_some_and(|others| others.iter().any(|&other| self.leader[other as usize] == large))
                || (source.is_some()
                    && self.of(&large).iter().any(|&other| self.clean_sources[other as usize] == source))
        })
    }

    fn is_borne_out(&mut self, edge: &Edge, (small, large): (u32, u32), judge: Judge<'_>) -> bool {
        if edge.is_weak && self.of(&small).len() >= LARGE {
            let (a, b) = *self.bridges.entry((small.min(large), small.max(large))).or_insert(edge.pair);
            if [a, b].iter().any(|end| *end == edge.pair.0 || *end == edge.pair.1) {
                return false;
            }
        }
        let witnesses = |leader| self.of(leader).iter().copied().step_by(self.of(leader).len().div_ceil(WITNESSES));
        edge.why != Why::Model
            || self.of(&large).len() == 1
            || judge(&witnesses(&small).cartesian_product(witnesses(&large)).collect_vec())
    }

    pub fn join(&mut self, edges: &mut [Edge], judge: Judge<'_>) {
        edges.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.pair.cmp(&b.pair)));
        for edge in edges {
            let (a, b) = (self.leader[edge.pair.0 as usize], self.leader[edge.pair.1 as usize]);
            if a != b {
                let (small, large) = if self.of(&a).len() < self.of(&b).len() { (a, b) } else { (b, a) };
                if edge.why != Why::Decision && self.is_forbidden(small, large) {
                    continue;
                }
                if edge.why != Why::Decision && !self.is_borne_out(edge, (small, large), judge) {
                    self.held_back.push(*edge);
                    continue;
                }
                let moved = self.members.remove(&small).unwrap_or_else(|| vec![small]);
                moved.iter().for_each(|&record| self.leader[record as usize] = large);
                self.members.entry(large).or_insert_with(|| vec![large]).extend(moved);
            }
            // A decision that already holds is no news.
            for record in [edge.pair.0, edge.pair.1].into_iter().filter(|_| a != b || edge.why != Why::Decision) {
                self.links[record as usize].get_or_insert(*edge);
            }
        }
        self.held_back.retain(|edge| self.leader[edge.pair.0 as usize] != self.leader[edge.pair.1 as usize]);
    }
}
