//! `1.234,50`, `(1,234.50)` and their kin.

use super::{DecimalMark, Premise, Sign};
use crate::values::number::{Number, parse_non_finite};

pub(super) const RIVALS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
const MINUS: char = '\u{2212}';
/// What stands between thousands under either mark.
const GAPS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

struct Written<'a> {
    is_negative: bool,
    currency: Option<char>,
    /// The digits, and the marks between them.
    body: &'a str,
    exponent: &'a str,
}

fn parse(cell: &str, premise: Premise) -> Option<Written<'_>> {
    let (mut body, mut is_negative, mut currency) = (cell, false, None);
    for _ in 0..2 {
        let unsigned = body.strip_prefix(['-', MINUS]).or_else(|| body.strip_suffix('-'));
        if let Some(rest) = unsigned.or_else(|| body.strip_prefix('(')?.strip_suffix(')')).filter(|_| !is_negative) {
            (body, is_negative) = (rest, true);
        }
        let bare = body.strip_prefix(CURRENCIES).or_else(|| body.strip_suffix(CURRENCIES));
        if let Some(rest) = bare.filter(|_| premise.is_known && currency.is_none()) {
            (currency, body) = (body.chars().find(|letter| CURRENCIES.contains(letter)), rest.trim());
        }
    }
    let (body, exponent) =
        body.split_at(body.bytes().position(|byte| matches!(byte, b'e' | b'E')).unwrap_or(body.len()));
    let is_sound = exponent.is_empty() || (exponent.len() <= 5 && exponent[1..].parse::<i16>().is_ok());
    is_sound.then_some(Written { is_negative, currency, body, exponent })
}

impl Written<'_> {
    /// The whole part with its gaps, the decimals, and what the gaps are.
    fn split(&self, mark: DecimalMark) -> Option<(&str, &str, Option<char>)> {
        let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let (whole, decimals) = match self.body.split_once(mark) {
            Some((whole, decimals)) => (whole, Some(decimals).filter(|decimals| is_digits(decimals))?),
            None => (self.body, ""),
        };
        let Some(gap) = whole.chars().find(|letter| !letter.is_ascii_digit()) else {
            return (is_digits(whole) && (whole == "0" || !whole.starts_with('0'))).then_some((whole, decimals, None));
        };
        let mut groups = whole.split(gap);
        let (first, last) = (groups.next()?, groups.next_back()?);
        // In India, groups before the last have two digits.
        let are_all = |width: usize| first.len() <= width && groups.clone().all(|group| group.len() == width);
        let is_grouped = last.len() == 3 && (are_all(3) || (gap == ',' && are_all(2))) && !first.starts_with('0');
        let is_gap = gap == other || GAPS.contains(&gap);
        (is_grouped && is_gap && whole.split(gap).all(is_digits) && self.exponent.is_empty()).then_some((
            whole,
            decimals,
            Some(gap),
        ))
    }
}

pub(super) fn is_plain(cell: &str) -> bool {
    Number::parse(cell.as_bytes()).is_some_and(|number| !number.padded) || parse_non_finite(cell).is_some()
}

pub(super) fn sign(cell: &str, premise: Premise) -> Option<Sign> {
    let is_plain = is_plain(cell);
    if is_plain && !cell.contains('.') {
        return Some(Sign { reads: [true; 2], is_plain, ..Sign::default() });
    }
    let written = parse(cell, premise)?;
    let [point, comma] = RIVALS.map(|mark| written.split(mark));
    if is_plain {
        return Some(Sign { reads: [true, comma.is_some()], differs: comma.is_some(), is_plain, ..Sign::default() });
    }
    let (whole, decimals, gap) = point.or(comma)?;
    let is_list_item = |digits: &str| !digits.is_empty() && !digits.starts_with('0');
    Some(Sign {
        reads: [point.is_some(), comma.is_some()],
        differs: point != comma,
        is_telling: cell.starts_with(MINUS)
            || gap.is_some_and(|gap| gap != ' ' && gap != '.')
            || (!decimals.is_empty() && comma != point),
        may_be_list: point.is_none()
            && gap.is_none()
            && !written.is_negative
            && is_list_item(whole)
            && is_list_item(decimals),
        currency: written.currency,
        ..Sign::default()
    })
}

pub(super) fn respell(cell: &str, premise: Premise, mark: DecimalMark, out: &mut Vec<u8>) -> Option<()> {
    let written = parse(cell, premise)?;
    let (whole, decimals, _) = written.split(mark)?;
    out.extend(written.is_negative.then_some(b'-'));
    out.extend(whole.bytes().filter(u8::is_ascii_digit));
    out.extend((!decimals.is_empty()).then_some(b'.'));
    out.extend(decimals.bytes().chain(written.exponent.bytes()));
    Some(())
}
