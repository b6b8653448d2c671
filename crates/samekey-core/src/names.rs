//! What a column's name says about it.

/// The form under which two spellings of a name are one column. Delta ignores letter case.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

/// Whether two names are one column.
pub fn same(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold(a) == fold(b) }
}

/// The lower-case words of `customerID`, `customer_id` or `Customer ID`.
pub fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut words = vec![String::new()];
    for (at, &letter) in letters.iter().enumerate() {
        let before = at.checked_sub(1).map(|at| letters[at]);
        let ends_acronym = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
        let starts_word = before.is_some_and(|before| {
            (letter.is_uppercase() && (!before.is_uppercase() || ends_acronym))
                || letter.is_numeric() != before.is_numeric()
        });
        if starts_word || !letter.is_alphanumeric() {
            words.push(String::new());
        }
        if let (true, Some(word)) = (letter.is_alphanumeric(), words.last_mut()) {
            word.extend(letter.to_lowercase());
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Whether any word of `name` is in the space-separated `list`.
pub fn has_word(name: &str, list: &str) -> bool {
    words(name).iter().any(|word| list.split(' ').any(|listed| listed == word))
}

const ID_WORDS: &str = "id uuid guid key pk";
const QUANTITY_WORDS: &str = "count total amount sum qty quantity price cost fee rate length size avg minutes";

/// Named like a record's own id, or a pointer to one.
pub fn is_id(name: &str) -> bool {
    has_word(name, ID_WORDS)
}

/// Named like an amount, which is added up and identifies nothing.
pub fn is_quantity(name: &str) -> bool {
    has_word(name, QUANTITY_WORDS)
}

/// Named like a label, whose digits are not a number: an id, ref, code, postcode or phone.
///
/// The last word decides, so `zip_code` is a label and `code_lines` is not; `id` also leads, as in `id_client`.
pub fn is_label(name: &str) -> bool {
    const LABELS: &str = "id uuid guid ref reference code zip zipcode postcode postalcode phone telephone tel mobile \
                          fax sku isbn ean upc ssn iban";
    let mut words = words(name);
    while words.len() > 1
        && words.last().is_some_and(|last| matches!(last.as_str(), "number" | "no") || last.parse::<u32>().is_ok())
    {
        words.pop();
    }
    words.last().is_some_and(|last| LABELS.split(' ').any(|label| label == last))
        || (words.first().is_some_and(|first| first == "id") && !is_quantity(name))
}

/// Named like something that rises each time a record changes.
pub fn is_version(name: &str) -> bool {
    has_word(
        name,
        "updated update modified changed edited version ver v revision rev seq sequence lsn offset position pos ts \
         timestamp lastmodified lastupdated rowversion",
    )
}

/// How alike two names are, from 0 to 1.
pub fn likeness(a: &str, b: &str) -> f64 {
    strsim::jaro_winkler(&fold(a), &fold(b))
}

/// The name that `wanted` is probably a slip for.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    names
        .map(|name| (likeness(wanted, name), name))
        .filter(|(likeness, _)| *likeness > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_known_in_any_naming_habit() {
        for name in
            ["id", "customerID", "CustomerId", "airport_ref", "Zip Code", "phone_number", "phone2", "id_cliente"]
        {
            assert!(is_label(name), "{name}");
        }
        for name in ["paid", "width_ft", "code_lines", "phone_calls", "id_count", "number"] {
            assert!(!is_label(name), "{name}");
        }
    }
}
