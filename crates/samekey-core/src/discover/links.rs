//! References: columns whose values are another table's key, and not just by chance.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use rayon::prelude::*;

use super::column::Label;
use super::compare::is_same_shape;
use super::parts::Nature;
use super::rank::Study;
use crate::Result;

/// The share of a child's values, and of its rows, that must have a parent.
const LEAST_FOUND: f64 = 0.7;
const MOST_COMPOSITES_TRIED: usize = 32;

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub child: usize,
    pub columns: Vec<usize>,
    pub parent: usize,
    pub parent_columns: Vec<usize>,
    pub orphans: u64,
    /// Whether `NA` was taken as missing in counting them.
    pub skips_na: bool,
    pub reason: &'static str,
    /// Another link that leads each row to the same parent row, by a better key.
    pub second_to: Option<Vec<usize>>,
    score: f64,
}

/// A column that others may point at.
struct Target {
    table: usize,
    column: usize,
    values: HashSet<Label>,
    /// Its whole numbers, ascending.
    wholes: Vec<i64>,
    is_whole_key: bool,
}

/// How far a child's values are among a target's.
struct Overlap {
    distinct: usize,
    /// The smaller of the shares of distinct values and of rows that are found.
    found: f64,
    orphans: u64,
    skips_na: bool,
    /// The least and greatest, if all are whole numbers.
    span: Option<(i64, i64)>,
}

fn wholes(labels: &[Label]) -> impl Iterator<Item = i64> {
    labels.iter().filter_map(|label| if let Label::Whole(whole) = label { Some(*whole) } else { None })
}

