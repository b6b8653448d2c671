//! What a source's settings come to: its data sets, the request for each, and which of their records count.

use std::path::PathBuf;

use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::fields_named;
use samekey_core::rules::Assignment;
use samekey_core::state::{Progress, State};
use samekey_core::store::Store;
use samekey_core::{Error, Result, names};
use samekey_io::read::{Input, Options};
use samekey_io::web::{expanded, is_address, shown_address};
use samekey_sql::{Dialect, Source, Value};

use super::database::{self, Database};
use super::filter::Test;
use super::sets::{DataSet, Piece, Values};
use super::shelf::Shelf;
use super::web::Web;
use super::{Arrival, Request, SINCE, pieces, place, since};
use crate::batch::{locations, read_all};
use crate::stages::{Feed, state_after};
use crate::verbs::Loader;
use crate::{Fetch, Load, stores};

pub(super) enum Origin<'a> {
    Files(&'a [PathBuf]),
    Database(Box<Database<'a>>),
    Web(Box<Web<'a>>),
}

fn digest(of: impl std::fmt::Debug) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{of:?}").as_bytes()))
}

impl<'a> Origin<'a> {
    fn new(options: &'a Load) -> Result<Self> {
        let (settings, texts) = (&options.fetch, options.data.iter().filter_map(|path| path.to_str()).collect_vec());
        let (web, database) =
            (texts.iter().find(|text| is_address(text)), options.data.iter().find_map(|path| stores::address(path)));
        let Fetch { records, paging, headers, concurrency, rate, timeout, retries, .. } = settings;
        let is_for_web = records.is_some()
            || !paging.is_empty()
            || !headers.is_empty()
            || concurrency.is_some()
            || rate.is_some()
            || timeout.is_some()
            || retries.is_some();
        let clashes = [
            (
                (web.is_some() || database.is_some()) && options.data.len() > 1,
                "DATA",
                "must be one address, where it is fetched; give --data-sets for several",
            ),
            (settings.query.is_some() && database.is_none(), "--query", "needs a database as the data"),
            (
                is_for_web && web.is_none(),
                "DATA",
                "must be an http or https address, for --records, --paging, --headers, --concurrency, --rate, --timeout and --retries",
            ),
            (
                records.as_ref().is_some_and(|pointer| !pointer.is_empty() && !pointer.starts_with('/')),
                "--records",
                "must be a JSON pointer, such as /data",
            ),
            (options.each_file, "--each-file", "makes many loads, and data sets are loaded as one"),
        ];
        clashes
            .into_iter()
            .find(|(clashes, ..)| *clashes)
            .map_or(Ok(()), |(_, flag, problem)| Err(Error::usage(flag, problem)))?;
        Ok(match (web, database) {
            (Some(template), _) => Self::Web(Box::new(Web::new(template, settings)?)),
            (_, Some(address)) => Self::Database(Box::new(Database {
                source: Source::open(&address)?,
                address,
                query: settings.query.as_deref(),
            })),
            _ => Self::Files(&options.data),
        })
    }

    fn database(&self) -> Option<&Database<'a>> {
        if let Self::Database(database) = self { Some(database) } else { None }
    }
}

/// A source, with all that is known of it before it is fetched.
pub(super) struct Plan<'a> {
    loader: &'a Loader<'a>,
    pub origin: Origin<'a>,
    /// What messages call it.
    name: String,
    pub each: Vec<(String, Vec<Piece>)>,
    sets: Vec<DataSet>,
    /// The placeholders that select rows of a database's table, and those that only the filter can.
    by_column: Vec<String>,
    pub from_replies: Vec<String>,
    /// The version's column, if only new records are asked for; and whether a query or address does that itself.
    pub version: Option<String>,
    has_since: bool,
    /// The table as it was when the run began.
    pub state: State,
    version_type: Option<arrow::datatypes::DataType>,
    /// Under this the table remembers its progress.
    fingerprint: String,
}

