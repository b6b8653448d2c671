//! `--where`: the fetched records that are wanted.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use samekey_core::report::printable;
use samekey_core::rows::at_positions;
use samekey_core::values::{Moment, Number, personal, to_text};
use samekey_core::{Error, Result, names};
use samekey_io::read::Input;

/// Tests that a record must all pass, written `status in (paid, 'on hold') and total >= 10`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter {
    written: String,
    pub(super) tests: Vec<Test>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Test {
    pub column: String,
    /// Whether a cell passes that is less than, equal to or more than any of the values, or is null.
    passes: [bool; 4],
    pub values: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Sign(String),
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let (mut tokens, mut letters) = (Vec::new(), text.chars().peekable());
    let is_sign = |letter: &char| "=<>!".contains(*letter);
    while let Some(first) = letters.by_ref().find(|letter| !letter.is_whitespace()) {
        let mut own = String::new();
        tokens.push(match first {
            '\'' | '"' => loop {
                match letters.next()? {
                    letter if letter == first && letters.next_if_eq(&first).is_none() => break Token::Quoted(own),
                    letter => own.push(letter),
                }
            },
            '(' | ')' | ',' => Token::Sign(first.into()),
            _ if is_sign(&first) => {
                Token::Sign([first].into_iter().chain(letters.peeking_take_while(is_sign)).collect())
            }
            _ => {
                let rest = letters.peeking_take_while(|letter| {
                    !letter.is_whitespace() && !is_sign(letter) && !"(),".contains(*letter)
                });
                Token::Word([first].into_iter().chain(rest).collect())
            }
        });
    }
    Some(tokens)
}

impl Token {
    fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Word(own) | Self::Sign(own) if own.eq_ignore_ascii_case(wanted))
    }

    fn text(&self) -> Option<String> {
        if let Self::Word(text) | Self::Quoted(text) = self { Some(text.clone()) } else { None }
    }
}

impl Test {
    pub fn among(column: &str, values: Vec<String>) -> Self {
        Self { column: column.to_owned(), passes: [false, true, false, false], values }
    }

    fn parse(tokens: &[Token]) -> Option<Self> {
        let (column, rest) = tokens.split_first()?;
        let listed = |list: &[Token]| match list {
            [open, items @ .., close] if open.is("(") && close.is(")") => {
                items.split(|token| token.is(",")).map(|item| item.iter().exactly_one().ok()?.text()).collect()
            }
            _ => None,
        };
        let (sign, values) = match rest {
            [is, null] if is.is("is") && null.is("null") => ("null", Vec::new()),
            [is, not, null] if is.is("is") && not.is("not") && null.is("null") => ("any", Vec::new()),
            [not, among, list @ ..] if not.is("not") && among.is("in") => ("!=", listed(list)?),
            [among, list @ ..] if among.is("in") => ("=", listed(list)?),
            [Token::Sign(sign), value] if !value.is("null") => (sign.as_str(), vec![value.text()?]),
            _ => return None,
        };
        let passes = match sign {
            "=" | "==" | "<" | "<=" | ">" | ">=" => [sign.contains('<'), sign.contains('='), sign.contains('>'), false],
            "!=" | "<>" | "any" => [true, false, true, false],
            "null" => [false, false, false, true],
            _ => return None,
        };
        Some(Self { column: column.text()?, passes, values })
    }

    /// Leaves out the rows that fail. A malformed row stays, to be reported.
    pub fn apply(&self, input: &mut Input) -> Result<()> {
        // 007 is a label, and no 7.
        let moment = |text: &str| {
            text.parse::<Moment>()
                .ok()
                .filter(|_| Number::parse(text.as_bytes()).is_none_or(|number| !number.label_like))
        };
        let is_ordered = self.passes[0] != self.passes[2];
        let (texts, moments): (foldhash::HashSet<&str>, foldhash::HashSet<Moment>) = (
            self.values.iter().map(|value| value.trim()).collect(),
            self.values.iter().filter_map(|value| moment(value)).collect(),
        );
        let order = |cell: &str| match (moments.iter().next(), self.values.first()) {
            (Some(bound), _) if is_ordered => cell
                .parse::<Moment>()
                .ok()
                .or_else(|| format!("{:.9}", cell.parse::<f64>().ok()?).parse().ok())
                .filter(|own| own.is_time() == bound.is_time())
                .map(|own| own.cmp(bound)),
            (None, Some(bound)) if is_ordered => Some(cell.cmp(bound)),
            _ => {
                let is_truth = |word: &&str| {
                    cell.eq_ignore_ascii_case(word) && texts.iter().any(|own| own.eq_ignore_ascii_case(word))
                };
                let is_equal = texts.contains(cell)
                    || ["true", "false"].iter().any(is_truth)
                    || (!moments.is_empty() && moment(cell).is_some_and(|own| moments.contains(&own)));
                Some(if is_equal { Ordering::Equal } else { Ordering::Less })
            }
        };
        for chunk in &mut input.chunks {
            let (mut live, at) =
                (chunk.live()?, chunk.fields.iter().position(|field| names::same(field.name(), &self.column)));
            live -= chunk.malformed.iter().map(|malformed| malformed.row).collect::<samekey_core::rows::RowSet>();
            let cells = match at {
                Some(at) => to_text(&chunk.read(&[at], &live)?[0], None)?,
                None => arrow::array::StringArray::new_null(live.len() as usize),
            };
            let fails = |(row, cell): (u32, Option<&str>)| match cell
                .map(str::trim)
                .filter(|cell| !cell.is_empty() || texts.contains(""))
            {
                None => Ok(!self.passes[3]),
                Some(cell) => order(cell).map(|order| !self.passes[(order as i8 + 1) as usize]).ok_or_else(|| {
                    let cause = format!(
                        "{} has {}, which --where cannot compare with {}",
                        self.column,
                        personal::shown(&self.column, cell),
                        printable(&self.values[0])
                    );
                    Error::unreadable(&input.name, Some(chunk.line(row)), cause)
                }),
            };
            let failed: Vec<bool> = live.iter().zip(&cells).map(fails).try_collect()?;
            chunk.excluded |= at_positions(&live, failed.into_iter().positions(|failed| failed));
        }
        Ok(())
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let tests = tokens(given).and_then(|tokens| tokens.split(|token| token.is("and")).map(Test::parse).collect());
        let expected =
            "tests such as status = paid, total >= 10, region in (eu, 'the rest') or note is not null, joined by `and`";
        Ok(Self {
            written: given.to_owned(),
            tests: tests.ok_or_else(|| Error::Syntax { given: given.to_owned(), expected })?,
        })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
