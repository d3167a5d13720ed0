//! Reads tool calls that a model wrote as text.

mod cursor;
mod elements;
mod literal;
mod syntax;

use super::markers::Markers;
use super::names::ToolNames;
use syntax::{BARE, HARMONY_UNMARKED, MARKED, Syntax};

pub(super) use cursor::{Cursor, Halt, SCALAR_STARTS, tag_len};
pub(super) use literal::to_json;

/// The arguments of a call that the text ends in. They are not valid, so no client runs the call.
const UNFINISHED_ARGUMENTS: &str = "{";

#[derive(Clone)]
pub struct TextCall {
    pub name: String,
    pub arguments: String,
}

/// Which forms may start at a place in the text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Forms {
    Marked,
    /// Also those that can only start an answer.
    First,
    /// Also those that have no marker.
    Bare,
}

/// The calls at the start of a text. The first names a declared tool.
pub struct CallRun {
    pub calls: Vec<TextCall>,
    pub end: RunEnd,
    /// How much of the text was read.
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunEnd {
    /// The text ends in what may be an opener.
    InOpener,
    /// The text ends after an opener or a call, with nothing half written.
    Between,
    /// The text ends in what may be the next call, before its name is known.
    BeforeName,
    /// The text ends in the last of the calls.
    InCall,
    /// Other text follows.
    Prose,
}

pub fn read_calls(text: &str, forms: Forms, tools: &ToolNames, markers: &Markers) -> CallRun {
    let first = [&HARMONY_UNMARKED].into_iter();
    let syntaxes = (MARKED.iter())
        .chain(first.filter(|_| forms >= Forms::First))
        .chain(BARE.iter().filter(|_| forms == Forms::Bare));
    let mut read_len = 0;
    let mut may_open = false;
    for syntax in syntaxes {
        match tag_len(text, syntax.openers.iter().copied()) {
            Ok(0) => {}
            Ok(_) => {
                let run = read_run(text, syntax, tools, markers);
                if run.end != RunEnd::Prose || !run.calls.is_empty() {
                    return run;
                }
                read_len = read_len.max(run.len);
            }
            Err(_) => may_open = true,
        }
    }
    CallRun {
        calls: Vec::new(),
        end: match may_open {
            true => RunEnd::InOpener,
            false => RunEnd::Prose,
        },
        len: read_len,
    }
}

fn read_run(text: &str, syntax: &Syntax, tools: &ToolNames, markers: &Markers) -> CallRun {
    let (mut cursor, mut calls) = (Cursor::new(text), Vec::new());
    let end = loop {
        let wrappers = syntax.wrappers.iter().copied();
        match cursor.accept_any(wrappers.chain(markers.all_ends())) {
            Ok(true) => continue,
            Ok(false) => {}
            Err(_) if cursor.rest.is_empty() => break RunEnd::Between,
            Err(_) => break RunEnd::BeforeName,
        }
        let (start, mut name) = (cursor, None);
        // After a declared tool, any other name is a call too, which validation then refuses.
        let arguments = (syntax.call)(&mut cursor, &mut |written| {
            if calls.is_empty() && tools.find(written).is_none() {
                return Err(Halt::Mismatch);
            }
            name = Some(written.to_owned());
            Ok(())
        });
        match (name, arguments) {
            (Some(name), Ok(arguments)) => calls.push(TextCall { name, arguments }),
            (Some(name), Err(Halt::Incomplete)) => {
                let arguments = UNFINISHED_ARGUMENTS.to_owned();
                calls.push(TextCall { name, arguments });
                break RunEnd::InCall;
            }
            (Some(_), Err(Halt::Mismatch)) => {
                calls.clear();
                break RunEnd::Prose;
            }
            (None, halt) => {
                if !calls.is_empty() {
                    cursor = start;
                }
                match halt {
                    Err(Halt::Incomplete) => break RunEnd::BeforeName,
                    _ => break RunEnd::Prose,
                }
            }
        }
    };
    let len = text.len() - cursor.rest.len();
    CallRun { calls, end, len }
}
