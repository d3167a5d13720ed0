//! Calls, end markers and fences that an engine leaves in the text.

use std::sync::Arc;

use super::*;
use crate::canonical::{OutputFormat, Tool, ToolChoice};
use crate::json::RawJson;
use crate::repair::{CallMarkup, Markers, validate};

const CALL: &str = r#"read_file{"path":"a.txt","limit":5}"#;
const HERMES: &str = "<tool_call>\n{\"name\": \"read_file\", \"arguments\": {\"path\": \"a.txt\", \"limit\": 5}}\n</tool_call>";

/// `CALL` in each markup: what stands before the calls, one call, what stands between two, and the end.
const MARKUPS: [[&str; 4]; 23] = [
    ["", HERMES, "\n", ""],
    [
        "",
        r#"<tool_call>{"arguments": {"path": "a.txt", "limit": 5}, "name": "read_file"}"#,
        "",
        "",
    ],
    [
        "",
        "<tool_call>\n<function=read_file>\n<parameter=path>\na.txt\n</parameter>\n<parameter=limit>\n5\n</parameter>\n</function>\n</tool_call>",
        "\n",
        "<|im_end|>",
    ],
    [
        "",
        "<function=read_file><parameter=path>a.txt</parameter><parameter=limit>5</parameter></tool_call>",
        "",
        "",
    ],
    [
        "",
        "<seed:tool_call>\n<function=read_file>\n<parameter=path>a.txt</parameter>\n<parameter=limit>5</parameter>\n</function>\n</seed:tool_call>",
        "\n",
        "<seed:eos>",
    ],
    [
        "",
        "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>a.txt</arg_value><arg_key>limit</arg_key><arg_value>5</arg_value>\n</tool_call>",
        "\n",
        "<|observation|>",
    ],
    [
        "<|tool_calls_section_begin|>",
        r#"<|tool_call_begin|>functions.read_file:0<|tool_call_argument_begin|>{"path": "a.txt", "limit": 5}<|tool_call_end|>"#,
        " ",
        "<|tool_calls_section_end|>",
    ],
    [
        "<|close|>response<|sep|><|open|>tools<|sep|>",
        r#"<|open|>call tool="read_file" index="1"<|sep|><|open|>argument key="path" type="string"<|sep|>a.txt<|close|>argument<|sep|><|open|>argument key="limit" type="number"<|sep|>5<|close|>argument<|sep|><|close|>call<|sep|>"#,
        "",
        "<|close|>tools<|sep|><|close|>message<|sep|>",
    ],
    [
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>read_file\n```json\n{\"path\": \"a.txt\", \"limit\": 5}\n```<｜tool▁call▁end｜>",
        "\n",
        "<｜tool▁calls▁end｜><｜end▁of▁sentence｜>",
    ],
    [
        "<｜tool▁calls▁begin｜>",
        r#"<｜tool▁call▁begin｜>read_file<｜tool▁sep｜>{"path": "a.txt", "limit": 5}<｜tool▁call▁end｜>"#,
        "",
        "<｜tool▁calls▁end｜>",
    ],
    [
        "<｜DSML｜function_calls>\n",
        "<｜DSML｜invoke name=\"read_file\">\n<｜DSML｜parameter name=\"path\" string=\"true\">a.txt</｜DSML｜parameter>\n<｜DSML｜parameter name=\"limit\" string=\"false\">5</｜DSML｜parameter>\n</｜DSML｜invoke>",
        "\n",
        "\n</｜DSML｜function_calls>",
    ],
    [
        "<｜DSML｜tool_calls>\n",
        r#"<｜DSML｜invoke name="read_file">{"path": "a.txt", "limit": 5}</｜DSML｜invoke>"#,
        "\n",
        "\n</｜DSML｜tool_calls>",
    ],
    [
        "<｜DSML｜ calls>\n",
        r#"<｜DSML｜ invoke name="read_file"><｜DSML｜ parameter name="path" string="true">a.txt</｜DSML｜ parameter><｜DSML｜ parameter name="limit" string="false">5</｜DSML｜ parameter></｜DSML｜ invoke>"#,
        "\n",
        "\n</｜DSML｜ calls>",
    ],
    [
        "<minimax:tool_call>\n",
        "<invoke name=\"read_file\">\n<parameter name=\"path\">a.txt</parameter>\n<parameter name=\"limit\">5</parameter>\n</invoke>",
        "\n",
        "\n</minimax:tool_call>[e~[",
    ],
    [
        "]<]minimax[>[<tool_call>\n",
        "]<]minimax[>[<invoke name=\"read_file\">]<]minimax[>[<path>a.txt]<]minimax[>[</path>\n]<]minimax[>[<limit>5]<]minimax[>[</limit>]<]minimax[>[</invoke>",
        "\n",
        "\n]<]minimax[>[</tool_call>",
    ],
    [
        "",
        r#"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{"path":"a.txt","limit":5}<|call|>"#,
        "<|start|>assistant",
        "",
    ],
    [
        "<|end|>",
        r#"<|start|>assistant to=functions.read_file<|channel|>commentary json<|message|>{"path":"a.txt","limit":5}"#,
        "<|call|>",
        "",
    ],
    [
        "",
        r#"<|tool_call>call:read_file{path:<|"|>a.txt<|"|>,limit:5}<tool_call|>"#,
        "",
        "<|tool_response>",
    ],
    [
        "",
        r#"[TOOL_CALLS]read_file[ARGS]{"path": "a.txt", "limit": 5}"#,
        "",
        "",
    ],
    [
        "[TOOL_CALLS] [",
        r#"{"name": "read_file", "arguments": {"path": "a.txt", "limit": 5}, "id": "abcdefghi"}"#,
        ", ",
        "]",
    ],
    [
        "<TOOLCALL>[",
        r#"{"name": "read_file", "arguments": "{\"path\": \"a.txt\", \"limit\": 5}"}"#,
        ", ",
        "]</TOOLCALL>",
    ],
    [
        "<|python_start|>[",
        "read_file(path='a.txt', limit=5)",
        ", ",
        "]<|python_end|><|eot|>",
    ],
    [
        "<function_calls>",
        r#"read_file(path="a.txt", limit=5)"#,
        "\n",
        "</function_calls>",
    ],
];

