//! From one page of a reply to the address of the next.

use samekey_core::report::{printable, thousands};
use samekey_core::{Error, Result};
use url::Url;

use super::reply::{Detail, Reply};

/// How a server's replies go on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Paging {
    way: Way,
    /// Where a reply says whether there is more.
    more: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
enum Way {
    /// By a Link header, or an address that the reply calls next.
    #[default]
    Shown,
    None,
    Next(String),
    Cursor {
        pointer: String,
        parameter: String,
    },
    Page {
        parameter: String,
        first: u64,
    },
    Offset {
        parameter: String,
        first: u64,
    },
}

/// What is known once a page has come.
pub(super) struct Page<'a> {
    /// Where it was asked for, and where it came from.
    pub asked: &'a Url,
    pub answered: &'a Url,
    pub links: &'a str,
    pub headers: &'a [Detail],
    /// Unless it is no JSON, or is itself a record.
    pub envelope: Option<&'a Reply<'a>>,
    /// Its records, and those of all pages so far, if they were counted.
    pub records: Option<u64>,
    pub all_records: u64,
    pub pages: u64,
}

fn with_parameter(url: &Url, name: &str, value: &str) -> Url {
    let others =
        url.query().unwrap_or_default().split('&').filter(|pair| {
            !pair.is_empty() && url::form_urlencoded::parse(pair.as_bytes()).all(|(own, _)| own != name)
        });
    let mut next = url.clone();
    next.set_query(Some(&others.collect::<Vec<_>>().join("&")));
    next.query_pairs_mut().append_pair(name, value);
    next
}

fn number_in(url: &Url, name: &str) -> Option<u64> {
    url.query_pairs().find(|(own, _)| own == name)?.1.parse().ok()
}

