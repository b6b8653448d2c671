//! ISO 8601 dates and times.

use chrono::{Datelike, NaiveDate};

/// Microseconds in a day.
pub const DAY: i64 = 86_400_000_000;

/// From March of the year 0.
const DAYS_TO_1970: i32 = 719_468;

/// A date or time read from text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Time {
    /// Microseconds since 1970; in UTC if it is `zoned`.
    pub micros: i64,
    /// What is left below a microsecond, which a Delta column cannot hold.
    pub nanos: u16,
    /// It had a time of day.
    pub clocked: bool,
    /// It had `Z` or an offset.
    pub zoned: bool,
}

impl Time {
    /// Reads `2024-01-31`, `2024-01-31 10:00` or `2024-01-31T10:00:00.5-05:00`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (date, rest) = text.split_at_checked(10)?;
        let midnight = i64::from(parse_date(date)?) * DAY;
        let rest = match rest {
            [] => return Some(Self { micros: midnight, nanos: 0, clocked: false, zoned: false }),
            [b'T' | b't' | b' ', rest @ ..] => rest,
            _ => return None,
        };
        let (hour, rest) = two_digits(rest, 24)?;
        let (minute, rest) = two_digits(rest.strip_prefix(b":")?, 60)?;
        let (second, rest) = rest.strip_prefix(b":").map_or(Some((0, rest)), |rest| two_digits(rest, 60))?;
        let (nanos, rest) = rest.strip_prefix(b".").map_or(Some((0, rest)), fraction)?;
        let offset = match rest.strip_prefix(b" ").unwrap_or(rest) {
            [] => None,
            b"Z" | b"z" | b"UTC" => Some(0),
            [sign @ (b'+' | b'-'), rest @ ..] => {
                let (hours, rest) = two_digits(rest, 24)?;
                let (minutes, rest) =
                    if rest.is_empty() { (0, rest) } else { two_digits(rest.strip_prefix(b":").unwrap_or(rest), 60)? };
                rest.is_empty().then_some(())?;
                Some((hours * 60 + minutes) * if *sign == b'-' { -60 } else { 60 })
            }
            _ => return None,
        };
        let seconds = hour * 3600 + minute * 60 + second - offset.unwrap_or(0);
        let micros = midnight + seconds * 1_000_000 + nanos / 1000;
        Some(Self { micros, nanos: (nanos % 1000) as u16, clocked: true, zoned: offset.is_some() })
    }
}

/// Days since 1970 of exactly `YYYY-MM-DD`.
#[inline(always)]
pub fn parse_date(text: &[u8]) -> Option<i32> {
    // Chrono's calendar took a quarter of the time spent on parsing a file of dates and numbers.
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    const LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    const DAYS_SINCE_MARCH: [u32; 12] = [306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let digits = u64::from_le_bytes([a, b, c, d, e, f, g, h]) ^ (EACH * u64::from(b'0'));
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8);
    let pair = |at: u32| u32::from((pairs >> (16 * at)) as u8);
    let (year, month, day) = (pair(0) * 100 + pair(1), pair(2).wrapping_sub(1) as usize, pair(3).wrapping_sub(1));
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xF0) != 0 || year == 0 {
        return None;
    }
    if day >= *LENGTHS.get(month)? {
        return NaiveDate::from_ymd_opt(year as i32, pair(2), pair(3)).map(|leap_day| leap_day.to_epoch_days());
    }
    let years = year - u32::from(month < 2);
    Some((years * 1461 / 4 - years / 100 + years / 400 + DAYS_SINCE_MARCH[month] + day) as i32 - DAYS_TO_1970)
}

fn two_digits(text: &[u8], below: i64) -> Option<(i64, &[u8])> {
    let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = text else { return None };
    let value = i64::from((tens - b'0') * 10 + (ones - b'0'));
    (value < below).then_some((value, rest))
}

fn fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if !(1..=9).contains(&digits.len()) {
        return None;
    }
    let value = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    Some((value * 10i64.pow(9 - digits.len() as u32), rest))
}

/// Writes days since 1970 as `YYYY-MM-DD`. Beyond the calendar's range, the bare count is all there is to write.
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
        Some(date) if (0..10_000).contains(&date.year()) => {
            let year = date.year() as u32;
            let ([a, b], [c, d]) = (pair(year / 100), pair(year % 100));
            let ([e, f], [g, h]) = (pair(date.month()), pair(date.day()));
            out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
        }
        Some(date) => out.extend_from_slice(date.to_string().as_bytes()),
        None => out.extend_from_slice(itoa::Buffer::new().format(days).as_bytes()),
    }
}

/// Writes `ticks` since 1970, of which `per_second` make a second, as `YYYY-MM-DDTHH:MM:SS[.fff]`.
pub fn write_time(ticks: i64, per_second: i64, out: &mut Vec<u8>) {
    let seconds = ticks.div_euclid(per_second);
    write_date(seconds.div_euclid(86_400), out);
    let of_day = seconds.rem_euclid(86_400) as u32;
    let ([a, b], [c, d], [e, f]) = (pair(of_day / 3600), pair(of_day / 60 % 60), pair(of_day % 60));
    out.extend_from_slice(&[b'T', a, b, b':', c, d, b':', e, f]);
    let nanos = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
    if nanos > 0 {
        let length = [(1_000_000, 3), (1000, 6)].iter().find(|(unit, _)| nanos % unit == 0).map_or(9, |found| found.1);
        out.push(b'.');
        out.extend_from_slice(&itoa::Buffer::new().format(1_000_000_000 + nanos).as_bytes()[1..=length]);
    }
}

fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_chrono() {
        for (year, month, day) in itertools::iproduct!((1..=9999).step_by(3), 0..=13, [0, 1, 28, 29, 30, 31, 32]) {
            let expected = NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(parse_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
        }
    }
}