pub(super) fn find(studies: &[Study<'_>]) -> Result<Vec<Link>> {
    let mut wanted = Vec::new();
    for (table, study) in studies.iter().enumerate() {
        let best = study.best().map(|key| key.columns.clone()).unwrap_or_default();
        let is_label = |at: usize| {
            study.parts[at].is_eligible() && study.parts[at].nature <= Nature::Code && study.table.rows() > 1
        };
        let others = study
            .keys
            .iter()
            .filter(|key| key.clashes.surplus() == 0)
            .filter_map(|key| key.columns.iter().copied().exactly_one().ok());
        wanted.extend(others.filter(|&at| is_label(at) && best != [at]).take(3).map(|at| (table, at, true)));
        // A key of several parts is sought only between tables.
        wanted.extend(
            best.iter().filter(|_| best.len() == 1 || studies.len() > 1).map(|&at| (table, at, best.len() == 1)),
        );
    }
    let target = |(table, column, is_whole_key): (usize, usize, bool)| {
        let labels = studies[table].table.columns[column].labels()?;
        Ok(Target {
            table,
            column,
            values: labels.iter().copied().collect(),
            wholes: wholes(labels).sorted_unstable().collect(),
            is_whole_key,
        })
    };
    let targets: Vec<Target> = wanted.into_par_iter().map(target).collect::<Result<_>>()?;

    let columns =
        studies.iter().enumerate().flat_map(|(child, study)| (0..study.parts.len()).map(move |at| (child, at)));
    let singles = columns.collect_vec().into_par_iter().map(|(child, at)| best_link(studies, child, at, &targets));
    let mut links = singles.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect_vec();
    let pairs =
        (0..studies.len()).cartesian_product(0..studies.len()).filter(|(child, parent)| child != parent).collect_vec();
    let composites = pairs.into_par_iter().map(|(child, parent)| composite(studies, child, parent, &targets));
    links.extend(composites.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    links.sort_by_key(|link| link.child);
    for at in 0..links.len() {
        links[at].second_to = better_twin(studies, &links, &links[at])?;
    }
    Ok(links)
}

fn overlap(study: &Study<'_>, at: usize, sample: &[Label], target: &Target) -> Result<Option<Overlap>> {
    if sample.iter().filter(|label| target.values.contains(label)).count() * 2 < sample.len() {
        return Ok(None);
    }
    let column = &study.table.columns[at];
    let labels = column.labels()?;
    let na = column.na.filter(|&na| study.table.na_is_missing() && !target.values.contains(&labels[na as usize]));
    let filled = (0..labels.len()).filter(|&code| ![column.null, na].contains(&Some(code as u32))).collect_vec();
    let missing = filled.iter().filter(|&&code| !target.values.contains(&labels[code])).collect_vec();
    let orphans: u64 = missing.iter().map(|&&code| u64::from(column.counts[code])).sum();
    let rows = column.codes.len() - column.rows_with(column.null) - column.rows_with(na);
    let lost = (missing.len() as f64 / filled.len().max(1) as f64).max(orphans as f64 / rows.max(1) as f64);
    let span = wholes(labels).minmax().into_option().filter(|_| wholes(labels).count() == filled.len());
    Ok(Some(Overlap { distinct: filled.len(), found: 1.0 - lost, orphans, skips_na: na.is_some(), span }))
}

fn best_link(studies: &[Study<'_>], child: usize, at: usize, targets: &[Target]) -> Result<Option<Link>> {
    let (study, part) = (&studies[child], &studies[child].parts[at]);
    if part.nature >= Nature::Changing && !(part.nature == Nature::Personal || part.name.has("status state")) {
        return Ok(None);
    }
    let sample = study.table.columns[at].sample_labels()?;
    let is_key = study.best().is_some_and(|key| key.columns == [at]);
    let own_claim = if part.name.stem.is_empty() { 1.0 } else { part.name.names_table(&study.table.name) };
    let names_a_table = part.name.is_id
        && studies
            .iter()
            .enumerate()
            .any(|(table, other)| table != child && part.name.names_table(&other.table.name) == 1.0);

    let mut best: Option<Link> = None;
    for target in targets.iter().filter(|target| target.is_whole_key && (target.table, target.column) != (child, at)) {
        let (parent, is_own) = (&studies[target.table], target.table == child);
        let their_name = &parent.parts[target.column].name;
        let by_table = part.name.names_table(&parent.table.name);
        let by_role: f64 = if part.name.is_role_in(&parent.table.name, is_own) { 0.65 } else { 0.0 };
        // In its own table, a column that merely starts with the table's name describes the row.
        let named =
            by_role.max(part.name.echoes(their_name)).max(if is_own && by_table != 0.9 { 0.0 } else { by_table });
        // A table's own key points elsewhere only if it is named for that other table.
        if is_key && (is_own || by_table < 0.8 || by_table <= own_claim) {
            continue;
        }
        let Some(overlap) = overlap(study, at, &sample, target)? else { continue };
        let coverage = overlap.distinct as f64 * overlap.found / target.values.len().max(1) as f64;
        let reason = match () {
            () if overlap.distinct == 0 => {
                (named >= 0.85 && part.name.is_id).then_some("its name says so, though it has no values yet")
            }
            () if overlap.found < LEAST_FOUND || (is_own && mirrors(study, at, target.column)?) => None,
            () if named >= 0.8 => Some("its name and its values match"),
            () if named >= 0.6 && overlap.found > 0.98 && (part.name.is_id || by_role > 0.0 || coverage >= 0.5) => {
                Some("its name suggests it, and its values match")
            }
            () if names_a_table
                || (part.name.is_id && part.name.stem.is_empty())
                || part.nature >= Nature::Changing
                || part.nature == Nature::Time && overlap.span.is_some() =>
            {
                None
            }
            () => by_values(study, at, &overlap, target, is_own),
        };
        let is_parents_key = parent.best().is_some_and(|key| key.columns == [target.column]);
        let score = 4.0 * named + 2.0 * overlap.found + 0.5 * coverage + if is_parents_key { 0.1 } else { 0.0 };
        if let Some(reason) = reason.filter(|_| best.as_ref().is_none_or(|best| score > best.score)) {
            let Overlap { orphans, skips_na, .. } = overlap;
            best = Some(Link {
                child,
                columns: vec![at],
                parent: target.table,
                parent_columns: vec![target.column],
                orphans,
                skips_na,
                reason,
                second_to: None,
                score,
            });
        }
    }
    Ok(best)
}

/// Why the values alone show a reference, if they do.
fn by_values(study: &Study<'_>, at: usize, overlap: &Overlap, target: &Target, is_own: bool) -> Option<&'static str> {
    let (name, count) = (&study.parts[at].name, overlap.distinct as f64);
    let Some((low, high)) = overlap.span else {
        let is_long =
            study.table.columns[at].sample().is_ok_and(|sample| sample.iter().flatten().all(|text| text.len() >= 3));
        let is_telling =
            overlap.distinct >= 10 || (overlap.found == 1.0 && overlap.distinct >= if is_long { 2 } else { 5 });
        return (is_telling && !study.table.columns[at].kind.is_temporal())
            .then_some("its values are the parent's codes");
    };
    let (&first, &last) = target.wholes.first().zip(target.wholes.last())?;
    let width = |low: i64, high: i64| high.abs_diff(low) as f64 + 1.0;
    let inside =
        target.wholes.partition_point(|&whole| whole <= high) - target.wholes.partition_point(|&whole| whole < low);
    let density = inside as f64 / width(low, high);
    if overlap.found > 0.95 && density < 0.7 && density.powf(count * overlap.found) < 1e-6 {
        return Some("the parent's numbers have gaps, and its values avoid them");
    }
    // Small numbers fall within any run of ids. A reference reaches both ends of the run, and stops there.
    let slack = (width(first, last) * (4.0 / count).min(0.1)).max(width(first, last) / 200.0).floor();
    let spans_the_run =
        overlap.found == 1.0 && low.abs_diff(first) as f64 <= slack && last.abs_diff(high) as f64 <= slack;
    let fewest = if first > 100 {
        3
    } else if name.is_id || name.is_blank() {
        4
    } else {
        25
    };
    let is_one_to_one = overlap.distinct == study.table.rows() && overlap.distinct == target.wholes.len();
    (spans_the_run && overlap.distinct >= fewest && !is_own && !is_one_to_one)
        .then_some("its numbers span just the parent's range")
}

/// Whether a column mostly repeats its own row's key, as a second code for the same thing does.
fn mirrors(study: &Study<'_>, at: usize, key: usize) -> Result<bool> {
    let (ours, theirs) = (&study.table.columns[at], &study.table.columns[key]);
    let (our_labels, their_labels) = (ours.labels()?, theirs.labels()?);
    let same = ours
        .codes
        .iter()
        .zip(&theirs.codes)
        .filter(|&(&a, &b)| our_labels[a as usize] == their_labels[b as usize])
        .count();
    Ok(same * 2 > ours.codes.len() - ours.rows_with(ours.null))
}

/// One number for each row's values of some columns, or `None` where any is null.
pub(super) fn row_labels(study: &Study<'_>, columns: &[usize]) -> Result<Vec<Option<u64>>> {
    use std::hash::BuildHasher;
    let mut rows = vec![Some(0); study.table.rows()];
    for column in study.columns(columns) {
        let labels = column.labels()?;
        for (row, &code) in rows.iter_mut().zip(&column.codes) {
            let label = Some(labels[code as usize]).filter(|label| *label != Label::Null);
            *row = row.zip(label).map(|pair| foldhash::quality::FixedState::default().hash_one(pair));
        }
    }
    Ok(rows)
}

fn composite(studies: &[Study<'_>], child: usize, parent: usize, targets: &[Target]) -> Result<Option<Link>> {
    let (study, theirs) = (&studies[child], &studies[parent]);
    let Some(key) = theirs.best().filter(|key| key.columns.len() > 1 && !is_same_shape(study, theirs)) else {
        return Ok(None);
    };
    let mut choices = Vec::new();
    for target in targets.iter().filter(|target| target.table == parent && !target.is_whole_key) {
        let their_name = &theirs.parts[target.column].name;
        let mut fitting = Vec::new();
        for (at, part) in study.parts.iter().enumerate().filter(|(_, part)| part.nature <= Nature::Name) {
            let sample = study.table.columns[at].sample_labels()?;
            if !sample.is_empty()
                && sample.iter().filter(|label| target.values.contains(label)).count() * 10 >= sample.len() * 9
            {
                fitting.push((at, !their_name.is_blank() && part.name.words.ends_with(&their_name.words)));
            }
        }
        choices.push(fitting.into_iter().sorted_by_key(|(_, is_named)| !is_named).collect_vec());
    }
    let tried = choices
        .into_iter()
        .multi_cartesian_product()
        .take(MOST_COMPOSITES_TRIED)
        .filter(|choice| choice.iter().map(|(at, _)| at).all_unique());
    let density = theirs.table.rows() as f64
        / theirs.columns(&key.columns).iter().map(|column| column.distinct() as f64).product::<f64>();
    let mut known: Option<HashSet<u64>> = None;
    for (columns, named) in tried.map(|choice| choice.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()) {
        let is_own_key = study.best().is_some_and(|own| own.columns.iter().sorted().eq(columns.iter().sorted()));
        let is_named = named.iter().all(|&is_named| is_named);
        let has_constant = study.columns(&columns).iter().any(|column| column.distinct() < 2);
        let has_telling_part =
            study.columns(&columns).iter().any(|column| !column.kind.is_numeric() && column.distinct() >= 100);
        if (is_own_key && study.table.rows() >= theirs.table.rows())
            || !(is_named || (density < 0.2 && !has_constant) || has_telling_part)
        {
            continue;
        }
        let known = match &mut known {
            Some(known) => known,
            none => none.insert(row_labels(theirs, &key.columns)?.into_iter().flatten().collect()),
        };
        let rows = row_labels(study, &columns)?.into_iter().flatten().collect_vec();
        let orphans = rows.iter().filter(|row| !known.contains(row)).count();
        if orphans * 20 <= rows.len() && (is_named || rows.iter().unique().nth(20).is_some()) {
            let reason = if is_named {
                "the names and values of all parts match"
            } else {
                "the values of all parts match together"
            };
            return Ok(Some(Link {
                child,
                columns,
                parent,
                parent_columns: key.columns.clone(),
                orphans: orphans as u64,
                skips_na: false,
                reason,
                second_to: None,
                score: 0.0,
            }));
        }
    }
    Ok(None)
}

/// The columns of another link from the same child that finds the same parent rows, by the parent's own key.
fn better_twin(studies: &[Study<'_>], links: &[Link], link: &Link) -> Result<Option<Vec<usize>>> {
    let (child, parent) = (&studies[link.child], &studies[link.parent]);
    let is_by_key = |link: &Link| parent.best().is_some_and(|key| key.columns == link.parent_columns);
    let parent_rows = |link: &Link| {
        let row_of: HashMap<_, _> = row_labels(parent, &link.parent_columns)?.into_iter().zip(0u32..).collect();
        Ok::<_, crate::Error>(
            row_labels(child, &link.columns)?.into_iter().map(|label| row_of.get(&label).copied()).collect_vec(),
        )
    };
    for other in links.iter().filter(|other| {
        (other.child, other.parent) == (link.child, link.parent) && is_by_key(other) && !is_by_key(link)
    }) {
        let same =
            parent_rows(link)?.into_iter().zip(parent_rows(other)?).filter(|(a, b)| a.is_some() && a == b).count();
        if same * 2 > child.table.rows() {
            return Ok(Some(other.columns.clone()));
        }
    }
    Ok(None)
}
