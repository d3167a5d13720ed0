//! Each way in which a model family writes its calls.

use super::cursor::{Cursor, Halt};
use super::elements::{Elements, Named, minimax, nested_call};
use super::literal;
use crate::json::{LenientDocument, is_object};

pub struct Syntax {
    /// The calls start with one of these.
    pub openers: &'static [&'static str],
    /// These may stand before, between and after the calls. Models often leave some out.
    pub wrappers: &'static [&'static str],
    /// Reads one call, and returns its arguments.
    pub call: fn(&mut Cursor<'_>, Named<'_>) -> Result<String, Halt>,
}

/// Forms that a marker opens. Where two share an opener, the first that fits is taken.
pub const MARKED: [Syntax; 15] = [
    // Hermes, which Qwen uses up to 3; Nemotron up to 2; Llama 3; and the older Mistral models.
    Syntax {
        openers: &[
            "<tool_call>",
            "<TOOLCALL>",
            "<|python_tag|>",
            "[TOOL_CALLS]",
        ],
        wrappers: &[
            "<tool_call>",
            "</tool_call>",
            "<TOOLCALL>",
            "</TOOLCALL>",
            "<|python_tag|>",
            "[TOOL_CALLS]",
            "[",
            "]",
            ",",
            ";",
        ],
        call: object_call,
    },
    // Qwen3-Coder and later, Nemotron 3, and Seed.
    Syntax {
        openers: &["<tool_call>", "<seed:tool_call>", "<function="],
        wrappers: &[
            "<tool_call>",
            "</tool_call>",
            "<seed:tool_call>",
            "</seed:tool_call>",
        ],
        call: |cursor, named| QWEN.call(cursor, named),
    },
    Syntax {
        openers: &["<tool_call>"],
        wrappers: &[],
        call: glm_call,
    },
    Syntax {
        openers: &["<|tool_calls_section_begin|>", "<|tool_call_begin|>"],
        wrappers: &[
            "<|tool_calls_section_begin|>",
            "<|tool_calls_section_end|>",
            "<|tool_call_end|>",
        ],
        call: kimi_k2_call,
    },
    Syntax {
        openers: &["<|open|>tools<|sep|>"],
        wrappers: &["<|open|>tools<|sep|>", "<|close|>tools<|sep|>"],
        call: |cursor, named| KIMI_K3.call(cursor, named),
    },
    Syntax {
        openers: &["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"],
        wrappers: &[
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁calls▁end｜>",
            "<｜tool▁call▁end｜>",
        ],
        call: deepseek_v3_call,
    },
    // DeepSeek V3.2 and V4.
    Syntax {
        openers: &[
            "<｜DSML｜function_calls>",
            "<｜DSML｜tool_calls>",
            "<｜DSML｜invoke",
        ],
        wrappers: &[
            "<｜DSML｜function_calls>",
            "</｜DSML｜function_calls>",
            "<｜DSML｜tool_calls>",
            "</｜DSML｜tool_calls>",
        ],
        call: |cursor, named| DEEPSEEK_V4.call(cursor, named),
    },
    Syntax {
        openers: &["<｜DSML｜ calls>", "<｜DSML｜ invoke"],
        wrappers: &["<｜DSML｜ calls>", "</｜DSML｜ calls>"],
        call: |cursor, named| DEEPSEEK_V4_1.call(cursor, named),
    },
    Syntax {
        openers: &["<minimax:tool_call>"],
        wrappers: &["<minimax:tool_call>", "</minimax:tool_call>"],
        call: |cursor, named| MINIMAX_M2.call(cursor, named),
    },
    Syntax {
        openers: &[minimax!("<tool_call>")],
        wrappers: &[minimax!("<tool_call>"), minimax!("</tool_call>")],
        call: nested_call,
    },
    Syntax {
        openers: &["<|start|>assistant", "<|channel|>"],
        ..HARMONY_UNMARKED
    },
    Syntax {
        openers: &["<|tool_call>"],
        wrappers: &["<tool_call|>"],
        call: gemma_call,
    },
    Syntax {
        openers: &["[TOOL_CALLS]"],
        wrappers: &[],
        call: mistral_call,
    },
    // Llama 3.2 and 4.
    Syntax {
        openers: &["<|python_start|>", "<|python_tag|>"],
        wrappers: &[
            "<|python_start|>",
            "<|python_end|>",
            "<|python_tag|>",
            "[",
            "]",
            ",",
        ],
        call: python_call,
    },
    // Olmo 3.
    Syntax {
        openers: &["<function_calls>"],
        wrappers: &["<function_calls>", "</function_calls>"],
        call: python_call,
    },
];

/// The first message of gpt-oss goes on from a header that the prompt began.
pub const HARMONY_UNMARKED: Syntax = Syntax {
    openers: &["to=functions."],
    wrappers: &["<|start|>assistant"],
    call: harmony_call,
};

/// Forms with no marker, which could also be an answer.
pub const BARE: [Syntax; 2] = [
    Syntax {
        openers: &["{", "["],
        wrappers: &["[", "]", ",", ";"],
        call: bare_object_call,
    },
    Syntax {
        openers: &["["],
        wrappers: &["[", "]", ","],
        call: python_call,
    },
];

/// The members that a call in JSON may have.
const CALL_KEYS: [&str; 5] = ["name", "arguments", "parameters", "type", "id"];

const QWEN: Elements = Elements {
    name: ["<function=", ">"],
    key: ["<parameter=", ">"],
    value: ["", "</parameter>"],
    closers: &["</function>", "</tool_call>"],
    pads_values: true,
};

