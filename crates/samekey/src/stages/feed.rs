//! What a batch of data sets adds to a load: the keys that are in two of them, and how far each has come.

use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::Result;
use samekey_core::plan::Groups;
use samekey_core::report::{Code, counted, listed};
use samekey_core::rows::{Bucket, Matching, Meeting, Place, Places, Rows, Side, Subset};
use samekey_core::state::Validator;
use samekey_core::store::{NO_ROWS, Store};
use samekey_core::values::Moment;

use super::{Job, Run, settle};
use crate::explain::{Breach, EXAMPLES, Fix, spelled};

/// Where a job's inputs came from.
#[derive(Default)]
pub(crate) struct Feed {
    /// The source's name, if it is asked each time, and so is never an old file again.
    pub live_name: Option<String>,
    /// For each data set, what the table and what messages call it.
    pub sets: Vec<(String, String)>,
    pub set_of_input: Vec<usize>,
    /// How many inputs are of the first pass, if there was a second.
    pub first_pass: Option<usize>,
    /// How long each data set took, if marks are kept.
    pub seconds: Option<Vec<Option<u64>>>,
    pub validators: BTreeMap<String, Validator>,
    pub snapshot: Option<String>,
    pub fingerprint: String,
}

/// Calls `visit` with the places of each key that more than one row has.
fn each_repeat<T: Send>(
    run: &Run<'_>,
    rows: &dyn Rows,
    visit: impl Fn(Vec<Place>) -> Option<T> + Sync,
) -> Result<Vec<T>> {
    let key = &run.key_fields();
    let of_bucket = |bucket: &Bucket<'_>| {
        let (keys, places) = bucket.new_rows()?;
        let groups = Groups::within(&keys)?;
        let repeats = groups.iter().filter(|(rows, _)| rows.len() > 1);
        Ok(repeats.filter_map(|(rows, _)| visit(rows.iter().map(|&row| places[row as usize]).collect())).collect_vec())
    };
    let met = Meeting {
        new: Side { rows, key },
        stored: Side { rows: &NO_ROWS, key },
        carry: key,
        always: &[],
        spool: run.job.spool,
    }
    .run()?;
    Ok(met.buckets.par_iter().map(of_bucket).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The finding for the keys that arrived in more than one data set, if any did.
pub(super) fn overlap(run: &Run<'_>, keyed: &dyn Rows) -> Result<Option<Breach>> {
    let Some(feed) = run.job.feed.filter(|feed| feed.sets.len() > 1) else { return Ok(None) };
    let sets_of = |places: &[Place]| {
        places
            .iter()
            .filter_map(|&place| feed.set_of_input.get(run.batch.locate(place).0.input).copied())
            .sorted()
            .dedup()
            .collect_vec()
    };
    let found = each_repeat(run, keyed, |places| {
        places.iter().min().copied().zip(Some(sets_of(&places)).filter(|sets| sets.len() > 1))
    })?;
    let example = |(place, sets): &(Place, Vec<usize>)| {
        let named = sets
            .iter()
            .take(4)
            .map(|&set| format!("[{}]", feed.sets[set].1))
            .chain((sets.len() > 4).then(|| "more".to_owned()));
        Ok(format!("{} is in {}", spelled(&run.batch, &run.key_fields(), *place)?, listed(named)))
    };
    let mut examples: Vec<String> = found.iter().k_smallest(EXAMPLES).map(example).collect::<Result<_>>()?;
    examples.push("choose data sets by something that each record has just one of; with --allow overlap, these are copies or versions".to_owned());
    let cause = format!(
        "the data sets are not mutually exclusive: {} arrived in more than one",
        counted(found.len() as u64, "key")
    );
    Ok((!found.is_empty())
        .then(|| Breach { examples, ..Breach::of_load(Code::Overlap, found.len() as u64, cause, Fix::Allow) }))
}

/// Notes in the run's state how far it has come with its source.
pub(super) fn remember(run: &mut Run<'_>) -> Result<()> {
    let Some(feed) = run.job.feed else { return Ok(()) };
    let mut progress = run.state.feeds.remove(&feed.fingerprint).unwrap_or_default();
    (progress.validators, progress.snapshot, progress.loads) =
        (feed.validators.clone(), feed.snapshot.clone(), run.state.timeline.loads);
    if let Some((seconds, &version)) = feed.seconds.as_ref().zip(run.version.first()) {
        let (batch, fields) = (&run.batch, run.batch.fields_at(&[version]));
        // One record from the future must not hide all those before it. A time with no zone may be 14 hours ahead.
        let is_zoned = matches!(fields[0].data_type(), arrow::datatypes::DataType::Timestamp(_, Some(_)));
        let is_past =
            |time: &Moment| !time.is_time() || time.less(if is_zoned { 300 } else { 14 * 3600 }) <= run.job.now;
        let pieces = (0..batch.parts()).flat_map(|part| batch.pieces(part).iter().map(move |piece| (part, piece)));
        for (part, piece) in
            pieces.filter(|(_, piece)| piece.input < feed.first_pass.unwrap_or(feed.set_of_input.len()))
        {
            let highest = Moment::read(&batch.read(part, &fields, &piece.in_part(piece.chunk.live()?))?[0])?
                .into_iter()
                .filter(is_past)
                .max();
            let Some(highest) = highest.and_then(Moment::known) else { continue };
            // A record on an early page may have changed while the later ones were fetched.
            let set = feed.set_of_input[piece.input];
            // The pages of an earlier run are too old for that, so they move no mark.
            let Some(seconds) = seconds[set] else { continue };
            let mark = highest.less(if highest.is_time() { seconds } else { 0 });
            progress.marks.entry(feed.sets[set].0.clone()).and_modify(|old| *old = mark.max(*old)).or_insert(mark);
        }
    }
    if !progress.marks.is_empty() || !progress.validators.is_empty() {
        run.state.feeds.insert(feed.fingerprint.clone(), progress);
    }
    Ok(())
}

/// Calls `visit` with a job's rows in the types of its table, unless the job is refused before it has them.
pub(crate) fn with_settled<T: Default>(
    job: &Job<'_>,
    store: &dyn Store,
    visit: impl FnOnce(&Run<'_>) -> Result<T>,
) -> Result<T> {
    let (run, breaches) = settle::run(job, store)?;
    if breaches.is_empty() { visit(&run) } else { Ok(T::default()) }
}

/// Whether a key is in the batch twice.
pub(crate) fn has_repeats(run: &Run<'_>) -> Result<bool> {
    Ok(!each_repeat(run, &run.batch, |_| Some(()))?.is_empty())
}

/// For each chunk of the inputs after the `first` ones, its rows whose key one of those has.
pub(crate) fn known_rows(run: &Run<'_>, first: usize) -> Result<Vec<samekey_core::rows::RowSet>> {
    let (batch, key) = (&run.batch, &run.key_fields());
    let pieces = || (0..batch.parts()).flat_map(|part| batch.pieces(part).iter().map(move |piece| (part, piece)));
    let mut later = Places::default();
    for (part, piece) in pieces().filter(|(_, piece)| piece.input >= first) {
        later.add(part, piece.in_part(piece.chunk.live()?));
    }
    let (new, old) = (Subset::at(batch, &later), Subset::whole(batch)?.without(&later));
    let known = Matching::of(Side { rows: &new, key }, Side { rows: &old, key }, run.job.spool)?.new;
    Ok(pieces()
        .filter(|(_, piece)| piece.input >= first)
        .map(|(part, piece)| piece.share(&known.of_part(part)))
        .collect())
}
