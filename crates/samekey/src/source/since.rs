//! From a data set's high mark to the version that is asked for.

use arrow::datatypes::DataType;
use samekey_core::values::{Moment, to_text};
use samekey_core::{Error, Result};
use samekey_sql::Value;

use crate::Fetch;

/// A transaction that is open during one run commits later, with a version from before it.
const USUAL_SECONDS: u64 = 600;
const USUAL_NUMBER: u64 = 1000;

/// The mark less the overlap, spelled as a version of this type is; or, with no mark yet, any start that was given.
pub(super) fn bound(mark: Option<Moment>, data_type: Option<&DataType>, settings: &Fetch) -> Result<Option<Value>> {
    let start =
        settings.since.as_ref().map(|since| since.parse().map_or_else(|_| Value::Text(since.clone()), Value::Number));
    let Some((mark, data_type)) = mark.zip(data_type) else { return Ok(start) };
    let overlap = match settings.overlap.as_deref() {
        None => Some(if mark.is_time() { USUAL_SECONDS } else { USUAL_NUMBER }),
        Some(given) if mark.is_time() => humantime::parse_duration(given).ok().map(|period| period.as_secs()),
        Some(given) => given.parse().ok(),
    };
    let wanted = if mark.is_time() {
        "must be a period such as 10m, since the versions are times"
    } else {
        "must be a whole number, as the versions are"
    };
    // At least one step back, so that a source which takes the bound as exclusive still sends equal versions.
    let bound = mark.less(overlap.ok_or_else(|| Error::usage("--overlap", wanted))?.max(1));
    if settings
        .since
        .as_ref()
        .and_then(|since| since.parse::<Moment>().ok())
        .is_some_and(|start| start.is_time() == bound.is_time() && start > bound)
    {
        return Ok(start);
    }
    Ok(Some(match bound.to_string().parse::<i128>() {
        Ok(number) if mark >= "0".parse()? => Value::Number(number.max(-1)),
        Ok(number) => Value::Number(number),
        Err(_) if data_type.is_temporal() => {
            Value::Text(to_text(&Moment::write([bound].into_iter(), data_type)?, None)?.value(0).to_owned())
        }
        Err(_) => Value::Text(bound.to_string()),
    }))
}