/// A reply as a client gets it. Each call is its name and its arguments, with no spaces.
#[derive(Debug, PartialEq)]
struct Turn {
    trace: String,
    answer: String,
    calls: Vec<String>,
    /// It is `None` if the reply must be redone.
    reason: Option<FinishReason>,
}

impl Turn {
    fn saying(answer: &str) -> Self {
        Self {
            trace: String::new(),
            answer: answer.into(),
            calls: Vec::new(),
            reason: Some(FinishReason::Stop),
        }
    }

    fn calling(answer: &str, calls: &[&str]) -> Self {
        Self {
            calls: calls.iter().map(|&call| call.into()).collect(),
            reason: Some(FinishReason::ToolCalls),
            ..Self::saying(answer)
        }
    }

    fn after(self, trace: &str) -> Self {
        let trace = trace.into();
        Self { trace, ..self }
    }

    fn of(case: &Case, body: &str) -> Self {
        let read = case.read_pieces([body.as_bytes()]);
        let (mut ending, answer) = (read.completion().choices[0].clone(), &read.content);
        let checked = validate(&case.request, Text::encode(answer).escaped(), &mut ending);
        let compact = |json: &str| serde_json::from_str::<Value>(json).map(|it| it.to_string());
        let calls = ending.calls.iter().map(|call| {
            let arguments = call.arguments.decode();
            call.name.decode().into_owned() + &compact(&arguments).unwrap_or(arguments.into())
        });
        Self {
            calls: calls.collect(),
            reason: checked.ok().map(|()| ending.reason),
            trace: read.reasoning,
            answer: read.content,
        }
    }
}

