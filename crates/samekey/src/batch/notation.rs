//! Decides how each input's dates and numbers are to be read, where they are not in samekey's own spelling.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::{Held, RowSet, Spool, all, batch, field};
use samekey_core::schema::Role;
use samekey_core::values::{
    Convention, DateOrder, DecimalMark, Premise, Profile, Style, Survey, pack, personal, spans, to_text,
};
use samekey_core::{Error, Result, names};
use samekey_io::read::Layout;

use super::{Batch, Piece};

/// A column of a piece in samekey's own spelling.
pub(super) struct Respelled {
    pub column: usize,
    pub values: Arc<dyn Held>,
    pub profile: Profile,
}

/// A piece, and a row of it.
type Example = (usize, u32);

/// One input's cells of one column.
struct Cells<'a> {
    batch: &'a Batch<'a>,
    column: usize,
    /// Its pieces, each with the place of the column in it.
    pieces: Vec<(usize, usize)>,
    /// The type that the table or the user gives the column.
    wanted: Option<&'a DataType>,
}

enum Verdict {
    /// They are in our own spelling already.
    Plain,
    /// They are no dates and no numbers.
    Text,
    /// With what the user should know, if the cells alone did not settle it.
    Read(Premise, Convention, Option<String>),
    Unsettled {
        example: Example,
        cause: String,
        is_number: bool,
    },
}

