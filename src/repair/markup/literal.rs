//! Rewrites as JSON a value that is written in Python, in Gemma's notation or in sloppy JSON.

use std::fmt::Write;

use serde_json::Value;

use super::cursor::{Cursor, Halt, tag_len};

pub const DEPTH_MAX: usize = 32;
const GEMMA_QUOTE: &str = "<|\"|>";

/// The JSON for a text that is one value and nothing else.
pub fn to_json(text: &str) -> Option<String> {
    // The line break tells that a last word is whole.
    let text = format!("{text}\n");
    let mut cursor = Cursor::new(&text);
    let json = value(&mut cursor).ok()?;
    cursor.rest.trim().is_empty().then_some(json)
}

pub fn value(cursor: &mut Cursor<'_>) -> Result<String, Halt> {
    let mut json = String::new();
    write_value(cursor, &mut json, DEPTH_MAX)?;
    Ok(json)
}

/// Reads `a=1, b="x")` as an object.
pub fn keyword_arguments(cursor: &mut Cursor<'_>) -> Result<String, Halt> {
    let mut json = String::new();
    write_members(cursor, &mut json, ["=", ")"], DEPTH_MAX)?;
    Ok(json)
}

pub fn write_string(json: &mut String, text: &str) {
    _ = write!(json, "{}", Value::from(text));
}

/// A string, or a word with no quotes.
pub fn key(cursor: &mut Cursor<'_>) -> Result<String, Halt> {
    match string(cursor)? {
        Some(key) => Ok(key),
        None => cursor.word().map(str::to_owned),
    }
}

fn write_value(cursor: &mut Cursor<'_>, json: &mut String, depth: usize) -> Result<(), Halt> {
    let depth = depth.checked_sub(1).ok_or(Halt::Mismatch)?;
    if cursor.accept("{")? {
        return write_members(cursor, json, [":", "}"], depth);
    }
    if cursor.accept("[")? {
        json.push('[');
        write_list(cursor, json, "]", |cursor, json| {
            write_value(cursor, json, depth)
        })?;
        json.push(']');
    } else if let Some(text) = string(cursor)? {
        write_string(json, &text);
    } else {
        json.push_str(match cursor.word()? {
            "true" | "True" => "true",
            "false" | "False" => "false",
            "null" | "None" => "null",
            number if number.parse::<serde_json::Number>().is_ok() => number,
            _ => return Err(Halt::Mismatch),
        });
    }
    Ok(())
}

fn write_members(
    cursor: &mut Cursor<'_>,
    json: &mut String,
    [separator, closer]: [&str; 2],
    depth: usize,
) -> Result<(), Halt> {
    json.push('{');
    write_list(cursor, json, closer, |cursor, json| {
        write_string(json, &key(cursor)?);
        cursor.expect(separator)?;
        json.push(':');
        write_value(cursor, json, depth)
    })?;
    json.push('}');
    Ok(())
}

/// The last item may have a comma after it too.
fn write_list(
    cursor: &mut Cursor<'_>,
    json: &mut String,
    closer: &str,
    mut write_item: impl FnMut(&mut Cursor<'_>, &mut String) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let mut comma = "";
    while !cursor.accept(closer)? {
        json.push_str(std::mem::replace(&mut comma, ","));
        write_item(cursor, json)?;
        if !cursor.accept(",")? {
            return cursor.expect(closer);
        }
    }
    Ok(())
}

/// `None` if no string comes next.
fn string(cursor: &mut Cursor<'_>) -> Result<Option<String>, Halt> {
    if cursor.accept(GEMMA_QUOTE)? {
        return Ok(Some(cursor.until(GEMMA_QUOTE)?.to_owned()));
    }
    let quote;
    let len = tag_len(cursor.rest, ["\"", "'", "\"\"\"", "'''"])?;
    (quote, cursor.rest) = cursor.rest.split_at(len);
    if quote.is_empty() {
        return Ok(None);
    }
    // An escape gives half of a character where it is one of a surrogate pair.
    let mut units = Vec::new();
    while tag_len(cursor.rest, [quote])? == 0 {
        match cursor.next_char()? {
            '\\' => units.push(escape(cursor)?),
            other => units.extend_from_slice(other.encode_utf16(&mut [0; 2])),
        }
    }
    cursor.until(quote)?;
    Ok(Some(String::from_utf16_lossy(&units)))
}

/// An unknown escape is a mismatch, since its backslash may or may not be meant.
fn escape(cursor: &mut Cursor<'_>) -> Result<u16, Halt> {
    let digits = match cursor.next_char()? {
        'u' => 4,
        'x' => 2,
        'n' => return Ok(0x0a),
        't' => return Ok(0x09),
        'r' => return Ok(0x0d),
        'b' => return Ok(0x08),
        'f' => return Ok(0x0c),
        same @ ('\\' | '/' | '"' | '\'') => return Ok(same as u16),
        _ => return Err(Halt::Mismatch),
    };
    (0..digits).try_fold(0, |unit, _| {
        let digit = cursor.next_char()?.to_digit(16).ok_or(Halt::Mismatch)?;
        Ok(unit << 4 | digit as u16)
    })
}
