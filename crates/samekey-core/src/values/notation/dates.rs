//! `31/01/2024`, `Jan 31, 2024 2:30 PM` and their kin.

use std::io::Write;

use chrono::{Month, NaiveDate, Weekday};

use super::{DateOrder, Premise, Sign};
use crate::values::time::{Time, write_date};

pub(super) const RIVALS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];
/// A year of two digits below this is in the 2000s.
const PIVOT: u32 = 50;

struct Written<'a> {
    /// In the order written, with a month's name as its number.
    parts: [u32; 3],
    /// The order, where the spelling shows it.
    order: Option<DateOrder>,
    has_short_year: bool,
    is_month_in_middle: bool,
    clock: Option<Clock<'a>>,
}

struct Clock<'a> {
    parts: [u32; 3],
    fraction: &'a str,
    zone: &'a str,
}

fn lead(text: &str, test: impl Fn(&u8) -> bool) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !test(&byte)).unwrap_or(text.len()))
}

fn parse(cell: &str, premise: Premise) -> Option<Written<'_>> {
    if cell.len() == 8 && premise.is_known && cell.bytes().all(|byte| byte.is_ascii_digit()) {
        let all: u32 = cell.parse().ok()?;
        let parts = [all / 10_000, all / 100 % 100, all % 100];
        let is_modern = (1900..2200).contains(&parts[0]);
        return is_modern.then_some(Written {
            parts,
            order: Some(DateOrder::Ymd),
            has_short_year: false,
            is_month_in_middle: true,
            clock: None,
        });
    }
    let mut rest = match lead(cell, u8::is_ascii_alphabetic) {
        (word, rest) if word.parse::<Weekday>().is_ok() => rest.trim_start_matches([',', ' ']),
        _ => cell,
    };
    let (mut parts, mut widths, mut gaps, mut named) = ([0; 3], [0; 3], [""; 3], None);
    for at in 0..3 {
        let (digits, after) = lead(rest, u8::is_ascii_digit);
        let (word, after) = if at < 2 { lead(after, u8::is_ascii_alphabetic) } else { ("", after) };
        parts[at] = match (digits, word) {
            ("", "Sept" | "sept") if named.replace(at).is_none() => 9,
            ("", _) if named.replace(at).is_none() => word.parse::<Month>().ok()?.number_from_month(),
            (_, "" | "st" | "nd" | "rd" | "th") => digits.parse().ok()?,
            _ => return None,
        };
        widths[at] = digits.len();
        (gaps[at], rest) = lead(after, |byte| b"/.-, ".contains(byte));
    }
    let is_regular = named.is_some() || (gaps[0] == gaps[1] && matches!(gaps[0], "/" | "." | "-" | ". "));
    let (order, has_short_year) = match (widths, named) {
        ([4, ..=2, 1..=2], None | Some(1)) => (Some(DateOrder::Ymd), false),
        ([..=2, ..=2, year @ (2 | 4)], Some(0)) => (Some(DateOrder::Mdy), year == 2),
        ([..=2, ..=2, 4], Some(1)) => (Some(DateOrder::Dmy), false),
        ([..=2, ..=2, 4], None) => (None, false),
        // `1.2.10` is a section and `10-11-12` a sort code, unless a date is expected.
        ([..=2, ..=2, 2], _) if named.is_some() || gaps[0] == "/" || premise.is_known => (None, true),
        _ => return None,
    };
    let clock = match (gaps[2], rest) {
        ("", "") => None,
        ("", _) => Some(clock(rest.strip_prefix('T')?)?),
        _ => Some(clock(rest)?),
    };
    let order = order.or((named == Some(1) && parts[2] > 31).then_some(DateOrder::Dmy));
    is_regular.then_some(Written { parts, order, has_short_year, is_month_in_middle: named == Some(1), clock })
}

fn clock(text: &str) -> Option<Clock<'_>> {
    let (digits, rest) = lead(text, |byte| byte.is_ascii_digit() || *byte == b':');
    let mut given = digits.split(':').map(|part| part.parse::<u32>().ok().filter(|_| part.len() <= 2));
    let mut parts = [given.next()??, given.next()??, given.next().unwrap_or(Some(0))?];
    let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), |rest| lead(rest, u8::is_ascii_digit));
    let mut zone = rest.trim_start();
    if let Some(half) =
        zone.get(..2).and_then(|word| ["am", "pm"].iter().position(|half| word.eq_ignore_ascii_case(half)))
    {
        (1..=12).contains(&parts[0]).then_some(())?;
        (parts[0], zone) = (parts[0] % 12 + 12 * half as u32, zone[2..].trim_start());
    }
    let zone = if matches!(zone, "GMT" | "UTC") { "Z" } else { zone };
    let is_zone =
        zone.is_empty() || Time::parse(format!("2000-01-01T00:00{zone}").as_bytes()).is_some_and(|time| time.zoned);
    let is_sound = given.next().is_none() && parts[0] < 24 && parts[1] < 60 && parts[2] < 60 && fraction.len() <= 9;
    (is_zone && is_sound).then_some(Clock { parts, fraction, zone })
}

impl Written<'_> {
    fn date(&self, order: DateOrder) -> Option<NaiveDate> {
        let [first, second, third] = self.parts;
        let (year, month, day) = match self.order.unwrap_or(order) {
            DateOrder::Mdy if !self.is_month_in_middle => (third, first, second),
            DateOrder::Dmy | DateOrder::Mdy => (third, second, first),
            DateOrder::Ymd => (first, second, third),
        };
        let year = match year {
            ..PIVOT if self.has_short_year => year + 2000,
            _ if self.has_short_year => year + 1900,
            1000.. => year,
            _ => return None,
        };
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }
}

pub(super) fn sign(cell: &str, premise: Premise) -> Option<Sign> {
    if Time::parse(cell.as_bytes()).is_some() {
        return Some(Sign { reads: [true; 2], is_plain: true, ..Sign::default() });
    }
    let written = parse(cell, premise)?;
    let [day_first, month_first] = RIVALS.map(|order| written.date(order));
    if day_first.or(month_first).or_else(|| written.date(DateOrder::Ymd)).is_none() {
        return Some(Sign { is_plain: true, ..Sign::default() });
    }
    Some(Sign {
        reads: [day_first.is_some(), month_first.is_some()],
        differs: day_first != month_first,
        is_telling: true,
        has_short_year: written.has_short_year,
        ..Sign::default()
    })
}

pub(super) fn respell(cell: &str, premise: Premise, order: DateOrder, out: &mut Vec<u8>) -> Option<()> {
    let written = parse(cell, premise)?;
    write_date(written.date(order)?.to_epoch_days().into(), out);
    let Some(Clock { parts: [hour, minute, second], fraction, zone }) = written.clock else { return Some(()) };
    let point = if fraction.is_empty() { "" } else { "." };
    write!(out, "T{hour:02}:{minute:02}:{second:02}{point}{fraction}{zone}").ok()
}
