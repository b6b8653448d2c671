//! Looks at each key's events together with what the table has had of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::Result;
use samekey_core::plan::Groups;
use samekey_core::rows::{Bucket, Chain, Meeting, Place, Rows, Side, Spooled, Subset, all, field, fields_named, pick};
use samekey_core::rules::{Assignment, SOURCE, Scope};
use samekey_core::state::{LogPosition, Truncate};
use samekey_core::values::{Moment, to_text, zoned};
use samekey_io::read::events::{DELETED, POSITION, SOURCE_TIME};
use samekey_io::read::{Chunk, Input};

use crate::stages::{Run, spooled};

const WHOLE: DataType = DataType::Decimal128(38, 0);

#[derive(Default)]
pub(super) struct Told {
    /// By input and chunk, the times of those chunks in which any must change.
    pub times: Vec<((usize, usize), arrow::array::StringArray)>,
    /// What truncates delete.
    pub deletes: Option<Input>,
}

#[derive(Clone, Copy)]
enum Origin {
    Stored,
    Event(Place),
    Truncate,
}

/// An event's position and time.
type Step = (LogPosition, Moment, Origin);

fn steps(columns: &[ArrayRef], origin: impl Fn(usize) -> Origin) -> Result<Vec<Option<Step>>> {
    let [major, minor] = [0, 1].map(|at| columns[at].as_primitive::<Decimal128Type>());
    let positions =
        major.iter().zip(minor).map(|(major, minor)| Some(LogPosition(major?.unsigned_abs(), minor?.unsigned_abs())));
    Ok(positions
        .zip(Moment::read(&columns[2])?)
        .enumerate()
        .map(|(row, (position, time))| Some((position?, time, origin(row))))
        .collect())
}

/// A history is ordered by time, and a database's clock may run backwards. So each new step is moved, if need be, to no
/// earlier than the one before it in the log, and no later than the next that is stored.
fn order_times(story: &mut [Step]) {
    let mut ceiling = Moment::NEVER;
    for (_, time, origin) in story.iter_mut().rev() {
        if matches!(origin, Origin::Stored) { ceiling = *time } else { *time = ceiling.min(*time) }
    }
    let mut before: Option<(LogPosition, Moment)> = None;
    for (position, time, _) in story {
        *time = before.map_or(*time, |(own, floor)| if own == *position { floor } else { floor.max(*time) });
        before = Some((*position, *time));
    }
}

