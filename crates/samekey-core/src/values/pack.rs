//! Text cells into the smallest array from which the very same text can be written again.
//!
//! A column's type is known only after its last value, so a reader cannot convert as it goes. It can pack:
//! if a later value makes the column text, packed numbers turn back into exactly what was read.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, NullBufferBuilder, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Decimal32Type, Decimal64Type, Int32Type, Int64Type};

use super::time::parse_date;

/// Packs the `cells` of `bytes` if they are all null, all plain integers, all decimals of one scale, or all ISO dates.
/// A cell whose range is not inside `bytes` is null.
pub fn pack(bytes: &[u8], cells: impl ExactSizeIterator<Item = Range<usize>> + Clone) -> Option<ArrayRef> {
    let Some(first) = cells.clone().find_map(|cell| bytes.get(cell)) else {
        return Some(Arc::new(NullArray::new(cells.len())));
    };
    if parse_date(first).is_some() {
        return Some(Arc::new(collect::<Date32Type>(bytes, cells, |cell, _| parse_date(cell))?));
    }
    let scale = first.iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
    plain_number(first, scale)?;
    // With its scale a constant, each of the two commonest kinds of column gets a loop of its own.
    let wide = match scale {
        0 => collect::<Int64Type>(bytes, cells, |cell, onward| number(cell, onward, 0)),
        2 => collect(bytes, cells, |cell, onward| number(cell, onward, 2)),
        _ => collect(bytes, cells, |cell, onward| number(cell, onward, scale)),
    }?;
    let small = scale <= 9 && wide.values().iter().fold(0, |bits, value| bits | (value ^ (value >> 63))) < 1 << 29;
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

/// The cells of some texts, as [`pack`] takes them.
pub fn spans(texts: &arrow::array::StringArray) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let offsets = texts.value_offsets();
    (0..offsets.len() - 1).map(|row| match arrow::array::Array::is_valid(texts, row) {
        true => offsets[row] as usize..offsets[row + 1] as usize,
        false => usize::MAX..usize::MAX,
    })
}

/// `parse` gets a cell, and the bytes from its start onward.
fn collect<T: ArrowPrimitiveType>(
    bytes: &[u8],
    cells: impl ExactSizeIterator<Item = Range<usize>>,
    parse: impl Fn(&[u8], &[u8]) -> Option<T::Native>,
) -> Option<PrimitiveArray<T>> {
    let mut values = vec![T::Native::default(); cells.len()];
    let mut nulls = NullBufferBuilder::new(cells.len());
    for (row, (value, cell)) in values.iter_mut().zip(cells).enumerate() {
        match bytes.get(cell.clone()) {
            Some(text) => *value = parse(text, &bytes[cell.start..])?,
            None => {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
        }
    }
    nulls.append_n_non_nulls(values.len() - nulls.len());
    Some(PrimitiveArray::new(values.into(), nulls.finish()))
}

#[inline(always)]
fn number(cell: &[u8], onward: &[u8], scale: usize) -> Option<i64> {
    onward.first_chunk().and_then(|word| short_number(*word, cell.len(), scale)).or_else(|| plain_number(cell, scale))
}

/// [`plain_number`] for an unsigned cell of `length` bytes that starts `word`, with no branch on its length.
#[inline(always)]
fn short_number(word: [u8; 8], length: usize, scale: usize) -> Option<i64> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let whole = length.wrapping_sub(scale + usize::from(scale > 0));
    if length > 8 || whole.wrapping_sub(1) >= 8 || ((whole > 1) & (word[0] == b'0')) {
        return None;
    }
    let mut digits = (u64::from_le_bytes(word) ^ (EACH * u64::from(b'0'))) << (64 - 8 * length);
    if scale > 0 {
        let point = 8 * (7 - scale);
        if (digits >> point) as u8 != b'.' ^ b'0' {
            return None;
        }
        digits = digits & u64::MAX << (point + 8) | (digits & !(u64::MAX << point)) << 8;
    }
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xF0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some(((fours & 0xFFFF) * 10_000 + (fours >> 32)) as i64)
}

/// The digits of a number with exactly `scale` decimals, written the one way that we would write it.
#[inline(never)]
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
    use itertools::Itertools;

    use super::*;
    use crate::values::to_text;

    #[test]
    fn the_short_way_agrees_with_the_long() {
        let cells = (1..=8).flat_map(|length| (0..length).map(|_| *b"09.:").multi_cartesian_product());
        for (cell, scale) in cells.cartesian_product(0..8) {
            let word = std::array::from_fn(|at| cell.get(at).copied().unwrap_or(b'7'));
            assert_eq!(short_number(word, cell.len(), scale), plain_number(&cell, scale), "{}", cell.escape_ascii());
        }
    }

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
            let (bytes, end) = (format!("{a}{b}12345678"), a.len() + b.len());
            if let Some(array) = pack(bytes.as_bytes(), [99..99, 0..a.len(), a.len()..end].into_iter()) {
                assert_eq!(to_text(&array, None).unwrap().iter().collect::<Vec<_>>(), cells);
                packed += 1;
            }
        }
        assert_eq!(packed, 16 + 4 + 4 + 1 + 1);
    }
}
