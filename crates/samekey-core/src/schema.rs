//! Settles a column's type from its role, its stored type and every value in the batch.

use arrow::datatypes::{DataType, Field};

use crate::values::{Profile, Style, storable};
use crate::{Result, names};

/// What a column is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Part of a key or reference.
    Label,
    /// Part of the version.
    Version,
    /// Anything else.
    Value,
}

/// What a batch says about one column.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// The values that came as text or JSON, and typed numbers whose size matters.
    pub profile: Profile,
    /// The types that typed sources gave it.
    pub types: Vec<DataType>,
    /// Whether any value came from delimited text.
    pub untyped: bool,
}

impl Evidence {
    /// Adds one chunk's column. `profile` is needed unless the source is typed.
    pub fn add(&mut self, style: Style, data_type: &DataType, profile: Option<&Profile>) {
        if let Some(profile) = profile {
            self.profile.merge(profile);
            self.untyped |= style == Style::Untyped && !profile.is_empty();
        }
        let data_type = storable(data_type);
        if style == Style::Typed && !data_type.is_null() && !self.types.contains(&data_type) {
            self.types.push(data_type);
        }
    }

    /// Whether nothing says what its type is.
    pub fn is_empty(&self) -> bool {
        self.profile.is_empty() && self.types.is_empty()
    }
}

/// Tries a type on every value, of the batch or of the table.
pub type Trial<'a> = &'a dyn Fn(&DataType) -> Result<bool>;

/// The type for a column that the table does not have yet.
pub fn new_type(name: &str, role: Role, evidence: &Evidence, batch_fits: Trial<'_>) -> Result<DataType> {
    if let Some(first) = evidence.types.first() {
        let merged = evidence.types.iter().fold(first.clone(), |merged, next| grown(&merged, next));
        let widened = wider_type(&merged, role, evidence, batch_fits, &|_| Ok(true))?;
        let is_one_type = evidence.types.len() == 1 && evidence.profile.is_empty();
        return Ok(if is_one_type || batch_fits(&widened)? || widened.is_nested() {
            widened
        } else {
            text_or(widened, batch_fits)?
        });
    }
    let natural = evidence.profile.natural_type();
    let is_text = match role {
        _ if natural.is_temporal() => false,
        // JSON's integers and booleans have one spelling each, so they can stay what they are.
        Role::Label => {
            evidence.untyped || !(natural.is_integer() || natural.is_nested() || natural == DataType::Boolean)
        }
        Role::Version => false,
        Role::Value => evidence.untyped && names::is_label(name),
    };
    Ok(if !is_text && (evidence.profile.fits(&natural) || batch_fits(&natural)?) { natural } else { DataType::Utf8 })
}

/// Text, if sources that disagree on a type all fit it and a time is not being spelled out for a lost nanosecond.
fn text_or(data_type: DataType, batch_fits: Trial<'_>) -> Result<DataType> {
    Ok(if !data_type.is_temporal() && batch_fits(&DataType::Utf8)? { DataType::Utf8 } else { data_type })
}

/// The stored type, or a wider one if the batch's numbers or nested fields need it. Nothing else changes a type.
pub fn wider_type(
    stored: &DataType,
    role: Role,
    evidence: &Evidence,
    batch_fits: Trial<'_>,
    table_fits: Trial<'_>,
) -> Result<DataType> {
    let profile = &evidence.profile;
    if stored.is_nested() {
        let typed = evidence.types.iter().fold(stored.clone(), |merged, next| grown(&merged, next));
        return Ok(grown_by_json(&typed, profile));
    }
    if !stored.is_numeric() || !profile.has_numbers() || profile.numbers_fit(stored) {
        return Ok(stored.clone());
    }
    let from_floats = evidence.types.iter().any(DataType::is_floating);
    for candidate in ladder(stored, profile, from_floats) {
        // A whole-number key stays whole: 7.5 there is a fault in the file, not a wider key.
        let is_whole = |data_type: &DataType| data_type.is_integer() || matches!(data_type, DataType::Decimal128(_, 0));
        if role == Role::Label && is_whole(stored) && !is_whole(&candidate) {
            continue;
        }
        let fits = profile.numbers_fit(&candidate) || (candidate.is_floating() && batch_fits(&candidate)?);
        if fits && (candidate == *stored || always_holds(&candidate, stored) || table_fits(&candidate)?) {
            return Ok(candidate);
        }
    }
    Ok(stored.clone())
}

/// The types that a numeric column may widen to, narrowest first.
fn ladder(stored: &DataType, profile: &Profile, from_floats: bool) -> Vec<DataType> {
    use DataType::*;
    if stored.is_floating() {
        return vec![stored.clone(), Float64];
    }
    let integers = [Int16, Int32, Int64].into_iter().filter(|wider| stored.is_integer() && always_holds(wider, stored));
    let (stored_digits, stored_scale) = match stored {
        Decimal128(digits, scale) => (*digits, scale.unsigned_abs()),
        _ => (0, 0),
    };
    let scale = profile.decimal_size().and_then(|(_, scale)| u8::try_from(scale).ok());
    let scale =
        scale.map(|scale| scale.max(stored_scale).max(if scale > stored_scale { profile.padded_scale() } else { 0 }));
    let decimals = [18, 38]
        .into_iter()
        .filter(|&digits| digits >= stored_digits)
        .filter_map(|digits| scale.filter(|&scale| scale <= digits).map(|scale| Decimal128(digits, scale as i8)));
    let early_double = (from_floats && stored.is_integer()).then_some(Float64);
    integers.chain(early_double).chain(decimals).chain([Float64]).collect()
}

/// The digits that a number type has before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(digits, scale) => (i16::from(*digits) - i16::from(*scale), i16::from(*scale)),
        _ => return None,
    })
}

