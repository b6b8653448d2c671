//! What a spreadsheet leaves in place of a value.

/// Stands for a formula that was saved without its value.
pub const UNCALCULATED: &str = "#UNCALCULATED!";

/// Whether a cell is one of a spreadsheet's errors.
pub fn is_error(cell: &str) -> bool {
    const ERRORS: [&str; 10] =
        ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", UNCALCULATED];
    cell.starts_with('#') && ERRORS.contains(&cell)
}

/// Whether a cell is a long whole number that a spreadsheet has cut short, such as `1.23457E+15`.
pub fn is_rounded(cell: &str) -> bool {
    // Excel turns to an exponent at twelve digits.
    const LEAST_POWER: u8 = 11;
    let Some((digits, power)) = cell.trim().split_once("E+") else { return false };
    let is_mantissa = match digits.as_bytes() {
        [b'1'..=b'9'] => true,
        [b'1'..=b'9', b'.' | b',', decimals @ ..] => decimals.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    is_mantissa && power.parse::<u8>().is_ok_and(|power| power >= LEAST_POWER)
}
