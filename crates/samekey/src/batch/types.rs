//! Settles each column's type, from every value of the batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::Result;
use samekey_core::rows::{Chain, Places, Rows, Spool, at_positions};
use samekey_core::rules::Assignment;
use samekey_core::schema::{Evidence, always_holds, new_type, wider_type, with_open_leaves};
use samekey_core::state::ColumnNote;
use samekey_core::store::Store;
use samekey_core::values::{Mode, Profile, Style, convert, parse_type, storable, zoned};

use super::{Batch, Origin, Piece, added_type};
use crate::verbs::Verb;

/// Stored values that do not fit the type that `--type` gives their column.
pub(crate) struct Unfit {
    pub stored: FieldRef,
    pub wanted: DataType,
    pub rows: u64,
    pub example: ArrayRef,
}

/// One column, with what its table holds in it.
struct Settling<'a> {
    batch: &'a Batch<'a>,
    column: usize,
    stored: Option<(&'a dyn Store, &'a FieldRef)>,
}

impl Batch<'_> {
    /// Gives [`Self::fields`] their types, and brings `notes` up to date. A batch that `is_everything` starts them anew.
    pub fn settle(
        &mut self,
        store: Option<&dyn Store>,
        declared: &[Assignment],
        is_everything: bool,
        notes: &mut BTreeMap<String, ColumnNote>,
        spool: &dyn Spool,
    ) -> Result<Vec<Unfit>> {
        let columns = self.positions("--type", &declared.iter().map(|given| given.column.clone()).collect_vec())?;
        let declared: BTreeMap<usize, _> = columns
            .into_iter()
            .zip(declared)
            .map(|(at, given)| parse_type(&given.value).map(|to| (at, to)))
            .try_collect()?;
        let wanted = |column: usize| {
            let is_open = notes.get(self.fields[column].name()).is_some_and(|note| note.open);
            let stored =
                store.and_then(|store| Some(store.fields()?.get(column)?.data_type().clone())).filter(|_| !is_open);
            declared.get(&column).map(|declared| declared.clone().unwrap_or(DataType::Float64)).or(stored)
        };
        let is_to_be_stored = store.is_some() && !matches!(self.verb, Verb::Check | Verb::Dedupe | Verb::Repair);
        self.respell(&(0..self.fields.len()).map(wanted).collect_vec(), is_to_be_stored, spool)?;
        let settle = |column: usize| {
            if matches!(self.columns[column].origin, Origin::Added(_)) {
                return Ok((self.fields[column].clone(), ColumnNote::default(), None));
            }
            let stored = store.and_then(|store| Some((store, store.fields()?.get(column)?)));
            let note = notes.get(self.fields[column].name()).copied().unwrap_or_default();
            let (data_type, note, unfit) =
                Settling { batch: self, column, stored }.settle(declared.get(&column), note, is_everything)?;
            let data_type =
                if store.is_none_or(|store| store.accepts(&data_type)) { data_type } else { DataType::Utf8 };
            Ok((Arc::new(self.fields[column].as_ref().clone().with_data_type(data_type)), note, unfit))
        };
        let mut settled: Vec<_> = (0..self.fields.len()).into_par_iter().map(settle).collect::<Result<_>>()?;
        for (at, column) in self.columns.iter().enumerate() {
            let Origin::Added(time) = column.origin else { continue };
            let data_type = added_type(&column.name, &time.map_or(zoned(), |time| settled[time].0.data_type().clone()));
            settled[at].0 = Arc::new(self.fields[at].as_ref().clone().with_data_type(data_type));
        }
        let noted = settled.iter().filter(|(_, note, _)| *note != ColumnNote::default());
        *notes = noted.map(|(field, note, _)| (field.name().clone(), *note)).collect();
        self.fields = settled.iter().map(|(field, ..)| field.clone()).collect();
        Ok(settled.into_iter().filter_map(|(.., unfit)| unfit).collect())
    }

    /// The rows whose value of a column does not fit a type.
    pub fn misfits(&self, column: usize, data_type: &DataType) -> Result<Places> {
        if matches!(self.columns[column].origin, Origin::Added(_)) {
            return Ok(Places::default());
        }
        let is_sure = |piece: &Piece<'_>, at: usize| match piece.profile(column) {
            Some(profile) => {
                *data_type == DataType::Utf8 || (profile.fits(data_type) && self.mode(column) == Mode::Value)
            }
            None => always_holds(data_type, piece.chunk.fields[at].data_type()),
        };
        let is_made =
            |piece: &Piece<'_>| !self.is_read(column) && *data_type != DataType::Utf8 && self.supplies(piece, column);
        let doubtful = self
            .pieces
            .iter()
            .filter(|piece| is_made(piece) || piece.places[column].is_some_and(|at| !is_sure(piece, at)));
        let misfits = |piece: &Piece<'_>| {
            let live = piece.chunk.live()?;
            let values = self.untyped(piece, column, &live)?;
            let misfits = convert(&values, data_type, self.mode(column))?.misfits;
            Ok((piece.part, piece.in_part(at_positions(&live, misfits.into_iter().map(|at| at as usize)))))
        };
        let mut places = Places::default();
        for (part, rows) in doubtful.collect_vec().into_par_iter().map(misfits).collect::<Result<Vec<_>>>()? {
            places.add(part, rows);
        }
        Ok(places)
    }
}