impl Batch<'_> {
    /// Respells the columns that hold dates or numbers. `wanted` has each column's type, where that is known. What
    /// nothing settles stays text with a note, unless the column needs a type or the batch `is_to_be_stored`.
    pub fn respell(&mut self, wanted: &[Option<DataType>], is_to_be_stored: bool, spool: &dyn Spool) -> Result<()> {
        let by_input = (0..self.pieces.len()).into_group_map_by(|&piece| self.pieces[piece].input);
        let by_input = by_input.into_iter().sorted().map(|(_, pieces)| pieces).collect_vec();
        let of_input = |pieces: &Vec<usize>| self.verdicts(pieces, wanted);
        let verdicts = by_input.par_iter().map(of_input).collect::<Result<Vec<_>>>()?;
        let (mut notes, mut jobs) = (Vec::new(), Vec::new());
        for (_, verdicts) in verdicts
            .iter()
            .flatten()
            .into_group_map_by(|(cells, _)| cells.column)
            .into_iter()
            .sorted_by_key(|(at, _)| *at)
        {
            let mut stays_text = false;
            for (cells, verdict) in &verdicts {
                stays_text |= cells.wanted.is_none() && !matches!(verdict, Verdict::Plain | Verdict::Read(..));
                let Verdict::Unsettled { example, cause, is_number } = verdict else { continue };
                let (place, role) = (cells.place(*example), self.columns[cells.column].role);
                if cells.wanted.is_some()
                    || role == Role::Version
                    || (is_to_be_stored && (role == Role::Label || *is_number))
                {
                    let instead = if cells.wanted.is_some() {
                        String::new()
                    } else {
                        format!("; or keep it as text with --type '{}=text'", cells.name())
                    };
                    return Err(Error::unreadable(&place, None, format!("{cause}{instead}")));
                }
                notes.push(format!("{place}: {cause}; without that, it stays text"));
            }
            for (cells, verdict) in verdicts.iter().filter(|_| !stays_text) {
                let Verdict::Read(premise, convention, note) = verdict else { continue };
                notes.extend(
                    note.iter()
                        .map(|note| format!("{}: {note}", self.inputs[self.pieces[cells.pieces[0].0].input].name)),
                );
                jobs.extend(cells.pieces.iter().map(|&(piece, at)| (piece, at, cells.column, *premise, *convention)));
            }
        }
        let respell = |(piece, at, column, premise, convention): (usize, usize, usize, Premise, Convention)| {
            let (values, profile) = packed(premise.respell(
                &texts(&self.pieces[piece], at)?,
                |row| self.pieces[piece].chunk.is_settled(row as u32, at),
                convention,
            ))?;
            let rows = values.len();
            let values = spool.hold(batch(&[field("respelled", DataType::Null)], vec![values], rows)?)?;
            Ok((piece, Respelled { column, values, profile }))
        };
        let respelled = jobs.into_par_iter().map(respell).collect::<Result<Vec<_>>>()?;
        respelled.into_iter().for_each(|(piece, column)| self.pieces[piece].respelled.push(column));
        self.notes.extend(notes);
        Ok(())
    }

    /// How to read each column of the input that has these pieces.
    fn verdicts<'s>(&'s self, pieces: &[usize], wanted: &'s [Option<DataType>]) -> Result<Vec<(Cells<'s>, Verdict)>> {
        let cells = |(column, wanted): (usize, &'s Option<DataType>)| {
            let places = pieces.iter().filter_map(|&piece| Some((piece, self.pieces[piece].places[column]?)));
            let pieces =
                places.filter(|&(piece, at)| self.pieces[piece].chunk.style_of(at) != Style::Typed).collect_vec();
            (!pieces.is_empty()).then_some(Cells { batch: self, column, pieces, wanted: wanted.as_ref() })
        };
        let columns = wanted.iter().enumerate().filter_map(cells).collect_vec();
        let mut surveys = columns.par_iter().map(Cells::survey_of_text).collect::<Result<Vec<_>>>()?;
        // Whether 1.234 is a plain number depends on the other columns, but only once one of them is not plain.
        let has_other_numbers =
            surveys.iter().flatten().any(|(premise, survey)| !premise.is_dates && survey.has_others);
        let is_asked = has_other_numbers || self.notation.decimal == Some(DecimalMark::Comma);
        let is_asked = is_asked
            || columns.iter().any(|cells| cells.has_just_thousandths() && cells.may_have_points_in_thousands());
        for (cells, survey) in columns.iter().zip(&mut surveys).filter(|(_, survey)| survey.is_none()) {
            if is_asked && cells.is_plain_numbers() {
                *survey = Some(cells.survey(false)?);
            }
        }
        let shown_by_others = |is_dates: bool| {
            let alike = columns.iter().zip(&surveys).filter_map(|(cells, survey)| Some((cells, survey.as_ref()?)));
            let alike =
                alike.filter(|(cells, (premise, survey))| premise.is_dates == is_dates && cells.is_convincing(survey));
            let shown = alike.flat_map(|(cells, (premise, survey))| {
                premise
                    .rivals()
                    .into_iter()
                    .zip(&survey.only)
                    .filter(|(_, only)| only.is_some())
                    .map(|(shown, _)| (shown, cells.name()))
            });
            let shown = shown.collect_vec();
            shown.first().copied().filter(|_| shown.iter().map(|(shown, _)| shown).all_equal())
        };
        let others = [false, true].map(shown_by_others);
        let verdict = |(cells, survey): (&Cells<'_>, &Option<(Premise, Survey<Example>)>)| match survey {
            Some((premise, survey)) => cells.verdict(*premise, survey, others[usize::from(premise.is_dates)]),
            None => Ok(if cells.profile().has_text() { Verdict::Text } else { Verdict::Plain }),
        };
        let verdicts: Vec<_> = columns.iter().zip(&surveys).map(verdict).try_collect()?;
        Ok(columns.into_iter().zip(verdicts).collect())
    }
}

fn texts(piece: &Piece<'_>, at: usize) -> Result<StringArray> {
    to_text(&piece.chunk.read(&[at], &all(piece.chunk.size()))?[0], None)
}

fn packed(texts: StringArray) -> Result<(ArrayRef, Profile)> {
    let values = pack(texts.value_data(), spans(&texts)).unwrap_or_else(|| Arc::new(texts.clone()));
    Profile::of(&values).map(|profile| (values, profile))
}