fn with_tools() -> Case {
    let schema = br#"{"properties":{"path":{"type":"string"},"limit":{"type":"integer"}}}"#;
    let mut case = Case::plain();
    case.request.tools.push(Tool {
        name: "read_file".into(),
        description: None,
        parameters: Some(RawJson(schema[..].into())),
        strict: false,
    });
    case
}

fn with_json() -> Case {
    let mut case = Case::plain();
    case.request.format = OutputFormat::JsonObject;
    case
}

fn with_markers(mut case: Case, markers: Markers) -> Case {
    case.target.markers = Arc::new(markers);
    case
}

/// The turn that `text` gives in this field. It must be the same however the text is split or escaped.
#[track_caller]
fn turn_in(case: &Case, field: fn(&str) -> String, text: &str, end: &str) -> Turn {
    let whole = Turn::of(case, &(field(text) + end + DONE));
    let mut rng = fastrand::Rng::with_seed(text.len() as u64);
    let characters = Vec::from_iter(text.split_inclusive(|_| true));
    for pieces in [characters, split(&mut rng, text)] {
        let body = String::from_iter(pieces.iter().map(|piece| field(piece)));
        let body = match rng.bool() {
            true => body.replace('<', r"\u003c").replace('｜', r"\uff5c"),
            false => body,
        };
        assert_eq!(Turn::of(case, &(body + end + DONE)), whole, "{pieces:?}");
    }
    whole
}

#[track_caller]
fn turn(case: &Case, text: &str) -> Turn {
    turn_in(case, content, text, &finish("stop"))
}

fn each_markup() -> impl Iterator<Item = String> {
    (MARKUPS.iter()).map(|[start, call, _, end]| format!("{start}{call}{end}"))
}

#[test]
fn every_markup_becomes_calls() {
    let case = with_tools();
    for [start, call, between, end] in MARKUPS {
        let text = format!("\n\n{start}{call}{end}\n");
        assert_eq!(turn(&case, &text), Turn::calling("", &[CALL]), "{text}");
        let text = format!("I will look.{start}{call}{between}{call}{end}");
        let expected = Turn::calling("I will look.", &[CALL, CALL]);
        assert_eq!(turn(&case, &text), expected, "{text}");
    }
}

#[test]
fn a_call_that_ends_a_trace_counts_only_if_there_is_no_answer() {
    let (case, stop) = (with_tools(), finish("stop"));
    for markup in each_markup() {
        let text = format!("I must look.\n{markup}");
        let expected = Turn::calling("", &[CALL]).after("I must look.\n");
        assert_eq!(turn_in(&case, trace, &text, &stop), expected, "{text}");
        let answered = Turn::of(&case, &(trace(&text) + &content("No.") + &stop));
        assert_eq!(answered, Turn::saying("No.").after(&text));
    }
    let expected = Turn::calling("", &[CALL]).after("Hm.");
    assert_eq!(turn(&case, &format!("<think>Hm.{HERMES}")), expected);
    for blank in [" \n", "<|im_end|>"] {
        let body = trace("Hm.") + &trace(HERMES) + &content(blank) + &stop;
        assert_eq!(Turn::of(&case, &body), expected);
    }
    let draft = format!("{HERMES}\nNo, wait.");
    let turn = turn_in(&case, trace, &draft, &stop);
    assert_eq!(turn, Turn::saying("").after(&draft));
}

