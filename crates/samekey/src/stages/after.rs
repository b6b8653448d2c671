//! The table as an outcome leaves it.

use arrow::datatypes::FieldRef;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::rows::{Chain, Place, Places, Subset};

use super::{Outcome, Run};
use crate::explain::{Breach, EXAMPLES, spelled};

pub(super) struct After<'a> {
    pub run: &'a Run<'a>,
    outcome: &'a Outcome,
    inserted: Subset<'a>,
    pub kept: Subset<'a>,
}

impl<'a> After<'a> {
    pub fn new(run: &'a Run<'a>, outcome: &'a Outcome) -> Result<Self> {
        let mut kept = Subset::whole(run.store.rows())?.without(&outcome.removed);
        outcome.patches.iter().for_each(|patch| kept.live[patch.part] -= &patch.rows);
        Ok(Self { run, outcome, inserted: Subset::at(&run.batch, &outcome.inserts), kept })
    }

    /// The rows that the load writes. They are also the first parts of [`Self::all`].
    pub fn written(&self) -> Chain<'_> {
        Chain::new(&[&self.inserted, &self.outcome.merged, &self.outcome.patched])
    }

    pub fn all(&self) -> Chain<'_> {
        Chain::new(&[&self.inserted, &self.outcome.merged, &self.outcome.patched, &self.kept])
    }

    /// The row of the batch that a row of `chain` came from.
    pub fn origin(&self, chain: &Chain<'_>, place: Place) -> Option<Place> {
        let (origins, place) = match chain.locate(place) {
            (0, place) => return Some(place),
            (1, place) => (&self.outcome.merged_origins, place),
            (2, place) => (&self.outcome.patched_origins, place),
            _ => return None,
        };
        origins[place.part as usize].get(place.row as usize).copied().filter(|&origin| origin != Place::NOWHERE)
    }

    /// A breach by `places` of `chain`, with their `fields` as examples.
    pub fn breach(&self, chain: &Chain<'_>, places: &Places, fields: &[FieldRef], breach: Breach) -> Result<Breach> {
        let first = places.iter().map(|place| (self.origin(chain, place), place)).k_smallest(EXAMPLES);
        let example = |(origin, place): (Option<Place>, Place)| {
            let whereabouts = origin.map_or("the table".to_owned(), |origin| self.run.batch.whereabouts(origin));
            Ok(format!("{whereabouts} has {}", spelled(chain, fields, place)?))
        };
        let examples = first.map(example).collect::<Result<Vec<_>>>()?.into_iter().dedup().collect();
        let places: Places = places.iter().filter_map(|place| self.origin(chain, place)).collect();
        // With no record to set aside, only the table can be at fault.
        let columns = fields.iter().map(|field| field.name().clone()).collect();
        Ok(Breach { examples, columns, is_final: breach.is_final || places.is_empty(), places, ..breach })
    }
}
