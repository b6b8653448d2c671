//! Dates and numbers as people write them, and what a column's cells show of how they are to be read.

mod dates;
mod numbers;

use std::fmt;
use std::str::FromStr;

use arrow::array::{Array, StringArray, StringBuilder};

use super::sheet::is_error;
use crate::Error;

/// The order of a date's parts, where its digits do not show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// 31/01/2024.
    Dmy,
    /// 01/31/2024.
    Mdy,
    /// 24/01/31.
    Ymd,
}

/// What stands before a number's decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    /// 1,234.50.
    Point,
    /// 1.234,50.
    Comma,
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self, Error> {
        let named =
            [Self::Dmy, Self::Mdy, Self::Ymd].into_iter().find(|order| given.eq_ignore_ascii_case(&order.to_string()));
        named.ok_or_else(|| Error::Syntax { given: given.to_owned(), expected: "dmy, mdy or ymd" })
    }
}

impl fmt::Display for DateOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self, Error> {
        match given.to_lowercase().as_str() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(Error::Syntax { given: given.to_owned(), expected: "comma or point" }),
        }
    }
}

impl fmt::Display for DecimalMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One way to read a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    /// As dates.
    Dates(DateOrder),
    /// As numbers.
    Numbers(DecimalMark),
}

/// What a column is taken to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Premise {
    /// Dates, or else numbers.
    pub is_dates: bool,
    /// Whether that is known beforehand, so that `20240131` is a date and `$5` a number.
    pub is_known: bool,
}

/// What one cell shows.
#[derive(Default)]
struct Sign {
    /// Whether each of the two rival conventions can read it.
    reads: [bool; 2],
    /// Whether both can, and give different values.
    differs: bool,
    is_plain: bool,
    is_telling: bool,
    may_be_list: bool,
    has_short_year: bool,
    currency: Option<char>,
}

/// What the cells of a column show. Each `T` is the first cell of its kind.
#[derive(Debug, Clone)]
pub struct Survey<T> {
    /// A cell that only the first of the [`Premise::rivals`] can read, and one that only the second can.
    pub only: [Option<T>; 2],
    /// A cell that the two read differently, and that is not in samekey's own spelling.
    pub doubtful: Option<T>,
    /// The same for one that is, such as `1.234`.
    pub plain_doubtful: Option<T>,
    /// A date whose year has two digits.
    pub short_year: Option<T>,
    /// One that is written as a date, of a day that there is not.
    pub impossible: Option<T>,
    /// Whether any cell is no date, or no number.
    pub has_aliens: bool,
    /// Whether any cell is spelled otherwise than samekey spells it.
    pub has_others: bool,
    /// Whether any of those could hardly be a label, as `(5)` and `192.168.100.200` could.
    pub is_telling: bool,
    /// Whether every telling cell could be a list of two whole numbers, as `1,2` could.
    pub may_be_lists: bool,
    /// The currency signs, each once.
    pub currencies: Vec<char>,
}

impl<T> Default for Survey<T> {
    fn default() -> Self {
        let (only, doubtful, plain_doubtful, short_year, impossible, currencies) = Default::default();
        let (has_aliens, has_others, is_telling, may_be_lists) = (false, false, false, true);
        Self {
            only,
            doubtful,
            plain_doubtful,
            short_year,
            impossible,
            has_aliens,
            has_others,
            is_telling,
            may_be_lists,
            currencies,
        }
    }
}

impl<T> Survey<T> {
    /// Adds the survey of the cells that come next.
    #[must_use]
    pub fn and(self, next: Self) -> Self {
        let ([first, second], [next_first, next_second]) = (self.only, next.only);
        Self {
            only: [first.or(next_first), second.or(next_second)],
            doubtful: self.doubtful.or(next.doubtful),
            plain_doubtful: self.plain_doubtful.or(next.plain_doubtful),
            short_year: self.short_year.or(next.short_year),
            impossible: self.impossible.or(next.impossible),
            has_aliens: self.has_aliens || next.has_aliens,
            has_others: self.has_others || next.has_others,
            is_telling: self.is_telling || next.is_telling,
            may_be_lists: self.may_be_lists && next.may_be_lists,
            currencies: itertools::Itertools::unique(self.currencies.into_iter().chain(next.currencies)).collect(),
        }
    }
}

impl Premise {
    /// The two conventions that can be mistaken for each other.
    pub fn rivals(self) -> [Convention; 2] {
        if self.is_dates { dates::RIVALS.map(Convention::Dates) } else { numbers::RIVALS.map(Convention::Numbers) }
    }