/// `given` are the batch's truncates, and `known` the table's.
pub(super) fn tell(run: &Run<'_>, given: &BTreeSet<Truncate>, known: &BTreeSet<Truncate>) -> Result<Told> {
    let (batch, spool, key) = (&run.batch, run.job.spool, &run.key_fields());
    let truncates = given
        .union(known)
        .map(|own| (own.position, own.time.parse().unwrap_or(Moment::NONE), !known.contains(own)))
        .collect_vec();
    let marks = [field(POSITION[0], WHOLE), field(POSITION[1], WHOLE), field(SOURCE_TIME, zoned())];
    let carry: Vec<FieldRef> = key.iter().chain(&marks).cloned().collect();
    // A new truncate is about every stored row of its source, so those are taken as if they had come again.
    let scope = Scope(
        run.job
            .options
            .source
            .iter()
            .map(|name| Assignment { column: SOURCE.to_owned(), value: name.trim().to_owned() })
            .collect(),
    );
    let sources = fields_named(&batch.fields, &[SOURCE]);
    let taken = if given.is_subset(known) { &samekey_core::store::NO_ROWS } else { run.store.rows() };
    let taken = Subset::whole(taken)?
        .filter(if scope.0.is_empty() { &[] } else { &sources }, |columns| scope.holds(&sources, columns))?;
    let (keyed, stored) = (Subset::whole(batch)?.filled(key)?, Chain::new(&[run.store.rows(), run.store.sightings()]));
    let new = Chain::new(&[&keyed, &taken]);
    let always = (0..new.parts())
        .map(|part| if truncates.is_empty() { Ok(Default::default()) } else { new.live(part) })
        .collect::<Result<Vec<_>>>()?;

    let of_bucket = |bucket: &Bucket<'_>| {
        let ((columns, places), held) = (bucket.new_rows()?, bucket.candidates().read(&carry)?);
        let ((keys, own), (held_keys, held)) = (columns.split_at(key.len()), held.split_at(key.len()));
        let origin = |row: usize| {
            if (places[row].part as usize) < batch.parts() { Origin::Event(places[row]) } else { Origin::Stored }
        };
        let (own, held, mut moved, mut deletes) =
            (steps(own, origin)?, steps(held, |_| Origin::Stored)?, Vec::new(), Vec::new());
        for (rows, stored) in Groups::new(keys, held_keys)?.iter() {
            let mut story = stored
                .iter()
                .filter_map(|&row| held[row as usize])
                .chain(rows.iter().filter_map(|&row| own[row as usize]))
                .collect_vec();
            let next = |(position, _, origin): &Step| {
                let &(position, time, is_new) =
                    truncates.get(truncates.partition_point(|truncate| truncate.0 <= *position))?;
                (is_new || !matches!(origin, Origin::Stored)).then_some((position, time, Origin::Truncate))
            };
            // A row that no event made, such as one of a table that was adopted, is from before them all.
            let adopted = rows.iter().any(|&row| own[row as usize].is_none()).then_some((
                LogPosition(0, 0),
                Moment::NONE,
                Origin::Stored,
            ));
            let cuts = story.iter().chain(&adopted).filter_map(next).unique_by(|step| step.0).collect_vec();
            story.extend(cuts);
            story.sort_by_key(|step| step.0);
            let before = story.clone();
            order_times(&mut story);
            for (&(position, time, origin), (_, old, _)) in story.iter().zip(before) {
                match origin {
                    Origin::Event(place) if time != old => moved.push((place, time)),
                    Origin::Truncate => deletes.push((rows[0], position, time)),
                    _ => {}
                }
            }
        }
        let numbers = |of: fn(LogPosition) -> u128| {
            Arc::new(
                Decimal128Array::from_iter_values(deletes.iter().map(|delete| of(delete.1) as i128))
                    .with_data_type(WHOLE),
            ) as ArrayRef
        };
        let marks = [
            numbers(|at| at.0),
            numbers(|at| at.1),
            Moment::write(deletes.iter().map(|delete| delete.2), &zoned())?,
            Arc::new(BooleanArray::from(vec![true; deletes.len()])),
        ];
        let columns = [pick(keys, deletes.iter().map(|delete| delete.0).collect())?, marks.into()].concat();
        Ok((moved, spooled(&[carry.clone(), vec![field(DELETED, DataType::Boolean)]].concat(), &columns, spool)?))
    };
    let met = Meeting {
        new: Side { rows: &new, key },
        stored: Side { rows: &stored, key },
        carry: &carry,
        always: &always,
        spool,
    }
    .run()?;
    let (moved, deletes): (Vec<Vec<(Place, Moment)>>, Vec<Spooled>) =
        met.buckets.par_iter().map(of_bucket).collect::<Result<Vec<_>>>()?.into_iter().unzip();

    let is_given = |field: &FieldRef| {
        (field.name() != SOURCE || scope.0.is_empty()) && (field.name() != SOURCE_TIME || run.rules().keeps_history())
    };
    let fields = carry.iter().cloned().chain([field(DELETED, DataType::Boolean)]).filter(is_given).collect();
    let mut chunks =
        Chunk::of_parts(Arc::new(Spooled(deletes.into_iter().flat_map(|deletes| deletes.0).collect())), &fields);
    for (chunk, name) in (0..chunks.len()).cartesian_product(POSITION) {
        fields.find(name).map(|(at, _)| chunks[chunk].loosen(at, spool)).transpose()?;
    }
    let deletes =
        (!chunks.is_empty()).then(|| Input { chunks, digest: fastrand::u128(..), ..Input::empty("a truncate") });
    Ok(Told { times: retold(run, &moved.concat().into_iter().collect())?, deletes })
}

/// The whole column of times of each chunk that has a `moved` one.
fn retold(run: &Run<'_>, moved: &BTreeMap<Place, Moment>) -> Result<Vec<((usize, usize), arrow::array::StringArray)>> {
    let (batch, mut retold) = (&run.batch, Vec::new());
    let pieces = (0..batch.parts()).flat_map(|part| batch.pieces(part).iter().map(move |piece| (part as u32, piece)));
    for (_, pieces) in &pieces.chunk_by(|(_, piece)| piece.input) {
        for (chunk, (part, piece)) in pieces.enumerate() {
            let own =
                moved.range(Place { part, row: piece.start }..Place { part, row: piece.start + piece.chunk.size() });
            if own.clone().next().is_some() {
                let mut times = Moment::read(
                    &batch.read(
                        part as usize,
                        &[field(SOURCE_TIME, zoned())],
                        &piece.in_part(all(piece.chunk.size())),
                    )?[0],
                )?;
                own.for_each(|(place, time)| times[(place.row - piece.start) as usize] = *time);
                retold.push(((piece.input, chunk), to_text(&Moment::write(times.into_iter(), &zoned())?, None)?));
            }
        }
    }
    Ok(retold)
}
