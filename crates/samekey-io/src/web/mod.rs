//! Fetches all the pages of an address into files, which are then read as any others are.

mod client;
mod journal;
mod paging;
mod reply;
mod secrets;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

pub use client::{Client, Limits};
use client::{Failure, broken, text_of};
use foldhash::HashSet;
use itertools::Itertools;
use journal::{Entry, Journal};
pub use paging::Paging;
use paging::{Page, is_counting};
use reply::{Detail, Reply};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{self, HeaderMap};
use samekey_core::state::Validator;
use samekey_core::{Error, Result};
pub use secrets::{expanded, expanded_with, is_address, shown_address, shown_value};
use serde_json::value::RawValue;
use url::Url;

use crate::Format;
use crate::read::{self, Input, Options};

/// A reply larger than this goes to disk as it comes, unless something must be found in it.
const SMALL_REPLY: u64 = 8 << 20;
const LARGEST_PAGE: u64 = 512 << 20;
const MOST_PAGES: usize = 1_000_000;
const MOST_EMPTY_PAGES: usize = 1_000;

/// How to fetch and read the replies of one source.
#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    /// Sends the requests.
    pub client: &'a Client,
    /// How replies go on.
    pub paging: &'a Paging,
    /// The JSON pointer to a reply's records.
    pub records: Option<&'a str>,
    /// How to read them.
    pub options: Options<'a>,
    /// Set when any fetch fails, so that the others end too.
    pub stop: &'a AtomicBool,
}

/// All the pages of one address.
#[derive(Default)]
pub struct Fetched {
    /// The files, each with its first page and any format that is known.
    parts: Vec<(PathBuf, usize, Option<Format>)>,
    /// How many pages there were.
    pub pages: u64,
    /// How many of them an earlier run had fetched.
    pub resumed: u64,
    /// A digest of all their records.
    pub digest: u128,
    /// Whether the pages were found by counting, so that a record which moved may have been missed.
    pub is_counted: bool,
    /// Whether a page's address came from the reply before it.
    pub is_led_by_replies: bool,
    /// From the first request to the last.
    pub seconds: u64,
    /// Whether the server says that nothing has changed.
    pub is_unchanged: bool,
    /// What to ask that by next time.
    pub validator: Option<Validator>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

impl Fetcher<'_> {
    /// Fetches into files that start with `stem`, going on from any that are there. `name` is for messages.
    pub fn fetch(&self, name: &str, address: &str, known: Option<&Validator>, stem: &Path) -> Result<Fetched> {
        let url =
            Url::parse(address).map_err(|error| Error::unreadable(name, None, format!("is no address ({error})")))?;
        let mut journal = Journal::open(stem, &url).map_err(Error::io("read", stem))?;
        let resumed = journal.entries.len();
        let mut fetched = self.pages(&url, known, &mut journal);
        // The cursor that an earlier run left may have lapsed.
        let is_lapsed = resumed > 0 && journal.entries.len() == resumed && matches!(fetched, Err(Failure::Refused(_)));
        if is_lapsed {
            journal.cut(0).map_err(Error::io("write", stem))?;
            fetched = self.pages(&url, known, &mut journal);
        }
        let page = if journal.entries.is_empty() {
            name.to_owned()
        } else {
            format!("{name}, page {}", journal.entries.len() + 1)
        };
        let fetched = fetched.map_err(|failure| match failure {
            Failure::Passing(cause) => Error::Unfetched { place: page, cause },
            Failure::Refused(cause) => Error::unreadable(&page, None, cause),
            Failure::Other(error) => error,
        })?;
        let entries = &journal.entries;
        let part = |(_, entry): (usize, &Entry)| {
            (
                journal.part(entry.part),
                entry.part,
                if entry.is_lines { Some(Format::Jsonl) } else { entry.is_csv.then_some(Format::Csv) },
            )
        };
        let filled =
            entries.iter().enumerate().filter(|(_, entry)| entry.bytes > 0).dedup_by(|a, b| a.1.part == b.1.part);
        let later = || entries.iter().filter_map(|entry| Url::parse(entry.next.as_ref()?).ok());
        Ok(Fetched {
            parts: filled.map(part).collect(),
            pages: entries.len().max(1) as u64,
            resumed: if is_lapsed { 0 } else { resumed as u64 },
            digest: entries.iter().fold(0, |all, entry| all.rotate_left(1) ^ entry.digest),
            is_counted: entries.iter().filter(|entry| entry.bytes > 0).count() > 1
                && (self.paging.counts() || later().any(|url| is_counting(&url))),
            is_led_by_replies: entries.len() > 1 && !self.paging.counts(),
            seconds: entries.first().map_or(0, |first| now().saturating_sub(first.asked_at + 1)),
            ..fetched
        })
    }