    /// Looks at each cell or, unless the premise is known, at those up to the first alien. `cite` names a row.
    /// The point of a row that `is_settled`, such as a sheet's own number, is a decimal point and shows nothing.
    pub fn survey<T>(
        self,
        cells: &StringArray,
        is_settled: impl Fn(usize) -> bool,
        cite: impl Fn(usize) -> T,
    ) -> Survey<T> {
        let mut survey = Survey::default();
        for (row, cell) in cells.iter().enumerate() {
            let cell = cell.unwrap_or_default().trim();
            if cell.is_empty()
                || (cell == "NA" && !self.is_dates)
                || is_error(cell)
                || (!self.is_dates && is_settled(row) && numbers::is_plain(cell))
            {
                continue;
            }
            let sign = if self.is_dates { dates::sign(cell, self) } else { numbers::sign(cell, self) };
            let Some(sign) = sign else {
                survey.has_aliens = true;
                if self.is_known {
                    continue;
                }
                break;
            };
            let first_of_its_kind = match sign.reads {
                _ if sign.has_short_year => Some(&mut survey.short_year),
                [false, false] => Some(&mut survey.impossible),
                [true, false] => Some(&mut survey.only[0]),
                [false, true] => Some(&mut survey.only[1]),
                _ if sign.differs && sign.is_plain => Some(&mut survey.plain_doubtful),
                _ => sign.differs.then_some(&mut survey.doubtful),
            };
            first_of_its_kind.map(|first| first.get_or_insert_with(|| cite(row)));
            survey.has_others |= !sign.is_plain;
            survey.is_telling |= sign.is_telling;
            survey.may_be_lists &= !sign.is_telling || sign.may_be_list;
            survey.currencies.extend(sign.currency.filter(|sign| !survey.currencies.contains(sign)));
        }
        survey
    }

    /// The cells in samekey's own spelling. One that the convention cannot read stays as it is.
    pub fn respell(
        self,
        cells: &StringArray,
        is_settled: impl Fn(usize) -> bool,
        convention: Convention,
    ) -> StringArray {
        let (mut respelled, mut text) =
            (StringBuilder::with_capacity(cells.len(), cells.value_data().len()), Vec::new());
        for (row, cell) in cells.iter().enumerate() {
            text.clear();
            let written = cell.map(str::trim).and_then(|cell| match convention {
                Convention::Dates(order) => dates::respell(cell, self, order, &mut text),
                Convention::Numbers(_) if is_settled(row) && numbers::is_plain(cell) => None,
                Convention::Numbers(mark) => numbers::respell(cell, self, mark, &mut text),
            });
            respelled.append_option(written.and_then(|()| str::from_utf8(&text).ok()).or(cell));
        }
        respelled.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cell: &str, convention: Convention) -> String {
        let premise = Premise { is_dates: matches!(convention, Convention::Dates(_)), is_known: true };
        premise.respell(&StringArray::from(vec![cell]), |_| false, convention).value(0).to_owned()
    }

    #[test]
    fn dates_in_common_spellings() {
        let day_first = Convention::Dates(DateOrder::Dmy);
        for cell in [
            "5/1/2024",
            "05.01.2024",
            "5. 1. 2024",
            "2024/01/05",
            "2024-1-5",
            "5 Jan 2024",
            "05-JAN-24",
            "January 5th, 2024",
            "20240105",
        ] {
            assert_eq!(read(cell, day_first), "2024-01-05", "{cell}");
        }
        assert_eq!(read("05-JAN-24", Convention::Dates(DateOrder::Mdy)), "2024-01-05");
        assert_eq!(read("1/5/2024 12:07 AM", Convention::Dates(DateOrder::Mdy)), "2024-01-05T00:07:00");
        assert_eq!(read("Fri, 05 Jan 2024 9:30:01.5 +0100", day_first), "2024-01-05T09:30:01.5+0100");
        for kept in ["31/02/2024", "1/5-2024", "5 Janx 2024", "1/1/2024 13:00 PM", "1/1/2024 and more", "1/1/202"] {
            assert_eq!(read(kept, day_first), kept);
        }
    }

    #[test]
    fn numbers_in_common_spellings() {
        let comma = Convention::Numbers(DecimalMark::Comma);
        for cell in ["-1234,50", "-1.234,50", "(1 234,50)", "1'234,50-", "\u{2212}1\u{a0}234,50 €"] {
            assert_eq!(read(cell, comma), "-1234.50", "{cell}");
        }
        assert_eq!(read("12,34,567.5", Convention::Numbers(DecimalMark::Point)), "1234567.5");
        for kept in ["1,2,3", "12.34,5", "007,5", "1.234 567", ",", "--1", "0.123"] {
            assert_eq!(read(kept, comma), kept);
        }
    }
}
