//! The number formats of an .xls file's cells. Record layouts are those of [MS-XLS], section 2.4.

use std::io::Read;

use cfb::CompoundFile;
use foldhash::HashMap;

use super::{Formats, NumberFormat, Source};

const FORMULA: u16 = 0x0006;
const EOF: u16 = 0x000A;
const CONTINUE: u16 = 0x003C;
const BOUND_SHEET: u16 = 0x0085;
const MUL_RK: u16 = 0x00BD;
const XF: u16 = 0x00E0;
const SST: u16 = 0x00FC;
const LABEL_SST: u16 = 0x00FD;
const NUMBER: u16 = 0x0203;
const RK: u16 = 0x027E;
const FORMAT: u16 = 0x041E;
const BOF: u16 = 0x0809;

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The records of the substream that `stream` starts with, without those of any chart inside it.
fn records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let all = std::iter::from_fn(move || {
        let (kind, data);
        (kind, (data, stream)) = (word(stream, 0)?, stream.get(4..)?.split_at_checked(word(stream, 2)?.into())?);
        Some((kind, data))
    });
    let with_depth = all.scan(0, |depth, (kind, data)| {
        *depth += i32::from(kind == BOF) - i32::from(kind == EOF);
        (*depth > 0).then_some((*depth == 1).then_some((kind, data)))
    });
    with_depth.flatten()
}

fn format_code(record: &[u8], is_biff8: bool) -> Option<String> {
    let narrow = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect();
    Some(match (is_biff8, record.get(4)) {
        (false, _) => narrow(record.get(3..)?),
        (true, Some(0)) => narrow(&record[5..]),
        (true, _) => encoding_rs::UTF_16LE.decode_without_bom_handling(record.get(5..)?).0.into_owned(),
    })
}

/// The length of each shared string. One that runs on into the next record says again there how wide its letters are.
fn string_lengths(records: &[&[u8]]) -> Vec<u16> {
    let (mut records, mut rest) =
        (records.iter().skip(1), records.first().and_then(|first| first.get(8..)).unwrap_or_default());
    let next = || {
        rest = if rest.is_empty() { records.next()? } else { rest };
        let (length, flags) = (word(rest, 0)?, *rest.get(2)?);
        let (runs_at, (has_runs, has_more)) = (3, (usize::from(flags & 8 != 0), usize::from(flags & 4 != 0)));
        let more =
            rest.get(runs_at + 2 * has_runs..)?.first_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize);
        let mut after = has_runs * 4 * usize::from(word(rest, runs_at).unwrap_or(0)) + has_more * more;
        let (mut letters, mut width) = (usize::from(length), 1 + usize::from(flags & 1));
        rest = rest.get(runs_at + 2 * has_runs + 4 * has_more..)?;
        while letters * width > rest.len() {
            letters -= rest.len() / width;
            let (flags, next) = records.next()?.split_first()?;
            (width, rest) = (1 + usize::from(flags & 1), next);
        }
        after += letters * width;
        while after > rest.len() {
            (after, rest) = (after - rest.len(), records.next()?);
        }
        rest = &rest[after..];
        Some(length)
    };
    std::iter::from_fn(next).collect()
}

/// The formats, and the length of all cells' text once each has its own copy.
pub(super) fn formats(file: &mut CompoundFile<Source>) -> std::io::Result<(Formats, u64)> {
    let (is_biff8, mut stream) = (file.is_stream("Workbook"), Vec::new());
    file.open_stream(if is_biff8 { "Workbook" } else { "Book" })?.read_to_end(&mut stream)?;
    let built_in = [2, 4, 7, 8, 39, 40, 43, 44].map(|id| (id, "0.00")).into_iter().chain([
        (18, "h"),
        (19, "h"),
        (20, "h"),
        (21, "h"),
        (22, "d h"),
    ]);
    let mut codes: HashMap<u16, NumberFormat> = built_in.map(|(id, code)| (id, NumberFormat::new(code))).collect();
    let (mut styles, mut starts, mut formats) = (Vec::new(), Vec::new(), Formats::default());
    for (kind, data) in records(&stream) {
        match kind {
            FORMAT => codes.extend(word(data, 0).zip(format_code(data, is_biff8).as_deref().map(NumberFormat::new))),
            XF => styles.push(word(data, 2).unwrap_or_default()),
            BOUND_SHEET => {
                starts.push(data.first_chunk().map_or(usize::MAX, |start| u32::from_le_bytes(*start) as usize))
            }
            _ => {}
        }
    }
    let mut shared = records(&stream).skip_while(|(kind, _)| *kind != SST);
    let shared: Vec<_> = shared
        .next()
        .into_iter()
        .chain(shared.take_while(|(kind, _)| *kind == CONTINUE))
        .map(|(_, data)| data)
        .collect();
    let (lengths, mut grown) = (string_lengths(&shared), 0);
    codes.retain(|_, format| *format != NumberFormat::default());
    for (sheet, start) in starts.into_iter().enumerate() {
        for (kind, data) in records(stream.get(start..).unwrap_or_default()) {
            let string = data.get(6..).and_then(|index| index.first_chunk()).filter(|_| kind == LABEL_SST);
            grown += string
                .and_then(|index| lengths.get(u32::from_le_bytes(*index) as usize))
                .map_or(0, |length| u64::from(*length));
            let cells = match kind {
                NUMBER | RK | FORMULA => 1,
                MUL_RK => data.len().saturating_sub(6) / 6,
                _ => 0,
            };
            formats.extend((0..cells).filter_map(|cell| {
                let format = codes.get(styles.get(usize::from(word(data, 4 + 6 * cell)?))?)?;
                Some(((sheet, word(data, 0)?.into(), u32::from(word(data, 2)?) + cell as u32), format.clone()))
            }));
        }
    }
    Ok((formats, grown))
}
