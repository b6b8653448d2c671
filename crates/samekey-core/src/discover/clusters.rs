//! The rows that agree in some columns. A row that agrees with no other is left out, so a key has no clusters.

use super::Column;

#[derive(Default, Clone)]
pub(super) struct Clusters {
    /// Cluster after cluster, each ascending.
    pub rows: Vec<u32>,
    ends: Vec<u32>,
}

impl Clusters {
    /// One cluster: what agrees in no columns at all.
    pub fn of(rows: impl Iterator<Item = u32>) -> Self {
        let rows: Vec<u32> = rows.collect();
        if rows.len() < 2 { Self::default() } else { Self { ends: vec![rows.len() as u32], rows } }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.rows[std::mem::replace(start, end as usize)..end as usize]))
    }

    /// How many more rows there are than distinct values.
    pub fn surplus(&self) -> usize {
        self.rows.len() - self.ends.len()
    }

    /// Those that also agree in all of `columns`.
    pub fn split_by_all<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let mut columns: Vec<&Column> = columns.into_iter().collect();
        columns.sort_by_key(|column| std::cmp::Reverse(column.distinct()));
        let split = columns
            .iter()
            .fold(None, |so_far: Option<Self>, column| Some(so_far.as_ref().unwrap_or(self).split_by(column)));
        split.unwrap_or_else(|| self.clone())
    }

    /// Those that also agree in `column`.
    pub fn split_by(&self, column: &Column) -> Self {
        const NO_PLACE: u32 = u32::MAX;
        let mut split = Self::default();
        if column.distinct() == column.codes.len() {
            return split;
        }
        // Fetched in a loop of their own, so that the cache misses overlap.
        let codes: Vec<u32> = self.rows.iter().map(|&row| column.codes[row as usize]).collect();
        let (mut counts, mut places, mut start) = (Vec::new(), Vec::new(), 0);
        for rows in self.iter() {
            let codes = &codes[start..start + rows.len()];
            start += rows.len();
            if rows.len() <= 8 && (1..codes.len()).all(|at| !codes[..at].contains(&codes[at])) {
                continue;
            }
            if counts.is_empty() {
                (counts, places) = (vec![0u32; column.distinct()], vec![NO_PLACE; column.distinct()]);
            }
            let mut has_repeats = false;
            for &code in codes {
                has_repeats |= counts[code as usize] > 0;
                counts[code as usize] += 1;
            }
            for (&row, &code) in rows.iter().zip(codes).filter(|_| has_repeats) {
                let (count, place) = (counts[code as usize], &mut places[code as usize]);
                if count < 2 {
                    continue;
                }
                if *place == NO_PLACE {
                    *place = split.rows.len() as u32;
                    split.rows.resize(split.rows.len() + count as usize, 0);
                    split.ends.push(split.rows.len() as u32);
                }
                split.rows[*place as usize] = row;
                *place += 1;
            }
            for &code in codes {
                (counts[code as usize], places[code as usize]) = (0, NO_PLACE);
            }
        }
        split
    }
}
