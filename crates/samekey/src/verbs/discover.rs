use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::discover::{Column, Discovery, Table};
use samekey_core::rows::{Rows, Spool};
use samekey_core::{Error, Result, names};
use samekey_io::workbook::Workbook;
use samekey_io::write::Output;
use samekey_io::{Format, Location, is_delta_table, is_pattern};

use crate::batch::{Dataset, Manner, locations, with_dataset};
use crate::options::scratch;
use crate::stores::{address, stem};
use crate::{Discover, documents};
use samekey_sql::Database;

/// Finds and ranks the keys of some tables and the references between them, and writes any documents asked for.
pub fn discover(options: &Discover) -> Result<Discovery> {
    let spool = &scratch(None)?;
    let (mut notes, documents) = (Vec::new(), [&options.contract, &options.html, &options.dbt]);
    let (paths, tables): (Vec<PathBuf>, Vec<Table>) =
        read_tables(&options.data, options, spool, &mut notes)?.into_iter().unzip();
    if let Some(taken) = documents.into_iter().flatten().find(|path| Format::of(path).is_some() || path.is_dir()) {
        return Err(Error::usage(
            "discover",
            format!("would write over {}, which is named like data; choose another name", taken.display()),
        ));
    }
    if let Some(edited) =
        [&options.contract, &options.dbt].into_iter().flatten().find(|path| !documents::may_be_replaced(path))
    {
        return Err(Error::usage(
            "discover",
            format!("would write over {}, which was edited; remove it, or choose another name", edited.display()),
        ));
    }
    let older =
        read_tables(&options.older, options, spool, &mut notes)?.into_iter().map(|(_, table)| table).collect_vec();
    let is_unused = |old: &&Table| {
        tables.len() + older.len() > 2 && !tables.iter().any(|table| names::same(&table.name, &old.name))
    };
    notes.extend(older.iter().filter(is_unused).map(|old| format!("the older {} matches no table by name", old.name)));
    let mut found = samekey_core::discover::discover(&tables, &older, options.all)?;
    found.notes = notes;

    let write = |path: &Option<PathBuf>, text: &dyn Fn(&Path) -> String| {
        path.as_deref()
            .filter(|_| !options.dry_run)
            .map_or(Ok(()), |path| Output::of_text(&text(path), path)?.publish())
    };
    write(&options.contract, &|path| documents::contract(&found, &paths, options, path))?;
    write(&options.html, &|_| documents::page(&found))?;
    write(&options.dbt, &|_| documents::dbt_tests(&found))?;
    Ok(found)
}

/// The tables under a path. A folder is one table if it is Delta's, or holds partitions or part files.
fn tables_under(path: &Path) -> Result<Vec<PathBuf>> {
    if let Some(address) = address(path) {
        let inside =
            Database::new(&address).tables()?.map(|tables| tables.iter().map(ToString::to_string).collect_vec());
        return Ok(inside
            .unwrap_or(vec![address.inside.clone()])
            .into_iter()
            .map(|table| address.with_table(table).to_string().into())
            .collect());
    }
    if is_pattern(path.as_os_str()) && !path.exists() {
        let named = |location: &Location| match location.sheet() {
            Some(sheet) => Ok(vec![format!("{}#{sheet}", location.name()).into()]),
            None => tables_under(location.path()),
        };
        return locations(&[path.into()], false)?.iter().map(named).flatten_ok().collect();
    }
    // One that cannot be opened says why when it is read.
    let book = Format::of(path).filter(|format| format.is_workbook()).and_then(|_| Workbook::at(path).ok()?);
    if let Some(sheets) = book.and_then(|mut book| book.filled_sheets().ok()).filter(|sheets| sheets.len() > 1) {
        return Ok(sheets.iter().map(|sheet| format!("{}#{sheet}", path.display()).into()).collect());
    }
    if !path.is_dir() || is_delta_table(path) {
        return Ok(vec![path.into()]);
    }
    let entries: Vec<_> = std::fs::read_dir(path).and_then(Iterator::collect).map_err(Error::io("list", path))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let inside = entries.iter().map(std::fs::DirEntry::path).filter(|path| !name(path).starts_with(['.', '_', '~']));
    let inside = inside
        .filter(|path| (path.is_dir() && (!path.is_symlink() || is_delta_table(path))) || Format::of(path).is_some())
        .sorted()
        .collect_vec();
    if !inside.is_empty()
        && inside.iter().all(|path| name(path).starts_with("part-") || (path.is_dir() && name(path).contains('=')))
    {
        return Ok(vec![path.into()]);
    }
    inside.iter().map(|path| tables_under(path)).flatten_ok().collect()
}

