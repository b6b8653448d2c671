//! The fifth stage: guards on the load as a whole.

use itertools::Itertools;
use samekey_core::Result;
use samekey_core::report::{Code, Counts, counted, thousands};
use samekey_core::rows::Places;

use super::{Outcome, Run};
use crate::explain::{Breach, EXAMPLES, Fix, spelled};

/// Over a tenth, and over a hundred.
pub(crate) fn is_much(rows: u64, of: u64) -> bool {
    rows > 100 && rows * 10 > of
}

/// `absent` are the stored rows that a snapshot lacks.
pub(super) fn run(run: &Run<'_>, outcome: &Outcome, counts: &Counts, absent: &Places) -> Result<Vec<Breach>> {
    let mut breaches = Vec::from_iter(replay(run, outcome, absent)?);
    if is_much(counts.rejected, counts.read) && !run.allows(Code::MassReject) {
        let (rejected, read) = (thousands(counts.rejected), counted(counts.read, "row"));
        let cause = format!("{rejected} of {read} would be set aside, which points to a wrong rule or a wrong file");
        breaches.push(Breach::of_load(Code::MassReject, counts.rejected, cause, Fix::Allow));
    }
    if let Some(expected) = run.job.options.expect.filter(|&expected| expected != counts.removed) {
        let cause =
            format!("{} would be removed, and --expect says {}", counted(counts.removed, "row"), thousands(expected));
        breaches.push(Breach::of_load(Code::UnexpectedCount, counts.removed, cause, Fix::Expect(counts.removed)));
    }
    Ok(breaches)
}

/// An input that the table took before, and that would undo what came after it.
fn replay(run: &Run<'_>, outcome: &Outcome, absent: &Places) -> Result<Option<Breach>> {
    let mut candidates: Places = run.reissued.iter().filter(|&place| outcome.inserts.contains(place)).collect();
    candidates |= &outcome.overwriters;
    if run.allows(Code::Replay)
        || run.is_later
        || run.job.live_name().is_some()
        || (candidates.is_empty() && absent.is_empty())
    {
        return Ok(None);
    }
    let (job, batch) = (run.job, &run.batch);
    let earlier_name = |input: &samekey_io::read::Input| {
        let taken = run.store.taken(&job.receipt(input).digest)?;
        let is_stale =
            taken.iter().all(|taken| taken.changed_since) && input.chunks.iter().any(|chunk| chunk.size() > 0);
        Ok(taken.into_iter().next().filter(|_| is_stale).map(|taken| taken.name))
    };
    let earlier: Vec<Option<String>> = job.inputs.iter().map(earlier_name).collect::<Result<_>>()?;
    if earlier.iter().all(Option::is_none) {
        return Ok(None);
    }
    // A record with a higher version than the table's is not an old one, whatever file it is in.
    let may_be_old = !run.policy().versioned || run.policy().last_wins || job.verb == crate::verbs::Verb::Delete;
    let overwriters = candidates
        .iter()
        .filter(|&place| {
            (may_be_old || (run.reissued.contains(place) && outcome.inserts.contains(place)))
                && earlier[batch.locate(place).0.input].is_some()
        })
        .collect_vec();
    let removed = if earlier.iter().all(Option::is_some) { absent.len() } else { 0 };
    let rows = overwriters.len() as u64 + removed;
    let input = overwriters.first().map_or(0, |&place| batch.locate(place).0.input);
    let Some(name) = earlier[input].as_ref().filter(|_| rows > 0) else { return Ok(None) };

    let known_as = if *name == job.receipt(&job.inputs[input]).name { String::new() } else { format!(", as {name}") };
    let cause = format!(
        "the table took {} before{known_as}, and it would now undo later changes to {}",
        job.inputs[input].name,
        counted(rows, "row")
    );
    let key = run.key_fields();
    let overwrites = overwriters
        .iter()
        .map(|&place| Ok(format!("{} has {}", batch.whereabouts(place), spelled(batch, &key, place)?)));
    let removes = absent
        .iter()
        .take(removed as usize)
        .map(|place| Ok(format!("it lacks {}", spelled(run.store.rows(), &key, place)?)));
    let examples = overwrites.chain(removes).take(EXAMPLES).collect::<Result<_>>()?;
    Ok(Some(Breach { examples, ..Breach::of_load(Code::Replay, rows, cause, Fix::Allow) }))
}
