//! Finds the JSON payloads in a body: server-sent events in any framing, or one plain document.

use std::mem;

use super::Halt;
use crate::canonical::Fault;

/// One event, or a whole plain answer.
const PAYLOAD_BYTES_MAX: usize = 16 << 20;
const ERROR_BYTES_MAX: usize = 64 << 10;
/// A buffer that has grown past this is freed once it has been read.
const IDLE_BYTES_MAX: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Frame<'a> {
    Chunk(&'a [u8]),
    /// A whole answer that was not streamed.
    Document(&'a [u8]),
    Error(&'a [u8]),
}

/// Whether a frame held a whole JSON value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parsed {
    Whole,
    Malformed,
}

pub(super) trait Handler: FnMut(Frame<'_>) -> Result<Parsed, Halt> {}
impl<F: FnMut(Frame<'_>) -> Result<Parsed, Halt>> Handler for F {}

#[derive(Default)]
pub(super) struct Framing {
    mode: Mode,
    /// An unfinished line or document.
    unread: Vec<u8>,
    /// The data lines of the current event, while they are not yet a whole value.
    data: Vec<u8>,
    event: EventType,
    after_carriage_return: bool,
}

/// Told by the first byte, since `Content-Type` is often wrong.
#[derive(Clone, Copy, Default)]
enum Mode {
    #[default]
    Unknown,
    Events,
    Document {
        bytes_max: usize,
    },
}

#[derive(Clone, Copy, Default, PartialEq)]
enum EventType {
    #[default]
    Message,
    Error,
    /// Such as `ping`, whose data need not be JSON.
    Other,
}

impl Framing {
    /// Collects the body and gives no frame.
    pub fn error_body() -> Self {
        Self {
            mode: Mode::Document {
                bytes_max: ERROR_BYTES_MAX,
            },
            ..Self::default()
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// Most engines send each event as an HTTP chunk of its own. If these bytes are framed so and
    /// what is inside proves to be one line, [`Self::feed`] would only pass that on.
    #[inline]
    pub fn unwrap_lone_event<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let is_between_events = matches!(self.mode, Mode::Events)
            && self.unread.is_empty()
            && self.data.is_empty()
            && self.event == EventType::Message
            && !self.after_carriage_return;
        let data = bytes.strip_prefix(b"data: ")?.strip_suffix(b"\n\n")?;
        (is_between_events && bytes.len() <= PAYLOAD_BYTES_MAX).then_some(data)
    }

    pub fn feed(&mut self, bytes: &[u8], handle: &mut impl Handler) -> Result<(), Halt> {
        match self.mode {
            Mode::Events => self.feed_lines(bytes, handle),
            Mode::Document { bytes_max } => append(&mut self.unread, bytes, bytes_max),
            Mode::Unknown => {
                let is_padding =
                    |b: &u8| b.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(b);
                let Some(start) = bytes.iter().position(|byte| !is_padding(byte)) else {
                    return Ok(());
                };
                self.mode = match bytes[start] {
                    b'{' | b'[' => Mode::Document {
                        bytes_max: PAYLOAD_BYTES_MAX,
                    },
                    _ => Mode::Events,
                };
                self.feed(&bytes[start..], handle)
            }
        }
    }

    /// Reads what the end of the body completes.
    pub fn end(&mut self, handle: &mut impl Handler) -> Result<(), Halt> {
        match self.mode {
            Mode::Unknown => Ok(()),
            Mode::Events => self.feed_lines(b"\n\n\n", handle),
            Mode::Document { .. } => Err(match handle(Frame::Document(&self.unread))? {
                Parsed::Whole => Halt::Done,
                Parsed::Malformed => Fault::Broken.into(),
            }),
        }
    }

    fn feed_lines(&mut self, mut bytes: &[u8], handle: &mut impl Handler) -> Result<(), Halt> {
        while let Some(&first) = bytes.first() {
            if mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = match first {
                b'\n' => Some(0),
                _ => memchr::memchr2(b'\n', b'\r', bytes),
            };
            let Some(end) = end else {
                return append(&mut self.unread, bytes, PAYLOAD_BYTES_MAX);
            };
            self.after_carriage_return = bytes[end] == b'\r';
            if self.unread.is_empty() && end <= PAYLOAD_BYTES_MAX {
                self.line(&bytes[..end], handle)?;
            } else {
                let mut line = mem::take(&mut self.unread);
                append(&mut line, &bytes[..end], PAYLOAD_BYTES_MAX)?;
                self.line(&line, handle)?;
                if line.capacity() <= IDLE_BYTES_MAX {
                    line.clear();
                    self.unread = line;
                }
            }
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], handle: &mut impl Handler) -> Result<(), Halt> {
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data_line(data.trim_ascii(), handle)
        } else if line.is_empty() {
            self.end_event(handle)
        } else if line.starts_with(b"{") {
            // A server that fails in mid-stream may write its error body bare.
            self.data_line(line, handle)
        } else if let Some(error) = line.strip_prefix(b"error:") {
            handle(Frame::Error(error)).map(drop)
        } else {
            if let Some(name) = line.strip_prefix(b"event:") {
                self.event = match name.trim_ascii() {
                    b"" | b"message" => EventType::Message,
                    b"error" => EventType::Error,
                    _ => EventType::Other,
                };
            }
            Ok(())
        }
    }

    /// A line that is a whole value is read at once, as some servers leave out the blank line.
    fn data_line(&mut self, data: &[u8], handle: &mut impl Handler) -> Result<(), Halt> {
        let stands_alone = self.data.is_empty() && self.event != EventType::Error;
        if data.is_empty() || (stands_alone && handle(Frame::Chunk(data))? == Parsed::Whole) {
            return Ok(());
        }
        append(&mut self.data, data, PAYLOAD_BYTES_MAX)?;
        self.data.push(b'\n');
        Ok(())
    }

    fn end_event(&mut self, handle: &mut impl Handler) -> Result<(), Halt> {
        let event = mem::take(&mut self.event);
        if self.data.is_empty() && event != EventType::Error {
            return Ok(());
        }
        let data = mem::take(&mut self.data);
        let frame = match event {
            EventType::Error => Frame::Error(&data),
            EventType::Message | EventType::Other => Frame::Chunk(data.trim_ascii()),
        };
        match handle(frame)? {
            Parsed::Malformed if event == EventType::Message => Err(Fault::Broken.into()),
            _ => Ok(()),
        }
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], bytes_max: usize) -> Result<(), Halt> {
    let room = bytes_max.saturating_sub(buffer.len());
    buffer.extend_from_slice(&bytes[..bytes.len().min(room)]);
    if bytes.len() > room {
        return Err(Fault::Broken.into());
    }
    Ok(())
}
