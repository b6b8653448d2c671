//! A cell's value as text.

use std::fmt::Write;
use std::ops::Range;

use calamine::{CellErrorType, Data, DataRef, DataType, ExcelDateTime};
use itertools::Itertools;

/// A spreadsheet keeps this many digits of a number.
const DIGITS_KEPT: usize = 15;

/// What a cell held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Text, a date, a time or a truth value.
    Text,
    /// A number.
    Number,
    /// An error, or a formula with no value.
    Error,
}

/// A cell that is not empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cell<'a> {
    /// Counted from 0.
    pub column: u32,
    /// Its value.
    pub text: &'a str,
    /// What it held.
    pub kind: Kind,
}

/// A row of a sheet.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// Counted from 1.
    pub number: u32,
    text: String,
    cells: Vec<(u32, Range<usize>, Kind)>,
}

/// `B7`, for row 7 and column 1.
pub fn cell_name(row: u32, column: u32) -> String {
    let letters = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
    let letters = letters.map(|rest| char::from(b'A' + (rest % 26) as u8)).collect_vec();
    format!("{}{row}", letters.iter().rev().join(""))
}

/// What a cell's format says of its value.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct NumberFormat {
    /// The pattern of a code such as `00000` or `"A-"000`, with `None` for each digit. Otherwise empty.
    pub code: Vec<Option<char>>,
    /// The fewest digits of a code.
    pub zeros: usize,
    /// The fewest decimals shown.
    pub decimals: usize,
    pub has_clock: bool,
    pub has_day: bool,
    /// The format of the numbers over a limit, as in that of a ZIP code.
    pub over: Option<(f64, Box<NumberFormat>)>,
}

impl NumberFormat {
    /// Reads a format code, such as `#,##0.00`.
    pub fn new(format: &str) -> Self {
        let (mut letters, mut code, mut symbols, mut limit) = (format.chars(), Vec::new(), String::new(), None);
        while let Some(letter) = letters.next() {
            match letter {
                ';' => break,
                '"' => code.extend(letters.by_ref().take_while(|&letter| letter != '"').map(Some)),
                '\\' => code.extend(letters.next().map(Some)),
                '[' => {
                    let inside: String = letters.by_ref().take_while(|&letter| letter != ']').collect();
                    limit = inside.strip_prefix("<=").and_then(|limit| limit.parse().ok()).or(limit);
                }
                '_' | '*' => drop(letters.next()),
                '-' | ' ' | '(' | ')' | '+' | '/' => code.push(Some(letter)),
                _ => {
                    code.push(None);
                    symbols.push(letter.to_ascii_lowercase());
                }
            }
        }
        let (zeros, shown) =
            (symbols.matches('0').count(), code.iter().map(|letter| letter.unwrap_or('1')).collect::<String>());
        if symbols.is_empty()
            || symbols.contains(|symbol| symbol != '0' && symbol != '#')
            || (zeros < 2 && !looks_like_code(&shown))
        {
            code.clear();
        }
        let shown = symbols.split_once('.').filter(|_| !symbols.contains(['%', 'e', 's']));
        let decimals = shown
            .map_or(0, |(_, decimals)| decimals.bytes().take(DIGITS_KEPT).take_while(|&byte| byte == b'0').count());
        let over =
            limit.filter(|_| letters.as_str().len() < 256).map(|limit| (limit, Box::new(Self::new(letters.as_str()))));
        Self {
            zeros: if code.is_empty() { 0 } else { zeros },
            code,
            decimals,
            has_clock: symbols.contains('h'),
            has_day: symbols.contains(['d', 'y']) && symbols.contains('h'),
            over,
        }
    }