impl<'a> Plan<'a> {
    pub fn new(loader: &'a Loader<'a>, table: &dyn Store) -> Result<Self> {
        let (options, settings) = (loader.options, &loader.options.fetch);
        let (origin, (state, _)) = (Origin::new(options)?, state_after(options, table)?);
        let each = pieces::of_each(options, origin.database(), loader.spool)?;
        let texts = options.data.iter().filter_map(|path| path.to_str()).chain(settings.query.as_deref()).collect_vec();
        let used = texts
            .iter()
            .flat_map(|text| place::placeholders(text))
            .map(|name| name.split('.').next().unwrap_or_default())
            .collect_vec();
        let is_table = |pieces: &[Piece]| {
            pieces.first().is_some_and(|piece| matches!(piece.value, Value::Table(_))) && settings.query.is_none()
        };
        let of_one_table = origin.database().filter(|_| !each.iter().any(|(_, pieces)| is_table(pieces)));
        let only_table = of_one_table.map(Database::only_table).transpose()?.flatten();
        let unused = each
            .iter()
            .filter(|(name, pieces)| !used.contains(&name.as_str()) && !is_table(pieces))
            .map(|(name, _)| name.clone());
        let (by_column, from_replies): (Vec<_>, Vec<_>) =
            unused.partition(|name| only_table.as_ref().is_some_and(|table| table.has(name)));
        let requested = each.iter().filter(|(name, _)| !from_replies.contains(name)).cloned().collect_vec();

        let has_since = used.contains(&SINCE);
        let is_incremental = has_since || settings.since.is_some() || settings.overlap.is_some();
        let version = state.rules.version_by.first().filter(|_| is_incremental).cloned();
        let clashes = [
            (is_incremental && version.is_none(), "--since", "and {since} need --version-by, to say what is new"),
            (
                is_incremental && options.snapshot,
                "--snapshot",
                "would delete every record that is not new; run it apart from --since and {since}",
            ),
            (
                is_incremental && !has_since && origin.database().is_none(),
                "--since",
                "needs {since} in the address, where the server takes it",
            ),
            (
                has_since && settings.query.is_some() && settings.since.is_none(),
                "--query",
                "has {since}, so it needs --since for its first run, such as 1970-01-01 or 0",
            ),
        ];
        clashes
            .into_iter()
            .find(|(clashes, ..)| *clashes)
            .map_or(Ok(()), |(_, flag, problem)| Err(Error::usage(flag, problem)))?;
        let stored = fields_named(table.fields().map_or(&[], |fields| fields), version.as_slice());
        let from = options
            .data
            .iter()
            .map(|path| path.to_str().and_then(|text| expanded(text).ok()).map(|text| shown_address(&text)))
            .collect_vec();
        let filters = settings.filter.iter().map(ToString::to_string).collect_vec();
        let by_hand = each
            .iter()
            .filter(|(name, _)| from_replies.contains(name))
            .map(|(_, pieces)| pieces.iter().map(|piece| piece.value.to_string()).collect_vec())
            .collect_vec();
        let ranges = settings
            .data_sets
            .iter()
            .filter_map(|sets| if let Values::Range { step, .. } = &sets.values { Some(step) } else { None })
            .collect_vec();
        Ok(Self {
            fingerprint: digest(
                serde_json::json!([
                    from,
                    settings.query,
                    settings.records,
                    filters,
                    by_hand,
                    ranges,
                    options.source,
                    version,
                    settings.since
                ])
                .to_string(),
            ),
            name: options
                .data
                .iter()
                .map(|path| shown_address(&path.to_string_lossy()).split('?').next().unwrap_or_default().to_owned())
                .join(", "),
            version_type: stored.first().map(|field| field.data_type().clone()),
            sets: pieces::combined(&requested)?,
            loader,
            origin,
            each,
            by_column,
            from_replies,
            version,
            has_since,
            state,
        })
    }

