//! The entities that a table holds.

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use samekey_core::Result;
use samekey_core::rows::{Candidates, Place, Places, Subset, field, fields_named};
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::store::Store;
use samekey_core::values::{to_text, trim_labels};

/// Each entity of a table, by its position here.
pub(super) struct Stored<'a> {
    pub store: &'a dyn Store,
    pub places: Vec<Place>,
    pub ids: Vec<i64>,
    pub by_id: HashMap<i64, usize>,
}

/// One property of all of them.
pub(super) struct Values {
    texts: StringArray,
    holders: HashMap<String, Vec<usize>>,
}

impl<'a> Stored<'a> {
    pub fn new(store: &'a dyn Store) -> Result<Self> {
        let places: Vec<Place> = Places::from(Subset::whole(store.rows())?.live).iter().collect();
        let ids = Candidates::new(store.rows(), places.clone()).read(&[field(DURABLE_KEY, DataType::Int64)])?;
        // A row that another tool added has no id until the next load.
        let ids: Vec<i64> = ids[0].as_primitive::<Int64Type>().iter().map(Option::unwrap_or_default).collect();
        Ok(Self { store, places, by_id: ids.iter().copied().zip(0..).filter(|(id, _)| *id != 0).collect(), ids })
    }

    /// The property that is the table's own key, unless there is no table yet.
    pub fn key(&self) -> Option<&'a String> {
        self.store.state()?.rules.key.first()
    }

    pub fn origin(&self) -> &'a str {
        self.store.state().and_then(|state| state.entity.as_ref()).map_or("", |entity| &entity.origin)
    }

    pub fn values(&self, property: &str) -> Result<Values> {
        let own = fields_named(self.store.fields().map_or(&[], |fields| fields), &[property]).pop();
        let values = Candidates::new(self.store.rows(), self.places.clone())
            .read(&[own.unwrap_or(field(property, DataType::Utf8))])?;
        let (texts, mut holders) = (trim_labels(&to_text(&values[0], None)?), HashMap::<String, Vec<usize>>::default());
        for (entity, text) in texts.iter().enumerate() {
            text.into_iter().for_each(|text| holders.entry(text.to_owned()).or_default().push(entity));
        }
        Ok(Values { texts, holders })
    }
}

impl Values {
    pub fn of(&self, entity: usize) -> Option<&str> {
        self.texts.is_valid(entity).then(|| self.texts.value(entity))
    }

    pub fn holders(&self, value: &str) -> &[usize] {
        self.holders.get(value).map_or(&[], Vec::as_slice)
    }
}