    fn pages(&self, url: &Url, known: Option<&Validator>, journal: &mut Journal) -> Result<Fetched, Failure> {
        let (home, mut fetched) = (url.origin(), Fetched::default());
        let mut asked: HashSet<String> =
            journal.entries.iter().rev().skip(1).filter_map(|entry| entry.next.clone()).collect();
        let mut seen: HashSet<u128> = journal.entries.iter().map(|entry| entry.digest).collect();
        let (mut all_records, mut empty_pages) = (journal.entries.iter().map(|entry| entry.records).sum(), 0);
        let mut known = known.filter(|_| journal.entries.is_empty() && self.paging.is_single());
        loop {
            let next = match journal.entries.last() {
                None => self.paging.first(url),
                Some(last) => match last.next.as_deref().map(Url::parse) {
                    Some(Ok(next)) if matches!(next.scheme(), "http" | "https") => next,
                    Some(_) => return Err(Failure::Refused("is not an http or https address".to_owned())),
                    None => return Ok(fetched),
                },
            };
            let looping =
                |why: &str| Err(Failure::Refused(format!("{why}, so its paging would never end; check --paging")));
            if !asked.insert(next.to_string()) {
                return looping("has the address of an earlier page");
            } else if journal.entries.len() >= MOST_PAGES || empty_pages >= MOST_EMPTY_PAGES {
                return looping("is past the limit of 1,000,000 pages, or of 1,000 empty ones in a row");
            } else if self.stop.load(Relaxed) {
                return Err(Failure::Passing("was given up, since another request failed".to_owned()));
            }
            let conditions = known
                .take()
                .iter()
                .flat_map(|known| [(header::IF_NONE_MATCH, &known.tag), (header::IF_MODIFIED_SINCE, &known.modified)])
                .filter_map(|(name, value)| Some((name, value.as_ref()?.parse().ok()?)))
                .collect::<HeaderMap>();
            let asked_at = now();
            let take = |reply: Response| {
                let links = reply
                    .headers()
                    .get_all(header::LINK)
                    .iter()
                    .map(|link| String::from_utf8_lossy(link.as_bytes()))
                    .join(",");
                if reply.status() == StatusCode::NOT_MODIFIED {
                    return Ok(None);
                }
                let text = |name| text_of(&reply, name).map(str::to_owned);
                // A time to the second cannot tell of a change in that same second.
                let modified =
                    text(header::LAST_MODIFIED).filter(|modified| Some(modified) != text(header::DATE).as_ref());
                let validator = Validator { tag: text(header::ETAG), modified };
                self.take(reply, &next, &links, journal, all_records).map(|entry| Some((entry, validator)))
            };
            let Some((entry, validator)) = self.client.get(&next, &home, &conditions, take)? else {
                return Ok(Fetched { is_unchanged: true, ..fetched });
            };
            fetched.validator =
                Some(validator).filter(|validator| self.paging.is_single() && *validator != Validator::default());
            if entry.records > 0 && !seen.insert(entry.digest) && self.paging.counts() {
                journal.cut(journal.entries.len()).map_err(Error::io("write", &journal.part(entry.part)))?;
                return looping("has the same records as an earlier page");
            }
            let is_idle = entry.records == 0 || !seen.insert(!entry.digest);
            (all_records, empty_pages) = (all_records + entry.records, if is_idle { empty_pages + 1 } else { 0 });
            let part = journal.part(entry.part);
            journal.add(Entry { asked_at, ..entry }).map_err(Error::io("write", &part))?;
        }
    }

    /// Writes one reply's records to the journal's files.
    fn take(
        &self,
        mut reply: Response,
        asked: &Url,
        links: &str,
        journal: &Journal,
        earlier: u64,
    ) -> Result<Entry, Failure> {
        let (answered, kind) =
            (reply.url().clone(), text_of(&reply, header::CONTENT_TYPE).unwrap_or_default().to_lowercase());
        let headers = &reply
            .headers()
            .iter()
            .filter_map(|(name, text)| Detail::of_header(name.as_str(), text.to_str().ok()?))
            .collect_vec();
        let (is_void, mut body) = (reply.status() == StatusCode::NO_CONTENT, Vec::new());
        reply.by_ref().take(SMALL_REPLY).read_to_end(&mut body).map_err(broken)?;
        let start = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&body).trim_ascii_start();
        let named = self.options.format.or_else(|| Format::of(Path::new(answered.path())));
        let is_lines =
            named == Some(Format::Jsonl) || ["ndjson", "jsonl", "json-lines"].iter().any(|word| kind.contains(word));
        let is_csv = matches!(named, Some(Format::Csv | Format::Tsv)) || kind.contains("csv");
        let is_json = !is_csv && (matches!(start.first(), Some(b'{' | b'[')) || (self.records.is_some() && !is_void));
        if start.starts_with(b"<") || (start.is_empty() && !is_void && !is_lines && !is_csv) {
            let what = if start.is_empty() { "empty" } else { "a web page or XML" };
            return Err(Failure::Refused(format!(
                "its reply is {what}, and not JSON, JSON Lines or CSV; check the address and any login"
            )));
        }
        let is_enveloped = is_json && !is_lines && (start.starts_with(b"{") || self.records.is_some());
        let mut entry = Entry { is_csv, ..Entry::default() };
        let mut page = Page {
            asked,
            answered: &answered,
            links,
            headers,
            envelope: None,
            records: None,
            all_records: earlier,
            pages: journal.entries.len() as u64 + 1,
        };
        let part = journal.part(journal.entries.len());
        let next =
            |page: &Page<'_>| Ok::<_, Failure>(self.paging.next(page).map_err(Failure::Refused)?.map(String::from));

