//! From `--data-sets` and `--only` to the list of data sets.

use itertools::Itertools;
use samekey_core::report::{listed, printable};
use samekey_core::rows::{Spool, position};
use samekey_core::values::{to_text, trim_labels};
use samekey_core::{Error, Result};
use samekey_sql::Value;

use super::database::Database;
use super::sets::{DataSet, DataSets, MOST_SETS, Piece, Values, range, too_many};
use crate::Load;
use crate::batch::{Manner, with_dataset};
use crate::stages::system_time;

/// Each placeholder with its values, as far as `--only` leaves them.
pub(super) fn of_each(
    options: &Load,
    database: Option<&Database<'_>>,
    spool: &dyn Spool,
) -> Result<Vec<(String, Vec<Piece>)>> {
    let (all, only) = (&options.fetch.data_sets, &options.fetch.only);
    if let Some(unknown) = only.iter().find(|wanted| all.iter().all(|sets| sets.name != wanted.column)) {
        let known = if all.is_empty() {
            "there are none".to_owned()
        } else {
            format!("they are {}", listed(all.iter().map(|sets| &sets.name)))
        };
        return Err(Error::usage(
            "--only",
            format!("names `{}`, which is no placeholder of the data sets; {known}", printable(&unknown.column)),
        ));
    }
    if let Some(twice) = all.iter().duplicates_by(|sets| &sets.name).next() {
        return Err(Error::usage("--data-sets", format!("gives `{}` twice", twice.name)));
    }
    let chosen = |sets: &DataSets| {
        let pieces =
            pieces(sets, database, spool)?.into_iter().unique_by(|piece| piece.value.to_string()).collect_vec();
        let wanted =
            only.iter().filter(|wanted| wanted.column == sets.name).map(|wanted| wanted.value.trim()).collect_vec();
        if let Some(unknown) =
            wanted.iter().find(|wanted| pieces.iter().all(|piece| piece.value.to_string() != **wanted))
        {
            let known = listed(
                pieces
                    .iter()
                    .take(6)
                    .map(|piece| printable(&piece.value.to_string()))
                    .chain((pieces.len() > 6).then(|| "more".to_owned())),
            );
            return Err(Error::usage(
                "--only",
                format!("names {}={}, which is no data set; there are {known}", sets.name, printable(unknown)),
            ));
        }
        Ok((
            sets.name.clone(),
            pieces
                .into_iter()
                .filter(|piece| wanted.is_empty() || wanted.contains(&piece.value.to_string().as_str()))
                .collect(),
        ))
    };
    all.iter().map(chosen).collect()
}

fn pieces(
    DataSets { name, values }: &DataSets,
    database: Option<&Database<'_>>,
    spool: &dyn Spool,
) -> Result<Vec<Piece>> {
    let needs_database = || {
        database.ok_or_else(|| {
            Error::usage("--data-sets", "can list tables and partitions only where the data is a database")
        })
    };
    let tables = |tables: Vec<_>| tables.into_iter().map(Value::Table).map(Piece::of).collect();
    match values {
        Values::List(values) => Ok(values.iter().cloned().map(Piece::of).collect()),
        Values::Tables(schema) => needs_database()?.source.tables(schema.as_deref()).map(tables),
        Values::Partitions(table) => {
            needs_database().and_then(|own| own.source.partitions(&own.address.with_table(table))).map(tables)
        }
        Values::Column { table, column } => distinct(table, column, spool),
        Values::Range { from: Some(from), to: Some(to), step } => range(from, to, step.as_deref(), [false; 2]),
        Values::Range { from, to, step } => {
            match (database.map(Database::only_table).transpose()?.flatten().zip(database), from) {
                (Some((table, database)), _) => {
                    let any = || {
                        from.clone().or(to.clone()).unwrap_or_else(|| {
                            if step.as_deref().is_some_and(|step| step.contains(char::is_alphabetic)) {
                                "1970-01-01"
                            } else {
                                "0"
                            }
                            .to_owned()
                        })
                    };
                    let (low, high) = database.source.extent(&table, name)?.unwrap_or_else(|| (any(), any()));
                    range(
                        from.as_ref().unwrap_or(&low),
                        to.as_ref().unwrap_or(&high),
                        step.as_deref(),
                        [from.is_none(), to.is_none()],
                    )
                }
                (None, Some(from)) if from.parse::<i64>().is_err() => {
                    range(from, &system_time().to_string(), step.as_deref(), [false; 2])
                }
                (None, _) => Err(Error::usage(
                    "--data-sets",
                    format!("needs `from` and `to` for {name}, since only a database's table shows its own ends"),
                )),
            }
        }
    }
}

/// The values of another table's column, each once.
fn distinct(table: &str, column: &str, spool: &dyn Spool) -> Result<Vec<Piece>> {
    with_dataset(table.as_ref(), &[column.to_owned()], Manner::default(), spool, |data| {
        let known = || data.fields.iter().map(|field| field.name().as_str()).collect_vec();
        let field = &data.fields[position(data.fields, column)
            .ok_or_else(|| Error::unknown_column("--data-sets", column, table, &known()))?];
        let mut values = std::collections::BTreeSet::new();
        for part in 0..data.rows.parts() {
            let texts = trim_labels(&to_text(
                &data.rows.read(part, std::slice::from_ref(field), &data.rows.live(part)?)?[0],
                None,
            )?);
            values.extend(
                texts.iter().flatten().map(|text| {
                    (text.parse::<i128>().ok().filter(|_| field.data_type().is_integer()), text.to_owned())
                }),
            );
            (values.len() <= MOST_SETS).then_some(()).ok_or_else(too_many)?;
        }
        Ok(values
            .into_iter()
            .map(|(number, text)| Piece::of(number.map_or(Value::Text(text), Value::Number)))
            .collect())
    })
}

/// Every combination.
pub(super) fn combined(each: &[(String, Vec<Piece>)]) -> Result<Vec<DataSet>> {
    if each.iter().fold(1usize, |count, (_, pieces)| count.saturating_mul(pieces.len())) > MOST_SETS {
        return Err(too_many());
    }
    let named = each.iter().map(|(name, pieces)| pieces.iter().map(move |piece| (name.clone(), piece.clone())));
    Ok(named.multi_cartesian_product().map(DataSet).collect())
}