#[test]
fn text_that_quotes_markup_stays_as_it_is() {
    let case = with_tools();
    let frames = [
        ["The model writes ", " and waits."],
        ["Like this:\n```\n", "\n```"],
        ["~~~text\n", "\n~~~\nSee?"],
        ["Write `", "`"],
        ["An example:\n\n", "\n\nThat is all there is to it."],
        ["CALL = \"\"\"", "\"\"\""],
        ["Code:\n\n    ", "\n    pass"],
        ["## Calls\n", "\nThat is one."],
        ["It ends so, ", ", and no later."],
        ["See: ```xml\nA call.\n", "\n```"],
        ["```\nUse ``` to fence.\n", "\n```"],
        ["Write ```", "```"],
    ];
    for markup in each_markup() {
        for [before, after] in frames {
            let text = format!("{before}{markup}{after}");
            assert_eq!(turn(&case, &text), Turn::saying(&text));
        }
        let other = format!("Look.\n{markup} Done.").replace("read_file", "other");
        assert_eq!(turn(&case, &other), Turn::saying(&other));
    }
    assert_eq!(turn(&Case::plain(), HERMES), Turn::saying(HERMES));
    let mut forbidden = with_tools();
    forbidden.request.tool_choice = ToolChoice::None;
    assert_eq!(turn(&forbidden, HERMES), Turn::saying(HERMES));
}

/// Parts of markup and of prose, joined at random.
fn mixture(rng: &mut fastrand::Rng, name: &str) -> String {
    const PROSE: [&str; 14] = [
        " ", "\n", "word", ".", "`", "```", "<", "[", "]", "{", "}", "\"", "é", "\\",
    ];
    let part = |_| match rng.u8(..3) {
        0 => {
            let text = MARKUPS[rng.usize(..MARKUPS.len())][rng.usize(..4)];
            let len = text.ceil_char_boundary(rng.usize(..=2 * text.len()));
            text[..len].replace("read_file", name)
        }
        _ => PROSE[rng.usize(..PROSE.len())].to_owned(),
    };
    (0..6).map(part).collect()
}

#[test]
fn no_repair_depends_on_how_the_text_is_split() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut both = with_tools();
    both.request.format = OutputFormat::JsonObject;
    let mut forced = with_tools();
    forced.request.tool_choice = ToolChoice::Required;
    let cases = [with_tools(), both, forced, Case::plain()];
    for round in 0..600 {
        let field = [content, content, trace][round % 3];
        let end = finish(["stop", "length"][rng.usize(..2)]);
        let text = mixture(&mut rng, "read_file");
        turn_in(&cases[round % 4], field, &text, &end);
    }
}

#[test]
fn text_with_no_call_of_a_declared_tool_is_unchanged() {
    let (mut rng, case) = (fastrand::Rng::with_seed(2), with_tools());
    for _ in 0..300 {
        let text = format!("Well.{}. So.", mixture(&mut rng, "other"));
        assert_eq!(turn(&case, &text), Turn::saying(&text));
    }
}

#[test]
fn ordinary_text_is_not_delayed() {
    let given = |pieces: &[&str]| {
        let body = String::from_iter(pieces.iter().map(|piece| content(piece)));
        with_tools().read_pieces([body.as_bytes()]).content
    };
    for pieces in [
        &["Let", " me", " look", ".\n"][..],
        &["a", " <", " b", "[0", "]", ";"],
        &["<tool_call>", " is", " a"],
        &["<tool_call>", "{\"name\": \"other\""],
        &["```\n", "<tool_call>", "{\"name\": \"read_file\""],
    ] {
        assert_eq!(given(pieces), pieces.concat());
    }
    assert_eq!(given(&["Let me look. <tool"]), "Let me look. ");
    assert!(given(&["["; 100]).len() > 90);
}

#[test]
fn text_may_follow_calls_that_open_the_answer() {
    let turn = turn(&with_tools(), &format!("{HERMES}\nI will wait."));
    assert_eq!(turn, Turn::calling("I will wait.", &[CALL]));
}

#[test]
fn a_call_may_follow_a_comma_or_backticks_that_open_no_block() {
    let case = with_tools();
    for before in [
        "Let me look, ",
        "Use ``` to fence.\n",
        "Fences are ~~~, or (```).\n",
        "```python\nprint('```')\n```\n",
        "Run ```ls``` first.\n",
    ] {
        for markup in each_markup() {
            let text = format!("{before}{markup}");
            assert_eq!(turn(&case, &text), Turn::calling(before, &[CALL]), "{text}");
        }
    }
}

