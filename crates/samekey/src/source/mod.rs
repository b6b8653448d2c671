//! A load that fetches its data a data set at a time: from files, a database or an HTTP server. All of them arrive
//! before anything is planned, so a failed fetch changes nothing.

mod database;
mod filter;
mod grade;
mod pieces;
mod place;
mod plan;
mod sets;
mod shelf;
mod since;
mod web;

pub use filter::Filter;
use plan::{Origin, Plan};
use samekey_core::Result;
use samekey_core::report::{Grade, Report, Share, Status, counted};
use samekey_core::state::Validator;
use samekey_io::read::{Input, Options};
use samekey_io::web::{Fetched, is_address};
use samekey_sql::Value;
use sets::DataSet;
pub use sets::DataSets;
pub(crate) use sets::Values;

use crate::stages::Feed;
use crate::verbs::Loader;
use crate::{Fetch, Load, stores};

/// The placeholder for the version from which records are wanted.
const SINCE: &str = "since";
/// So that memory does not follow the size of the source, unless `--memory` says that it may.
pub(crate) const USUAL_MEMORY: u64 = 256 << 20;

/// What is asked for one data set.
struct Request<'a> {
    set: &'a DataSet,
    /// For messages.
    name: String,
    since: Option<Value>,
    /// What its last reply said of itself.
    known: Option<&'a Validator>,
    /// In a second pass, the digest of the first.
    as_before: Option<u128>,
}

impl Request<'_> {
    fn value(&self, placeholder: &str) -> Option<Value> {
        if placeholder == SINCE { self.since.clone() } else { self.set.value(placeholder) }
    }
}

/// What came.
struct Arrival {
    inputs: Vec<Input>,
    requests: u64,
    seconds: u64,
    fetched: Option<Fetched>,
}

/// Whether a load has anything to fetch, or is only of files and tables as they are.
pub(crate) fn is_fetched(options: &Load) -> bool {
    options.fetch != Fetch::default() || options.data.iter().any(|path| path.to_str().is_some_and(is_address))
}

