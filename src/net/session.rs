//! One connection's TLS, with no I/O: records in and plain text out, or the reverse.
//!
//! It keeps no buffer of its own while it is idle, so that an open stream takes little memory.

use std::io::{self, BufRead, ErrorKind, Write};

pub struct TlsSession {
    connection: rustls::Connection,
    /// Records that have arrived. rustls takes more only once its plain text has been read.
    received: Vec<u8>,
    consumed: usize,
}

impl TlsSession {
    pub fn new(connection: impl Into<rustls::Connection>) -> Self {
        let mut connection = connection.into();
        // The socket bounds each write, and sends all of it before the next.
        connection.set_buffer_limit(None);
        Self {
            connection,
            received: Vec::new(),
            consumed: 0,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub fn has_unread_records(&self) -> bool {
        !self.received.is_empty()
    }

    /// Whether nothing has arrived that is still to be read.
    pub fn is_drained(&self) -> bool {
        !self.has_unread_records() && self.connection.wants_read()
    }

    /// Takes what the socket gave, once [`Self::decrypt`] has wanted more. Empty means the end.
    pub fn receive(&mut self, records: Vec<u8>) -> io::Result<()> {
        (self.received, self.consumed) = (records, 0);
        self.advance()
    }

    /// Appends up to `bytes_max` of plain text. Zero bytes mean the end, and `None` that more
    /// records are needed.
    pub fn decrypt(&mut self, out: &mut Vec<u8>, bytes_max: usize) -> io::Result<Option<usize>> {
        let mut count = 0;
        while count < bytes_max {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(plain) => {
                    let taken = plain.len().min(bytes_max - count);
                    out.extend_from_slice(&plain[..taken]);
                    reader.consume(taken);
                    count += taken;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => match self.received[..] {
                    [] => return Ok((count > 0).then_some(count)),
                    _ => self.advance()?,
                },
                // The error comes again at the next call.
                Err(_) if count > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(Some(count))
    }

    /// The records for this text, after any that the protocol itself has to send.
    pub fn encrypt(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        self.connection.writer().write_all(plain)?;
        let mut records = Vec::new();
        while self.connection.wants_write() {
            self.connection.write_tls(&mut records)?;
        }
        Ok(records)
    }

    /// The records that end the stream.
    pub fn close(&mut self) -> io::Result<Vec<u8>> {
        self.connection.send_close_notify();
        self.encrypt(&[])
    }

    /// Gives rustls the next part of the records that have arrived.
    pub fn advance(&mut self) -> io::Result<()> {
        let taken = (self.connection).read_tls(&mut &self.received[self.consumed..])?;
        self.consumed += taken;
        // rustls takes nothing that follows the peer's close.
        if taken == 0 || self.consumed == self.received.len() {
            (self.received, self.consumed) = (Vec::new(), 0);
        }
        let processed = self.connection.process_new_packets();
        processed.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Ok(())
    }
}
