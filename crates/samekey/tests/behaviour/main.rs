//! samekey's behaviour, tested through its binary.

#![allow(clippy::unwrap_used)]

mod docs;
mod formats;
mod model;
mod safety;
mod sandbox;
mod scale;
mod scenarios;
