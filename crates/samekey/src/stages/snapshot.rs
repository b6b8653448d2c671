//! The stored rows that a snapshot lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, Scalar, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use itertools::Itertools;
use samekey_core::report::{Code, counted, thousands};
use samekey_core::rows::{Places, Rows, Subset, count};
use samekey_core::rules::{Assignment, SOURCE};
use samekey_core::values::{Mode, convert, type_name};
use samekey_core::{Error, Result};

use super::judge::is_much;
use super::{Outcome, Run};
use crate::explain::{Breach, EXAMPLES, Fix, spelled};

/// The rows that have any of the scope's values in each of its columns.
fn in_scope<'a>(run: &Run<'_>, rows: &'a dyn Rows) -> Result<Subset<'a>> {
    let options = run.job.options;
    let source = options.source.iter().map(|name| Assignment { column: SOURCE.to_owned(), value: name.clone() });
    let scope = options.scope.iter().cloned().chain(source).collect_vec();
    let columns = run.batch.positions("--scope", &scope.iter().map(|limit| limit.column.clone()).collect_vec())?;
    let mut subset = Subset::whole(rows)?;
    for (column, limits) in columns.into_iter().zip(&scope).into_group_map() {
        let field = &run.batch.fields[column];
        let texts: ArrayRef = Arc::new(limits.iter().map(|limit| Some(limit.value.trim())).collect::<StringArray>());
        let wanted = convert(&texts, field.data_type(), Mode::Label)?;
        if !wanted.misfits.is_empty() || field.data_type().is_nested() {
            let problem =
                format!("needs a value that fits `{}`, whose type is {}", field.name(), type_name(field.data_type()));
            return Err(Error::usage("--scope", problem));
        }
        subset = subset.filter(std::slice::from_ref(field), |columns| {
            (0..limits.len()).try_fold(BooleanBuffer::new_unset(columns[0].len()), |any, at| {
                Ok(&any | not_distinct(&columns[0], &Scalar::new(wanted.values.slice(at, 1)))?.values())
            })
        })?;
    }
    Ok(subset)
}

/// The stored rows in scope whose key the batch lacks, and how many rows are in scope.
pub(super) fn absent(run: &Run<'_>, outcome: &Outcome) -> Result<(Places, u64)> {
    if !run.job.options.snapshot {
        return Ok(Default::default());
    }
    let scope = in_scope(run, run.store.rows())?;
    let size = scope.count();
    Ok((scope.without(&outcome.present).live.into(), size))
}

pub(super) fn run(
    run: &Run<'_>,
    outcome: &Outcome,
    keyless: &Places,
    breaches: &mut Vec<Breach>,
    notes: &mut Vec<String>,
) -> Result<Places> {
    let options = run.job.options;
    if !options.snapshot {
        return Ok(Places::default());
    }
    let names_source = options.source.is_some() || options.scope.iter().any(|limit| limit.column == SOURCE);
    if run.rules().sources && !names_source {
        notes.push("this snapshot covers every source; limit it with --source".to_owned());
    }
    if !options.scope.is_empty() {
        let outside = count(&run.batch)? - in_scope(run, &run.batch)?.count();
        notes.extend((outside > 0).then(|| format!("the data has {} outside the scope", counted(outside, "row"))));
    }
    for breach in breaches.iter_mut().filter(|breach| breach.places.iter().any(|place| keyless.contains(place))) {
        breach
            .cause
            .push_str("; a snapshot cannot set such a row aside, since it cannot tell which stored row to keep");
        (breach.is_final, breach.fix) = (true, if run.store.fields().is_none() { Fix::Key } else { Fix::NoSnapshot });
    }

    let (absent, size) = absent(run, outcome)?;
    let gone = absent.len();
    if gone > 0 && (gone == size || is_much(gone, size)) && options.expect.is_none() && !run.allows(Code::MassDelete) {
        let cause = format!(
            "this snapshot would delete {} of {}; check that {} is complete",
            thousands(gone),
            counted(size, "row"),
            run.batch.name()
        );
        let example = |place| Ok(format!("it lacks {}", spelled(run.store.rows(), &run.key_fields(), place)?));
        let examples = absent.iter().take(EXAMPLES).map(example).collect::<Result<_>>()?;
        breaches.push(Breach {
            examples,
            ..Breach::of_load(Code::MassDelete, gone, cause, Fix::Expect(gone + outcome.removed.len()))
        });
    }
    Ok(absent)
}
