//! From a file's bytes to its content: through gzip and UTF-16, and within the size limit.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::{TraceError, TraceFormat, sniff};
use crate::settings::MAX_NESTING;

/// The most that a profile or a snapshot may unpack to.
pub(super) const MAX_IMPORT_BYTES: u64 = 2 << 30;
pub(super) const CHUNK_BYTES: usize = 64 << 10;

const GZIP_MARK: [u8; 2] = [0x1f, 0x8b];

pub(super) type Content<'a> = Box<dyn Read + 'a>;
type ByteOrder = fn([u8; 2]) -> u16;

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
    let start = first_chunk(&mut input)?;
    let compressed = start.starts_with(&GZIP_MARK);
    let unpacked = readable_part(unpack(&start[..], compressed));
    sniff::refuse_other_files(&unpacked)?;
    let is_pickle = sniff::is_pickle(&unpacked);
    let utf16 = utf16_order(&unpacked).filter(|_| !is_pickle);
    let is_json = sniff::is_json(&readable_part(decode(&unpacked[..], utf16)));

    let input = Cursor::new(start).chain(input);
    if !is_pickle && !is_json {
        return Ok((TraceFormat::Csv, decode(unpack(input, compressed), utf16)));
    }
    if size.is_some_and(|size| size > MAX_IMPORT_BYTES) {
        return Err(too_large().into());
    }
    if is_json {
        let content = decode(Limited::new(unpack(input, compressed)), utf16);
        return Ok((TraceFormat::TorchProfiler, content));
    }
    if !compressed {
        return Ok((TraceFormat::CudaSnapshot, Box::new(Limited::new(input))));
    }
    // A pickle's values are all held, so its size is measured before any is made.
    let mut packed = Vec::new();
    Limited::new(input).read_to_end(&mut packed)?;
    let measured = Limited::new(unpack(&packed[..], true));
    let mut measured = BufReader::with_capacity(CHUNK_BYTES, measured);
    io::copy(&mut measured, &mut io::sink())?;
    drop(measured);
    Ok((TraceFormat::CudaSnapshot, unpack(Cursor::new(packed), true)))
}

fn first_chunk(input: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(CHUNK_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

fn readable_part(input: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    // This sees only the file's start. A true fault is met again by the format's reader.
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

fn utf16_order(start: &[u8]) -> Option<ByteOrder> {
    match start {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, _, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

fn decode<'a>(input: impl Read + 'a, utf16: Option<ByteOrder>) -> Content<'a> {
    match utf16 {
        Some(order) => Box::new(Utf16 {
            input: BufReader::with_capacity(CHUNK_BYTES, input),
            order,
            half_unit: None,
            text: Cursor::default(),
        }),
        None => Box::new(input),
    }
}

/// UTF-16 as UTF-8. What matters in a trace is ASCII, so surrogates are replaced, not paired.
struct Utf16<R> {
    input: BufReader<R>,
    order: ByteOrder,
    half_unit: Option<u8>,
    text: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            let bytes = self.input.fill_buf()?;
            if bytes.is_empty() {
                return match self.half_unit {
                    Some(_) => Err(io::Error::other("the UTF-16 text is truncated")),
                    None => Ok(0),
                };
            }
            let mut text = String::with_capacity(bytes.len() / 2);
            for &byte in bytes {
                match self.half_unit.take() {
                    None => self.half_unit = Some(byte),
                    Some(first) => {
                        let unit = (self.order)([first, byte]).into();
                        text.push(char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
                    }
                }
            }
            let count = bytes.len();
            self.input.consume(count);
            self.text = Cursor::new(text);
        }
        self.text.read(out)
    }
}
