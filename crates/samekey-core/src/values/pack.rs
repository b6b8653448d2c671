//! Text cells into the smallest array from which the very same text can be written again.
//!
//! A column's type is known only after its last value, so a reader cannot convert as it goes. It can pack:
//! if a later value makes the column text, packed numbers turn back into exactly what was read.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, NullBufferBuilder, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Decimal32Type, Decimal64Type, Int32Type, Int64Type};

use super::time::parse_date;

/// Packs `cells` if they are all null, all plain integers, all decimals of one scale, or all ISO dates.
pub fn pack<'a>(cells: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone) -> Option<ArrayRef> {
    let Some(first) = cells.clone().flatten().next() else { return Some(Arc::new(NullArray::new(cells.len()))) };
    if parse_date(first).is_some() {
        return Some(Arc::new(collect::<Date32Type>(cells, parse_date)?));
    }
    let scale = first.iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
    plain_number(first, scale)?;
    let wide = collect::<Int64Type>(cells, |cell| plain_number(cell, scale))?;
    let small = scale <= 9 && wide.values().iter().fold(0, |most, value| value.abs().max(most)) < 1_000_000_000;
    let narrow = || wide.unary::<_, Int32Type>(|value| value as i32);
    Some(match (scale as i8, small) {
        (0, true) => Arc::new(narrow()),
        (0, false) => Arc::new(wide),
        (scale, true) => {
            Arc::new(narrow().reinterpret_cast::<Decimal32Type>().with_data_type(DataType::Decimal32(9, scale)))
        }
        (scale, false) => {
            Arc::new(wide.reinterpret_cast::<Decimal64Type>().with_data_type(DataType::Decimal64(18, scale)))
        }
    })
}

fn collect<'a, T: ArrowPrimitiveType>(
    cells: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
    parse: impl Fn(&[u8]) -> Option<T::Native>,
) -> Option<PrimitiveArray<T>> {
    let mut values = vec![T::Native::default(); cells.len()];
    let mut nulls = NullBufferBuilder::new(cells.len());
    for (row, (value, cell)) in values.iter_mut().zip(cells).enumerate() {
        match cell {
            Some(cell) => *value = parse(cell)?,
            None => {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
        }
    }
    nulls.append_n_non_nulls(values.len() - nulls.len());
    Some(PrimitiveArray::new(values.into(), nulls.finish()))
}

/// The digits of a number with exactly `scale` decimals, written the one way that we would write it.
#[inline]
fn plain_number(cell: &[u8], scale: usize) -> Option<i64> {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let (whole, fraction) = match scale {
        0 => (unsigned, &[][..]),
        _ => {
            let (whole, rest) = unsigned.split_at(unsigned.len().checked_sub(scale + 1)?);
            (whole, rest.strip_prefix(b".")?)
        }
    };
    if whole.is_empty() || whole.len() + scale > 18 || (whole.len() > 1 && whole[0] == b'0') {
        return None;
    }
    let append = |sum: i64, digits: &[u8]| {
        digits.iter().try_fold(sum, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
    };
    let value = append(append(0, whole)?, fraction)?;
    if unsigned.len() == cell.len() { Some(value) } else { (value != 0).then_some(-value) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::to_text;

    #[test]
    fn whatever_is_packed_comes_back_as_the_same_text() {
        let texts = [
            "0",
            "-0",
            "7",
            "007",
            "-7",
            "+7",
            "7.",
            ".5",
            "0.5",
            "-0.5",
            "-0.0",
            "1.50",
            "0.00",
            "1e5",
            "",
            "-",
            "2024-02-29",
            "2023-02-29",
            "999999999999999999",
            "9999999999999999999",
            "0.0000000001",
        ];
        let mut packed = 0;
        for (a, b) in itertools::iproduct!(texts, texts) {
            let cells = [None, Some(a), Some(b)];
            if let Some(array) = pack(cells.iter().map(|cell| cell.map(str::as_bytes))) {
                assert_eq!(to_text(&array, None).unwrap().iter().collect::<Vec<_>>(), cells);
                packed += 1;
            }
        }
        assert_eq!(packed, 16 + 4 + 4 + 1 + 1);
    }
}