/// The target of the link whose relation is `next`, in Link headers (RFC 8288).
pub(super) fn next_link(links: &str) -> Option<&str> {
    let mut is_quoted = false;
    let starts_link = |letter| {
        is_quoted ^= letter == '"';
        letter == '<' && !is_quoted
    };
    links.split(starts_link).skip(1).filter_map(|link| link.split_once('>')).find_map(|(target, parameters)| {
        let relation = parameters
            .split(';')
            .filter_map(|pair| pair.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?
            .1;
        relation.split([' ', '"', ',']).any(|kind| kind.eq_ignore_ascii_case("next")).then_some(target.trim())
    })
}

/// Whether an address counts pages or records, so that a record which moves can be missed.
pub(super) fn is_counting(url: &Url) -> bool {
    let counts = |name: &str| {
        samekey_core::names::has_word(name, "page offset skip start p")
            && !samekey_core::names::has_word(name, "size per limit")
    };
    url.query_pairs().any(|(name, value)| counts(&name) && value.parse::<u64>().is_ok())
}

impl Paging {
    /// Reads settings such as `link`, `page=p`, or `cursor=/meta/next` and `param=after`.
    pub fn new(settings: &[String]) -> Result<Self> {
        const EXPECTED: &str = "link, none, next=POINTER, cursor=POINTER with param=NAME, page=NAME or offset=NAME, \
                                perhaps with first=N and more=POINTER";
        let wrong = || Error::Syntax { given: settings.join(","), expected: EXPECTED };
        let pairs: Vec<_> = settings.iter().map(|setting| setting.split_once('=').unwrap_or((setting, ""))).collect();
        let given = |wanted: &str| {
            pairs.iter().find(|(name, _)| name.trim() == wanted).map(|(_, value)| value.trim().to_owned())
        };
        let pointer = |given: String| if given.starts_with('/') { Ok(given) } else { Err(wrong()) };
        let named = |given: String, usual: &str| if given.is_empty() { usual.to_owned() } else { given };
        let first = |usual: u64| given("first").map_or(Ok(usual), |first| first.parse().map_err(|_| wrong()));
        let ways: Vec<_> =
            pairs.iter().filter(|(name, _)| !["param", "first", "more"].contains(&name.trim())).collect();
        let way = match ways.as_slice() {
            [] => Way::Shown,
            [(name, value)] => match (name.trim(), value.trim().to_owned()) {
                ("link", _) => Way::Shown,
                ("none", _) => Way::None,
                ("next", value) => Way::Next(pointer(value)?),
                ("cursor", value) => Way::Cursor {
                    pointer: pointer(value)?,
                    parameter: named(given("param").unwrap_or_default(), "cursor"),
                },
                ("page", value) => Way::Page { parameter: named(value, "page"), first: first(1)? },
                ("offset", value) => Way::Offset { parameter: named(value, "offset"), first: first(0)? },
                _ => return Err(wrong()),
            },
            _ => return Err(wrong()),
        };
        Ok(Self { way, more: given("more").map(pointer).transpose()? })
    }

    /// Whether it was told to count pages or records.
    pub fn counts(&self) -> bool {
        matches!(self.way, Way::Page { .. } | Way::Offset { .. })
    }

    /// Whether it needs nothing from a reply's body.
    pub(super) fn is_by_headers(&self) -> bool {
        matches!(self.way, Way::Shown | Way::None) && self.more.is_none()
    }

    /// Whether there is only one page, whatever comes. Otherwise a first page that is unchanged may have gained a second.
    pub(super) fn is_single(&self) -> bool {
        self.way == Way::None
    }

    pub(super) fn first(&self, url: &Url) -> Url {
        match &self.way {
            Way::Page { parameter, first } | Way::Offset { parameter, first }
                if number_in(url, parameter).is_none() =>
            {
                with_parameter(url, parameter, &first.to_string())
            }
            _ => url.clone(),
        }
    }

    /// The address of the next page, unless this is the last.
    pub(super) fn next(&self, page: &Page<'_>) -> Result<Option<Url>, String> {
        let mut details = page.headers.to_vec();
        page.envelope.inspect(|envelope| envelope.details("", &mut details));
        let text = |pointer: &str| page.envelope.and_then(|envelope| envelope.text(pointer));
        let is_yes = |text: &str| !matches!(text, "" | "false" | "0");
        let flag = |detail: &Detail| match detail.name.as_str() {
            "hasmore" | "hasnext" | "hasnextpage" | "more" | "exceededtransferlimit" | "istruncated" => {
                Some(is_yes(&detail.text))
            }
            "islast" | "islastpage" | "endofstream" => Some(!is_yes(&detail.text)),
            _ => None,
        };
        let more = match &self.more {
            Some(pointer) => Some(is_yes(
                &text(pointer).ok_or_else(|| format!("its reply has nothing at {pointer}, which --paging names"))?,
            )),
            None => details.iter().find_map(flag),
        };
        let joined = |address: &str| {
            page.answered.join(address).map_err(|_| "its reply names a next page that is no address".to_owned())
        };
        let is_next = |detail: &&Detail| {
            detail.name.starts_with("next")
                || matches!(detail.name.as_str(), "odatanextlink" | "continuationtoken" | "mscontinuation" | "afterurl")
        };
        let onward = details.iter().filter(is_next).filter(|detail| is_yes(&detail.text));
        let says_none = details.iter().any(|detail| is_next(&detail)) && onward.clone().next().is_none();
        let step = |parameter: &str, by: u64| {
            let goes_on = page.records != Some(0) && !says_none;
            goes_on.then(|| {
                with_parameter(
                    page.asked,
                    parameter,
                    &number_in(page.asked, parameter).unwrap_or(0).saturating_add(by).to_string(),
                )
            })
        };
        let number = |names: &[&str]| {
            let mut named = details.iter().filter(|detail| names.contains(&detail.name.as_str()));
            named.find_map(|detail| Some((&detail.pointer, detail.text.parse::<u64>().ok()?)))
        };
        let total = number(&[
            "total",
            "totalcount",
            "totalresults",
            "totalrecords",
            "totalitems",
            "totalelements",
            "totalsize",
            "count",
        ])
        .filter(|(_, total)| page.records.is_some() && *total > page.all_records);
        if let (Way::Page { parameter, first: 1 }, Some((_, total))) = (&self.way, total)
            && (more == Some(false) || step(parameter, 1).is_none())
            && number_in(page.asked, parameter) == Some(page.pages)
            && (total - page.all_records) * page.pages.saturating_sub(1).max(1) >= page.all_records
        {
            let (came, total) = (thousands(page.all_records), thousands(total));
            return Err(format!(
                "its pages end after {came} of {total} records; if they count from 0, add first=0 to --paging"
            ));
        }
        let next = match &self.way {
            Way::None => return Ok(None),
            _ if more == Some(false) => return Ok(None),
            Way::Next(pointer) => {
                text(pointer).filter(|next| !next.is_empty()).map(|next| joined(&next)).transpose()?
            }
            Way::Cursor { pointer, parameter } => text(pointer)
                .filter(|cursor| !cursor.is_empty() && cursor != "false")
                .map(|cursor| with_parameter(page.asked, parameter, &cursor)),
            Way::Page { parameter, .. } => return Ok(step(parameter, 1)),
            Way::Offset { parameter, .. } => return Ok(step(parameter, page.records.unwrap_or(0))),
            Way::Shown => {
                let is_address =
                    |text: &&str| ["http://", "https://", "/", "?"].iter().any(|start| text.starts_with(start));
                let named =
                    onward.clone().filter(|detail| !detail.name.contains("token") && !detail.name.contains("cursor"));
                next_link(page.links)
                    .or_else(|| named.map(|detail| detail.text.as_str()).find(is_address))
                    .map(joined)
                    .transpose()?
            }
        };
        if next.is_some() {
            return Ok(next);
        }

        // To stop at a page that is not the last would lose records, and in a snapshot delete them.
        let is_unpaged = self.way == Way::Shown && page.pages == 1;
        let is_token = |detail: &&Detail| {
            let is_opaque = detail.name == "offset" && detail.text.parse::<f64>().is_err();
            is_yes(&detail.text)
                && (is_opaque || matches!(detail.name.as_str(), "cursor" | "aftercursor" | "continue" | "continuation"))
        };
        let token = details.iter().find(is_token).filter(|_| page.pages == 1);
        let pages = number(&["totalpages", "pages", "pagecount", "lastpage"]).filter(|(_, pages)| *pages > 1);
        let is_followed = matches!(&self.way, Way::Next(own) | Way::Cursor { pointer: own, .. } if text(own).is_some() || page.pages > 1);
        let sign = match (
            onward.into_iter().next().or(token).filter(|_| !is_followed),
            total.or(pages).filter(|_| is_unpaged),
        ) {
            (Some(detail), _) => format!("has {}", printable(&detail.pointer)),
            _ if !is_followed && next_link(page.links).is_some() => "has a Link to the next".to_owned(),
            _ if more == Some(true) => "says that there is more".to_owned(),
            (_, Some((pointer, number))) => format!("has {} of {}", printable(pointer), thousands(number)),
            _ => return Ok(None),
        };
        Err(format!(
            "its reply {sign}, so this seems not to be the last page; say how to go on, as in --paging cursor=/next,param=cursor or --paging page=page, or give --paging none"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        assert_eq!(
            next_link(r#"<https://a/?x=1,2>; rel="prev", <https://a/?p=3>; title="x<y"; REL="last next""#),
            Some("https://a/?p=3")
        );
        assert_eq!(next_link("</b>;rel=next, </c>;rel=last"), Some("/b"));
        assert_eq!(next_link(r#"</b>; rel="last"; title="next""#), None);
    }
}