    fn options(&self) -> &'a Load {
        self.loader.options
    }

    fn progress(&self) -> Option<&Progress> {
        self.state.feeds.get(&self.fingerprint)
    }

    pub fn requests(&self, is_conditional: bool) -> Result<Vec<Request<'_>>> {
        let validators = self
            .progress()
            .filter(|progress| is_conditional && progress.loads == self.state.timeline.loads)
            .map(|progress| &progress.validators);
        let is_text_only = self.origin.database().is_some_and(|database| database.address.dialect == Dialect::Sqlite);
        let request = |set| {
            let (label, shown) = (DataSet::label(set), DataSet::shown(set));
            let mark = self.progress().and_then(|progress| progress.marks.get(&digest(&label))).copied();
            let since = since::bound(mark, self.version_type.as_ref(), &self.options().fetch)?;
            Ok(Request {
                set,
                name: if shown.is_empty() { self.name.clone() } else { format!("{} [{shown}]", self.name) },
                since: if is_text_only
                    || (mark.is_some()
                        && self.version_type == Some(arrow::datatypes::DataType::Utf8)
                        && self.origin.database().is_some())
                {
                    since.map(database::as_day)
                } else {
                    since
                },
                known: validators.and_then(|validators| validators.get(&digest(&label))),
                as_before: None,
            })
        };
        self.sets.iter().map(request).collect()
    }

    pub fn fetch(
        &self,
        requests: &[Request<'_>],
        shelf: &mut Option<Shelf>,
        is_first: bool,
        reading: Options<'_>,
    ) -> Result<Vec<Arrival>> {
        match &self.origin {
            Origin::Database(database) => database.fetch(
                requests,
                &self.by_column,
                self.version.as_deref().filter(|_| !self.has_since),
                self.loader.spool,
            ),
            Origin::Web(web) => {
                // Raw values must not outlast a run, and pages from before another load might undo that.
                let options = self.options();
                let may_last = is_first && !options.dry_run && self.state.rules.tokenize.is_empty();
                let headers = options.fetch.headers.iter().map(|header| header.split([':', '=']).next()).collect_vec();
                let name = may_last.then(|| {
                    digest((
                        stores::resolved(&options.into),
                        self.state.timeline.loads,
                        &self.fingerprint,
                        &options.fetch.paging,
                        headers,
                    ))
                });
                web.fetch(requests, shelf.insert(Shelf::new(name.as_deref())?), reading)
            }
            Origin::Files(paths) => {
                let one = |request: &Request<'_>| {
                    let path = |path: &PathBuf| {
                        path.to_str().map_or(Ok(path.clone()), |text| {
                            place::path(text, &|name| request.value(name)).map(PathBuf::from)
                        })
                    };
                    let paths = paths
                        .iter()
                        .map(path)
                        .collect::<Result<Vec<_>, _>>()
                        .map_err(|cause| Error::unreadable(&self.name, None, cause))?;
                    let inputs = read_all(&locations(&paths, false)?, reading)?;
                    Ok(Arrival { requests: inputs.len() as u64, inputs, seconds: 0, fetched: None })
                };
                requests.par_iter().map(one).collect::<Vec<_>>().into_iter().collect()
            }
        }
    }

    /// What all data sets give, and the shelf that holds any replies. A snapshot needs every record, unless it needs none.
    pub fn first_pass(&self, is_conditional: bool, reading: Options<'_>) -> Result<(Option<Shelf>, Vec<Arrival>)> {
        let (mut shelf, is_unchanged) =
            (None, |arrival: &Arrival| arrival.fetched.as_ref().is_some_and(|pages| pages.is_unchanged));
        let mut arrivals = self.fetch(&self.requests(is_conditional)?, &mut shelf, true, reading)?;
        if self.options().snapshot
            && arrivals.iter().any(is_unchanged)
            && !(arrivals.iter().all(is_unchanged) && self.is_as_last_time())
        {
            let requests = self
                .requests(false)?
                .into_iter()
                .zip(&arrivals)
                .filter(|(_, arrival)| is_unchanged(arrival))
                .map(|(request, _)| request)
                .collect_vec();
            let whole = self.fetch(&requests, &mut None, false, reading)?;
            arrivals
                .iter_mut()
                .filter(|arrival| is_unchanged(arrival))
                .zip(whole)
                .for_each(|(arrival, whole)| *arrival = whole);
        }
        Ok((shelf, arrivals))
    }

    /// Whether the table's last load was a snapshot of just these data sets.
    fn is_as_last_time(&self) -> bool {
        self.progress().is_some_and(|progress| progress.snapshot == Some(self.snapshot_digest()))
    }

    fn snapshot_digest(&self) -> String {
        digest((self.sets.iter().map(DataSet::label).collect_vec(), &self.options().scope, &self.options().fetch.only))
    }

    pub fn feed(&self, arrivals: &[Arrival]) -> Feed {
        let validator = |(set, arrival): (&DataSet, &Arrival)| {
            let (pages, key) = (arrival.fetched.as_ref()?, digest(set.label()));
            let known =
                self.progress().and_then(|progress| progress.validators.get(&key)).filter(|_| pages.is_unchanged);
            Some((key, pages.validator.as_ref().or(known)?.clone()))
        };
        let seconds = |arrival: &Arrival| {
            arrival.fetched.as_ref().is_none_or(|pages| pages.resumed == 0).then_some(arrival.seconds)
        };
        Feed {
            live_name: (!matches!(self.origin, Origin::Files(_))).then(|| self.name.clone()),
            sets: self.sets.iter().map(|set| (digest(set.label()), set.shown())).collect(),
            seconds: self.version.as_ref().map(|_| arrivals.iter().map(seconds).collect()),
            validators: self.sets.iter().zip(arrivals).filter_map(validator).collect(),
            snapshot: self.options().snapshot.then(|| self.snapshot_digest()),
            fingerprint: self.fingerprint.clone(),
            ..Feed::default()
        }
    }

    /// The tests of one data set's records.
    fn tests(&self, set: &DataSet) -> Vec<Test> {
        let values = |value: &String| {
            let name = value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
            match (set.value(name), self.each.iter().find(|(own, _)| own == name)) {
                (Some(own), _) => vec![own.to_string()],
                (None, Some((_, pieces))) => pieces.iter().map(|piece| piece.value.to_string()).collect(),
                (None, None) => vec![value.clone()],
            }
        };
        let given = self.options().fetch.filter.iter().flat_map(|filter| filter.tests.clone()).collect_vec();
        let implied = self.from_replies.iter().map(|name| Test::among(name, vec![format!("{{{name}}}")]));
        let implied =
            implied.filter(|implied| given.iter().all(|test| !test.values.contains(&implied.values[0]))).collect_vec();
        let mut tests = [given, implied].concat();
        tests.iter_mut().for_each(|test| test.values = test.values.iter().flat_map(values).collect());
        tests
    }

    /// Filters what came, and adds it to `inputs`. Returns how many records came, and how many are kept.
    pub fn admit(
        &self,
        arrivals: &mut [Arrival],
        feed: &mut Feed,
        inputs: &mut Vec<Input>,
        labels: &[String],
    ) -> Result<[u64; 2]> {
        let rows = |inputs: &[Input]| {
            inputs.iter().flat_map(|input| &input.chunks).map(|chunk| Ok(chunk.live()?.len())).sum::<Result<u64>>()
        };
        let columns = arrivals
            .iter()
            .flat_map(|arrival| &arrival.inputs)
            .flat_map(|input| &input.chunks)
            .flat_map(|chunk| &chunk.fields)
            .map(|field| field.name().clone())
            .unique()
            .collect_vec();
        let has = |name: &str| columns.iter().any(|own| names::same(own, name));
        let mut counts = [0; 2];
        for (at, (set, arrival)) in self.sets.iter().zip(arrivals).enumerate() {
            counts[0] += rows(&arrival.inputs)?;
            for test in self.tests(set) {
                if !has(&test.column) && !columns.is_empty() {
                    return Err(Error::unknown_column(
                        "--where or --data-sets",
                        &test.column,
                        &self.name,
                        &columns.iter().map(String::as_str).collect_vec(),
                    ));
                }
                arrival.inputs.iter_mut().try_for_each(|input| test.apply(input))?;
            }
            // A reply often leaves out what was asked for, such as the customer whose orders these are.
            for (name, piece) in set
                .0
                .iter()
                .filter(|(name, piece)| piece.span.is_none() && labels.iter().any(|label| names::same(label, name)))
            {
                arrival.inputs.iter_mut().for_each(|input| input.add_constant(name, Some(&piece.value.to_string())));
            }
            counts[1] += rows(&arrival.inputs)?;
            feed.set_of_input.extend(arrival.inputs.iter().map(|_| at));
            inputs.append(&mut arrival.inputs);
        }
        Ok(counts)
    }

    /// The options under which what came is loaded. Some data sets speak only for the rows that they can name.
    pub fn scoped(&self, inputs: &[Input], table: &dyn Store, notes: &mut Vec<String>) -> Load {
        let (mut options, only) = (self.options().clone(), &self.options().fetch.only);
        let reading =
            self.state.readings.get(options.source.as_deref().unwrap_or_default().trim()).cloned().unwrap_or_default();
        let columns = table.fields().into_iter().flatten().map(|field| field.name().as_str());
        let columns = columns
            .chain(
                inputs
                    .iter()
                    .flat_map(|input| &input.chunks)
                    .flat_map(|chunk| &chunk.fields)
                    .filter_map(|field| reading.name_of(field.name())),
            )
            .unique()
            .collect_vec();
        let limits = |(name, pieces): &(String, Vec<Piece>)| {
            let column = reading
                .name_of(name)
                .filter(|ours| columns.iter().any(|own| names::same(own, ours)) && !self.state.rules.tokenizes(ours))?;
            let is_single = |piece: &Piece| {
                piece.span.as_ref().is_none_or(|(last, _)| {
                    *last == piece.value && piece.is_open == [false; 2] && matches!(last, Value::Number(_))
                })
            };
            let is_free = options.scope.iter().all(|limit| !names::same(&limit.column, column));
            pieces
                .iter()
                .map(|piece| {
                    (is_single(piece) && is_free)
                        .then(|| Assignment { column: column.to_owned(), value: piece.value.to_string() })
                })
                .collect::<Option<Vec<_>>>()
        };
        let chosen =
            self.each.iter().filter(|(name, _)| options.snapshot && only.iter().any(|wanted| wanted.column == *name));
        match chosen.map(limits).collect::<Option<Vec<_>>>() {
            Some(limits) => options.scope.extend(limits.concat()),
            None => {
                notes.push("nothing is deleted, since no column says which rows are of these data sets; a run of them all does that".to_owned());
                (options.snapshot, options.scope) = (false, Vec::new());
            }
        }
        options
    }
}
