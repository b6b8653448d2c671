//! Numbers as they are written, kept exact.

use std::cmp::Ordering;

/// The most digits that a decimal column holds.
pub const MAX_DIGITS: u32 = 38;

/// A finite number read from text: `digits` times ten to the power of `-scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    /// The digits with their sign, less any zeros that end the fraction.
    pub digits: i128,
    /// How many of the digits follow the point. Negative for a large exponent.
    pub scale: i32,
    /// How many digits followed the point as written, zeros included.
    pub written_scale: u32,
    /// It had an exponent.
    pub exponent: bool,
    /// It reads as well as a label: `007`, `+4712345678`, `1E5`.
    pub label_like: bool,
    /// It began with a zero or a plus sign that a number would lose.
    pub padded: bool,
}

impl Number {
    /// Reads `-12.50`, `.5` or `1.5e-7`. Anything else, or more than 38 digits, is not a number.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let sign = text.first().filter(|first| matches!(first, b'-' | b'+'));
        let unsigned = &text[usize::from(sign.is_some())..];
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = match rest.strip_prefix(b".") {
            Some(rest) => Some(split_digits(rest)).filter(|(fraction, _)| !fraction.is_empty())?,
            None => (&[][..], rest),
        };
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let power: i32 = match rest {
            [] => 0,
            [b'e' | b'E', power @ ..] if power.len() <= 4 => std::str::from_utf8(power).ok()?.parse().ok()?,
            _ => return None,
        };
        let kept = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
        let all = whole.iter().chain(kept).map(|digit| digit - b'0');
        let digits = if whole.len() + kept.len() <= 18 {
            i128::from(all.fold(0i64, |sum, digit| sum * 10 + i64::from(digit)))
        } else {
            let mut all = all;
            let sum = all.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit)))?;
            (sum < 10i128.pow(MAX_DIGITS)).then_some(sum)?
        };
        let padded = sign == Some(&b'+') || (whole.len() > 1 && whole[0] == b'0');
        let bare_exponent = fraction.is_empty() && rest.get(1).is_some_and(u8::is_ascii_digit);
        Some(Self {
            digits: if sign == Some(&b'-') { -digits } else { digits },
            scale: i32::try_from(kept.len()).ok()? - power,
            written_scale: u32::try_from(fraction.len()).ok()?,
            exponent: !rest.is_empty(),
            label_like: padded || bare_exponent,
            padded,
        })
    }

    /// How many digits it has in all.
    pub fn precision(&self) -> u32 {
        match u64::try_from(self.digits.unsigned_abs()) {
            Ok(small) => small.checked_ilog10(),
            Err(_) => self.digits.unsigned_abs().checked_ilog10(),
        }
        .map_or(0, |log| log + 1)
    }

    /// How many digits stand before the point.
    pub fn whole_digits(&self) -> u32 {
        if self.digits == 0 { 0 } else { self.precision().saturating_add_signed(-self.scale) }
    }

    /// The number times ten to the power of `scale`, if that is a whole number.
    pub fn at_scale(&self, scale: i32) -> Option<i128> {
        let power = |by: i32| 10i128.checked_pow(by.unsigned_abs());
        match scale - self.scale {
            _ if self.digits == 0 => Some(0),
            0 => Some(self.digits),
            by @ 1.. => self.digits.checked_mul(power(by)?),
            by => power(by).filter(|divisor| self.digits % divisor == 0).map(|divisor| self.digits / divisor),
        }
    }

    /// Bytes that sort as the numbers do.
    pub fn write_order(&self, out: &mut Vec<u8>) {
        let magnitude = i64::from(self.precision()) - i64::from(self.scale);
        let digits = self.digits * 10i128.pow(MAX_DIGITS - self.precision());
        let (sign, magnitude) = match self.digits.cmp(&0) {
            Ordering::Less => (0, -magnitude),
            Ordering::Equal => (1, 0),
            Ordering::Greater => (2, magnitude),
        };
        out.push(sign);
        out.extend((magnitude ^ i64::MIN).to_be_bytes());
        out.extend((digits ^ i128::MIN).to_be_bytes());
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// Reads `NaN` and the infinities as programs write them. `Nan` and `INF` are left as the words they may be.
pub fn parse_non_finite(text: &str) -> Option<f64> {
    match text {
        "NaN" | "nan" => Some(f64::NAN),
        "inf" | "Inf" | "Infinity" => Some(f64::INFINITY),
        "-inf" | "-Inf" | "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// Reads a float only if it would be written back with the same digits. Up to `safe_digits`, that is certain.
pub fn parse_float<F>(text: &str, safe_digits: u32) -> Option<F>
where
    F: std::str::FromStr + std::fmt::LowerExp + Into<f64> + Copy,
{
    if parse_non_finite(text).is_some() {
        return text.parse().ok();
    }
    let number = Number::parse(text.as_bytes()).filter(|number| !number.padded)?;
    let float: F = text.parse().ok()?;
    let wide: f64 = float.into();
    if number.digits == 0 || (number.precision() <= safe_digits && (1e-37..1e38).contains(&wide.abs())) {
        return Some(float);
    }
    let same = |written: String| {
        Number::parse(written.as_bytes()).is_some_and(|back| back.at_scale(number.scale) == Some(number.digits))
    };
    (same(format!("{float:e}")) || same(format!("{float:.*e}", number.precision() as usize - 1))).then_some(float)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_bytes_sort_as_numbers() {
        let rising = ["-1e10", "-10", "-9.5", "-0.01", "0", "1e-9", "0.5", "007", "9", "10", "10.01", "1E5"];
        let bytes = rising.map(|text| {
            let mut out = Vec::new();
            Number::parse(text.as_bytes()).unwrap().write_order(&mut out);
            out
        });
        assert!(bytes.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_float_is_read_only_without_loss() {
        for kept in ["0.1", "0.10000000000000001", "1e300", "9007199254740992", "52.55889892578125"] {
            assert_eq!(parse_float::<f64>(kept, 15), kept.parse().ok(), "{kept}");
        }
        for lost in ["9007199254740993", "1e999", "1e-999", "0.1234567890123456789012", "007"] {
            assert_eq!(parse_float::<f64>(lost, 15), None, "{lost}");
        }
    }
}