/// Fetches every data set, and loads them as one batch.
pub(crate) fn load(loader: &Loader<'_>) -> Result<Report> {
    let table = loader.open(0)?;
    let (mut plan, options) = (Plan::new(loader, &*table)?, loader.options);
    let (labels, events) = (loader.labels(&*table)?, crate::events::reader(options, &*table)?);
    let reading = Options { events: events.as_ref(), ..loader.reading(&labels) };
    loader.progress.stage("fetching", None);
    let is_conditional = !options.dry_run
        && !options.change_rules
        && options.types.is_empty()
        && options.at.is_none()
        && plan.version.is_none();
    let is_conditional = is_conditional
        && table.state().is_some_and(|old| old.says_as_much_as(&plan.state))
        && (table.is_proved() || stores::address(&options.into).is_some());
    let (mut shelf, mut arrivals) = plan.first_pass(is_conditional, reading)?;
    // Whatever goes wrong from here on may need the source corrected, so the next run fetches anew.
    shelf.iter_mut().for_each(|shelf| shelf.is_spent = true);

    let pages = || arrivals.iter().filter_map(|arrival| arrival.fetched.as_ref());
    let (resumed, is_counted) =
        (pages().map(|pages| pages.resumed).sum::<u64>(), pages().any(|pages| pages.is_counted));
    let (is_led, unchanged) =
        (pages().any(|pages| pages.is_led_by_replies), pages().filter(|pages| pages.is_unchanged).count());
    let (mut grade, mut feed, mut inputs, mut notes) = (Grade::default(), plan.feed(&arrivals), Vec::new(), Vec::new());
    let [fetched, kept] = plan.admit(&mut arrivals, &mut feed, &mut inputs, &labels)?;
    (grade.key, grade.count) = (
        plan.each.iter().map(|(name, _)| name.clone()).collect(),
        plan.each.iter().map(|(_, pieces)| pieces.len() as u64).product(),
    );
    (grade.requests, grade.fetched, grade.kept) =
        (arrivals.iter().map(|arrival| arrival.requests).sum(), fetched, Share::of(kept, fetched));
    grade::advise(
        &mut grade,
        &plan.from_replies,
        is_led,
        if matches!(plan.origin, Origin::Files(_)) { "file" } else { "request" },
    );
    notes.extend(
        (resumed > 0).then(|| format!("went on from an earlier run, which had fetched {}", counted(resumed, "page"))),
    );
    notes.extend(
        (unchanged > 0)
            .then(|| format!("the server says of {} that nothing has changed", counted(unchanged as u64, "data set"))),
    );

    let mut scoped = plan.scoped(&inputs, &*table, &mut notes);
    if unchanged > 0 {
        (scoped.snapshot, scoped.scope) = (false, Vec::new());
    }
    // Between two requests a record may move to a piece that has been read already.
    let may_have_moved = match &plan.origin {
        Origin::Web(_) => grade.requests > 1 || resumed > 0,
        Origin::Database(database) => grade.requests > 1 && !database.source.is_consistent,
        Origin::Files(_) => false,
    };
    let is_told_to_count = matches!(&plan.origin, Origin::Web(web) if web.counts_pages());
    if !may_have_moved {
        // A database's snapshot must not hold up its writers, of which this load may be one.
        plan.origin = Origin::Files(&[]);
    }
    let is_blank =
        inputs.iter().all(|input| input.header.is_none() && input.chunks.iter().all(|chunk| chunk.size() == 0));
    loader.conceal(&mut inputs, &*table)?;
    let attempt = |options: &Load, inputs: &mut Vec<Input>, feed: &Feed| {
        let loader = Loader { options, feed: Some(feed), ..*loader };
        loader.load_events(inputs, loader.open(0)?, events.as_ref())
    };
    let is_doubtful = is_counted
        && (is_told_to_count || scoped.snapshot || plan.version.is_some() || loader.has_repeats(&inputs, &*table)?);
    let first = match () {
        () if is_blank && table.fields().is_none() => Some(Report::default()),
        () if !may_have_moved || !(is_doubtful || scoped.snapshot) => Some(attempt(&scoped, &mut inputs, &feed)?),
        () if is_doubtful || scoped.expect.is_some() => None,
        // It is loaded at once if that deletes nothing.
        () => Some(attempt(&Load { expect: Some(0), ..scoped.clone() }, &mut inputs, &feed)?)
            .filter(|report| report.status == Status::Ok),
    };
    let mut report = match first {
        Some(report) => report,
        None => {
            let mut requests = plan.requests(false)?;
            requests
                .iter_mut()
                .zip(&arrivals)
                .for_each(|(request, first)| request.as_before = first.fetched.as_ref().map(|pages| pages.digest));
            let (mut again, first_pass) = (plan.fetch(&requests, &mut None, false, reading)?, inputs.len());
            grade.second_pass_requests = again.iter().map(|arrival| arrival.requests).sum();
            plan.admit(&mut again, &mut feed, &mut inputs, &labels)?;
            loader.conceal(&mut inputs[first_pass..], &*table)?;
            let missed = loader.keep_new_keys(&mut inputs, first_pass, &*table)?;
            notes.extend(
                (missed > 0)
                    .then(|| format!("a second pass found {} that the first had missed", counted(missed, "record"))),
            );
            feed.first_pass = Some(first_pass);
            attempt(&scoped, &mut inputs, &feed)?
        }
    };
    grade.overlapping_keys = report.data_sets.take().map_or(0, |own| own.overlapping_keys);
    report.notes.extend(
        notes.into_iter().chain(
            grade
                .advice
                .iter()
                .filter(|_| options.dry_run || !grade.key.is_empty() || !options.fetch.filter.is_empty())
                .cloned(),
        ),
    );
    report.data_sets = Some(grade);
    Ok(report)
}
