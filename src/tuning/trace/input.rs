//! Opens a trace: detects its format, unpacks gzip, decodes text and enforces the size limit.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::{TraceError, TraceFormat, sniff};
use crate::settings::MAX_NESTING;
use crate::settings::source::text_file::decoder;

/// The most that a profile or a snapshot may unpack to.
pub(super) const MAX_IMPORT_BYTES: u64 = 2 << 30;
pub(super) const CHUNK_BYTES: usize = 64 << 10;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) type Content<'a> = Box<dyn Read + 'a>;

pub(super) fn too_large() -> io::Error {
    io::Error::other("it is over the limit of 2 GiB unpacked; record fewer steps")
}

pub(super) fn too_deep() -> io::Error {
    io::Error::other(format!("it is over the nesting limit of {MAX_NESTING}"))
}

/// Recognises the format. Text comes out as UTF-8. `size` is the input's, where it is known.
pub(super) fn open<'a>(
    mut input: impl Read + 'a,
    size: Option<u64>,
) -> Result<(TraceFormat, Content<'a>), TraceError> {
    let mut start = Vec::new();
    (input.by_ref().take(CHUNK_BYTES as u64)).read_to_end(&mut start)?;
    let compressed = start.starts_with(&GZIP_MAGIC);
    let unpacked = readable_part(unpack(&start[..], compressed));
    sniff::refuse_other_files(&unpacked)?;
    let is_pickle = sniff::is_pickle(&unpacked);
    let is_json = sniff::is_json(&readable_part(decoder(&unpacked[..])?));

    let input = Cursor::new(start).chain(input);
    if !is_pickle && !is_json {
        let text = decoder(unpack(input, compressed)).map_err(|e| TraceError::new(Some(1), e))?;
        return Ok((TraceFormat::Csv, Box::new(text)));
    }
    if size.is_some_and(|size| size > MAX_IMPORT_BYTES) {
        return Err(too_large().into());
    }
    if is_json {
        let content = decoder(Limited::new(unpack(input, compressed)))?;
        return Ok((TraceFormat::TorchProfiler, Box::new(content)));
    }
    if !compressed {
        return Ok((TraceFormat::CudaSnapshot, Box::new(Limited::new(input))));
    }
    // A pickle's values all stay in memory, so its size is checked before it is parsed.
    let mut packed = Vec::new();
    Limited::new(input).read_to_end(&mut packed)?;
    io::copy(
        &mut Limited::new(unpack(&packed[..], true)),
        &mut io::sink(),
    )?;
    Ok((TraceFormat::CudaSnapshot, unpack(Cursor::new(packed), true)))
}

fn readable_part(input: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    // The input is only the start of the file. The format's reader reports any real error.
    let _ = input.take(CHUNK_BYTES as u64).read_to_end(&mut start);
    start
}

fn unpack<'a>(input: impl Read + 'a, compressed: bool) -> Content<'a> {
    match compressed {
        true => Box::new(Gzip(MultiGzDecoder::new(input))),
        false => Box::new(input),
    }
}

struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the gzip data is truncated"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                io::Error::other(format!("the gzip data is damaged: {error}"))
            }
            _ => error,
        })
    }
}

struct Limited<R>(io::Take<R>);

impl<R: Read> Limited<R> {
    fn new(input: R) -> Self {
        Self(input.take(MAX_IMPORT_BYTES + 1))
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(out)?;
        match self.0.limit() {
            0 => Err(too_large()),
            _ => Ok(count),
        }
    }
}
