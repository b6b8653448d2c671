//! The form in which a value is compared.

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::{Kind, words};

/// Longer values are compared by their start.
const MOST_LETTERS: usize = 400;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Lower-case words with no accents, and one space between them.
pub(super) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len().min(MOST_LETTERS));
    let mut push = |letter: char| match letter {
        'a'..='z' | '0'..='9' => plain.push(letter),
        '\'' | '’' | '`' | '\u{300}'..='\u{36F}' => {}
        'ß' => plain.push_str("ss"),
        'æ' => plain.push_str("ae"),
        'ø' => plain.push('o'),
        'ł' => plain.push('l'),
        'đ' => plain.push('d'),
        _ if letter.is_alphanumeric() || is_combining_mark(letter) => plain.push(letter),
        _ if plain.is_empty() || plain.ends_with(' ') => {}
        _ => plain.push(' '),
    };
    if text.is_ascii() {
        text.bytes().take(MOST_LETTERS).for_each(|byte| push(char::from(byte.to_ascii_lowercase())));
    } else {
        text.nfkd().flat_map(char::to_lowercase).take(MOST_LETTERS).for_each(push);
    }
    plain.truncate(plain.trim_end().len());
    plain
}

/// A date as `19560409`. Where either of two numbers could be the month, `is_day_first` decides.
pub(super) fn date(text: &str, is_day_first: bool) -> Option<String> {
    let plain = plain(
        text.split_once(':')
            .map_or(text, |(before, _)| before.trim_end_matches(char::is_numeric).trim_end_matches('T')),
    );
    let month = |word: &str| MONTHS.iter().position(|month| word.starts_with(month)).map(|at| at as u32 + 1);
    let number = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<u32>().ok();
    let (year, month, day) = match plain.split(' ').collect_vec()[..] {
        [all] if all.len() == 8 => all.parse::<u32>().ok().map(|all| (all / 10_000, all / 100 % 100, all % 100))?,
        [year, second, day] if year.len() == 4 && number(year).is_some() => {
            (number(year)?, month(second).or(number(second))?, number(day)?)
        }
        [first, second, year] => match (month(first), month(second)) {
            (Some(month), _) => (number(year)?, month, number(second)?),
            (_, Some(month)) => (number(year)?, month, number(first)?),
            _ if number(second)? > 12 || (number(first)? <= 12 && !is_day_first) => {
                (number(year)?, number(first)?, number(second)?)
            }
            _ => (number(year)?, number(second)?, number(first)?),
        },
        _ => return None,
    };
    let year = if year >= 100 { year } else { year + if year < 30 { 2000 } else { 1900 } };
    ((1000..2200).contains(&year) && month <= 12 && day <= 31).then(|| format!("{year}{month:02}{day:02}"))
}

/// Whether more of these dates must have the day first than the month.
pub(super) fn is_day_first<'a>(dates: impl Iterator<Item = &'a str>) -> bool {
    let vote = |text: &str| {
        let (first, second) = text.trim().split(['/', '.', '-']).map(|part| part.parse::<u8>().ok()).next_tuple()?;
        Some(i64::from(first? > 12) - i64::from(second? > 12))
    };
    dates.filter_map(vote).sum::<i64>() >= 0
}

/// A whole name's given names and surname.
pub(super) fn split_name(name: &str) -> (String, String) {
    let is_suffix = |word: &str| matches!(word, "jr" | "sr" | "ii" | "iii");
    let lost_space =
        name.as_bytes().windows(2).rposition(|two| two[0].is_ascii_lowercase() && two[1].is_ascii_uppercase());
    if let Some(at) = lost_space.filter(|at| *at > 2 && !name.contains([' ', ','])) {
        return split_name(&format!("{} {}", &name[..=at], &name[at + 1..]));
    }
    let (before, after) = name.split_once(',').unwrap_or((name, ""));
    let (before, after) = (normal(before, Kind::Name), normal(after, Kind::Name));
    let (suffixes, mut parts): (Vec<_>, Vec<_>) =
        after.split_whitespace().chain(before.split_whitespace()).partition(|word| is_suffix(word));
    let surname = match after.split_whitespace().filter(|word| !is_suffix(word)).count() {
        0 => parts.split_off(parts.len().saturating_sub(1)),
        given => parts.split_off(given),
    };
    (parts.iter().chain(&suffixes).join(" "), surname.join(" "))
}

/// A number without its extension, or the prefixes of country and trunk.
fn phone(plain: &str, has_plus: bool) -> String {
    let number = plain.split(['x', 'e']).find(|part| part.contains(char::is_numeric)).unwrap_or_default();
    let digits = number.replace(|letter: char| !letter.is_ascii_digit(), "");
    let abroad = if has_plus { Some(digits.as_str()) } else { digits.strip_prefix("00") };
    // No calling code starts another, so its first two digits give its length.
    let national = abroad.and_then(|all| match all.get(..2)?.parse::<u8>().ok()? {
        10..=19 | 70..=79 => all.get(1..),
        20 | 27 | 30..=34 | 36 | 39..=41 | 43..=49 | 51..=58 | 60..=66 | 81 | 82 | 84 | 86 | 90..=95 | 98 => {
            all.get(2..)
        }
        _ => all.get(3..),
    });
    let own =
        Some(national.unwrap_or(&digits).trim_start_matches('0')).filter(|own| !own.is_empty()).unwrap_or(&digits);
    if own.len() < 5 { String::new() } else { own[own.len().saturating_sub(10)..].to_owned() }
}

/// Empty for a blank.
pub(super) fn normal(text: &str, kind: Kind) -> String {
    let plain = plain(text);
    match kind {
        _ if plain.is_empty() || words::means_blank(&plain) => String::new(),
        Kind::Email => {
            let mut words = text.split([' ', '"', ',', ';', '<', '>', '[', ']']).map(str::trim);
            words.find(|word| word.contains('@')).unwrap_or_default().to_lowercase()
        }
        Kind::Phone => phone(&plain, text.trim_start_matches([' ', '(']).starts_with('+')),
        Kind::Label if text.contains(['.', '-']) && text.trim().parse::<f64>().is_ok() => text.trim().to_owned(),
        Kind::BirthDate | Kind::Date => date(text, true).unwrap_or_else(|| plain.replace(' ', "")),
        Kind::Id | Kind::Label | Kind::Place if plain.contains(' ') => plain.replace(' ', ""),
        Kind::GivenName | Kind::Name if plain.contains(' ') => {
            plain.split(' ').filter(|word| !words::is_title(word)).join(" ")
        }
        Kind::Address | Kind::Organisation => {
            // Initials with stops between them are one word, as in `L.L.C.`.
            let has_initials = text.as_bytes().windows(3).any(|three| three[0] == b'.' && three[2] == b'.');
            let plain = if has_initials { self::plain(&text.replace('.', "")) } else { plain };
            let usual =
                plain.split(' ').filter_map(|word| words::usual_form(word, kind == Kind::Organisation)).join(" ");
            if usual.is_empty() { plain } else { usual }
        }
        _ => plain,
    }
}

/// Whether a normal value is what people enter when they have none.
pub(super) fn is_placeholder(value: &str, kind: Kind) -> bool {
    match kind {
        Kind::Email => words::is_nobody(value.split('@').next().unwrap_or_default()),
        Kind::Phone | Kind::Id => {
            value.len() > 4 && (value.bytes().all_equal() || (value.len() > 6 && "01234567890".contains(value)))
        }
        _ => false,
    }
}
