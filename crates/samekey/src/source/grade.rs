//! What the evidence says of a data set key.

use samekey_core::report::{Grade, counted, listed, thousands};

/// `from_replies` are the placeholders that no request has.
pub(super) fn advise(grade: &mut Grade, from_replies: &[String], is_led_by_replies: bool, unit: &str) {
    grade.known_only_from_reply = !from_replies.is_empty() || is_led_by_replies;
    let advice = [
        (!from_replies.is_empty()).then(|| {
            format!("the data set key {} can only be known by reading the reply, since no request has it; put it in the address or query, if the source can select by it", listed(from_replies))
        }),
        (grade.requests > grade.count).then(|| {
            let led = if is_led_by_replies { ", and the address of each further page can only be known by reading the reply before it" } else { "" };
            let took = format!("{} took {}", counted(grade.count, "data set"), counted(grade.requests, unit));
            format!("the data set key is not atomic: {took}{led}; a further placeholder, such as a range of dates, would make each one")
        }),
        (grade.kept.get() <= 0.5).then(|| {
            let kept = format!("{:.0}% of {} fetched records", 100.0 * grade.kept.get(), thousands(grade.fetched));
            format!("the data set key is not symmetric: only {kept} are kept; have the request select what --where does, if it can")
        }),
    ];
    grade.advice = advice.into_iter().flatten().collect();
}
