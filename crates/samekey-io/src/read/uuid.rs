//! A UUID is read as its usual text, so that it is the same key from every format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};

/// A column of 16-byte UUIDs as text. Any other column is returned as it is.
pub(crate) fn as_text(column: &ArrayRef) -> ArrayRef {
    let Some(ids) = column.as_fixed_size_binary_opt().filter(|ids| ids.value_length() == 16) else {
        return column.clone();
    };
    let mut texts = arrow::array::StringBuilder::with_capacity(ids.iter().len(), 36 * ids.iter().len());
    for id in ids.iter().map(|bytes| uuid::Uuid::from_slice(bytes?).ok()) {
        texts.append_option(id.map(|id| id.hyphenated().encode_lower(&mut [0; 36]).to_owned()));
    }
    Arc::<StringArray>::new(texts.finish())
}
