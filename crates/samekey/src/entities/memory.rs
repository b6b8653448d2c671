//! What a folder of entities remembers. It is committed with the links, in their table's state.

use std::collections::BTreeMap;

use samekey_core::resolve::{Kind, Model, Preference, Register, Rule};
use samekey_core::store::Store;
use samekey_core::{Error, Result, names};
use serde::{Deserialize, Serialize};

use super::decisions::Decision;
use crate::Resolve;

const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    /// Rises with each commit. The profiles say which they are of.
    pub run: u64,
    pub matching: Matching,
    pub prefer: Vec<Preference>,
    pub priority: Vec<String>,
    /// For each input, the name of ours that each of its own stands for.
    pub aligned: BTreeMap<String, BTreeMap<String, String>>,
    pub kinds: BTreeMap<String, Kind>,
    pub model: Option<Model>,
    pub decisions: Vec<Decision>,
    pub register: Register,
}

/// The settings whose change has every record placed anew.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Matching {
    pub rules: Vec<Rule>,
    pub kinds: BTreeMap<String, Kind>,
    pub no_duplicates: Vec<String>,
    pub most_shared: Option<usize>,
    /// Whether the model came from a file, and so is not learned again unasked.
    pub is_model_given: bool,
}

impl Memory {
    pub fn of(table: &dyn Store) -> Result<Option<Self>> {
        let Some(stored) = table.state().and_then(|state| state.resolution.as_ref()) else { return Ok(None) };
        if stored["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err(Error::usage("the folder", "was resolved by a newer samekey; upgrade this one"));
        }
        Self::deserialize(stored).map(Some).map_err(|cause| Error::damaged(super::LINKS.as_ref(), cause))
    }

    /// All that the profiles remember.
    pub fn in_brief(&self) -> Self {
        Self {
            run: self.run,
            register: Register { issued: self.register.issued, ..Register::default() },
            ..Self::default()
        }
    }

    pub fn stored(&self) -> serde_json::Value {
        let mut stored = serde_json::json!(self);
        stored["format"] = FORMAT.into();
        stored
    }

    /// With the settings that `options` give, and the remembered ones for the rest.
    pub fn with(&self, options: &Resolve) -> Result<Self> {
        fn take<T: Clone>(own: &mut Vec<T>, given: &[T]) {
            if !given.is_empty() {
                *own = given.to_vec();
            }
        }
        let mut next = self.clone();
        if options.relearn {
            next.matching = Matching::default();
        }
        let matching = &mut next.matching;
        if options.model.is_some() {
            (matching.is_model_given, matching.rules) = (true, Vec::new());
        }
        take(&mut matching.rules, &options.rules);
        take(&mut matching.no_duplicates, &options.no_duplicates);
        take(&mut next.prefer, &options.prefer);
        take(&mut next.priority, &options.priority);
        matching.most_shared = options.most_shared.or(matching.most_shared);
        for given in &options.kinds {
            matching.kinds.insert(names::fold(&given.column), given.value.parse()?);
        }
        Ok(next)
    }
}
