//! Takes out the spaces that some writers put beside each separator.

/// Rewrites text as it streams past.
#[derive(Clone)]
pub(in crate::read) struct Padding {
    separator: u8,
    /// Whether there are spaces before separators too, as where columns are lined up.
    is_on_both_sides: bool,
    place: Place,
    /// Spaces that are part of the field only if more of it follows.
    spaces: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    Plain,
    Quoted,
    AfterQuote,
}

impl Padding {
    /// That of a file with this header, if a space follows each of its separators.
    pub fn of(header: &[u8], separator: u8) -> Option<Self> {
        let header = header.trim_ascii_end();
        let marks = || memchr::memchr_iter(separator, header).filter(|&at| at + 1 < header.len());
        let is_padded = marks().next().is_some() && marks().all(|at| header[at + 1] == b' ');
        let is_on_both_sides = marks().any(|at| at > 0 && header[at - 1] == b' ');
        is_padded.then_some(Self { separator, is_on_both_sides, place: Place::Start, spaces: 0 })
    }

    /// The next piece of the text, without its padding.
    pub fn strip(&mut self, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(text.len());
        for &byte in text {
            let ends_field = byte == self.separator || byte == b'\n' || byte == b'\r';
            self.place = match (self.place, byte) {
                (Place::Quoted, b'"') => Place::AfterQuote,
                (Place::Quoted, _) | (Place::Start | Place::AfterQuote, b'"') => Place::Quoted,
                (Place::Start, b' ') => continue,
                (_, b' ') if self.is_on_both_sides => {
                    (self.spaces, self.place) = (self.spaces + 1, Place::Plain);
                    continue;
                }
                _ if ends_field => Place::Start,
                _ => Place::Plain,
            };
            let spaces = std::mem::take(&mut self.spaces);
            out.extend(std::iter::repeat_n(b' ', if ends_field { 0 } else { spaces }));
            out.push(byte);
        }
        out
    }
}