    fn write(&self, number: f64, out: &mut String) {
        let start = out.len();
        if let Some((_, other)) = self.over.as_ref().filter(|(limit, _)| number > *limit) {
            return other.write(number, out);
        } else if number.abs() >= 1e15 {
            // The digits past the fifteenth are gone, and the exponent shows it.
            return out.push_str(&format!("{number:E}").replace('E', "E+"));
        } else if number.fract() == 0.0 {
            out.push_str(itoa::Buffer::new().format(number as i64));
        } else {
            write_fraction(number, out);
        }
        if !self.code.is_empty() && number.fract() == 0.0 && number >= 0.0 {
            let places = self.code.iter().filter(|letter| letter.is_none()).count();
            let padded = format!("{:0>zeros$}", out.split_off(start), zeros = self.zeros);
            let (mut digits, mut left) = (padded.as_str(), places);
            for letter in &self.code {
                left -= usize::from(letter.is_none());
                let own;
                (own, digits) = digits.split_at(if letter.is_none() { digits.len().saturating_sub(left) } else { 0 });
                out.extend(letter.iter().copied().chain(own.chars()));
            }
        } else if self.decimals > 0 && !out[start..].contains('e') {
            let written = out[start..].split_once('.').map(|(_, decimals)| decimals.len());
            out.extend(written.is_none().then_some('.'));
            out.extend(std::iter::repeat_n('0', self.decimals.saturating_sub(written.unwrap_or(0))));
        }
    }
}

/// Whether letters before a number or a hyphen inside it make it a code, where a unit or currency would stand apart.
pub(super) fn looks_like_code(shown: &str) -> bool {
    let (prefix, rest) = shown.split_at(shown.find(|letter: char| letter.is_ascii_digit()).unwrap_or(0));
    let is_led = prefix.starts_with(char::is_alphabetic)
        && prefix.ends_with(|letter: char| letter.is_alphabetic() || letter == '-');
    is_led || rest.trim_end_matches(|letter: char| !letter.is_ascii_digit()).contains('-')
}

/// The shortest digits that give this float, but for the error of arithmetic: 0.1 + 0.2 is shown as 0.3.
fn write_fraction(number: f64, out: &mut String) {
    const SURELY_MEANT: usize = 12;
    let start = out.len();
    let write = |number: f64, out: &mut String| {
        let _ = if number.abs() < 1e-15 { write!(out, "{number:e}") } else { write!(out, "{number}") };
    };
    write(number, out);
    if out.len() - start > DIGITS_KEPT + 1 {
        let rounded = |digits: usize| format!("{number:.*e}", digits - 1).parse::<f64>().unwrap_or(number);
        if rounded(DIGITS_KEPT) == rounded(SURELY_MEANT) {
            out.truncate(start);
            write(rounded(DIGITS_KEPT), out);
        }
    }
}

/// `255:10:10`, or a time of day such as `09:30:00`.
fn write_duration(millis: i64, out: &mut String) {
    let (sign, seconds, millis) =
        (if millis < 0 { "-" } else { "" }, millis.unsigned_abs() / 1000, millis.unsigned_abs() % 1000);
    let _ = write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let _ = (millis > 0).then(|| write!(out, ".{millis:03}"));
}

fn write_serial(time: &ExcelDateTime, format: &NumberFormat, out: &mut String) -> Option<()> {
    let serial = time.as_f64();
    if time.is_duration()
        || (format.has_clock && !format.has_day && (1.0..2.0).contains(&serial))
        || (0.0..1.0).contains(&serial)
    {
        write_duration((serial * 86_400_000.0).round() as i64, out);
        return Some(());
    }
    // Only programs that have no 29 February 1900 write days before the epoch, and calamine adds that day to them.
    let (time, day) = ((serial.abs() < 3e6).then(|| time.as_datetime())??, chrono::TimeDelta::days(1));
    let time = if serial < 0.0 && chrono::Datelike::year(&time) < 1900 { time - day } else { time };
    let _ = write!(out, "{}", time.date());
    let _ = (format.has_clock || time.time() != chrono::NaiveTime::MIN).then(|| write!(out, "T{}", time.time()));
    Some(())
}

