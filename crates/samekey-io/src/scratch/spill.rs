//! Batches in a nameless temporary file. Flat columns lie there as Arrow holds them, so any run of rows is one read.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use samekey_core::rows::Held;
use samekey_core::{Error, Result};

#[derive(Default)]
pub(super) struct SpillFile {
    file: Mutex<Option<Arc<File>>>,
    end: AtomicU64,
}

/// Where a column's buffers start.
enum Layout {
    AllNull,
    Flat {
        nulls: Option<u64>,
        buffers: Vec<u64>,
    },
    /// Any other column, as an IPC stream for each piece.
    Streams(Vec<(u64, usize)>),
}

struct OnDisk {
    file: Arc<File>,
    schema: SchemaRef,
    columns: Vec<Layout>,
    row_bytes: usize,
}

struct Piece {
    whole: Arc<OnDisk>,
    number: usize,
    span: Range<usize>,
}

pub(super) fn spans(lengths: &[usize]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |start, length| Some(std::mem::replace(start, *start + length)..*start))
}

fn failed(error: std::io::Error) -> Error {
    Error::io("use scratch space (set TMPDIR to move it) in", &std::env::temp_dir())(error)
}

impl SpillFile {
    pub fn write(&self, batch: &RecordBatch, lengths: &[usize]) -> Result<Vec<Arc<dyn Held>>> {
        let file = match &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(file) => file.clone(),
            none => none.insert(Arc::new(tempfile::tempfile().map_err(failed)?)).clone(),
        };
        let append = |bytes: &[u8]| {
            let start = self.end.fetch_add(bytes.len() as u64, Relaxed);
            file.write_all_at(bytes, start).map(|()| start).map_err(failed)
        };
        let lay_out = |(at, column): (usize, &ArrayRef)| {
            let data = column.to_data();
            let buffers = match column.data_type() {
                _ if column.null_count() == column.len() || column.data_type().is_null() => return Ok(Layout::AllNull),
                DataType::Boolean => vec![data.buffers()[0].bit_slice(data.offset(), data.len())],
                flat if flat.is_primitive() || matches!(flat, DataType::Utf8 | DataType::Binary) => {
                    data.buffers().to_vec()
                }
                _ => {
                    let column = batch.project(&[at])?;
                    let stream = |span: Range<usize>| {
                        let mut writer = StreamWriter::try_new(Vec::new(), column.schema_ref())?;
                        writer.write(&column.slice(span.start, span.len()))?;
                        let bytes = writer.into_inner()?;
                        Ok((append(&bytes)?, bytes.len()))
                    };
                    return Ok(Layout::Streams(spans(lengths).map(stream).collect::<Result<_>>()?));
                }
            };
            let nulls = column.nulls().map(|nulls| append(&nulls.inner().sliced())).transpose()?;
            Ok(Layout::Flat { nulls, buffers: buffers.iter().map(|buffer| append(buffer)).collect::<Result<_>>()? })
        };
        let columns = batch.columns().iter().enumerate().map(lay_out).collect::<Result<_>>()?;
        let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
        let whole = Arc::new(OnDisk { file: file.clone(), schema: batch.schema(), columns, row_bytes });
        let piece = |(number, span)| Arc::new(Piece { whole: whole.clone(), number, span }) as _;
        Ok(spans(lengths).enumerate().map(piece).collect())
    }
}

impl Piece {
    fn bytes_at(&self, start: u64, span: Range<usize>) -> Result<MutableBuffer> {
        let mut bytes = MutableBuffer::from_len_zeroed(span.len());
        self.whole.file.read_exact_at(&mut bytes, start + span.start as u64).map_err(failed)?;
        Ok(bytes)
    }

    fn bits_at(&self, start: u64) -> Result<BooleanBuffer> {
        let bytes = self.bytes_at(start, self.span.start / 8..self.span.end.div_ceil(8))?;
        Ok(BooleanBuffer::new(bytes.into(), self.span.start % 8, self.span.len()))
    }

    fn buffers_at(&self, starts: &[u64], data_type: &DataType) -> Result<Vec<Buffer>> {
        let Range { start, end } = self.span;
        Ok(match data_type.primitive_width() {
            Some(width) => vec![self.bytes_at(starts[0], start * width..end * width)?.into()],
            None if *data_type == DataType::Boolean => vec![self.bits_at(starts[0])?.sliced()],
            None => {
                let mut offsets = self.bytes_at(starts[0], start * 4..(end + 1) * 4)?;
                let ends = offsets.typed_data_mut::<i32>();
                let (first, last) = (ends[0], ends[end - start]);
                ends.iter_mut().for_each(|offset| *offset -= first);
                vec![offsets.into(), self.bytes_at(starts[1], first as usize..last as usize)?.into()]
            }
        })
    }
}

impl Held for Piece {
    fn schema(&self) -> &Schema {
        &self.whole.schema
    }

    fn rows(&self) -> usize {
        self.span.len()
    }

    fn bytes(&self) -> usize {
        self.whole.row_bytes * self.span.len()
    }

    fn column(&self, at: usize) -> Result<ArrayRef> {
        let data_type = self.whole.schema.field(at).data_type();
        match &self.whole.columns[at] {
            Layout::AllNull => Ok(new_null_array(data_type, self.rows())),
            Layout::Flat { nulls, buffers } => {
                let nulls = nulls.map(|start| self.bits_at(start)).transpose()?.map(NullBuffer::new);
                let data = ArrayData::builder(data_type.clone()).len(self.rows()).nulls(nulls);
                Ok(make_array(data.buffers(self.buffers_at(buffers, data_type)?).build()?))
            }
            Layout::Streams(streams) => {
                let (start, length) = streams[self.number];
                let bytes = self.bytes_at(start, 0..length)?;
                let batch = StreamReader::try_new(&*bytes, None)?.next().transpose()?;
                Ok(batch.map_or_else(|| new_null_array(data_type, 0), |batch| batch.column(0).clone()))
            }
        }
    }
}
