//! Minimal hitting sets, by the MMCS method of Murakami and Uno.

use fixedbitset::FixedBitSet as Bits;

/// What is left of a search's allowance of work.
pub(super) struct Enumeration {
    /// For each column, the sets that hold it.
    holders: Vec<Bits>,
    widest: usize,
    pub steps_left: u64,
    pub found: Vec<Vec<usize>>,
    /// Whether a wider hitting set may exist.
    pub is_cut: bool,
}

impl Enumeration {
    /// The minimal sets of at most `widest` columns that meet every one of `sets`, up to `most` of them.
    pub fn run(sets: &[Bits], columns: usize, widest: usize, steps_left: u64, most: usize) -> Self {
        let mut holders = vec![Bits::with_capacity(sets.len()); columns];
        sets.iter().enumerate().for_each(|(at, set)| set.ones().for_each(|column| holders[column].insert(at)));
        let mut enumeration = Self { holders, widest, steps_left, found: Vec::new(), is_cut: false };
        enumeration.extend(sets, &mut Vec::new(), &[], &(0..sets.len()).collect(), (0..columns).collect(), most);
        enumeration
    }

    /// `critical` holds, for each chosen column, the sets that it alone meets. A column without any is needless.
    fn extend(
        &mut self,
        sets: &[Bits],
        chosen: &mut Vec<usize>,
        critical: &[Bits],
        unmet: &Bits,
        mut open: Bits,
        most: usize,
    ) {
        // The sets come smallest first, so a look at a few finds one with few choices.
        let Some(next) = unmet.ones().take(16).min_by_key(|&at| sets[at].intersection_count(&open)) else {
            return self.found.push(chosen.clone());
        };
        if chosen.len() == self.widest {
            self.is_cut = true;
            return;
        }
        let choices: Vec<usize> = sets[next].intersection(&open).collect();
        open.difference_with(&sets[next]);
        for column in choices {
            self.steps_left = self.steps_left.saturating_sub(((chosen.len() + 1) * (sets.len() / 64 + 16)) as u64);
            if self.found.len() >= most {
                self.steps_left = 0;
            }
            if self.steps_left == 0 {
                return;
            }
            let met = &self.holders[column];
            let is_dead_end = self.is_cut && chosen.len() + 1 == self.widest && !unmet.is_subset(met);
            if !is_dead_end && critical.iter().all(|sets| !sets.is_subset(met)) {
                let without = |sets: &Bits| {
                    let mut rest = sets.clone();
                    rest.difference_with(met);
                    rest
                };
                let critical: Vec<Bits> = critical.iter().map(without).chain([unmet & met]).collect();
                let unmet = without(unmet);
                chosen.push(column);
                self.extend(sets, chosen, &critical, &unmet, open.clone(), most);
                chosen.pop();
            }
            open.insert(column);
        }
    }
}
