//! Sends one request: at the allowed rate, through redirects, and again while that may help.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use samekey_core::report::printable;
use samekey_core::{Error, Result};
use url::{Origin, Url};

use super::secrets::expanded;

const MOST_REDIRECTS: usize = 10;
/// A server that says when to come back is not failing, so it gets more tries.
const MOST_WAITS: u32 = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// How hard a server may be pressed.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most requests in a second.
    pub rate: Option<f64>,
    /// How long to wait for a connection, or for the next bytes.
    pub timeout: Duration,
    /// How often to try a failed request again.
    pub retries: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rate: None, timeout: Duration::from_secs(60), retries: 5 }
    }
}

/// Why a request gave nothing.
pub(super) enum Failure {
    /// It may pass.
    Passing(String),
    /// The server has turned it down.
    Refused(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// What all the requests of one source share.
pub struct Client {
    http: reqwest::blocking::Client,
    headers: HeaderMap,
    limits: Limits,
    /// When the next request may go.
    gate: Mutex<Instant>,
}

fn causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).last().unwrap_or_default()
}

pub(super) fn broken(error: std::io::Error) -> Failure {
    Failure::Passing(format!("its reply broke off ({})", causes(&error)))
}

pub(super) fn text_of(reply: &Response, name: HeaderName) -> Option<&str> {
    reply.headers().get(name)?.to_str().ok()
}

fn asked_wait(reply: &Response) -> Option<Duration> {
    let asked = text_of(reply, header::RETRY_AFTER)?.trim();
    let seconds = asked.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| {
        // By the server's own clock, where it gives that.
        let now = text_of(reply, header::DATE).and_then(|now| httpdate::parse_http_date(now).ok());
        Some(
            httpdate::parse_http_date(asked)
                .ok()?
                .duration_since(now.unwrap_or_else(SystemTime::now))
                .unwrap_or_default(),
        )
    })
}

impl Client {
    /// The values of `headers` may hold `${NAME}`.
    pub fn new<'a>(headers: impl IntoIterator<Item = (&'a str, &'a str)>, limits: Limits) -> Result<Self> {
        let header = |(name, value): (&str, &str)| {
            let wrong = |cause: &str| Error::usage("--headers", format!("`{}` {cause}", printable(name)));
            let value = expanded(value).map_err(|cause| wrong(&cause))?;
            let mut value = HeaderValue::from_str(value.trim())
                .map_err(|_| wrong("has a line break or control character in its value"))?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name.trim()).map_err(|_| wrong("is no name for a header"))?, value))
        };
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("samekey/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(limits.timeout)
            .build();
        let http = http.map_err(|error| Error::usage("HTTP", format!("cannot be set up ({})", causes(&error))))?;
        Ok(Self {
            http,
            headers: headers.into_iter().map(header).collect::<Result<_>>()?,
            limits,
            gate: Mutex::new(Instant::now()),
        })
    }

    /// Keeps every request back for at least so long.
    fn hold_back(&self, wait: Duration) {
        let mut gate = self.gate.lock().unwrap_or_else(PoisonError::into_inner);
        *gate = (Instant::now() + wait).max(*gate);
    }

    fn wait_for_turn(&self) {
        let gap = self.limits.rate.and_then(|rate| Duration::try_from_secs_f64(1.0 / rate).ok()).unwrap_or_default();
        loop {
            let (mut gate, now) = (self.gate.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
            let wait = gate.saturating_duration_since(now);
            if wait.is_zero() {
                *gate = now + gap.min(LONGEST_WAIT);
                return;
            }
            drop(gate);
            std::thread::sleep(wait);
        }
    }

    /// The user's headers go only to `home`.
    fn follow(&self, url: &Url, home: &Origin, own: &HeaderMap) -> Result<Response, Failure> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            self.wait_for_turn();
            let headers = if url.origin() == *home { self.headers.clone() } else { HeaderMap::new() };
            let sent = self.http.get(url.clone()).headers(headers).headers(own.clone()).send();
            // The error's own words would quote the address, which may be signed.
            let reply =
                sent.map_err(|error| Failure::Passing(format!("no reply came ({})", causes(&error.without_url()))))?;
            let moved = text_of(&reply, header::LOCATION)
                .filter(|_| reply.status().is_redirection() && reply.status() != StatusCode::NOT_MODIFIED);
            let Some(moved) = moved else { return Ok(reply) };
            url = url
                .join(moved)
                .map_err(|_| Failure::Refused("redirects to something that is no address".to_owned()))?;
        }
        Err(Failure::Refused(format!("redirects more than {MOST_REDIRECTS} times")))
    }

    /// Gets `url` and has `take` read the reply, and does both again after a failure that may pass.
    pub(super) fn get<T>(
        &self,
        url: &Url,
        home: &Origin,
        own: &HeaderMap,
        mut take: impl FnMut(Response) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (mut failures, mut waits) = (0, 0);
        loop {
            let mut asked = None;
            let taken = self.follow(url, home, own).and_then(|reply| {
                let status = reply.status();
                asked = asked_wait(&reply).filter(|_| !status.is_success());
                let said = format!("the server answers {status}");
                match status.as_u16() {
                    200 | 203 | 204 => take(reply),
                    304 if !own.is_empty() => take(reply),
                    408 | 425 | 429 | 500 | 502..=599 => Err(Failure::Passing(said)),
                    403 if asked.is_some() => Err(Failure::Passing(said)),
                    401 | 403 if reply.url().origin() != *home => {
                        Err(Failure::Refused(format!("{said}, from another origin, to which no header is sent")))
                    }
                    401 | 403 => Err(Failure::Refused(format!("{said}; check the token in --headers"))),
                    _ => Err(Failure::Refused(format!("{said}; check the address"))),
                }
            });
            let Err(Failure::Passing(cause)) = taken else { return taken };
            *if asked.is_some() && waits < MOST_WAITS { &mut waits } else { &mut failures } += 1;
            if let Some(asked) = asked.filter(|asked| *asked > LONGEST_WAIT) {
                return Err(Failure::Passing(format!("{cause}, and asks for a wait of {} seconds", asked.as_secs())));
            }
            if failures > self.limits.retries {
                let tries = [cause]
                    .into_iter()
                    .chain((failures + waits > 1).then(|| format!("after {} tries", failures + waits)));
                return Err(Failure::Passing(tries.into_iter().join(", ")));
            }
            let pause = Duration::from_millis(100 << failures.min(8)).mul_f64(0.75 + fastrand::f64() / 2.0);
            match asked {
                Some(asked) => self.hold_back(asked.max(Duration::from_millis(20))),
                None => std::thread::sleep(pause),
            }
        }
    }
}