const GLM: Elements = Elements {
    name: ["<tool_call>", ""],
    key: ["<arg_key>", "</arg_key>"],
    value: ["<arg_value>", "</arg_value>"],
    closers: &["</tool_call>"],
    pads_values: false,
};

const KIMI_K3: Elements = Elements {
    name: ["<|open|>call tool=", "<|sep|>"],
    key: ["<|open|>argument key=", "<|sep|>"],
    value: ["", "<|close|>argument<|sep|>"],
    closers: &["<|close|>call<|sep|>"],
    pads_values: false,
};

const DEEPSEEK_V4: Elements = Elements {
    name: ["<｜DSML｜invoke name=", ">"],
    key: ["<｜DSML｜parameter name=", ">"],
    value: ["", "</｜DSML｜parameter>"],
    closers: &["</｜DSML｜invoke>"],
    pads_values: false,
};

const DEEPSEEK_V4_1: Elements = Elements {
    name: ["<｜DSML｜ invoke name=", ">"],
    key: ["<｜DSML｜ parameter name=", ">"],
    value: ["", "</｜DSML｜ parameter>"],
    closers: &["</｜DSML｜ invoke>"],
    pads_values: false,
};

const MINIMAX_M2: Elements = Elements {
    name: ["<invoke name=", ">"],
    key: ["<parameter name=", ">"],
    value: ["", "</parameter>"],
    closers: &["</invoke>"],
    pads_values: false,
};

/// `{"name": "f", "arguments": {..}}`. An object that is not valid is returned whole, so that it fails
/// validation.
fn object_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    let mut start = *cursor;
    start.expect("{")?;
    let first_key = short_string(&mut start)?;
    if first_key == "name" {
        start.expect(":")?;
        named(short_string(&mut start)?)?;
    } else if !CALL_KEYS.contains(&first_key) {
        return Err(Halt::Mismatch);
    }
    let text = cursor.json()?;
    let mended = (!is_object(text)).then(|| literal::to_json(text));
    let json = match &mended {
        None => text,
        Some(Some(json)) => json,
        Some(None) if first_key == "name" => return Ok(text.to_owned()),
        Some(None) => return Err(Halt::Mismatch),
    };
    let document = LenientDocument::scan(json);
    // With any other member, this is something else, such as the declaration of a tool.
    if (document.root().entries()).any(|(key, _)| !CALL_KEYS.contains(&key)) {
        return Err(Halt::Mismatch);
    }
    let [name, arguments, parameters, ..] = document.root().pick(CALL_KEYS);
    named(&name.lossy_string())?;
    Ok(arguments.or(parameters).raw().to_owned())
}

/// Ordinary data has a `name` too, so with no marker an object is a call only if it has arguments.
fn bare_object_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    let mut members = *cursor;
    members.expect("{")?;
    for _ in CALL_KEYS {
        match short_string(&mut members)? {
            "arguments" | "parameters" => return object_call(cursor, named),
            key if CALL_KEYS.contains(&key) => members.expect(":")?,
            _ => break,
        }
        short_string(&mut members)?;
        members.expect(",")?;
    }
    Err(Halt::Mismatch)
}

fn short_string<'a>(cursor: &mut Cursor<'a>) -> Result<&'a str, Halt> {
    let quote = if cursor.peek()? == '\'' { "'" } else { "\"" };
    cursor.expect(quote)?;
    cursor.rest_of_tag(quote)
}

fn tool_name<'a>(cursor: &mut Cursor<'a>) -> Result<&'a str, Halt> {
    cursor.run(|it| it.is_alphanumeric() || "_-.:/".contains(it))
}

/// `f(key="value")`
fn python_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    let name = tool_name(cursor)?;
    cursor.expect("(")?;
    named(name)?;
    literal::keyword_arguments(cursor)
}

fn glm_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect(GLM.name[0])?;
    let name = tool_name(cursor)?;
    if !GLM.goes_on(*cursor)? {
        return Err(Halt::Mismatch);
    }
    named(name)?;
    GLM.arguments(cursor)
}

fn kimi_k2_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect("<|tool_call_begin|>")?;
    named(tool_name(cursor)?)?;
    cursor.expect("<|tool_call_argument_begin|>")?;
    cursor.json().map(str::to_owned)
}

/// V3.1 writes the name and then the arguments. V3 and R1 write `function`, the name and a fence.
fn deepseek_v3_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect("<｜tool▁call▁begin｜>")?;
    let first = tool_name(cursor)?;
    cursor.expect("<｜tool▁sep｜>")?;
    if cursor.peek()? == '{' {
        named(first)?;
        return cursor.json().map(str::to_owned);
    }
    named(tool_name(cursor)?)?;
    cursor.expect("```json")?;
    let arguments = cursor.json()?.to_owned();
    cursor.expect("```")?;
    Ok(arguments)
}

/// The recipient stands before or after the channel.
fn harmony_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    if cursor.accept("<|channel|>")? {
        cursor.word()?;
    }
    cursor.expect("to=")?;
    named(tool_name(cursor)?)?;
    cursor.rest_of_tag("<|message|>")?;
    cursor.json().map(str::to_owned)
}

fn gemma_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect("<|tool_call>")?;
    cursor.expect("call:")?;
    named(tool_name(cursor)?)?;
    literal::value(cursor)
}

fn mistral_call(cursor: &mut Cursor<'_>, named: Named<'_>) -> Result<String, Halt> {
    cursor.expect("[TOOL_CALLS]")?;
    named(tool_name(cursor)?)?;
    if cursor.accept("[CALL_ID]")? {
        cursor.word()?;
    }
    cursor.accept("[ARGS]")?;
    cursor.json().map(str::to_owned)
}
