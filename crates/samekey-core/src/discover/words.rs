//! A study of a table, put into words.

use itertools::Itertools;

use super::compare::{is_same_shape, matched};
use super::findings::{Answers, Candidate, NearKey, Repeats, TableKeys};
use super::parts::Nature;
use super::rank::{Key, Study};
use crate::Result;
use crate::report::{counted, listed, thousands};
use crate::values::personal::{self, Personal};

const CANDIDATES_SHOWN: usize = 6;
const NEAR_KEYS_SHOWN: usize = 3;
const EXAMPLES: usize = 3;

impl Study<'_> {
    pub fn names(&self, columns: &[usize]) -> Vec<String> {
        self.columns(columns).iter().map(|column| column.name.clone()).collect()
    }

    fn spelled(&self, columns: &[usize]) -> String {
        listed(self.names(columns).iter().map(|name| personal::shown("", name)))
    }

    pub fn report(&self, all: &[Study<'_>]) -> Result<TableKeys> {
        let best = self.best();
        let exact = self.keys.iter().filter(|key| key.clashes.surplus() == 0);
        let shown: Vec<&Key> = match &self.all {
            Some(minimal) => {
                let minimal: foldhash::HashSet<_> = minimal.iter().collect();
                exact.filter(|key| minimal.contains(&key.columns)).collect()
            }
            None => exact
                .enumerate()
                .filter(|(at, key)| *at < CANDIDATES_SHOWN || self.is_personal(key) && key.columns.len() == 1)
                .map(|(_, key)| key)
                .collect(),
        };
        let candidate = |key: &Key| Candidate {
            columns: self.names(&key.columns),
            personal: self.is_personal(key),
            changed: key.changed,
            reason: self.reason(key, all),
        };
        let near = self.keys.iter().filter(|key| key.clashes.surplus() > 0).take(NEAR_KEYS_SHOWN);
        let (surplus, collisions) = best.map_or((0, 0), |key| (key.clashes.surplus() as u64, key.collisions as u64));
        let repeats =
            Repeats { copies: self.copies.surplus() as u64, versions: surplus.saturating_sub(collisions), collisions };
        let is_clue = |at: &usize| {
            matches!(self.parts[*at].personal, Some(Personal::Email | Personal::Phone))
                && self.table.columns[*at].distinct() * 2 > self.table.rows()
        };
        let clues = (0..self.parts.len()).filter(is_clue).collect_vec();
        let (across_sources, needs_source) = self.across_sources(all)?;

        let mut notes = Vec::new();
        notes.extend(self.complete_to.map(|width| {
            format!(
                "a limit cut the search short: keys of more than {} may be missing",
                counted(width as u64, "column")
            )
        }));
        notes.extend((self.unsearched > 0).then(|| {
            format!("{} less likely columns were tried only alone; --all tries them together", self.unsearched)
        }));
        Ok(TableKeys {
            name: self.table.name.clone(),
            rows: self.table.rows() as u64,
            key: best.map(|key| self.names(&key.columns)),
            version_by: best.and_then(|key| self.version_name(key)),
            repeats,
            candidates: shown.into_iter().map(candidate).collect(),
            near_keys: near.map(|key| self.near_key(key)).try_collect()?,
            match_keys: self.names(&clues),
            needs_source,
            row_numbers: self
                .names(&self.parts.iter().positions(|part| part.nature == Nature::RowNumber).collect_vec()),
            answers: Answers {
                unique: self.unique(repeats, all),
                changes: self.changes(),
                across_sources,
                personal: self.personal(&clues),
            },
            complete: notes.is_empty(),
            notes,
        })
    }

    fn is_personal(&self, key: &Key) -> bool {
        key.columns.iter().any(|&at| self.parts[at].personal.is_some())
    }

    fn version_name(&self, key: &Key) -> Option<String> {
        key.version.map(|at| self.table.columns[at].name.clone())
    }

    fn reason(&self, key: &Key, all: &[Study<'_>]) -> String {
        let mut points = Vec::new();
        for &at in &key.columns {
            let (name, part) = (self.spelled(&[at]), &self.parts[at]);
            points.extend(part.nature.flaw().map(|flaw| format!("{name} {flaw}")));
            points.extend(
                (part.blanks > 0).then(|| format!("{name} is blank in {}", counted(part.blanks as u64, "row"))),
            );
        }
        if points.is_empty() {
            points.push(
                match key.columns[..] {
                    [at] if self.parts[at].nature == Nature::OwnId => "named as the table's own id, and never blank",
                    [at] if self.parts[at].nature == Nature::Id => "named as an id or code, and never blank",
                    [at] if self.parts[at].nature == Nature::Time => {
                        "a time, which holds only while no two rows share one"
                    }
                    [_] => "its values look like labels, and it is never blank",
                    _ => "no part is blank, an amount or free text",
                }
                .to_owned(),
            );
        }
        points.extend(
            key.changed
                .filter(|&changed| changed > 0)
                .map(|changed| format!("it changed for {}", counted(changed, "record"))),
        );
        points.extend(
            (!key.children.is_empty()).then(|| {
                format!("pointed at from {}", listed(key.children.iter().map(|&child| &all[child].table.name)))
            }),
        );
        if self.may_be_chance(key) {
            points.push(
                if self.table.rows() < 20 {
                    "there are too few rows to tell"
                } else {
                    "it may be unique only by chance"
                }
                .to_owned(),
            );
        } else if key.columns.len() > 1 && key.chance_pairs >= 3.0 {
            points
                .push(format!("by chance, about {} of rows would share it", counted(key.chance_pairs as u64, "pair")));
        }
        points.join("; ")
    }

    fn near_key(&self, key: &Key) -> Result<NearKey> {
        let example = |rows: &[u32]| {
            let pair = |column: &&super::Column| {
                Ok(format!(
                    "{}={}",
                    personal::shown("", &column.name),
                    personal::shown(&column.name, &column.text(rows[0])?.unwrap_or_default())
                ))
            };
            let values = self.columns(&key.columns).iter().map(pair).collect::<Result<Vec<_>>>()?.join(", ");
            let more = (rows.len() > 5).then(|| format!("{} more", thousands(rows.len() as u64 - 5)));
            let lines = rows.iter().take(5).map(|&row| self.table.lines[row as usize].to_string()).chain(more);
            Ok(format!("{values} is on {}s {}", self.table.unit, listed(lines)))
        };
        let examples = key.clashes.iter().k_smallest(EXAMPLES).map(example).collect::<Result<_>>()?;
        Ok(NearKey {
            columns: self.names(&key.columns),
            surplus: key.clashes.surplus() as u64,
            version_by: self.version_name(key),
            examples,
        })
    }

    fn unique(&self, repeats: Repeats, all: &[Study<'_>]) -> String {
        let mut points = vec![match (self.best(), self.keys.first()) {
            (Some(key), _) if self.table.rows() < 2 => {
                format!("{}, going by its name: there are too few rows to tell", self.spelled(&key.columns))
            }
            (None, _) if self.table.rows() < 2 => "there are too few rows to tell".to_owned(),
            (Some(key), _) => format!("{}: {}", self.spelled(&key.columns), self.reason(key, all)),
            (None, Some(key)) => {
                format!("no sound key. The nearest is {}, but {}", self.spelled(&key.columns), self.reason(key, all))
            }
            (None, None) => "no key: only amounts, free text or columns with blanks tell these rows apart".to_owned(),
        }];
        let version = self.best().and_then(|key| key.version).map(|at| self.spelled(&[at])).unwrap_or_default();
        for (rows, what) in [
            (
                repeats.copies,
                if self.best().is_some() { "resent, just the same" } else { "just like another" }.to_owned(),
            ),
            (repeats.versions, format!("superseded by a newer version, as {version} orders them")),
            (repeats.collisions, "in collision, with nothing to say which is right".to_owned()),
        ] {
            points.extend((rows > 0).then(|| format!("{} {what}", counted(rows, "row"))));
        }
        points.join("; ")
    }

    fn changes(&self) -> String {
        let Some(best) = self.best() else { return "there is no key to change".to_owned() };
        let changed =
            self.keys.iter().filter(|key| key.columns.len() == 1 && key.columns != best.columns).filter_map(|key| {
                Some(format!(
                    "; {} changed for {}",
                    self.spelled(&key.columns),
                    thousands(key.changed.filter(|&changed| changed > 0)?)
                ))
            });
        match best.changed {
            Some(0) => format!("it changed for no record{}", changed.take(2).join("")),
            Some(records) => format!("yes: it changed for {}", counted(records, "record")),
            None if best.columns.iter().all(|&at| self.parts[at].nature == Nature::OwnId) => {
                "unlikely, since it means nothing; --older measures it".to_owned()
            }
            None => "it may, since it has a meaning; --older measures it".to_owned(),
        }
    }

    fn across_sources(&self, all: &[Study<'_>]) -> Result<(String, Vec<String>)> {
        let Some(best) = self.best() else { return Ok(("there is no key to compare".to_owned(), Vec::new())) };
        let (mut clashing, mut agreeing, mut clashes) = (Vec::new(), Vec::new(), 0);
        for other in
            all.iter().filter(|other| !std::ptr::eq(other.table, self.table) && is_same_shape(self, other)).take(16)
        {
            let Some(matched) = matched(self, other, &best.columns)? else { continue };
            let is_clash = matched.alike * 2 < matched.pairs.len();
            clashes += if is_clash { matched.pairs.len() - matched.alike } else { 0 };
            (if is_clash { &mut clashing } else { &mut agreeing }).push(other.table.name.clone());
        }
        let is_uuid = |at: &usize| {
            self.table.columns[*at].sample().is_ok_and(|sample| {
                sample.iter().flatten().all(|text| text.len() == 36 && text.matches('-').count() == 4)
            })
        };
        let answer = match () {
            () if !clashing.is_empty() => format!(
                "no: in {}, {} hold different things; to load them into one table, use --source",
                listed(&clashing),
                counted(clashes as u64, "equal key")
            ),
            () if !agreeing.is_empty() => format!("yes: no key means something else in {}", listed(&agreeing)),
            () if self.table.rows() > 0 && best.columns.iter().any(is_uuid) => "yes: it is a UUID".to_owned(),
            () => "only one source was seen; if another hands out its own, use --source".to_owned(),
        };
        Ok((answer, clashing))
    }

    fn personal(&self, clues: &[usize]) -> String {
        let lead = if self.best().is_some() { "no" } else { "there is no key" };
        if clues.is_empty() {
            lead.to_owned()
        } else {
            format!("{lead}; use {} only to match records, never as a primary key", self.spelled(clues))
        }
    }
}
