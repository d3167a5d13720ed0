//! Reads calls whose arguments are elements, as in XML.
//!
//! Most of these forms give a value no type. It is read as a string, and the tool's schema decides
//! later.

use super::cursor::{Cursor, Halt};
use super::literal::{self, DEPTH_MAX};

/// It is told a call's name as soon as that is read, and may refuse it.
pub type Named<'a> = &'a mut dyn FnMut(&str) -> Result<(), Halt>;

/// MiniMax M3 writes this before every tag.
macro_rules! minimax {
    ($tag:literal) => {
        concat!("]<]minimax[>[", $tag)
    };
}
pub(super) use minimax;

pub struct Elements {
    /// What stands before and after the tool's name.
    pub name: [&'static str; 2],
    pub key: [&'static str; 2],
    /// The first is empty where the value follows its key at once.
    pub value: [&'static str; 2],
    pub closers: &'static [&'static str],
    /// The template puts each value on lines of its own.
    pub pads_values: bool,
}

impl Elements {
    pub fn call(&self, cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
        cursor.expect(self.name[0])?;
        named(split_tag(cursor.rest_of_tag(self.name[1])?).0)?;
        if cursor.peek()? != '{' {
            return self.arguments(cursor);
        }
        let arguments = cursor.json()?.to_owned();
        cursor.accept_any(self.closers.iter().copied())?;
        Ok(arguments)
    }

    /// Whether an argument or the end of the call comes next.
    pub fn goes_on(&self, cursor: Cursor<'_>) -> Result<bool, Halt> {
        cursor.sees(self.closers.iter().copied().chain([self.key[0]]))
    }

    pub fn arguments(&self, cursor: &mut Cursor<'_>) -> Result<String, Halt> {
        let mut members = Vec::new();
        while !cursor.accept_any(self.closers.iter().copied())? {
            cursor.expect(self.key[0])?;
            let (key, attributes) = split_tag(cursor.rest_of_tag(self.key[1])?);
            let text = self.value(cursor)?;
            let is_json = attributes.contains(r#"string="false""#)
                || (attributes.contains("type=") && !attributes.contains(r#"type="string""#));
            let typed = is_json.then(|| literal::to_json(text)).flatten();
            members.push((key, typed.unwrap_or_else(|| quoted(text))));
        }
        Ok(object(members))
    }

    /// A value may contain its own closer, so only one that more markup follows ends it.
    fn value<'a>(&self, cursor: &mut Cursor<'a>) -> Result<&'a str, Halt> {
        let [opener, closer] = self.value;
        if !opener.is_empty() {
            cursor.expect(opener)?;
        }
        let start = cursor.rest;
        cursor.until(closer)?;
        while !self.goes_on(*cursor)? {
            cursor.until(closer)?;
        }
        let text = &start[..start.len() - cursor.rest.len() - closer.len()];
        if !self.pads_values {
            return Ok(text);
        }
        let text = text.strip_prefix('\n').unwrap_or(text);
        Ok(text.strip_suffix('\n').unwrap_or(text))
    }
}

/// MiniMax M3 names each element after its key, and nests them.
pub fn nested_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect(minimax!("<invoke name="))?;
    named(split_tag(cursor.rest_of_tag(">")?).0)?;
    children(cursor, DEPTH_MAX).map(object)
}

/// Each child's name and JSON. The parent's closing tag is taken too.
fn children<'a>(cursor: &mut Cursor<'a>, depth: usize) -> Result<Vec<(&'a str, String)>, Halt> {
    let depth = depth.checked_sub(1).ok_or(Halt::Mismatch)?;
    let mut members = Vec::new();
    while !cursor.accept(minimax!("</"))? {
        cursor.expect(minimax!("<"))?;
        let key = cursor.rest_of_tag(">")?;
        let json = if cursor.sees([minimax!("</")])? || !cursor.sees([minimax!("<")])? {
            let text = cursor.until(minimax!("</"))?;
            cursor.rest_of_tag(">")?;
            quoted(text)
        } else {
            array_or_object(children(cursor, depth)?)
        };
        members.push((key, json));
    }
    cursor.rest_of_tag(">")?;
    Ok(members)
}

fn array_or_object(members: Vec<(&str, String)>) -> String {
    if members.iter().any(|&(key, _)| key != "item") {
        return object(members);
    }
    let items = Vec::from_iter(members.into_iter().map(|(_, json)| json));
    format!("[{}]", items.join(","))
}

fn object(members: Vec<(&str, String)>) -> String {
    let member = |(key, json): (&str, String)| format!("{}:{json}", quoted(key));
    let members = Vec::from_iter(members.into_iter().map(member));
    format!("{{{}}}", members.join(","))
}

fn quoted(text: &str) -> String {
    let mut json = String::new();
    literal::write_string(&mut json, text);
    json
}

/// The name that a tag starts with, which may be in quotes, and the attributes after it.
fn split_tag(inside: &str) -> (&str, &str) {
    let in_quotes = |quote| inside.strip_prefix(quote)?.split_once(quote);
    (in_quotes('"').or_else(|| in_quotes('\''))).unwrap_or((inside, ""))
}
