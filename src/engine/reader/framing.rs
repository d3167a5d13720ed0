//! Finds the JSON payloads in a body: server-sent events in any framing, or one plain document.

use std::mem;

use crate::canonical::Fault;

/// The most that is buffered of one event, or of a whole plain answer.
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

/// Why reading stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReadEnd {
    Done,
    Failed(Fault),
}

impl From<Fault> for ReadEnd {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// Whether a frame held a whole JSON value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parsed {
    Whole,
    Malformed,
}

pub(super) trait FrameHandler: FnMut(Frame<'_>) -> Result<Parsed, ReadEnd> {}
impl<F: FnMut(Frame<'_>) -> Result<Parsed, ReadEnd>> FrameHandler for F {}

#[derive(Default)]
pub(super) struct FrameSplitter {
    format: BodyFormat,
    /// An unfinished line or document.
    unread: Vec<u8>,
    /// The data lines of the current event, while they are not yet a whole value.
    data: Vec<u8>,
    event: EventType,
    after_carriage_return: bool,
}

/// The first byte tells the mode, since `Content-Type` is often wrong.
#[derive(Clone, Copy, Default)]
enum BodyFormat {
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
    /// The data of any other event, such as `ping`, need not be JSON.
    Other,
}

impl FrameSplitter {
    /// Collects the body and gives no frame.
    pub fn error_body() -> Self {
        Self {
            format: BodyFormat::Document {
                bytes_max: ERROR_BYTES_MAX,
            },
            ..Self::default()
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// The data of these bytes, if they look like exactly one event, as most HTTP chunks do.
    /// The caller may skip [`Self::feed`] once it has checked that the data has no line break.
    #[inline]
    pub fn unwrap_lone_event<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let is_between_events = matches!(self.format, BodyFormat::Events)
            && self.unread.is_empty()
            && self.data.is_empty()
            && self.event == EventType::Message
            && !self.after_carriage_return;
        let data = bytes.strip_prefix(b"data: ")?.strip_suffix(b"\n\n")?;
        (is_between_events && bytes.len() <= PAYLOAD_BYTES_MAX).then_some(data)
    }

    pub fn feed(&mut self, bytes: &[u8], handle: &mut impl FrameHandler) -> Result<(), ReadEnd> {
        match self.format {
            BodyFormat::Events => self.feed_lines(bytes, handle),
            BodyFormat::Document { bytes_max } => append(&mut self.unread, bytes, bytes_max),
            BodyFormat::Unknown => {
                let is_padding =
                    |b: &u8| b.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(b);
                let Some(start) = bytes.iter().position(|byte| !is_padding(byte)) else {
                    return Ok(());
                };
                self.format = match bytes[start] {
                    b'{' | b'[' => BodyFormat::Document {
                        bytes_max: PAYLOAD_BYTES_MAX,
                    },
                    _ => BodyFormat::Events,
                };
                self.feed(&bytes[start..], handle)
            }
        }
    }

    /// Reads what the end of the body completes.
    pub fn end(&mut self, handle: &mut impl FrameHandler) -> Result<(), ReadEnd> {
        match self.format {
            BodyFormat::Unknown => Ok(()),
            BodyFormat::Events => self.feed_lines(b"\n\n\n", handle),
            BodyFormat::Document { .. } => Err(match handle(Frame::Document(&self.unread))? {
                Parsed::Whole => ReadEnd::Done,
                Parsed::Malformed => Fault::Broken.into(),
            }),
        }
    }

    fn feed_lines(
        &mut self,
        mut bytes: &[u8],
        handle: &mut impl FrameHandler,
    ) -> Result<(), ReadEnd> {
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
                let room = PAYLOAD_BYTES_MAX.saturating_sub(self.data.len());
                return append(&mut self.unread, bytes, room);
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

    fn line(&mut self, line: &[u8], handle: &mut impl FrameHandler) -> Result<(), ReadEnd> {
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
    fn data_line(&mut self, data: &[u8], handle: &mut impl FrameHandler) -> Result<(), ReadEnd> {
        let stands_alone = self.data.is_empty() && self.event != EventType::Error;
        if data.is_empty() || (stands_alone && handle(Frame::Chunk(data))? == Parsed::Whole) {
            return Ok(());
        }
        append(&mut self.data, data, PAYLOAD_BYTES_MAX)?;
        self.data.push(b'\n');
        Ok(())
    }

    fn end_event(&mut self, handle: &mut impl FrameHandler) -> Result<(), ReadEnd> {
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

fn append(buffer: &mut Vec<u8>, bytes: &[u8], bytes_max: usize) -> Result<(), ReadEnd> {
    let room = bytes_max.saturating_sub(buffer.len());
    buffer.extend_from_slice(&bytes[..bytes.len().min(room)]);
    if bytes.len() > room {
        return Err(Fault::Broken.into());
    }
    Ok(())
}
