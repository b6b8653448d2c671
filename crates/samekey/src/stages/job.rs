//! What the stages work on: a job, and its run against one version of the table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::plan::{Comparison, Policy};
use samekey_core::report::{Code, Report};
use samekey_core::rows::{Place, Places, Rows, Side, Spool};
use samekey_core::rules::{Rules, Scope};
use samekey_core::state::{Entity, Logged, State, Truncate};
use samekey_core::store::{Receipt, Store};
use samekey_core::values::Moment;
use samekey_io::read::Input;
use xxhash_rust::xxh3::xxh3_128;

use super::{Feed, Rejects, system_time};
use crate::batch::Batch;
use crate::verbs::Verb;
use crate::{Load, Progress};

/// What stays the same from one attempt to the next.
pub(crate) struct Job<'a> {
    pub options: &'a Load,
    pub verb: Verb,
    pub inputs: &'a [Input],
    pub rejects: Option<&'a Rejects<'a>>,
    /// Parents that are not there yet, whose references the caller checks later.
    pub unchecked: &'a [std::path::PathBuf],
    pub spool: &'a dyn Spool,
    pub progress: &'a dyn Progress,
    /// Whether the table is loaded into itself, and its rows are left out of `inputs` since it has them.
    pub is_own_data: bool,
    /// How many rows of the data are left out of `inputs`, since they need no repair.
    pub unseen: u64,
    /// The system's time.
    pub now: Moment,
    /// The state of the table that a check proves by its own rules.
    pub audited: Option<&'a State>,
    pub upload: Option<&'a Upload>,
    /// What `resolve` has the table remember.
    pub resolution: Option<&'a serde_json::Value>,
    pub feed: Option<&'a Feed>,
    /// Those among its change events.
    pub truncates: Option<&'a BTreeSet<Truncate>>,
}

/// What a sheet of master data says beyond its rows.
pub(crate) struct Upload {
    pub entity: Entity,
    /// The new key of some stored rows, which keep their durable keys.
    pub renames: foldhash::HashMap<Place, String>,
}

/// A job against one version of its table.
pub(crate) struct Run<'a> {
    pub job: &'a Job<'a>,
    /// The table. It may show only the rows that the batch is about.
    pub store: &'a dyn Store,
    /// The same, with all its rows.
    pub whole: &'a dyn Store,
    /// What the table will remember.
    pub state: State,
    pub batch: Batch<'a>,
    /// Positions among the batch's columns.
    pub key: Vec<usize>,
    pub version: Vec<usize>,
    pub partition_by: Vec<usize>,
    /// The rows that it speaks for, if it is a snapshot.
    pub scope: Option<Scope>,
    /// The snapshots before it whose times stand for sightings.
    pub earlier_snapshots: Vec<(Scope, Vec<Moment>)>,
    /// Whether its `--at` shows that it is no replay.
    pub is_later: bool,
    /// The rows of the batch whose key a notice had replaced by their time.
    pub reissued: Places,
}

fn digest(of: impl std::fmt::Debug) -> String {
    format!("{:032x}", xxh3_128(format!("{of:?}").as_bytes()))
}

impl<'a> Job<'a> {
    /// A job that writes no table.
    pub fn alone(options: &'a Load, verb: Verb, inputs: &'a [Input], spool: &'a dyn Spool) -> Self {
        Self {
            options,
            verb,
            inputs,
            rejects: None,
            unchecked: &[],
            spool,
            progress: &(),
            is_own_data: false,
            unseen: 0,
            now: system_time(),
            audited: None,
            upload: None,
            resolution: None,
            feed: None,
            truncates: None,
        }
    }

    pub fn receipt(&self, input: &Input) -> Receipt {
        let verb = self.verb.name();
        let content = format!("{verb} {:032x} {}", input.digest, self.options.source.as_deref().unwrap_or_default());
        let name = std::path::Path::new(&input.name).file_name().unwrap_or_default().to_string_lossy().into_owned();
        Receipt { digest: format!("{:032x}", xxh3_128(content.as_bytes())), name }
    }

    /// The name of its source, if that is asked anew each time.
    pub(super) fn live_name(&self) -> Option<&String> {
        self.feed?.live_name.as_ref()
    }

