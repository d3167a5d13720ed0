//! Takes the framing off a message body, wherever the bytes are cut.

use super::Malformed;

/// This bounds a chunk's size line with its extensions, and all trailers together.
const METADATA_BYTES_MAX: u16 = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFraming {
    Length(u64),
    Chunked,
    UntilClose,
}

pub struct BodyDecoder {
    state: DecoderState,
    metadata_bytes: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DecoderState {
    Fixed { left: u64 },
    UntilClose,
    SizeStart,
    Size(u64),
    Extension(u64),
    SizeLineFeed(u64),
    Chunk { left: u64 },
    ChunkReturn,
    ChunkLineFeed,
    TrailerStart,
    Trailer,
    TrailerLineFeed,
    LastLineFeed,
    Done,
}

impl BodyDecoder {
    pub fn new(framing: BodyFraming) -> Self {
        let state = match framing {
            BodyFraming::Length(0) => DecoderState::Done,
            BodyFraming::Length(left) => DecoderState::Fixed { left },
            BodyFraming::Chunked => DecoderState::SizeStart,
            BodyFraming::UntilClose => DecoderState::UntilClose,
        };
        Self {
            state,
            metadata_bytes: 0,
        }
    }

    /// Takes the next run of payload, of at most `bytes_max`, off the front of `input`.
    ///
    /// Gives `None` when the input is used up or the body is over; what follows the body stays.
    #[inline]
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        bytes_max: usize,
    ) -> Result<Option<&'a [u8]>, Malformed> {
        if self.state == DecoderState::ChunkReturn
            && let Some((chunk, rest)) = usual_chunk(input).filter(|it| it.0.len() <= bytes_max)
        {
            *input = rest;
            return Ok(Some(chunk));
        }
        self.next_by_steps(input, bytes_max)
    }

    pub fn is_done(&self) -> bool {
        self.state == DecoderState::Done
    }

    /// Whether the body would be whole if the connection closed now.
    pub fn may_close(&self) -> bool {
        matches!(self.state, DecoderState::Done | DecoderState::UntilClose)
    }

    fn next_by_steps<'a>(
        &mut self,
        input: &mut &'a [u8],
        bytes_max: usize,
    ) -> Result<Option<&'a [u8]>, Malformed> {
        while let Some((&byte, rest)) = input.split_first() {
            let (left, after) = match &mut self.state {
                DecoderState::Done => break,
                DecoderState::Fixed { left } => (left, DecoderState::Done),
                DecoderState::Chunk { left } => (left, DecoderState::ChunkReturn),
                DecoderState::UntilClose => (&mut { u64::MAX }, DecoderState::UntilClose),
                _ => {
                    self.step(byte)?;
                    *input = rest;
                    continue;
                }
            };
            let len = (*left).min(input.len().min(bytes_max) as u64);
            *left -= len;
            if *left == 0 {
                self.state = after;
            }
            self.metadata_bytes = 0;
            return Ok(input.split_off(..len as usize));
        }
        Ok(None)
    }

    fn step(&mut self, byte: u8) -> Result<(), Malformed> {
        self.metadata_bytes += 1;
        if self.metadata_bytes > METADATA_BYTES_MAX {
            return Err(Malformed::Chunk);
        }
        let digit = char::from(byte).to_digit(16).map(u64::from);
        self.state = match (self.state, byte, digit) {
            (DecoderState::SizeStart, _, Some(digit)) => DecoderState::Size(digit),
            (DecoderState::Size(size), _, Some(digit)) => {
                DecoderState::Size(size.checked_mul(16).ok_or(Malformed::Chunk)? + digit)
            }
            (DecoderState::Size(size) | DecoderState::Extension(size), b'\r', _) => {
                DecoderState::SizeLineFeed(size)
            }
            (DecoderState::Size(size), b';' | b' ' | b'\t', _) => DecoderState::Extension(size),
            (DecoderState::Extension(size), ..) if byte != b'\n' => DecoderState::Extension(size),
            (DecoderState::SizeLineFeed(0), b'\n', _) => DecoderState::TrailerStart,
            (DecoderState::SizeLineFeed(left), b'\n', _) => DecoderState::Chunk { left },
            (DecoderState::ChunkReturn, b'\r', _) => DecoderState::ChunkLineFeed,
            (DecoderState::ChunkLineFeed, b'\n', _) => DecoderState::SizeStart,
            (DecoderState::TrailerStart, b'\r', _) => DecoderState::LastLineFeed,
            (DecoderState::Trailer, b'\r', _) => DecoderState::TrailerLineFeed,
            (DecoderState::TrailerStart | DecoderState::Trailer, ..) if byte != b'\n' => {
                DecoderState::Trailer
            }
            (DecoderState::TrailerLineFeed, b'\n', _) => DecoderState::TrailerStart,
            (DecoderState::LastLineFeed, b'\n', _) => DecoderState::Done,
            _ => return Err(Malformed::Chunk),
        };
        Ok(())
    }
}