#[test]
fn calls_may_have_their_own_lines_between_sentences() {
    let case = with_tools();
    for markup in each_markup() {
        let text = format!("I will look.\r\n\r\n{markup}\nAnd again!\n{markup}\n\nDone.");
        let expected = Turn::calling("I will look.\r\n\r\nAnd again!\nDone.", &[CALL, CALL]);
        assert_eq!(turn(&case, &text), expected, "{text}");
    }
}

#[test]
fn text_after_a_written_call_is_not_given_without_it() {
    for before in ["", "I will look.\n"] {
        let broken = content(&format!("{before}{HERMES}\nI will")) + &content(" wait");
        assert_eq!(with_tools().read(broken).content, before);
    }
}

#[test]
fn a_value_may_contain_markup() {
    let value = "<a>\n</parameter> </tool_call> \"é🦀\" \\";
    let (case, json) = (with_tools(), json!({"path": value}));
    for text in [
        format!(r#"<tool_call>{{"name": "read_file", "arguments": {json}}}</tool_call>"#),
        format!("<function_calls>read_file(path={})", json["path"]),
        format!("<|tool_call>call:read_file{{path:<|\"|>{value}<|\"|>}}"),
        format!(
            "<tool_call>read_file<arg_key>path</arg_key><arg_value>{value}</arg_value></tool_call>"
        ),
    ] {
        let expected = Turn::calling("", &[&format!("read_file{json}")]);
        assert_eq!(turn(&case, &text), expected);
    }
    let long = format!("a</parameter>b{}", "word ".repeat(600));
    let text = format!("<function=read_file><parameter=path>{long}</parameter></function>");
    let call = format!("read_file{}", json!({"path": long}));
    assert_eq!(turn(&case, &text), Turn::calling("", &[&call]));

    let text =
        "<tool_call><invoke name=\"read_file\"><a><item><b>x</b></item><item>y</item></a></invoke>";
    let turn = turn(&case, &text.replace('<', "]<]minimax[>[<"));
    assert_eq!(turn.calls, [r#"read_file{"a":[{"b":"x"},"y"]}"#]);
}

#[test]
fn a_call_with_no_marker_needs_a_family_or_a_request_that_expects_one() {
    let calls = Some(CallMarkup::Llama);
    let llama = with_markers(
        with_tools(),
        Markers {
            calls,
            ..Markers::default()
        },
    );
    let mut forced = with_tools();
    forced.request.tool_choice = ToolChoice::Required;
    let object = r#"{"name": "read_file", "parameters": {"path": "a.txt", "limit": 5}}"#;
    for text in [object, "[read_file(path='a.txt', limit=5)]"] {
        assert_eq!(turn(&llama, text), Turn::calling("", &[CALL]));
        assert_eq!(turn(&forced, text), Turn::calling("", &[CALL]));
        assert_eq!(turn(&with_tools(), text), Turn::saying(text));
    }
    let marked = format!("<|python_tag|>{object}; {object}<|eom_id|>");
    assert_eq!(turn(&with_tools(), &marked).calls, [CALL, CALL]);
    let declaration = r#"{"name": "read_file", "description": "Reads.", "parameters": {}}"#;
    for text in [declaration, "[1, 2]", &format!("{object}\nis a call.")] {
        assert_eq!(turn(&llama, text), Turn::saying(text));
    }
    for text in [
        r#"{"name": "Read File"}"#,
        r#"[{"id": "7", "name": "read_file", "type": "menu"}]"#,
        r#"{"name": "read_file", "description": "Rea"#,
    ] {
        assert_eq!(turn(&llama, text), Turn::saying(text));
    }
}

#[test]
fn a_forced_call_is_no_trace_though_the_prompt_opens_a_block() {
    let mut case = with_tools();
    case.target = Target::new("qwen3.5", Engine::Vllm.dialect());
    (case.request.tool_choice, case.request.stream) = (ToolChoice::Required, true);
    let call = r#"[{"name": "read_file", "parameters": {"path": "a.txt", "limit": 5}}]"#;
    let expected = Turn::calling("", &[CALL]).after("Hm.");
    assert_eq!(turn(&case, &format!("Hm.</think>{call}")), expected);
    assert_eq!(turn(&case, call), Turn::calling("", &[CALL]));
}

#[test]
fn a_written_call_that_is_broken_is_redone_and_one_that_is_cut_is_length() {
    let case = with_tools();
    for text in [
        r#"<tool_call>{"name": "read_file", "arguments": {"path": a.txt}}</tool_call>"#,
        r#"<tool_call>{"name": "read_file", "arguments": {"path": "a}}</tool_call>"#,
        "<function=read_file><parameter=path>a.t",
        &format!("{HERMES}{}", HERMES.replace("read_file", "other")),
    ] {
        let turn = turn(&case, text);
        assert_eq!((turn.answer.as_str(), turn.reason), ("", None), "{text}");
    }
    for len in "<tool_call>".len()..HERMES.len() {
        let text = format!("Look.{}", &HERMES[..len]);
        let turn = Turn::of(&case, &(content(&text) + &finish("length")));
        assert_eq!(turn.answer, "Look.");
        assert_eq!(turn.reason, Some(FinishReason::Length));
    }
}

#[test]
fn a_call_that_the_engine_both_parses_and_leaves_is_made_once() {
    let function = json!({"name": "read_file", "arguments": r#"{"path":"a.txt","limit":5}"#});
    let parsed = delta(json!({"tool_calls": [{"function": function}]}));
    for left in [HERMES, "\n\n"] {
        let body = content(left) + &parsed + &finish("tool_calls");
        assert_eq!(Turn::of(&with_tools(), &body), Turn::calling("", &[CALL]));
    }
}

#[test]
fn a_resumed_answer_remembers_that_it_is_in_a_fence() {
    let mut case = with_tools();
    case.resume = Some(["".into(), "Like this:\n```\nx".into()]);
    let text = format!("\n{HERMES}");
    assert_eq!(turn(&case, &text), Turn::saying(&text));
    case.resume = Some(["".into(), "I will look.".into()]);
    assert_eq!(turn(&case, HERMES), Turn::calling("", &[CALL]));
}

#[test]
fn only_a_last_end_marker_is_dropped() {
    let case = Case::plain();
    for marker in crate::repair::END_MARKERS {
        let text = format!("Good day.{marker}\n");
        assert_eq!(turn(&case, &text), Turn::saying("Good day."));
        let named = ["It is called", "It is:", "标记是"].map(|it| format!("{it} {marker}"));
        for text in named.into_iter().chain([format!("a{marker}b")]) {
            assert_eq!(turn(&case, &text), Turn::saying(&text));
        }
    }
    for text in ["<s>old</s>", "1. [BOS]\n2. [EOS]", "Over.\n[EOT]"] {
        assert_eq!(turn(&case, text), Turn::saying(text));
    }
    let kimi = Case::on(Engine::Vllm, "kimi-k2");
    assert_eq!(turn(&kimi, "Bye.[EOS]"), Turn::saying("Bye."));
    let ends = vec!["</s>".into(), "§END".into()];
    let own = with_markers(
        case,
        Markers {
            ends,
            ..Markers::default()
        },
    );
    assert_eq!(turn(&own, "Bye.§END</s>"), Turn::saying("Bye."));
}

#[test]
fn harmony_channels_become_the_trace_the_answer_and_calls() {
    let analysis = "<|channel|>analysis<|message|>Add them.<|end|><|start|>assistant";
    let call =
        r#"to=functions.read_file<|channel|>commentary json<|message|>{"path":"a.txt","limit":5}"#;
    let remark = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant";
    let last = "<|channel|>final<|message|>Five.<|return|>";
    let mut gpt_oss = with_tools();
    gpt_oss.target = Target::new("gpt-oss-20b", Engine::Vllm.dialect());
    for (rest, expected) in [
        (last.to_owned(), Turn::saying("Five.")),
        (format!(" {call}"), Turn::calling("", &[CALL])),
        (format!("{remark} {call}"), Turn::calling("Wait.", &[CALL])),
        (format!("{remark}{last}"), Turn::saying("Wait.Five.")),
    ] {
        let turn = turn(&gpt_oss, &format!("{analysis}{rest}"));
        assert_eq!(turn, expected.after("Add them."));
    }
    assert_eq!(turn(&Case::plain(), last), Turn::saying("Five."));
    let quoted = format!("So:\n```\n{analysis}{last}\n```");
    assert_eq!(turn(&gpt_oss, &quoted), Turn::saying(&quoted));
}

#[test]
fn json_loses_its_fence() {
    let json = "{\n  \"code\": \"```<|im_end|>\"\n}";
    for [opener, closer] in [
        ["```json\n", "\n```"],
        ["\n```\r\n", "\r\n```\r\n"],
        ["```JSON", "```<|im_end|>"],
        ["```json\n", ""],
    ] {
        let text = format!("{opener}{json}{closer}");
        assert_eq!(turn(&with_json(), &text), Turn::saying(json));
    }
    let fenced = "```json\n{}\n```";
    assert_eq!(turn(&Case::plain(), fenced), Turn::saying(fenced));
    assert_eq!(
        turn(&with_json(), &format!("{fenced}\n{fenced}")).reason,
        None
    );

    let start = content("```json\n") + &content("{\"a\"");
    assert_eq!(
        with_json().read_pieces([start.as_bytes()]).content,
        "{\"a\""
    );
}

#[test]
fn json_that_is_all_of_the_trace_is_the_answer() {
    let (case, json, stop) = (with_json(), r#"{"city":"Oslo"}"#, finish("stop"));
    for text in [json, &format!("\n```json\n{json}\n```\n")] {
        assert_eq!(turn_in(&case, trace, text, &stop), Turn::saying(json));
    }
    let answered = turn_in(&case, trace, json, &(content("{}") + &stop));
    assert_eq!(answered, Turn::saying("{}").after(json));
    for draft in [format!("{json} or not"), format!("Maybe {json}")] {
        let turn = turn_in(&case, trace, &draft, &stop);
        assert_eq!((turn.trace, turn.reason), (draft, None));
    }
    let turn = turn_in(&Case::plain(), trace, json, &stop);
    assert_eq!(turn, Turn::saying("").after(json));
}

#[test]
fn json_that_is_no_object_or_array_is_repaired_too() {
    let (mut case, stop) = (Case::plain(), finish("stop"));
    case.request.format = OutputFormat::JsonSchema {
        name: "any".into(),
        description: None,
        schema: RawJson("{}".into()),
        strict: true,
    };
    for json in [r#""Oslo, \"the city\"""#, "-1.5e+3", "7", "true", "null"] {
        let fenced = format!("```json\n{json}\n```");
        assert_eq!(turn(&case, &fenced), Turn::saying(json));
        for text in [json, &fenced] {
            assert_eq!(turn_in(&case, trace, text, &stop), Turn::saying(json));
        }
    }
    for draft in [r#""Oslo" fits"#, "7 or 8", "nothing"] {
        assert_eq!(turn_in(&case, trace, draft, &stop).trace, draft);
    }
}

#[test]
fn a_name_is_mended_where_only_one_tool_fits() {
    let called = |case: &Case, name: &str| {
        let function = json!({"name": name, "arguments": r#"{"path":"a.txt","limit":"5"}"#});
        let body = delta(json!({"tool_calls": [{"function": function}]})) + DONE;
        Turn::of(case, &body)
    };
    let mut case = with_tools();
    for name in [
        "Read_File",
        "readFile",
        " read-file\n",
        "repo_browser.read_file",
        "functions.read_file:0",
        "default_api:read_file",
        "read_file<|channel|>commentary",
    ] {
        assert_eq!(called(&case, name), Turn::calling("", &[CALL]), "{name}");
    }
    assert_eq!(called(&case, "read_files").reason, None);
    let (name, first) = ("ReadFile".into(), case.request.tools[0].clone());
    case.request.tools.push(Tool { name, ..first });
    assert_eq!(called(&case, "Read_File").reason, None);
    assert_eq!(called(&case, "tools.read_file").calls, [CALL]);
}

#[test]
fn an_unfinished_call_at_the_cap_is_length() {
    let mut case = with_tools();
    case.request.max_tokens = Some(64);
    let reason = |arguments: &str, tokens: u32| {
        let function = json!({"name": "read_file", "arguments": arguments});
        let usage = event(json!({"usage": {"prompt_tokens": 10, "completion_tokens": tokens}}));
        let call = delta(json!({"tool_calls": [{"function": function}]}));
        Turn::of(&case, &(call + &finish("tool_calls") + &usage)).reason
    };
    assert_eq!(reason("{\"path", 64), Some(FinishReason::Length));
    assert_eq!(reason("", 64), Some(FinishReason::Length));
    assert_eq!(reason("{\"path", 63), None);
    assert_eq!(reason("{}", 64), Some(FinishReason::ToolCalls));
}

#[test]
fn a_call_that_the_engine_loses_or_refuses_is_redone() {
    let mut case = with_tools();
    let lost = delta(json!({"tool_calls": []})) + &finish("tool_calls");
    let error = json!({"error": {"type": "invalid_request_error", "code": "tool_use_failed"}});
    let named = format!("event: error\ndata: {error}\n\n");
    for body in [lost, event(error.clone()), content("Look.") + &named] {
        assert_eq!(Turn::of(&case, &body).reason, None, "{body}");
    }
    case.status = 400;
    assert_eq!(Turn::of(&case, &error.to_string()).reason, None);
}

#[test]
fn whole_json_that_carries_nothing_is_skipped() {
    let usage = event(json!({"usage": {"prompt_tokens": 3, "completion_tokens": 2}}));
    for nothing in ["null", "[]", "{}", "\"ping\"", "0", "true", "[null]"] {
        let nothing = format!("data: {nothing}\n\n");
        let parts = ["", &content("a"), &content("b"), &finish("stop"), &usage];
        let read = Case::plain().read(parts.join(&nothing));
        assert_eq!(read.content, "ab");
        assert_eq!(read.completion().usage.completion, Some(2));
    }
}

#[test]
fn markup_has_no_logprobs() {
    let mut case = with_tools();
    case.request.logprobs = Some(0);
    let kept = |tokens: &[[&str; 2]]| {
        let read = case.answer(tokens.iter().map(|[text, token]| {
            let logprobs = json!({"content": [{"token": token, "logprob": -1}]});
            event(json!({"choices": [{"delta": {"content": text}, "logprobs": logprobs}]}))
        }));
        Vec::from_iter(read.logprobs.iter().map(|entry| entry["token"].clone()))
    };
    assert_eq!(kept(&[["a"; 2], ["", "<|im_end|>"]]), ["a"]);
    assert_eq!(kept(&[["a"; 2], ["<|im_end|>"; 2]]), ["a"]);
    assert_eq!(kept(&[["a."; 2], [HERMES; 2]]), ["a."]);
    let tokens = ["a", "<|im_end|>", " <", "b"];
    assert_eq!(kept(&tokens.map(|it| [it; 2])), tokens);
}

#[test]
fn a_logprob_may_be_a_number_with_its_alternatives_beside_it() {
    let mut case = Case::on(Engine::Together, "plain");
    case.request.logprobs = Some(1);
    let top = json!({"b": -2.0, "a": -0.5});
    let choice = json!({"delta": {"content": "a"}, "logprobs": -0.5, "top_logprobs": top});
    let alternative = json!({"token": "a", "logprob": -0.5, "bytes": [97]});
    let mut entry = alternative.clone();
    entry["top_logprobs"] = json!([alternative]);
    let read = case.answer([event(json!({"choices": [choice]}))]);
    assert_eq!(read.logprobs, [entry]);
}
