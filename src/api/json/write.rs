//! Writing JSON as a row of pieces, with no tree in between.

use std::io::Write;

use crate::canonical::{Error, Money};
use crate::json::{Escaped, Text};

/// Appends each piece to `out`. A `str` is JSON syntax and is written as it is.
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        let out: &mut Vec<u8> = $out;
        $($crate::api::json::Put::put(&$piece, out);)+
    }};
}
pub(in crate::api) use put;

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
        sonic_rs::to_writer(out, self.0).expect("a string always serializes");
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

macro_rules! put_integers {
    ($($integer:ty),+) => {$(
        impl Put for $integer {
            fn put(&self, out: &mut Vec<u8>) {
                put!(out, itoa::Buffer::new().format(*self));
            }
        }
    )+};
}
put_integers!(u32, u64, usize);

impl Put for f64 {
    fn put(&self, out: &mut Vec<u8>) {
        sonic_rs::to_writer(out, self).expect("a number always serializes");
    }
}

/// An exact decimal number of USD.
impl Put for Money {
    fn put(&self, out: &mut Vec<u8>) {
        write!(out, "{self}").expect("writing to a vector cannot fail");
    }
}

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

impl Put for &Error {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"message":"#, Quoted(&self.message));
        put!(
            out,
            r#","type":"#,
            Quoted(crate::api::error::kind(self.code))
        );
        put!(out, r#","code":"#, Quoted(self.code.as_str()));
        put!(out, r#","param":"#, self.param.as_deref().map(Quoted), "}");
    }
}