/// The fast path for what nearly always follows a chunk: a line end, a size of two or three digits,
/// and all of the next chunk. It gives that chunk and the rest of the input.
#[inline]
fn usual_chunk(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (digits, rest) = match *input {
        [b'\r', b'\n', a, b, b'\r', b'\n', ref rest @ ..] => ([b'0', a, b], rest),
        [b'\r', b'\n', a, b, c, b'\r', b'\n', ref rest @ ..] => ([a, b, c], rest),
        _ => return None,
    };
    let size = digits.into_iter().try_fold(0, |size, digit| {
        Some(16 * size + char::from(digit).to_digit(16)?)
    })?;
    rest.split_at_checked(size as usize).filter(|_| size > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The payload and the bytes left over, if the body is whole.
    fn decode(framing: BodyFraming, reads: &[&[u8]]) -> Result<Option<(String, usize)>, Malformed> {
        let (mut decoder, mut payload, mut left_over) = (BodyDecoder::new(framing), Vec::new(), 0);
        for mut read in reads.iter().copied() {
            while let Some(run) = decoder.next(&mut read, 4)? {
                assert!(run.len() <= 4);
                payload.extend_from_slice(run);
            }
            left_over += read.len();
        }
        let payload = String::from_utf8(payload).unwrap();
        Ok(decoder.may_close().then_some((payload, left_over)))
    }

    #[test]
    fn a_body_reads_the_same_wherever_it_is_cut() {
        let bodies: [(BodyFraming, &[u8], usize); 4] = [
            (
                BodyFraming::Chunked,
                b"1\r\nh\r\n04\r\nello\r\n006\r\n world\r\n00\r\n\r\n",
                0,
            ),
            (BodyFraming::Length(11), b"hello worldNEXT", 4),
            (BodyFraming::UntilClose, b"hello world", 0),
            (
                BodyFraming::Chunked,
                b"1;a=b\r\nh\r\n0A \r\nello world\r\n0\r\nx: y\r\n\r\nNEXT",
                4,
            ),
        ];
        for (framing, bytes, left_over) in bodies {
            for cut in 0..=bytes.len() {
                let decoded = decode(framing, &[&bytes[..cut], &bytes[cut..]]);
                assert_eq!(decoded, Ok(Some(("hello world".into(), left_over))));
            }
        }
    }

    #[test]
    fn a_cut_body_is_not_whole() {
        assert_eq!(decode(BodyFraming::Length(3), &[b"ab"]), Ok(None));
        assert_eq!(
            decode(BodyFraming::Chunked, &[b"1\r\na\r\n0\r\n"]),
            Ok(None)
        );
    }

    #[test]
    fn broken_chunks_are_refused() {
        let long_extension = format!("1;{}", "x".repeat(9000));
        let long_trailers = format!("0\r\n{}", "x: y\r\n".repeat(2000));
        for bytes in [
            "\r\n\r\n",
            "1\nx",
            "1\r\nab\r\n",
            "g\r\n",
            "10000000000000000\r\n",
            &long_extension,
            &long_trailers,
        ] {
            let decoded = decode(BodyFraming::Chunked, &[bytes.as_bytes()]);
            assert_eq!(decoded, Err(Malformed::Chunk));
        }
    }
}
