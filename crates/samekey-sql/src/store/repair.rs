//! Removes repeated rows, which no key tells apart, into a table of their own; and puts them back.

use itertools::Itertools;
use samekey_core::report::counted;
use samekey_core::rows::{Places, Subset};
use samekey_core::state::Logged;
use samekey_core::store::{Changes, Commit, NO_ROWS, Store};
use samekey_core::{Error, Result};

use super::commit::Write;
use super::edit::Edit;
use super::narrow::handle_field;
use super::staging::{staged, text_column};
use super::{Opened, SqlTable};
use crate::Dialect;
use crate::database::OWN;
use crate::dialect::Column;
use crate::drivers::Step;

fn own_columns(opened: &Opened) -> Vec<&Column> {
    opened.columns.iter().filter(|column| !column.is_generated).collect()
}

pub(super) fn commit(table: &SqlTable, changes: &Changes<'_>) -> Result<Commit> {
    let (opened, places) = (&*table.opened, Places::from(changes.removed.to_vec()));
    let (dialect, name, columns, key) =
        (opened.dialect(), opened.table(), own_columns(opened), table.repeated.iter().collect_vec());
    let (removed, kept) = (Subset::at(table.rows(), &places), Subset::whole(table.rows())?.without(&places));
    if let Some(child) = opened.database.cascades_to(&opened.name)? {
        let reason = format!(
            "has a foreign key from {child} that acts ON DELETE, so removing its repeats would change rows that `undo` could not put back; make the repair in the database"
        );
        return Err(Error::UnsupportedTable { table: opened.database.address.to_string(), reason });
    }
    let handle = text_column(dialect, &handle_field());
    let mut write = Write::new(opened);
    let short = &opened.name.name[..opened.name.name.floor_char_boundary(30)];
    let apart = if short == opened.name.name { String::new() } else { format!("_{}", &write.head.tag[..6]) };
    let backup = opened.name.beside(dialect.natural_case(&format!(
        "{OWN}_removed_{}{apart}_{}",
        short.to_lowercase(),
        write.head.version
    )));
    let backup_table = dialect.table(&backup);

    if let Some(own) = dialect.row_handle() {
        // The rows that stay are not touched, so nothing that points at them notices.
        let handles = write.staging.add(&[&handle], &removed, &[]);
        let chosen = format!("{name} AS t WHERE {own} IN (SELECT {} FROM {handles} AS s)", staged(dialect, 0, &handle));
        write.reshape.push(format!("CREATE TABLE {backup_table} AS SELECT t.* FROM {chosen}"));
        write.rows.push(Step::Counted(format!("DELETE FROM {chosen}"), removed.count()));
    } else {
        opened.check_writable(columns.iter().copied())?;
        let query = write.staging.select(&columns, &removed);
        let guard = if dialect.has_whole_transactions() { "" } else { "IF NOT EXISTS " };
        write
            .reshape
            .push(format!("CREATE TABLE {guard}{backup_table}{} AS {query}", dialect.properties(&opened.columns)));
        let given = columns.iter().map(|&column| (column, None)).collect();
        let edit = Edit {
            dialect,
            table: name.clone(),
            identity: key.clone(),
            removed: table.rows(),
            updated: (&NO_ROWS, Vec::new()),
            inserted: &kept,
            given,
        };
        write.rows = edit.steps(&mut write.staging)?;
    }
    write.prove_unique(&key);
    write.memory.changed_at = write.head.version;
    let note = format!("{} went to {backup}, and `samekey undo` puts them back", counted(removed.count(), "row"));
    Ok(match write.commit(changes.logged, &[], Some(backup.name))? {
        Commit::Done(notes) => Commit::Done([vec![note], notes].concat()),
        Commit::Conflict => Commit::Conflict,
    })
}

pub(super) fn undo(opened: &Opened, logged: &mut Logged, dry_run: bool) -> Result<Commit> {
    let (dialect, database, table) = (opened.dialect(), &opened.database, opened.table());
    let refusal = |reason: String| Error::CannotUndo { table: database.address.to_string(), reason };
    let undone = opened.entries()?.iter().find(|(_, entry)| Some(entry.logged.version) == logged.undoes);
    let backup = undone.and_then(|(_, entry)| entry.removed_to.clone()).map(|name| opened.name.beside(name));
    let backup = backup.ok_or_else(|| {
        refusal(
            "a database keeps no old rows, so only a repair by `dedupe` can be taken back; load the right rows instead"
                .to_owned(),
        )
    })?;
    if !opened.neighbours.contains(&backup) {
        return Err(refusal(format!("{backup}, which had the removed rows, is gone")));
    }
    let (source, before) = (dialect.table(&backup), opened.row_count.unwrap_or(0));
    let mut write = Write::new(opened);
    (logged.version, logged.rows) = (write.head.version, Some(before + database.count(&source)?));
    if dry_run {
        return Ok(Commit::Done(Vec::new()));
    }
    let saved = database.columns(&backup)?;
    let columns = dialect.list(
        &own_columns(opened)
            .into_iter()
            .filter(|column| saved.iter().any(|other| other.name == column.name))
            .collect_vec(),
    );
    let (overriding, once) = match dialect {
        Dialect::Postgres => (" OVERRIDING SYSTEM VALUE", String::new()),
        // With no transaction, it may be run again after a crash.
        Dialect::Databricks => ("", format!(" WHERE (SELECT COUNT(*) FROM {table}) = {before}")),
        _ => ("", String::new()),
    };
    write
        .rows
        .push(Step::Sql(format!("INSERT INTO {table} ({columns}){overriding} SELECT {columns} FROM {source}{once}")));
    // Its rows are nowhere else if the count has changed, so there it stays.
    write.afterwards.extend((dialect != Dialect::Databricks).then(|| format!("DROP TABLE IF EXISTS {source}")));
    write.memory.changed_at = write.head.version;
    write.commit(logged, &[], None)
}
