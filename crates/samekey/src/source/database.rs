//! Data sets that come from a database.

use std::sync::Arc;

use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::Itertools;
use samekey_core::rows::{Spool, fields_named};
use samekey_core::values::Moment;
use samekey_core::{Error, Result};
use samekey_io::read::{Chunk, Input};
use samekey_sql::{Address, Bound, Relation, Source, Value};

use super::{Arrival, Request, place};

pub(super) struct Database<'a> {
    pub address: Address,
    pub query: Option<&'a str>,
    pub source: Source,
}

impl Database<'_> {
    /// The table, if the address names just one.
    pub fn only_table(&self) -> Result<Option<Relation>> {
        let is_one = self.query.is_none()
            && self.address.has_table()
            && place::placeholders(&self.address.inside).next().is_none();
        is_one.then(|| self.source.table(&self.address)).transpose()
    }

    /// A data set's table or query, as text.
    fn wording(&self, request: &Request<'_>) -> Result<String> {
        let (value, table) = (
            &|name: &str| request.value(name),
            request.set.0.iter().find(|(_, piece)| matches!(piece.value, Value::Table(_))),
        );
        match (self.query, table) {
            (Some(query), _) => self.address.dialect.fill(query, value).map_err(|cause| Error::usage("--query", cause)),
            (None, Some((name, _))) if place::placeholders(&self.address.inside).next().is_none() => {
                place::table(&format!("{{{name}}}"), value).map_err(|cause| Error::usage("DATA", cause))
            }
            (None, _) => place::table(&self.address.inside, value).map_err(|cause| Error::usage("DATA", cause)),
        }
    }

    /// `by_column` are the placeholders that select rows of a table by its column of their name.
    pub fn fetch(
        &self,
        requests: &[Request<'_>],
        by_column: &[String],
        version: Option<&str>,
        spool: &dyn Spool,
    ) -> Result<Vec<Arrival>> {
        let (mut relations, mut arrivals) = (HashMap::<String, Relation>::default(), Vec::new());
        for request in requests {
            let wording = self.wording(request)?;
            if !relations.contains_key(&wording) {
                relations.retain(|_, _| self.query.is_none());
                let relation = if self.query.is_some() {
                    self.source.query(&wording)
                } else {
                    self.source.table(&self.address.with_table(&wording))
                };
                relations.insert(wording.clone(), relation?);
            }
            let (relation, mut tests) = (&relations[&wording], Vec::new());
            for (name, piece) in request.set.0.iter().filter(|(name, _)| by_column.contains(name)) {
                let bounds = match &piece.span {
                    Some((_, end)) => vec![
                        (!piece.is_open[0]).then(|| Bound::From(piece.value.clone())),
                        (!piece.is_open[1]).then(|| Bound::Below(end.clone(), piece.is_open[0])),
                    ],
                    None => vec![Some(Bound::Is(piece.value.clone()))],
                };
                tests.extend(bounds.into_iter().flatten().map(|bound| (name.as_str(), bound)));
            }
            let fields = relation.fields();
            if let Some((version, since)) = version.zip(request.since.clone()) {
                let is_text =
                    fields_named(&fields, &[version]).first().is_some_and(|field| *field.data_type() == DataType::Utf8);
                tests.push((version, Bound::From(if is_text { as_day(since) } else { since })));
            }
            let mut chunks = Chunk::of_parts(Arc::new(self.source.read(relation, &tests, spool)?), &fields);
            for (chunk, column) in (0..chunks.len()).cartesian_product(relation.untyped()) {
                chunks[chunk].loosen(column, spool)?;
            }
            if chunks.is_empty() {
                chunks.push(Chunk::empty(&fields, spool)?);
            }
            let input = Input {
                header: Some(fields.iter().map(|field| field.name().clone()).collect()),
                chunks,
                ..Input::empty(&request.name)
            };
            arrivals.push(Arrival { inputs: vec![input], requests: 1, seconds: 0, fetched: None });
        }
        self.source.check_unchanged().map(|()| arrivals)
    }
}

/// A time that is compared as text is safe only as a day, whatever follows that and in whatever zone.
pub(super) fn as_day(since: Value) -> Value {
    let time = since.to_string().parse::<Moment>().ok().filter(|time| time.is_time());
    time.map_or(since, |time| Value::Text(time.less(14 * 3600).to_string().chars().take(10).collect()))
}
