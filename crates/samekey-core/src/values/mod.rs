//! Values and their types: reading them from text, writing them as text, and converting them without loss.

mod capacity;
mod convert;
mod json;
mod moment;
mod notation;
mod number;
mod pack;
pub mod personal;
mod profile;
mod sheet;
mod spelling;
mod text;
mod time;
mod token;
mod types;

pub use capacity::Capacity;
pub use convert::{Converted, Mode, convert, convert_exactly, has_value, parse_hex, trim_labels};
pub use json::{JsonFields, JsonText};
pub use moment::Moment;
pub use notation::{Convention, DateOrder, DecimalMark, Premise, Survey};
pub use number::Number;
pub use pack::{pack, spans};
pub use profile::{Profile, Style};
pub use sheet::{UNCALCULATED, is_error, is_rounded};
pub use spelling::Spelling;
pub use text::{Formatter, to_text};
pub use time::Time;
pub use token::{SECRET, Tokenizer, is_token};
pub use types::{holds_type, naive, parse_type, storable, type_name, zoned};