/// Whether every value of `narrow` fits `wide`, whatever the values are.
pub fn always_holds(wide: &DataType, narrow: &DataType) -> bool {
    use DataType::*;
    match (wide, narrow) {
        _ if wide == narrow => true,
        (_, Null) | (Float64, Float32 | Int8 | Int16 | Int32) | (Utf8, LargeUtf8 | Utf8View) => true,
        (Binary, LargeBinary | BinaryView | FixedSizeBinary(_)) => true,
        (_, Dictionary(_, values)) => always_holds(wide, values),
        (Timestamp(unit, zone), Timestamp(same_unit, other_zone)) => {
            unit == same_unit && zone.is_some() == other_zone.is_some()
        }
        (Utf8, _) => narrow.is_primitive() || *narrow == Boolean,
        _ => match digits(wide).zip(digits(narrow)) {
            // An integer type does not reach all the numbers that have its count of digits.
            Some((wide_digits, narrow_digits)) if wide.is_integer() && !narrow.is_integer() => {
                wide_digits.0 > narrow_digits.0 && narrow_digits.1 == 0
            }
            Some((wide, narrow)) => wide.0 >= narrow.0 && wide.1 >= narrow.1,
            None => false,
        },
    }
}

fn with_children(data_type: &DataType, grow: impl Fn(&Field) -> DataType, added: Vec<Field>) -> DataType {
    let child = |field: &Field| field.clone().with_data_type(grow(field));
    match data_type {
        DataType::List(item) => DataType::List(child(item).into()),
        DataType::Map(entries, sorted) => DataType::Map(child(entries).into(), *sorted),
        DataType::Struct(fields) => {
            let is_new = |new: &Field| !fields.iter().any(|field| names::same(field.name(), new.name()));
            DataType::Struct(fields.iter().map(|field| child(field)).chain(added.into_iter().filter(is_new)).collect())
        }
        _ => data_type.clone(),
    }
}

/// A nested `stored` in which each text field that has held only nulls takes the type that `new` has for it.
pub fn with_open_leaves(stored: &DataType, new: &DataType, table_fits: Trial<'_>) -> Result<DataType> {
    // Only nulls fit the null type, so the table is asked whether it fits with one child replaced by that.
    let child = |name: &str, old: &DataType, new: &DataType| {
        let replaced = |inner: &DataType| {
            let pick = |field: &Field| if field.name() == name { inner } else { field.data_type() }.clone();
            with_children(stored, pick, Vec::new())
        };
        with_open_leaves(old, new, &|inner| table_fits(&replaced(inner)))
    };
    let children = match (stored, new) {
        (DataType::Utf8, _) if new != stored && table_fits(&DataType::Null)? => return Ok(new.clone()),
        (DataType::List(ours), DataType::List(theirs)) => vec![(ours, theirs)],
        (DataType::Struct(ours), DataType::Struct(theirs)) => {
            let theirs = |ours: &Field| theirs.iter().find(|their| names::same(their.name(), ours.name()));
            ours.iter().filter_map(|ours| Some((ours, theirs(ours)?))).collect()
        }
        _ => Vec::new(),
    };
    let settled = children
        .iter()
        .map(|(ours, theirs)| Ok((ours.name(), child(ours.name(), ours.data_type(), theirs.data_type())?)));
    let settled: std::collections::BTreeMap<_, _> = settled.collect::<Result<_>>()?;
    Ok(with_children(stored, |field| settled.get(field.name()).unwrap_or(field.data_type()).clone(), Vec::new()))
}

/// `stored` with the fields that `new` adds, and the wider of two number types.
fn grown(stored: &DataType, new: &DataType) -> DataType {
    match (stored, new) {
        (DataType::List(_), DataType::List(item)) | (DataType::Map(..), DataType::Map(item, _)) => {
            with_children(stored, |field| grown(field.data_type(), item.data_type()), Vec::new())
        }
        (DataType::Struct(_), DataType::Struct(theirs)) => {
            let grow = |field: &Field| match theirs.iter().find(|their| names::same(their.name(), field.name())) {
                Some(their) => grown(field.data_type(), their.data_type()),
                None => field.data_type().clone(),
            };
            with_children(stored, grow, theirs.iter().map(|field| field.as_ref().clone()).collect())
        }
        _ if stored.is_numeric() && new.is_numeric() && always_holds(new, stored) => new.clone(),
        _ => stored.clone(),
    }
}

/// `stored` with the fields that JSON values add, and room for their numbers.
fn grown_by_json(stored: &DataType, profile: &Profile) -> DataType {
    match stored {
        DataType::List(_) => {
            let grow = |field: &Field| {
                profile.item().map_or(field.data_type().clone(), |item| grown_by_json(field.data_type(), item))
            };
            with_children(stored, grow, Vec::new())
        }
        DataType::Struct(_) => {
            let grow = |field: &Field| match profile.fields().iter().find(|(name, _)| names::same(name, field.name())) {
                Some((_, inner)) => grown_by_json(field.data_type(), inner),
                None => field.data_type().clone(),
            };
            let held = profile.fields().iter().filter(|(_, inner)| !inner.is_empty());
            with_children(
                stored,
                grow,
                held.map(|(name, inner)| Field::new(name, inner.natural_type(), true)).collect(),
            )
        }
        _ if stored.is_numeric() && profile.has_numbers() && !profile.numbers_fit(stored) => {
            let fits = |wider: &DataType| profile.numbers_fit(wider) && always_holds(wider, stored);
            ladder(stored, profile, false).into_iter().find(fits).unwrap_or_else(|| stored.clone())
        }
        _ => stored.clone(),
    }
}