impl Row {
    /// Empties it, to be the row with this number.
    pub fn start(&mut self, number: u32) {
        self.number = number;
        self.text.clear();
        self.cells.clear();
    }

    /// Adds a cell, to the right of all others.
    pub fn push(&mut self, cell: Cell<'_>) {
        self.cells.push((cell.column, self.text.len()..self.text.len() + cell.text.len(), cell.kind));
        self.text.push_str(cell.text);
    }

    /// Adds a value, and returns the length of its text.
    pub(super) fn push_value(&mut self, column: u32, value: &DataRef<'_>, format: &NumberFormat) -> usize {
        let (start, out, mut kind) = (self.text.len(), &mut self.text, Kind::Text);
        match value {
            DataRef::Empty => return 0,
            DataRef::SharedString(text) => out.push_str(text),
            DataRef::String(text) | DataRef::DateTimeIso(text) => out.push_str(text),
            DataRef::Bool(is) => out.push_str(if *is { "true" } else { "false" }),
            DataRef::Int(_) | DataRef::Float(_) => {
                format.write(value.as_f64().unwrap_or_default(), out);
                kind = Kind::Number;
            }
            DataRef::DurationIso(text) => match value.as_duration() {
                Some(duration) => write_duration(duration.num_milliseconds(), out),
                None => out.push_str(text),
            },
            DataRef::DateTime(time) if write_serial(time, format, out).is_some() => {}
            DataRef::DateTime(_) | DataRef::Error(_) => {
                out.push_str(&value.get_error().unwrap_or(&CellErrorType::Num).to_string());
                kind = Kind::Error;
            }
        }
        self.cells.push((column, start..out.len(), kind));
        out.len() - start
    }

    /// Its cells that are not empty.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.cells.iter().map(|(column, span, kind)| Cell {
            column: *column,
            text: &self.text[span.clone()],
            kind: *kind,
        })
    }

    /// Its cell in a column.
    pub fn cell(&self, column: u32) -> Option<Cell<'_>> {
        let (_, span, kind) = &self.cells[self.cells.binary_search_by_key(&column, |cell| cell.0).ok()?];
        Some(Cell { column, text: &self.text[span.clone()], kind: *kind })
    }

    /// The text in a column, trimmed; empty if there is none.
    pub fn text(&self, column: u32) -> &str {
        self.cell(column).map_or("", |cell| cell.text.trim())
    }

    /// Whether a cell at this place would come after all of its own.
    pub(super) fn is_before(&self, number: u32, column: u32) -> bool {
        (self.number, self.cells.last().map(|cell| cell.0)) < (number, Some(column))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }
}

pub(super) fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::Bool(is) => DataRef::Bool(*is),
        Data::String(text) | Data::DateTimeIso(text) => DataRef::SharedString(text),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_the_zeros_that_its_format_shows() {
        for (number, format, shown) in [
            (123.0, "00000", "00123"),
            (1234567.0, "000\\-000", "1234-567"),
            (7.0, "\"INV-\"0000", "INV-0007"),
            (7.0, "0\" kg\"", "7"),
            (7.0, "\"INV-\"0", "INV-7"),
            (7.0, "#00000", "00007"),
            (12345678.0, "[<=99999]00000;00000\\-0000", "01234-5678"),
            (1234.5, "[$€-407]#,##0.00_);(#,##0.00)", "1234.50"),
            (1.239, "0.00", "1.239"),
            (0.25, "0.00%", "0.25"),
            (0.1 + 0.2, "General", "0.3"),
            (-74.93360137939453, "General", "-74.93360137939453"),
            (1234567890123450.0, "0", "1.23456789012345E+15"),
        ] {
            let mut out = String::new();
            NumberFormat::new(format).write(number, &mut out);
            assert_eq!(out, shown, "{format}");
        }
    }
}