impl Cells<'_> {
    fn name(&self) -> &str {
        &self.batch.columns[self.column].name
    }

    fn chunks(&self) -> impl Iterator<Item = (&samekey_io::read::Chunk, usize)> {
        self.pieces.iter().map(|&(piece, at)| (self.batch.pieces[piece].chunk, at))
    }

    fn profile(&self) -> Profile {
        let mut all = Profile::default();
        self.chunks().filter_map(|(chunk, at)| chunk.profile(at)).for_each(|profile| all.merge(profile));
        all
    }

    fn is_between(&self, separator: u8) -> bool {
        self.chunks().any(|(chunk, _)| matches!(chunk.layout, Layout::Delimited(own) if own == separator))
    }

    fn place(&self, (piece, row): Example) -> String {
        let piece = &self.batch.pieces[piece];
        format!("{}, {}", self.batch.inputs[piece.input].name, piece.chunk.place(row, piece.places[self.column]))
    }

    fn shown(&self, (piece, row): Example) -> Result<String> {
        let value = self.batch.untyped(&self.batch.pieces[piece], self.column, &RowSet::from([row]))?;
        Ok(personal::shown(self.name(), to_text(&value, None)?.value(0)))
    }

    /// A label's digits are no number, and JSON has numbers of its own.
    fn may_be_numbers(&self) -> bool {
        let is_untyped = self.chunks().all(|(chunk, at)| chunk.style_of(at) == Style::Untyped);
        let is_amount = self.wanted.map_or_else(|| !names::is_label(self.name()), DataType::is_numeric);
        is_untyped && is_amount && self.batch.columns[self.column].role != Role::Label
    }

    fn is_plain_numbers(&self) -> bool {
        self.may_be_numbers() && self.profile().natural_type().is_numeric()
    }

    fn has_just_thousandths(&self) -> bool {
        self.may_be_numbers() && matches!(self.profile().natural_type(), DataType::Decimal128(_, 3))
    }

    fn holds_no_thousandths(&self) -> bool {
        self.wanted.is_some_and(|wanted| wanted.is_integer() || matches!(wanted, DataType::Decimal128(_, ..3)))
    }

    /// Semicolons, and a sheet's numbers as text, are mostly written where points stand between thousands.
    fn may_have_points_in_thousands(&self) -> bool {
        let has_texts = |(chunk, at): (&samekey_io::read::Chunk, usize)| {
            chunk.sheet().is_some()
                && !chunk.fields[at].data_type().is_integer()
                && (0..chunk.size()).any(|row| !chunk.is_settled(row, at))
        };
        (self.wanted.is_none() || self.holds_no_thousandths())
            && (self.is_between(b';') || self.chunks().any(has_texts))
    }

    /// The survey of a column that is not plainly of its type, if it may be dates or numbers.
    fn survey_of_text(&self) -> Result<Option<(Premise, Survey<Example>)>> {
        let profile = self.profile();
        match self.wanted {
            Some(wanted) if wanted.is_temporal() => (!profile.fits(wanted)).then(|| self.survey(true)).transpose(),
            _ if !profile.has_text() => Ok(None),
            Some(_) => self.may_be_numbers().then(|| self.survey(false)).transpose(),
            None => {
                let kinds = [true, false].into_iter().filter(|&is_dates| is_dates || self.may_be_numbers());
                kinds
                    .map(|is_dates| self.survey(is_dates))
                    .find(|found| !found.as_ref().is_ok_and(|(_, survey)| survey.has_aliens))
                    .transpose()
            }
        }
    }

    fn survey(&self, is_dates: bool) -> Result<(Premise, Survey<Example>)> {
        let is_known = self.wanted.is_some();
        let premise = Premise { is_dates, is_known };
        let of_piece = |&(piece, at): &(usize, usize)| {
            Ok(premise.survey(
                &texts(&self.batch.pieces[piece], at)?,
                |row| self.batch.pieces[piece].chunk.is_settled(row as u32, at),
                |row| (piece, row as u32),
            ))
        };
        // Most text shows what it is in its first cell.
        let first = of_piece(&self.pieces[0])?;
        let rest = if first.has_aliens && !is_known { &[] } else { &self.pieces[1..] };
        Ok((premise, rest.par_iter().map(of_piece).collect::<Result<Vec<_>>>()?.into_iter().fold(first, Survey::and)))
    }

    /// In a file of commas, a quoted `1,2` is as likely a list.
    fn may_be_lists(&self, survey: &Survey<Example>) -> bool {
        let is_unknown = self.wanted.is_none() && !names::is_quantity(self.name());
        survey.is_telling && survey.may_be_lists && is_unknown && self.is_between(b',')
    }

    fn is_convincing(&self, survey: &Survey<Example>) -> bool {
        (self.wanted.is_some() || survey.is_telling || !survey.has_others) && !self.may_be_lists(survey)
    }

    /// `others` is the convention that the input's columns show, if they agree, and a column that shows it.
    fn verdict(
        &self,
        premise: Premise,
        survey: &Survey<Example>,
        others: Option<(Convention, &str)>,
    ) -> Result<Verdict> {
        let (name, rivals, notation) = (self.name(), premise.rivals(), self.batch.notation);
        let given = if premise.is_dates {
            notation.date_order.map(Convention::Dates)
        } else {
            notation.decimal.map(Convention::Numbers)
        };
        let doubtful = survey.doubtful.or(survey.plain_doubtful);
        let read = |convention, note: Option<String>| match survey.currencies.as_slice() {
            _ if !survey.has_others && convention != Convention::Numbers(DecimalMark::Comma) => Verdict::Plain,
            [] => Verdict::Read(premise, convention, note),
            [sign] => Verdict::Read(premise, convention, Some(format!("read {name} without its {sign}"))),
            _ => Verdict::Text,
        };
        let unsettled = |example: Example, cause: &str, is_number: bool| {
            Ok(Verdict::Unsettled {
                example,
                cause: format!("{name} has {}, {cause}", self.shown(example)?),
                is_number,
            })
        };
        let flags = if premise.is_dates {
            "--date-order dmy or --date-order mdy"
        } else {
            "--decimal comma or --decimal point"
        };
        let has_commas =
            [given, others.map(|(shown, _)| shown)].contains(&Some(Convention::Numbers(DecimalMark::Comma)));
        if !has_commas && !self.is_convincing(survey) {
            return match survey.only[1].or(doubtful).filter(|_| self.may_be_lists(survey)) {
                Some(example) => {
                    unsettled(example, "which may be a list or a number; for a number, give --decimal comma", false)
                }
                None => Ok(Verdict::Text),
            };
        }
        if !survey.has_others && doubtful.is_none() {
            return Ok(if survey.impossible.is_some() { Verdict::Text } else { Verdict::Plain });
        }
        if let Some(example) = survey.impossible.filter(|_| self.wanted.is_none()) {
            return unsettled(example, "which is no day of the calendar; correct it", false);
        }
        match (given, survey.only, survey.short_year) {
            (Some(Convention::Dates(order)), only, _) => {
                let against = rivals.iter().zip(only).find_map(|(rival, only)| only.filter(|_| Some(*rival) != given));
                match against.or(doubtful.filter(|_| order == DateOrder::Ymd)) {
                    Some(example) => unsettled(
                        example,
                        &format!("which is no date under --date-order {order}; correct one or the other"),
                        false,
                    ),
                    None => Ok(read(Convention::Dates(order), None)),
                }
            }
            (_, _, Some(example)) => unsettled(
                example,
                "whose year has two digits; give --date-order dmy, mdy or ymd to read it as from 1950 to 2049",
                false,
            ),
            (_, [Some(_), None], _) => Ok(read(rivals[0], None)),
            (_, [None, Some(_)], _) => Ok(read(rivals[1], None)),
            (Some(given), ..) => Ok(read(given, None)),
            (None, [Some(first), Some(second)], _) => {
                let cause = format!(
                    "and {} has {}, which is written the other way; correct one, or give {flags}",
                    self.place(first),
                    self.shown(first)?
                );
                unsettled(second, &cause, false)
            }
            (None, [None, None], _) => match (doubtful, others) {
                (None, _) => Ok(read(rivals[0], None)),
                (_, Some((shown, by))) => {
                    let how = match shown {
                        Convention::Dates(order) => format!("--date-order {order}"),
                        Convention::Numbers(mark) => format!("--decimal {mark}"),
                    };
                    Ok(read(shown, Some(format!("read {name} as with {how}, which is how {by} is written"))))
                }
                (Some(example), None) if premise.is_dates => unsettled(
                    example,
                    &format!("and no date in it shows whether the day or the month comes first; give {flags}"),
                    false,
                ),
                _ if survey.plain_doubtful.is_none() && self.holds_no_thousandths() => Ok(read(
                    rivals[0],
                    Some(format!(
                        "read the commas of {name} as between thousands, since the table has no thousandths in it"
                    )),
                )),
                _ if survey.doubtful.is_none() && !self.may_have_points_in_thousands() => Ok(read(rivals[0], None)),
                (Some(example), None) => unsettled(
                    example,
                    &format!("and no number in it shows whether that is a decimal or a thousand; give {flags}"),
                    true,
                ),
            },
        }
    }
}
