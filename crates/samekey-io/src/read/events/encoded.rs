//! Values as Kafka Connect's JSON converter writes them.

use arrow::datatypes::i256;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, NaiveTime};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Postgres's infinite times are this far out, in any unit.
const INFINITE: i64 = 9_223_372_036_825_200_000;

/// How a field is encoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Encoding {
    /// The unscaled number as bytes in base 64, with this scale.
    Decimal(i32),
    /// Days since 1970.
    Date,
    /// Ticks since midnight, of which so many make a second.
    Time(i64),
    /// Ticks since 1970, likewise.
    Timestamp(i64),
    /// In base 64.
    Bytes,
    /// A list of such.
    List(Box<Encoding>),
}

fn decimal(bytes: &str, scale: i64) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(bytes).ok().filter(|bytes| (1..=32).contains(&bytes.len()))?;
    let mut wide = [if bytes[0] < 0x80 { 0 } else { 0xFF }; 32];
    wide[32 - bytes.len()..].copy_from_slice(&bytes);
    let (digits, places) = (
        i256::from_be_bytes(wide).to_string(),
        usize::try_from(scale.unsigned_abs()).ok().filter(|places| *places < 1000)?,
    );
    let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
    if scale <= 0 {
        return Some(if digits == "0" { digits.to_owned() } else { format!("{sign}{digits}{}", "0".repeat(places)) });
    }
    let padded = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// A NUMERIC with no scale of its own carries one, so it needs no schema.
pub(super) fn variable_decimal(raw: &RawValue) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Variable {
        scale: i64,
        value: String,
    }
    let Variable { scale, value } = raw.get().starts_with('{').then(|| serde_json::from_str(raw.get()).ok())??;
    decimal(&value, scale)
}

impl Encoding {
    /// That of a field with this schema, unless its JSON is its value.
    pub(super) fn of(schema: &Value) -> Option<Self> {
        let name = schema["name"].as_str().unwrap_or_default();
        let name =
            name.strip_prefix("io.debezium.time.").or_else(|| name.strip_prefix("org.apache.kafka.connect.data."));
        let per_second = |name: &str| {
            if name.starts_with("Nano") {
                1_000_000_000
            } else if name.starts_with("Micro") {
                1_000_000
            } else {
                1_000
            }
        };
        Some(match (name, schema["type"].as_str()?) {
            (Some("Decimal"), _) => {
                Self::Decimal(schema["parameters"]["scale"].to_string().trim_matches('"').parse().ok()?)
            }
            (Some("Date"), _) => Self::Date,
            (Some(name @ ("Time" | "MicroTime" | "NanoTime")), _) => Self::Time(per_second(name)),
            (Some(name @ ("Timestamp" | "MicroTimestamp" | "NanoTimestamp")), _) => Self::Timestamp(per_second(name)),
            (_, "bytes") => Self::Bytes,
            (_, "array") => Self::List(Box::new(Self::of(&schema["items"])?)),
            _ => return None,
        })
    }

    /// The JSON of the value that `raw` encodes, if it is one of this kind.
    pub(super) fn decode(&self, raw: &RawValue) -> Option<String> {
        let (text, whole) = (|| serde_json::from_str::<String>(raw.get()).ok(), || raw.get().parse::<i64>().ok());
        let nanos = |ticks: i64, per_second: i64| (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
        let spelled = match self {
            Self::Decimal(scale) => return decimal(&text()?, (*scale).into()),
            Self::List(item) => {
                let items: Vec<&RawValue> = serde_json::from_str(raw.get()).ok()?;
                return Some(format!(
                    "[{}]",
                    items.iter().map(|raw| item.decode(raw).unwrap_or_else(|| raw.get().to_owned())).join(",")
                ));
            }
            Self::Bytes => format!("{:02x}", BASE64_STANDARD.decode(text()?).ok()?.iter().format("")),
            Self::Date => NaiveDate::from_epoch_days(whole()?.clamp(-719_162, 2_932_896) as i32)?.to_string(),
            Self::Time(per_second) => {
                let (ticks, day) = (whole()?, 86_400 * per_second);
                match NaiveTime::from_num_seconds_from_midnight_opt(
                    u32::try_from(ticks.div_euclid(*per_second)).unwrap_or(u32::MAX),
                    nanos(ticks, *per_second),
                ) {
                    Some(time) => time.to_string(),
                    // MySQL's TIME is a duration, and Postgres's may be 24:00:00.
                    None => {
                        let (sign, ticks) = (if ticks < 0 { "-" } else { "" }, ticks.checked_abs()?);
                        let time = NaiveTime::from_num_seconds_from_midnight_opt(
                            (ticks % day / per_second) as u32,
                            nanos(ticks, *per_second),
                        )?;
                        format!("{sign}{:02}{}", ticks / per_second / 3600, &time.to_string()[2..])
                    }
                }
            }
            Self::Timestamp(per_second) => match whole()? {
                ticks if ticks >= INFINITE => "9999-12-31T23:59:59.999999".to_owned(),
                ticks if ticks <= -INFINITE => "0001-01-01T00:00:00".to_owned(),
                ticks => format!(
                    "{:?}",
                    DateTime::from_timestamp(ticks.div_euclid(*per_second), nanos(ticks, *per_second))?.naive_utc()
                ),
            },
        };
        Some(format!("\"{spelled}\""))
    }
}

/// What stands for a large value that did not change, in each type of column.
pub(super) struct Placeholder {
    forms: Vec<Value>,
    longest: usize,
}

impl Placeholder {
    pub const USUAL: &str = "__debezium_unavailable_value";

    pub fn new(given: &str) -> Self {
        let bytes = given.strip_prefix("hex:").and_then(samekey_core::values::parse_hex).unwrap_or(given.into());
        let (text, encoded) = (String::from_utf8_lossy(&bytes).into_owned(), BASE64_STANDARD.encode(&bytes));
        let (pair, signed) = (json!({&text: text}), bytes.iter().map(|&byte| byte as i8).collect_vec());
        let mut forms = vec![
            json!(text),
            json!(encoded),
            json!([text]),
            json!([encoded]),
            json!(signed),
            json!(pair.to_string()),
            pair,
        ];
        forms.extend((given == Self::USUAL).then(|| json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])));
        Self { forms, longest: 16 * bytes.len() + 64 }
    }

    pub fn is(&self, raw: &RawValue) -> bool {
        let raw = raw.get();
        let may_be = raw.starts_with(['[', '{'])
            || raw.contains('\\')
            || self.forms[..2].iter().any(|form| form.as_str().map(str::len) == raw.len().checked_sub(2));
        may_be && raw.len() <= self.longest && serde_json::from_str(raw).is_ok_and(|value| self.forms.contains(&value))
    }
}