        if body.len() as u64 == SMALL_REPLY && !is_enveloped && self.paging.is_by_headers() {
            journal.write(&mut entry, body.chain(reply)).map_err(broken)?;
            return Ok(Entry { records: 1, next: next(&page)?, ..entry });
        }
        reply.take(LARGEST_PAGE - SMALL_REPLY).read_to_end(&mut body).map_err(broken)?;
        if body.len() as u64 == LARGEST_PAGE {
            return Err(Failure::Refused(
                "its reply is over 512 MiB, which is the limit for a page; ask for smaller pages".to_owned(),
            ));
        }
        if !is_json {
            journal.write(&mut entry, body.as_slice()).map_err(Error::io("write", &part))?;
            let counted = || {
                read::read_as(
                    &part,
                    "a page",
                    Options { format: self.format(is_csv.then_some(Format::Csv)), labels_only: true, ..self.options },
                )
            };
            let records = if self.paging.counts() {
                counted()?.chunks.iter().map(|chunk| u64::from(chunk.size())).sum()
            } else {
                u64::from(!body.is_empty())
            };
            page.records = self.paging.counts().then_some(records);
            return Ok(Entry { records, next: next(&page)?, ..entry });
        }

        let values = serde_json::Deserializer::from_slice(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&body))
            .into_iter::<&RawValue>();
        let values: Vec<&RawValue> = values.try_collect().map_err(|error: serde_json::Error| match error.is_eof() {
            true => Failure::Passing("its reply ends in the middle of its JSON".to_owned()),
            false => Failure::Refused(format!("its reply is not valid JSON ({error})")),
        })?;
        let whole = values.first().filter(|_| values.len() == 1 && !is_lines).map(|whole| Reply::new(whole));
        let records = whole
            .as_ref()
            .map_or(Ok(values), |whole| whole.records(self.records, self.options.labels))
            .map_err(Failure::Refused)?;
        let mut lines = Vec::with_capacity(body.len());
        for record in &records {
            // Outside its strings, which cannot hold one, a line break in JSON is only a space.
            lines.extend(record.get().bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }).chain(*b"\n"));
        }
        (entry.is_lines, entry.records) = (true, records.len() as u64);
        page.envelope = whole.as_ref().filter(|whole| {
            self.records.is_some() || !self.paging.is_by_headers() || !whole.is_record(self.options.labels)
        });
        (page.records, page.all_records) = (Some(entry.records), earlier + entry.records);
        entry.next = next(&page)?;
        journal.write(&mut entry, lines.as_slice()).map_err(Error::io("write", &part))?;
        Ok(entry)
    }

    fn format(&self, known: Option<Format>) -> Option<Format> {
        self.options.format.filter(|format| known != Some(Format::Jsonl) || *format == Format::Debezium).or(known)
    }

    /// The records that were fetched. In JSON, a line is a record's number.
    pub fn read(&self, name: &str, fetched: &Fetched) -> Result<Vec<Input>> {
        let read = |(path, page, format): &(PathBuf, usize, Option<Format>)| {
            let name = if fetched.parts.len() > 1 { format!("{name}, page {}", page + 1) } else { name.to_owned() };
            read::read_as(path, &name, Options { format: self.format(*format), ..self.options })
        };
        fetched.parts.iter().map(read).collect()
    }
}

/// Reads all the pages of an address that needs no settings.
pub(crate) fn read_plainly(address: &str, options: Options<'_>) -> Result<Input> {
    let (name, folder) =
        (shown_address(address), tempfile::tempdir().map_err(Error::io("write", &std::env::temp_dir()))?);
    let address = expanded(address).map_err(|cause| Error::unreadable(&name, None, cause))?;
    let (client, paging) = (&Client::new([], Limits::default())?, &Paging::default());
    let fetcher = Fetcher { client, paging, records: None, options, stop: &AtomicBool::new(false) };
    let mut inputs =
        fetcher.read(&name, &fetcher.fetch(&name, &address, None, &folder.path().join("pages"))?)?.into_iter();
    let mut all = inputs.next().unwrap_or_else(|| Input::empty(&name));
    all.chunks.extend(inputs.flat_map(|input| input.chunks));
    Ok(all)
}