    pub(super) fn receipts(&self) -> Vec<Receipt> {
        match self.live_name() {
            Some(name) => vec![Receipt { digest: digest(fastrand::u128(..)), name: name.clone() }],
            None => self.inputs.iter().map(|input| self.receipt(input)).collect(),
        }
    }

    /// Its line of the table's log.
    pub fn logged(&self, report: &Report) -> Logged {
        let (source, at) = (self.options.source.clone(), self.options.at);
        let (verb, time) = (self.verb.name().to_owned(), Some(self.now));
        Logged { verb, time, source, at, counts: Some(report.counts), rows: Some(report.rows), ..Logged::default() }
    }

    /// Whether the store's last write was this very job.
    pub(super) fn is_last_load_of(&self, store: &dyn Store) -> bool {
        self.live_name().is_none() && store.last_load_digest().is_some_and(|last| last == self.load_digest())
    }

    /// Equal for two loads only if this build reads the same values from both.
    pub(super) fn load_digest(&self) -> String {
        let inputs: Vec<u128> = self.inputs.iter().map(|input| input.digest).collect();
        let options =
            Load { data: Vec::new(), into: Default::default(), dry_run: false, memory: None, ..self.options.clone() };
        digest((env!("CARGO_PKG_VERSION"), self.verb, inputs, options))
    }
}

impl Run<'_> {
    pub fn rules(&self) -> &Rules {
        &self.state.rules
    }

    pub fn allows(&self, code: Code) -> bool {
        self.job.options.allow.contains(&code) || self.rules().allow.contains(&code)
    }

    /// Whether the rows are a history: those of the table, or those that a check reads.
    pub fn is_history(&self) -> bool {
        self.job.audited.map_or(self.rules(), |state| &state.rules).keeps_history()
    }

    /// Whether the stored rows have not been held to the run's rules before.
    pub fn changes_rules(&self) -> bool {
        self.store.is_restated() && self.store.state().is_none_or(|old| old.rules.difference(self.rules()).is_some())
    }

    /// The table with only the rows of the batch's keys, if nothing else bears on the load and the store gains by it.
    pub(super) fn narrowed(&self, keyed: &dyn Rows) -> Result<Option<Arc<dyn Store>>> {
        let (rules, stored) = (self.rules(), self.store.fields().into_iter().flatten());
        let needs_others = self.scope.is_some()
            || self.job.is_own_data
            || self.job.verb == Verb::Rekey
            || !rules.unique.is_empty()
            || rules.references.iter().any(|rule| rule.parent == ".")
            || stored.zip(&self.batch.fields).any(|(old, new)| old.data_type() != new.data_type())
            || self.store.state().is_some_and(|old| old.rules.allow != rules.allow)
            || self.store.notices().parts() > 0;
        if needs_others {
            Ok(None)
        } else {
            self.store.narrowed(Side { rows: keyed, key: &self.key_fields() }, &rules.identity())
        }
    }

    /// The positions of the columns that samekey adds.
    pub fn added(&self) -> Vec<usize> {
        self.rules().added().iter().filter_map(|name| self.batch.position(name)).collect_vec()
    }

    pub fn key_fields(&self) -> Vec<FieldRef> {
        self.batch.fields_at(&self.key)
    }

    pub fn policy(&self) -> Policy {
        let versioned = !self.version.is_empty();
        Policy {
            versioned,
            keep_versions: self.rules().keeps_versions(),
            last_wins: (!versioned && self.allows(Code::Collision))
                || ((versioned || self.rules().keeps_history()) && self.allows(Code::Tie)),
            set_conflicts_aside: self.job.rejects.is_some(),
            deletes_fall_after: self.job.verb == Verb::Delete,
        }
    }

    pub(super) fn comparison(&self) -> Comparison {
        if self.store.is_proved() && self.job.is_last_load_of(self.store) {
            Comparison::KnownEqual
        } else if self.rules().keeps_history() || self.store.has_deletion_vectors() || self.job.options.deletion_vectors
        {
            Comparison::FirstDifference
        } else {
            Comparison::EveryColumn
        }
    }
}
