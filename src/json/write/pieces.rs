//! Writing JSON as a row of pieces, with no tree in between.

use serde::Serialize;

use crate::json::escape;
use crate::json::text::{Escaped, Text};

/// Appends each piece to `out`. A `str` is JSON syntax and is written as it is.
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        let out: &mut Vec<u8> = $out;
        $($crate::json::Put::put(&$piece, out);)+
    }};
}
pub(crate) use put;

pub trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

/// Plain text, written as a string.
pub struct Quoted<'a>(pub &'a str);

/// JSON that was rendered earlier.
pub struct Raw<'a>(pub &'a [u8]);

/// A client's JSON without its line breaks, which would end a server-sent event.
pub struct OneLine<'a>(pub &'a [u8]);

/// An array.
pub struct List<I>(pub I);

/// Appends a value of the gateway's own, whose maps have only strings as keys.
#[inline]
pub fn serialize(out: &mut Vec<u8>, value: &impl Serialize) {
    sonic_rs::to_writer(out, value).expect("plain values always serialize");
}

/// Joins two comma-separated lists, either of which may be empty.
pub fn append_entries(list: &mut Vec<u8>, entries: &[u8]) {
    if !list.is_empty() && !entries.is_empty() {
        list.push(b',');
    }
    list.extend_from_slice(entries);
}

impl Put for &str {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Put for Raw<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

impl Put for OneLine<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let mut start = 0;
        for line_break in memchr::memchr2_iter(b'\r', b'\n', self.0) {
            out.extend_from_slice(&self.0[start..line_break]);
            start = line_break + 1;
        }
        out.extend_from_slice(&self.0[start..]);
    }
}

impl Put for Quoted<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        escape::write(out, self.0);
        out.push(b'"');
    }
}

impl Put for Escaped<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        self.write_quoted(out);
    }
}

impl Put for Text {
    fn put(&self, out: &mut Vec<u8>) {
        self.escaped().write_quoted(out);
    }
}

impl Put for bool {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, if *self { "true" } else { "false" });
    }
}

macro_rules! put_numbers {
    ($($number:ty),+) => {$(
        impl Put for $number {
            fn put(&self, out: &mut Vec<u8>) {
                serialize(out, self);
            }
        }
    )+};
}
put_numbers!(u8, u32, u64, usize, f64);

impl<T: Put> Put for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => put!(out, "null"),
        }
    }
}

impl<I: Iterator<Item: Put> + Clone> Put for List<I> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, "[");
        for (position, element) in self.0.clone().enumerate() {
            put!(out, if position == 0 { "" } else { "," }, element);
        }
        put!(out, "]");
    }
}
