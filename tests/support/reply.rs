//! What a client received: a whole reply, or a stream read event by event.

use std::fmt;

use http::HeaderMap;
use serde_json::Value;

use super::Connection;
use super::wire::Body;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The body of a reply that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// The answer of a chat completion that was not streamed.
    #[track_caller]
    pub fn content(&self) -> String {
        self.ok()["choices"][0]["message"]["content"]
            .as_str()
            .expect("an answer")
            .to_owned()
    }

    /// Checks that this is the given error, and returns the `error` object.
    #[track_caller]
    pub fn assert_error(&self, status: u16, code: &str) -> Value {
        let error = self.json()["error"].take();
        assert_eq!(
            (self.status, error["code"].as_str()),
            (status, Some(code)),
            "{self:?}"
        );
        error
    }

    /// The events of a reply that must be a stream.
    #[track_caller]
    pub fn streamed(&self) -> Streamed {
        assert_eq!(self.status, 200, "{self:?}");
        let text = self.text();
        let data: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .collect();
        let done = data.last() == Some(&"[DONE]");
        let events = &data[..data.len() - usize::from(done)];
        let chunks = events
            .iter()
            .map(|data| serde_json::from_str(data).expect("a JSON event"));
        Streamed {
            chunks: chunks.collect(),
            done,
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{} {:?} {:.2000}",
            self.status,
            self.headers,
            self.text()
        )
    }
}

/// A stream's events. The methods read them as chat chunks.
#[derive(Debug)]
pub struct Streamed {
    pub chunks: Vec<Value>,
    /// Whether the last event was `[DONE]`.
    pub done: bool,
}

impl Streamed {
    pub fn content(&self) -> String {
        self.deltas("content").filter_map(Value::as_str).collect()
    }

    pub fn reasoning(&self) -> String {
        self.deltas("reasoning_content")
            .filter_map(Value::as_str)
            .collect()
    }

    /// Every entry of every `tool_calls` delta.
    pub fn calls(&self) -> Vec<Value> {
        self.deltas("tool_calls")
            .filter_map(Value::as_array)
            .flatten()
            .cloned()
            .collect()
    }

    /// The one finish reason.
    #[track_caller]
    pub fn finish_reason(&self) -> &str {
        let reasons = self
            .chunks
            .iter()
            .map(|chunk| &chunk["choices"][0]["finish_reason"]);
        let reasons: Vec<_> = reasons.filter_map(Value::as_str).collect();
        assert_eq!(reasons.len(), 1, "{self:?}");
        reasons[0]
    }

    /// The last chunk's `usage`, or null.
    pub fn usage(&self) -> &Value {
        &self.chunks.last().expect("a chunk")["usage"]
    }

    /// The last chunk's `error`, or null.
    pub fn error(&self) -> &Value {
        &self.chunks.last().expect("a chunk")["error"]
    }

    /// The answer of a stream that must have ended well.
    #[track_caller]
    pub fn complete_content(&self) -> String {
        assert!(self.done && self.finish_reason() != "error", "{self:?}");
        self.content()
    }

    pub fn deltas<'a>(&'a self, field: &'a str) -> impl Iterator<Item = &'a Value> {
        self.chunks
            .iter()
            .filter_map(move |chunk| chunk["choices"][0]["delta"].get(field))
    }
}

/// A reply that is still arriving. Dropping it hangs up.
pub struct Events {
    pub connection: Connection,
    received: Option<(Reply, Body)>,
    /// Bytes of the body that `next_event` has returned.
    offset: usize,
}

impl Events {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            received: None,
            offset: 0,
        }
    }

    /// Waits for the head. The body is what has been read so far.
    pub fn head(&mut self) -> &Reply {
        let connection = &mut self.connection;
        &self
            .received
            .get_or_insert_with(|| connection.read_head().expect("a reply"))
            .0
    }

    /// The next event or comment as it was sent, or nothing once the reply ends or breaks.
    pub fn next_event(&mut self) -> Option<String> {
        self.head();
        let (reply, body) = self.received.as_mut()?;
        loop {
            let unread = &reply.body[self.offset..];
            if let Some(length) = memchr::memmem::find(unread, b"\n\n") {
                self.offset += length + 2;
                return Some(String::from_utf8(unread[..length].to_vec()).unwrap());
            }
            if !body
                .read_piece(&mut self.connection.stream, &mut reply.body)
                .ok()?
            {
                return None;
            }
        }
    }

    /// The next event that holds JSON.
    pub fn next_chunk(&mut self) -> Option<Value> {
        std::iter::from_fn(|| self.next_event())
            .find_map(|event| serde_json::from_str(event.split_once("data: ")?.1).ok())
    }

    /// Reads on until the next `count` pieces of a chat answer have come, and joins them.
    #[track_caller]
    pub fn take_content(&mut self, count: usize) -> String {
        let pieces: Vec<_> = std::iter::from_fn(|| self.next_chunk())
            .filter_map(|chunk| {
                chunk["choices"][0]["delta"]["content"]
                    .as_str()
                    .map(str::to_owned)
            })
            .filter(|piece| !piece.is_empty())
            .take(count)
            .collect();
        assert_eq!(
            pieces.len(),
            count,
            "the stream ended early: {:?}",
            self.head()
        );
        pieces.concat()
    }

    /// Reads to the end, or to where the connection breaks, and returns the reply from its start.
    pub fn reply(mut self) -> Reply {
        while self.next_event().is_some() {}
        let (reply, _) = self.received.expect("the head was read");
        reply
    }

    /// `reply`, as events.
    #[track_caller]
    pub fn finish(self) -> Streamed {
        self.reply().streamed()
    }
}