impl Settling<'_> {
    fn settle(
        &self,
        declared: Option<&Option<DataType>>,
        old: ColumnNote,
        is_everything: bool,
    ) -> Result<(DataType, ColumnNote, Option<Unfit>)> {
        let (batch, column) = (self.batch, &self.batch.columns[self.column]);
        let stored = self.stored.map(|(_, field)| field.data_type());
        let evidence = self.evidence(stored, declared == Some(&None))?;
        let batch_fits = |data_type: &DataType| Ok(batch.misfits(self.column, data_type)?.is_empty());
        let table_fits = |data_type: &DataType| Ok(self.unfit(data_type)?.is_none());
        let fresh = || new_type(&column.name, column.role, &evidence, &batch_fits);
        let is_fixed = old.declared || self.stored.is_some_and(|(store, _)| store.keeps_its_types());
        let is_open = old.open && self.stored.is_some_and(|(store, _)| store.is_proved());

        let data_type = match (declared, stored) {
            (Some(Some(declared)), _) => declared.clone(),
            (Some(None), None | Some(DataType::Utf8 | DataType::Float32 | DataType::Float64)) => {
                self.decimal(&evidence)?
            }
            (Some(None), Some(stored)) if stored.is_integer() => self.decimal(&evidence)?,
            (_, None) if !batch.is_read(self.column) => DataType::Utf8,
            (_, None) => fresh()?,
            (None, Some(stored)) if is_fixed || evidence.is_empty() || !batch.is_read(self.column) => stored.clone(),
            _ if is_open || (old.open && self.is_all_null()?) => fresh()?,
            (_, Some(stored)) if stored.is_nested() => {
                let opened = with_open_leaves(
                    stored,
                    &new_type(&column.name, column.role, &evidence, &|_| Ok(true))?,
                    &table_fits,
                )?;
                let wider = wider_type(&opened, column.role, &evidence, &batch_fits, &table_fits)?;
                if self.is_all_null()? && !batch_fits(&wider)? { fresh()? } else { wider }
            }
            (_, Some(stored)) => {
                let wider = wider_type(stored, column.role, &evidence, &batch_fits, &table_fits)?;
                let is_sure =
                    evidence.profile.fits(&wider) && evidence.types.iter().all(|given| always_holds(&wider, given));
                // The table's own emptiness is the cheaper test, since it mostly ends at the first row.
                if !is_sure
                    && self.stored.is_some_and(|(store, _)| store.state().is_some())
                    && self.is_all_null()?
                    && !batch_fits(&wider)?
                {
                    fresh()?
                } else {
                    wider
                }
            }
        };
        let unfit = if declared.is_some() && stored.is_some_and(|stored| *stored != data_type) {
            self.unfit(&data_type)?
        } else {
            None
        };

        let is_declared = declared.map_or(old.declared, Option::is_some);
        let scale_of = |data_type: &DataType| {
            if let DataType::Decimal128(_, scale) = data_type { Some(scale.unsigned_abs()) } else { None }
        };
        let written = evidence.types.is_empty().then(|| evidence.profile.padded_scale());
        let decimals = match (stored.and_then(scale_of), old.decimals) {
            _ if is_declared || scale_of(&data_type).is_none() => None,
            (None, _) => written,
            (Some(_), Some(_)) if is_everything && written.is_some() && !evidence.is_empty() => written,
            (Some(_), Some(before)) => written.max(Some(before)),
            // A typed 19.90 stays 19.90 when a longer value widens its column.
            (scale, None) => scale.filter(|_| scale != scale_of(&data_type)),
        };
        let open = evidence.is_empty() && batch.is_read(self.column) && !is_declared && (stored.is_none() || old.open);
        Ok((data_type, ColumnNote { open, declared: is_declared, decimals }, unfit))
    }

    /// What the inputs say of the column. Typed numbers are measured only where their type does not settle it.
    fn evidence(&self, stored: Option<&DataType>, measure_all: bool) -> Result<Evidence> {
        let pieces =
            self.batch.pieces.iter().filter_map(|piece| Some((piece, piece.places[self.column]?))).collect_vec();
        let mut evidence = Evidence::default();
        for (piece, at) in &pieces {
            evidence.add(piece.chunk.style_of(*at), piece.chunk.fields[*at].data_type(), piece.profile(self.column));
        }
        let is_mixed = evidence.types.len() + usize::from(!evidence.profile.is_empty()) > 1;
        let is_doubtful =
            |given: &DataType| stored.map_or(is_mixed, |stored| stored.is_numeric() && !always_holds(stored, given));
        let measured = pieces.into_par_iter().filter(|(piece, at)| {
            let given = storable(piece.chunk.fields[*at].data_type());
            piece.chunk.style_of(*at) == Style::Typed && (measure_all || (given.is_numeric() && is_doubtful(&given)))
        });
        let profile =
            |(piece, at): (&Piece<'_>, usize)| Profile::of(&piece.chunk.read(&[at], &piece.chunk.live()?)?[0]);
        measured.map(profile).collect::<Result<Vec<_>>>()?.iter().for_each(|profile| evidence.profile.merge(profile));
        Ok(evidence)
    }

    /// Calls `visit` with each part of the stored column, sightings included.
    fn each_stored<T: Send>(&self, visit: impl Fn(ArrayRef) -> Result<T> + Sync) -> Result<Vec<T>> {
        let Some((store, field)) = self.stored else { return Ok(Vec::new()) };
        let held = Chain::new(&[store.rows(), store.sightings()]);
        let read = |part| visit(held.read(part, std::slice::from_ref(field), &held.live(part)?)?.swap_remove(0));
        (0..held.parts()).into_par_iter().map(read).collect()
    }

    fn is_all_null(&self) -> Result<bool> {
        let is_null = |values: ArrayRef| Ok(values.null_count() == values.len());
        if let Some((store, field)) = self.stored.filter(|(store, _)| store.rows().parts() > 0) {
            let first = store.rows().live(0)?.iter().take(64).collect();
            if !is_null(store.rows().read(0, std::slice::from_ref(field), &first)?.swap_remove(0))? {
                return Ok(false);
            }
        }
        Ok(!self.each_stored(is_null)?.contains(&false))
    }

    fn unfit(&self, wanted: &DataType) -> Result<Option<Unfit>> {
        let misfits = self.each_stored(|values| {
            let misfits = convert(&values, wanted, self.batch.mode(self.column))?.misfits;
            Ok(misfits.first().map(|&row| (misfits.len() as u64, values.slice(row as usize, 1))))
        })?;
        let rows = misfits.iter().flatten().map(|(rows, _)| rows).sum();
        let first = misfits.into_iter().flatten().next().zip(self.stored);
        Ok(first.map(|((_, example), (_, stored))| Unfit {
            stored: stored.clone(),
            wanted: wanted.clone(),
            rows,
            example,
        }))
    }

    /// The decimal that holds the column's numbers, stored and new.
    fn decimal(&self, evidence: &Evidence) -> Result<DataType> {
        let mut profile = evidence.profile.clone();
        self.each_stored(|values| Profile::of(&values))?.iter().for_each(|stored| profile.merge(stored));
        let (whole, scale) = profile.decimal_size().unwrap_or_default();
        let scale = scale.max(profile.padded_scale().into()).min(38);
        Ok(DataType::Decimal128(if whole + scale <= 18 { 18 } else { 38 }, scale as i8))
    }
}