fn read_tables(
    given: &[PathBuf],
    options: &Discover,
    spool: &dyn Spool,
    notes: &mut Vec<String>,
) -> Result<Vec<(PathBuf, Table)>> {
    let paths: Vec<PathBuf> = given.iter().map(|path| tables_under(path)).flatten_ok().try_collect()?;
    // A lake that an earlier run loaded beside the files holds the same tables again.
    let plain = |path: &Path| stem(path).replace(|letter: char| !letter.is_alphanumeric(), "_");
    let files: std::collections::HashSet<String> =
        paths.iter().filter(|path| path.is_file()).map(|path| plain(path)).collect();
    let is_loaded_copy =
        |path: &PathBuf| !given.contains(path) && path.join("_samekey").is_dir() && files.contains(&plain(path));
    let (copies, paths): (Vec<_>, Vec<_>) = paths.into_iter().unique().partition(is_loaded_copy);
    notes.extend(
        copies
            .iter()
            .map(|path| format!("passed over {}: it is a samekey table named as one of the files", path.display())),
    );
    let mut names = paths.iter().map(|path| stem(path)).collect_vec();
    // Equal stems are told apart by their folders, and failing that by their whole paths.
    let with_folder = |path: &Path| {
        if let Some(address) = address(path) {
            return address.inside;
        }
        format!("{}/{}", stem(path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))), stem(path))
    };
    for longer in [&with_folder as &dyn Fn(&Path) -> String, &|path| path.display().to_string()] {
        let repeated = names.iter().map(|name| names::fold(name)).duplicates().collect_vec();
        names
            .iter_mut()
            .zip(&paths)
            .filter(|(name, _)| repeated.contains(&names::fold(name)))
            .for_each(|(name, path)| *name = longer(path));
    }
    let read = |(path, name): (&PathBuf, String)| {
        with_dataset(path, &[], Manner::new(&options.null, &options.encoding, options.notation), spool, |data| {
            encode(name, data, options.all)
        })
    };
    let mut tables = Vec::new();
    for (path, table) in paths.iter().zip(paths.par_iter().zip(names).map(read).collect::<Vec<_>>()) {
        match table {
            Ok((Some(table), said)) => {
                tables.push((path.clone(), table));
                notes.extend(said);
            }
            Ok((None, _)) => notes.push(format!("passed over {}: it holds no table of records", path.display())),
            // One stray file in a folder need not stop the rest.
            Err(error @ Error::Unreadable { .. }) if !given.contains(path) && paths.len() > 1 => {
                notes.push(format!("passed over {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    match given.first().filter(|_| tables.is_empty()) {
        Some(first) => Err(Error::unreadable(
            &first.display().to_string(),
            None,
            format!("holds no table{}", notes.iter().map(|note| format!("; {note}")).join("")),
        )),
        None => Ok(tables),
    }
}

/// The table, unless it is only a document of nested values, and what its reading passed over.
fn encode(name: String, data: Dataset<'_>, wants_all: bool) -> Result<(Option<Table>, Vec<String>)> {
    if data.fields.iter().all(|field| field.data_type().is_nested()) {
        return Ok((None, Vec::new()));
    }
    let live: Vec<_> = (0..data.rows.parts()).map(|part| data.rows.live(part)).try_collect()?;
    if live.iter().map(|rows| rows.len()).sum::<u64>() >= u64::from(u32::MAX) {
        return Err(Error::unreadable(&name, None, "has over 4 billion rows, which is the limit; discover a sample"));
    }
    let column = |at: usize| {
        let (field, kind) = data.batch.map_or_else(
            || (data.fields[at].clone(), data.fields[at].data_type().clone()),
            |batch| batch.as_key_part(at),
        );
        // Free text is no label, so a list of all unique combinations takes it with its outer spaces.
        let field = match data.batch.filter(|_| wants_all && !live.is_empty()) {
            Some(batch)
                if is_free_text(
                    &batch.read(0, std::slice::from_ref(&field), &live[0].iter().take(256).collect())?[0],
                ) =>
            {
                batch.as_spelled(at)
            }
            _ => field,
        };
        let read = |(part, rows)| Ok(data.rows.read(part, std::slice::from_ref(&field), rows)?.swap_remove(0));
        Column::new(field.name(), &kind, live.iter().enumerate().map(read).collect::<Result<_>>()?)
    };
    let columns = (0..data.fields.len()).into_par_iter().with_max_len(1).map(column).collect::<Result<_>>()?;
    let (unit, lines) = match data.batch.filter(|batch| batch.inputs.len() == 1 && batch.parts() > 0) {
        Some(batch) => {
            let chunks = &batch.inputs[0].chunks;
            (chunks[0].unit(), chunks.iter().flat_map(|chunk| (0..chunk.size()).map(|row| chunk.line(row))).collect())
        }
        None => ("row", (1..=live.iter().map(|rows| rows.len()).sum()).collect()),
    };
    Ok((Some(Table { name, columns, lines, unit }), data.notes()))
}

fn is_free_text(sample: &ArrayRef) -> bool {
    let texts = sample.as_string_opt::<i32>().into_iter().flatten().flatten();
    texts.filter(|text| text.split_whitespace().nth(2).is_some()).count() * 2 > sample.len()
}
