//! A first pass over an .ods file: its size once repeated cells are written out, and the zeros that its numbers show.

use std::io::BufReader;

use quick_xml::events::{BytesStart, Event};
use samekey_core::{Error, Result};
use zip::ZipArchive;

use super::cells::looks_like_code;
use super::{Formats, MOST_CELLS, NumberFormat, Source, too_many_cells};
use crate::limits::growth_fault;
use crate::read::{damaged, guarded};

fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    Some(element.try_get_attribute(name).ok()??.value.into_owned())
}

fn repeats(element: &BytesStart<'_>, name: &str) -> u64 {
    attribute(element, name).and_then(|count| count.parse::<u64>().ok()).unwrap_or(1).clamp(1, u32::MAX.into())
}

/// The format that shows a `value` as `shown`, as far as that bears on its text.
fn format_of(value: &str, shown: &str, is_money: bool) -> NumberFormat {
    if matches!((value, shown), ("1", "TRUE") | ("0", "FALSE")) {
        return NumberFormat { code: shown.to_lowercase().chars().map(Some).collect(), ..NumberFormat::default() };
    }
    let digits: String = shown.chars().filter(char::is_ascii_digit).collect();
    let own = value.replace(['.', '-'], "");
    let are_zeros =
        |digits: Option<&str>| digits.filter(|digits| digits.bytes().all(|digit| digit == b'0')).map(str::len);
    match are_zeros(digits.strip_prefix(&own)) {
        Some(after @ 1..) if shown.contains(['.', ',']) => NumberFormat {
            decimals: after + value.split_once('.').map_or(0, |(_, decimals)| decimals.len()),
            ..NumberFormat::default()
        },
        _ if !is_money
            && !value.contains(['.', '-'])
            && digits.ends_with(&own)
            && (digits.len() > own.len() || looks_like_code(shown)) =>
        {
            NumberFormat { code: shown.chars().map(Some).collect(), ..NumberFormat::default() }
        }
        _ => NumberFormat::default(),
    }
}

pub(super) fn formats(name: &str, archive: &mut ZipArchive<Source>, size: u64) -> Result<Formats> {
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(guarded(name, || archive.by_name("content.xml"))?));
    xml.config_mut().expand_empty_elements = true;
    let (mut formats, mut buffer) = (Formats::default(), Vec::new());
    let (mut sheet, mut rows, mut columns) = (0, 0..0, 0..0);
    let (mut width, mut height, mut earlier_cells, mut grown) = (0, 0, 0u64, 0u64);
    let (mut number, mut shown, mut is_filled, mut cell_start, mut spaces) = (None, String::new(), false, 0, 0);
    loop {
        buffer.clear();
        let position = xml.buffer_position();
        match xml.read_event_into(&mut buffer).map_err(|error| damaged(name, &error.to_string()))? {
            Event::Start(element) => match element.name().as_ref() {
                "table:table-row" => {
                    (rows, columns) = (rows.end..rows.end + repeats(&element, "table:number-rows-repeated"), 0..0)
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    columns = columns.end..columns.end + repeats(&element, "table:number-columns-repeated");
                    let kind = attribute(&element, "office:value-type");
                    number = attribute(&element, "office:value")
                        .filter(|_| kind.as_deref() != Some("percentage"))
                        .map(|value| (value, kind.as_deref() == Some("currency")));
                    is_filled = element.attributes().flatten().any(|given| {
                        given.key.as_ref().starts_with("office:") || given.key.as_ref() == "table:formula"
                    });
                    (cell_start, spaces) = (position, 0);
                }
                "text:p" => shown.clear(),
                "text:s" => spaces += repeats(&element, "text:c"),
                _ => {}
            },
            Event::Text(text) if number.is_some() => shown.push_str(&text),
            Event::GeneralRef(name) if number.is_some() => {
                shown.extend(quick_xml::escape::resolve_predefined_entity(&name))
            }
            Event::End(element) => match element.name().as_ref() {
                "table:table" => {
                    earlier_cells += width * height;
                    (sheet, rows, width, height) = (sheet + 1, 0..0, 0, 0);
                }
                "table:table-cell" | "table:covered-table-cell" if is_filled => {
                    (width, height) = (width.max(columns.end), rows.end);
                    if earlier_cells.saturating_add(width.saturating_mul(height)) > MOST_CELLS {
                        return Err(Error::unreadable(name, None, too_many_cells()));
                    }
                    let copies = (rows.end - rows.start) * (columns.end - columns.start);
                    grown = grown.saturating_add(copies.saturating_mul(position - cell_start + spaces));
                    growth_fault(size, grown).map_or(Ok(()), |cause| Err(Error::unreadable(name, None, cause)))?;
                    let format = number
                        .take()
                        .map(|(value, is_money)| format_of(&value, std::mem::take(&mut shown).trim(), is_money))
                        .unwrap_or_default();
                    if format != NumberFormat::default() {
                        let places = itertools::iproduct!(rows.clone(), columns.clone());
                        formats
                            .extend(places.map(|(row, column)| ((sheet, row as u32, column as u32), format.clone())));
                    }
                }
                _ => {}
            },
            Event::Eof => return Ok(formats),
            _ => {}
        }
    }
}
