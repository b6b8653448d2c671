//! Where an event stands in its database's log.

use samekey_core::state::LogPosition;
use serde_json::Value;

/// A binlog file is far smaller than this.
const BINLOG_BYTES: u128 = 1_000_000_000_000;

fn number(value: &Value) -> Option<u128> {
    let written = |text: &str| match text.split_once('/') {
        Some((high, low)) => {
            Some(u128::from(u32::from_str_radix(high, 16).ok()?) << 32 | u128::from(u32::from_str_radix(low, 16).ok()?))
        }
        None => text.parse::<u64>().ok().map(u128::from),
    };
    value.as_u64().map(u128::from).or_else(|| written(value.as_str()?))
}

/// SQL Server's ten bytes, written as `00000027:00000758:0005`.
fn ten_bytes(value: &Value) -> Option<u128> {
    u128::from_str_radix(&value.as_str()?.replace(':', ""), 16).ok().filter(|lsn| lsn >> 80 == 0)
}

/// The position in an event's `source`. A snapshot's read comes before any change at the place where it was taken.
pub(super) fn of(source: &Value, is_read: bool) -> Option<LogPosition> {
    let (major, minor) = if let Some(commit) = ten_bytes(&source["commit_lsn"]) {
        (
            commit,
            ten_bytes(&source["change_lsn"]).unwrap_or(0) << 20
                | number(&source["event_serial_no"]).unwrap_or(0).min((1 << 20) - 1),
        )
    } else if let Some(file) = source["file"].as_str() {
        let file = u128::from(file.rsplit('.').next()?.parse::<u32>().ok()?);
        (file * BINLOG_BYTES + number(&source["pos"])?, number(&source["row"]).unwrap_or(0))
    } else {
        // A row's lock keeps its changes in order. The commit before their own puts them after a snapshot that they span.
        let sequence = source["sequence"]
            .as_str()
            .and_then(|pair| serde_json::from_str(pair).ok())
            .unwrap_or(source["sequence"].clone());
        let own = number(&sequence[1]).or_else(|| number(&source["lsn"]))?;
        (number(&sequence[0]).filter(|_| !is_read || source["snapshot"] == "incremental").unwrap_or(0).max(own), own)
    };
    let is_first = is_read && source["snapshot"] != "incremental";
    Some(LogPosition(major, if is_first { 0 } else { 2 * minor + 1 + u128::from(is_read) }))
}
