//! From a header and rows of text cells to chunks: what delimited text and sheets share.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::counted;
use samekey_core::rows::{batch, field};
use samekey_core::values::{Profile, Style, pack};
use samekey_core::{Result, names};

use super::blocks::text_column;
use super::{Chunk, Options};

/// Where a cell's bytes are. One with no value is [`NULL`].
pub(super) type Span = Range<u32>;

/// Slicing by this range gives `None`.
#[allow(clippy::reversed_empty_ranges)]
pub(super) const NULL: Span = 1..0;

pub(super) fn bytes_of<'a>(bytes: &'a [u8], cell: &Span) -> Option<&'a [u8]> {
    bytes.get(cell.start as usize..cell.end as usize)
}

/// A column with no name is called after its place.
pub(super) fn column_name(at: usize, name: &str) -> String {
    if name.is_empty() { format!("column_{}", at + 1) } else { name.to_owned() }
}

pub(super) fn title_note(name: &str, lines: usize, unit: &str) -> Option<String> {
    (lines > 0).then(|| format!("{name}: passed over {} above the header", counted(lines as u64, unit)))
}

/// The chunk of `cells`, which go row by row.
pub(super) fn chunk(columns: &[String], bytes: &[u8], cells: &mut [Span], options: Options<'_>) -> Result<Chunk> {
    for null in options.null {
        let is_null = |cell: &&mut Span| bytes_of(bytes, cell).is_some_and(|text| text.trim_ascii() == null.as_bytes());
        cells.iter_mut().filter(is_null).for_each(|cell| *cell = NULL);
    }
    let rows = cells.chunks_exact(columns.len());
    let column = |(at, name): (usize, &String)| {
        let is_label = options.labels.iter().any(|label| names::same(label, name));
        column(bytes, rows.clone().map(|row| row[at].start as usize..row[at].end as usize), is_label, options)
    };
    let (arrays, profiles): (Vec<_>, _) = columns.iter().enumerate().map(column).collect::<Result<_>>()?;
    let fields = columns.iter().zip(&arrays).map(|(name, array)| field(name, array.data_type().clone())).collect_vec();
    let mut chunk = Chunk::hold(batch(&fields, arrays, rows.len())?, Style::Untyped, 0, options.spool)?;
    chunk.profiles = profiles;
    Ok(chunk)
}

fn column(
    bytes: &[u8],
    cells: impl ExactSizeIterator<Item = Range<usize>> + Clone,
    is_label: bool,
    options: Options<'_>,
) -> Result<(ArrayRef, Profile)> {
    if options.labels_only {
        // A label is text unless all its values are times, which the first one mostly rules out.
        let mut profile = Profile::default();
        let first = cells.clone().find_map(|cell| str::from_utf8(bytes.get(cell)?).ok());
        first.filter(|_| is_label).inspect(|cell| profile.add_cell(cell));
        match is_label {
            false => return Ok((new_null_array(&DataType::Null, cells.len()), profile)),
            true if profile.has_numbers() => return Ok((text_column(bytes, cells)?, profile)),
            true => {}
        }
    }
    if let Some(packed) = pack(bytes, cells.clone()) {
        let profile = Profile::of(&packed)?;
        return Ok((if is_label { text_column(bytes, cells)? } else { packed }, profile));
    }
    let texts = text_column(bytes, cells)?;
    let mut profile = Profile::default();
    texts.as_string::<i32>().iter().flatten().for_each(|cell| profile.add_cell(cell));
    Ok((texts, profile))
}
