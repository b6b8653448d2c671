//! Data sets that come over HTTP.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::state::Validator;
use samekey_core::{Error, Result};
use samekey_io::read::Options;
use samekey_io::web::{Client, Fetched, Fetcher, Limits, Paging};

use super::shelf::Shelf;
use super::{Arrival, Request, place};
use crate::Fetch;

const USUAL_CONCURRENCY: usize = 4;

pub(super) struct Web<'a> {
    template: &'a str,
    settings: &'a Fetch,
    client: Client,
    paging: Paging,
}

impl<'a> Web<'a> {
    pub fn new(template: &'a str, settings: &'a Fetch) -> Result<Self> {
        let usual = Limits::default();
        let limits = Limits {
            rate: settings.rate,
            timeout: settings.timeout.unwrap_or(usual.timeout),
            retries: settings.retries.unwrap_or(usual.retries),
        };
        let pair = |header: &'a String| {
            header.split_once([':', '=']).ok_or_else(|| {
                Error::usage("--headers", "needs a name and a value, as in 'Authorization: Bearer ${TOKEN}'")
            })
        };
        let client = Client::new(settings.headers.iter().map(pair).collect::<Result<Vec<_>>>()?, limits)?;
        Ok(Self { template, settings, client, paging: Paging::new(&settings.paging)? })
    }

    pub fn counts_pages(&self) -> bool {
        self.paging.counts()
    }

    /// Fetches and reads each data set, but reads none whose records are `as_before`.
    pub fn fetch(&self, requests: &[Request<'_>], shelf: &Shelf, options: Options<'_>) -> Result<Vec<Arrival>> {
        let (stop, next) = (&AtomicBool::new(false), AtomicUsize::new(0));
        let fetcher = Fetcher {
            client: &self.client,
            paging: &self.paging,
            records: self.settings.records.as_deref(),
            options,
            stop,
        };
        let one = |request: &Request<'_>, known: Option<&Validator>| {
            let address = place::address(self.template, &|name| request.value(name))
                .map_err(|cause| Error::unreadable(&request.name, None, cause))?;
            fetcher.fetch(&request.name, &address, known, &shelf.stem(&address))
        };
        let work = || {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .map_while(|at| Some((at, requests.get(at).filter(|_| !stop.load(Relaxed))?)));
            // Only the first failure has a cause of its own.
            let fetched = taken.map(|(at, request)| {
                (at, one(request, request.known).map_err(|error| (!stop.swap(true, Relaxed)).then_some(error)))
            });
            fetched.collect_vec()
        };
        let threads = self.settings.concurrency.map_or(USUAL_CONCURRENCY, usize::from).min(requests.len());
        let done = std::thread::scope(|scope| {
            let workers = (0..threads).map(|_| scope.spawn(work)).collect_vec();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect_vec()
        });
        let (fetched, failed): (Vec<Fetched>, Vec<_>) =
            done.into_iter().sorted_by_key(|(at, _)| *at).map(|(_, done)| done).partition_result();
        failed.into_iter().flatten().next().map_or(Ok(()), Err)?;
        let arrival = |(request, fetched): (&Request<'_>, Fetched)| {
            let inputs = if request.as_before == Some(fetched.digest) {
                Vec::new()
            } else {
                fetcher.read(&request.name, &fetched)?
            };
            Ok(Arrival { inputs, requests: fetched.pages, seconds: fetched.seconds, fetched: Some(fetched) })
        };
        requests.par_iter().zip(fetched).map(arrival).collect::<Vec<_>>().into_iter().collect()
    }
}
