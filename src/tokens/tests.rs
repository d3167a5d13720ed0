//! Counts and bounds with a real vocabulary.

use std::fs;
use std::sync::LazyLock;

use super::*;
use crate::canonical::{Image, Message, OutputFormat, Part, Role, Tool, ToolCall};
use crate::json::{RawJson, Text};

/// Wordy in every way that real templates are: a preamble, indented schemas, calls as XML.
const WORDY: &str = "{{ 'Follow these instructions with care. ' * 90 }}
{% if tools %}{{ 'You may call tools. ' * 70 }}{% endif %}
{% for tool in tools or [] %}<tool>{{ tool | tojson(indent=4) }}</tool>{% endfor %}
{% for m in messages %}<start_of_the_turn role={{ m.role }} name={{ m.name }}>
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content | tojson if m.role == 'tool' else m.content }}
{% for call in m.tool_calls %}<invoke name={{ call.function.name }}>
{% for name, value in call.function.arguments.items() %}
<parameter name=\"{{ name }}\" string=\"false\">{{ value | tojson }}</parameter>
{% endfor %}</invoke>{% endfor %}<end_of_the_turn>
{% endfor %}";

pub static SMOL: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tokenizers");
    TokenizerSource::Hub("HuggingFaceTB/SmolLM2-135M-Instruct".into())
        .folder(&cache)
        .unwrap()
});

pub fn load(folder: &Path) -> anyhow::Result<Tokenizer> {
    let loaded = Tokenizer::load(&TokenizerSource::Folder(folder.into()), folder)?;
    Ok(loaded.tokenizer.unwrap())
}

/// The small model's files, with some replaced or, given `None`, removed.
fn changed(files: &[(&str, Option<&str>)]) -> anyhow::Result<LoadedTokenizer> {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for name in [source::VOCABULARY, source::CONFIG] {
        fs::copy(SMOL.join(name), folder.join(name)).unwrap();
    }
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match text {
            Some(text) => fs::write(path, format!("\u{feff}{text}")).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
    }
    Tokenizer::load(&TokenizerSource::Folder(folder.into()), folder)
}

fn with_template(template: &str) -> anyhow::Result<Tokenizer> {
    Ok(changed(&[(source::TEMPLATE, Some(template))])?
        .tokenizer
        .unwrap())
}

/// Short on text and rich in structure, which is the hard case for the bound.
fn conversation(seed: u64) -> Request {
    let mut random = fastrand::Rng::with_seed(seed);
    let letters: Vec<char> = "a1 \n\"é語🦀\u{1}".chars().collect();
    let text_max = [2, 40][random.usize(..2)];
    let text = |random: &mut fastrand::Rng| {
        let text: String = (0..random.usize(1..text_max))
            .filter_map(|_| random.choice(&letters))
            .collect();
        Text::encode(&text)
    };
    let fields = |random: &mut fastrand::Rng, value: &str| {
        let names = ('a'..='z').take(random.usize(..26));
        format!(
            "{{{}}}",
            names
                .map(|name| format!(r#""{name}":{value}"#))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    let mut request = Request::new("m", Vec::new());
    if random.bool() {
        request
            .messages
            .push(Message::text(Role::System, text(&mut random)));
    }
    for _ in 0..random.usize(..4) {
        let properties = fields(
            &mut random,
            r#"{"type":"integer","enum":[1,2,3,4,5,6,7,8,9]}"#,
        );
        let schema = format!(r#"{{"type":"object","properties":{properties}}}"#);
        let parameters = Some(RawJson(schema.into()));
        request.tools.push(Tool {
            name: "f".into(),
            description: None,
            parameters,
            strict: false,
        });
    }
    for _ in 0..random.usize(..12) {
        request
            .messages
            .push(Message::text(Role::User, text(&mut random)));
        if !request.tools.is_empty() && random.bool() {
            let mut call = Message::new(Role::Assistant, Vec::new());
            call.reasoning = Some(text(&mut random));
            let arguments = fields(&mut random, "1").as_str().into();
            call.calls = vec![ToolCall {
                id: "abcdefghi".into(),
                name: "f".into(),
                arguments,
            }];
            let mut result = Message::text(Role::Tool, text(&mut random));
            result.call_id = Some("abcdefghi".into());
            request.messages.extend([call, result]);
        }
        request
            .messages
            .push(Message::text(Role::Assistant, text(&mut random)));
    }
    let parts = (0..random.usize(1..9)).map(|_| Part::Text(text(&mut random)));
    request.messages.push(Message::new(Role::User, parts));
    request
}

#[test]
fn a_real_model_counts_its_template_and_default_system_message() {
    let tokenizer = load(&SMOL).unwrap();
    let system = tokenizer.default_system().unwrap();
    assert!(system.starts_with("You are a helpful") && system.ends_with("Hugging Face"));
    assert_eq!(tokenizer.count_text("<|im_start|>Hello world"), 3);
    assert_eq!(tokenizer.count_text(""), 0);

    let request = Request::new("m", vec![Message::text(Role::User, "Hello")]);
    let prompt = format!(
        "<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    );
    assert_eq!(
        tokenizer.count_prompt(&request, &[]),
        Some(tokenizer.count_text(&prompt))
    );
}

#[test]
fn the_bound_is_never_below_the_count() {
    for tokenizer in [load(&SMOL).unwrap(), with_template(WORDY).unwrap()] {
        for seed in 0..40 {
            let request = conversation(seed);
            let count = tokenizer.count_prompt(&request, &[]).unwrap();
            assert!(
                count <= tokenizer.prompt_upper_bound(&request),
                "seed {seed}"
            );

            let (mut earlier, kept) = (request.clone(), request.messages.len().div_ceil(2));
            earlier.messages.truncate(kept);
            let known = tokenizer.count_prompt(&earlier, &[]).unwrap();
            let added = tokenizer.added_tokens_max(&request, kept);
            assert!(count <= known.saturating_add(added), "seed {seed}");
        }
    }
}

#[test]
fn a_refusal_gives_no_count() {
    let strict = "{% if messages | length > 1 %}{{ raise_exception('One!') }}{% endif %}{{ messages[0].content }}";
    let messages = [Role::User, Role::Assistant, Role::User].map(|it| Message::text(it, "a"));
    let request = Request::new("m", messages.into());
    assert_eq!(
        with_template(strict).unwrap().count_prompt(&request, &[]),
        None
    );
}

#[test]
fn a_vocabulary_with_no_usable_template_still_counts_output() {
    let request = Request::new("m", vec![Message::text(Role::User, "a")]);
    for (file, cause) in [
        ((source::TEMPLATE, Some("{% if %}")), "syntax error"),
        ((source::CONFIG, None), "there is no chat_template.jinja"),
    ] {
        let LoadedTokenizer {
            tokenizer,
            shortfall,
        } = changed(&[file]).unwrap();
        let (tokenizer, shortfall) = (tokenizer.unwrap(), shortfall.unwrap());
        assert!(shortfall.contains(cause), "{shortfall}");
        assert_eq!(tokenizer.count_text("Hello world"), 2);
        assert_eq!(tokenizer.count_prompt(&request, &[]), None);
        assert_eq!(tokenizer.prompt_upper_bound(&request), u32::MAX);
    }
}

#[test]
fn another_format_is_no_error_but_a_folder_with_no_model_is() {
    for (text, cause) in [(None, "has no tokenizer.json"), (Some("{}"), "cannot read")] {
        let loaded = changed(&[(source::VOCABULARY, text)]).unwrap();
        assert!(loaded.tokenizer.is_none());
        assert!(loaded.shortfall.unwrap().contains(cause));
    }
    assert!(changed(&[(source::VOCABULARY, None), (source::CONFIG, None)]).is_err());
}

#[test]
fn a_template_for_tools_is_read_from_its_own_file() {
    let with_tools = "{{ messages[0].content }} and tools";
    let loaded = changed(&[(source::TOOL_TEMPLATE, Some(with_tools))]);
    let tokenizer = loaded.unwrap().tokenizer.unwrap();
    let mut request = Request::new("m", vec![Message::text(Role::User, "Hello")]);
    request.tools.push(Tool {
        name: "f".into(),
        description: None,
        parameters: None,
        strict: false,
    });
    assert_eq!(tokenizer.count_prompt(&request, &[]), Some(3));
}

#[test]
fn the_bound_allows_for_characters_that_normalizing_lengthens() {
    let vocabulary = fs::read_to_string(SMOL.join(source::VOCABULARY)).unwrap();
    let mut vocabulary: Value = serde_json::from_str(&vocabulary).unwrap();
    for (form, character) in [
        ("NFC", '\u{fb2c}'),
        ("NFC", '\u{1d160}'),
        ("NFKC", '\u{fdfa}'),
    ] {
        vocabulary["normalizer"] = serde_json::json!({"type": form});
        let loaded = changed(&[(source::VOCABULARY, Some(&vocabulary.to_string()))]);
        let tokenizer = loaded.unwrap().tokenizer.unwrap();
        let text = character.to_string().repeat(1000);
        let units = text.encode_utf16().map(|unit| format!(r"\u{unit:04x}"));
        let escaped = Text::from_parsed(units.collect::<String>().into()).unwrap();
        for spelling in [Text::encode(&text), escaped] {
            let request = Request::new("m", vec![Message::text(Role::User, spelling)]);
            let count = tokenizer.count_prompt(&request, &[]).unwrap();
            assert!(count as usize > text.len(), "{form} did not lengthen it");
            assert!(count <= tokenizer.prompt_upper_bound(&request), "{form}");
        }
    }
}

#[test]
fn the_bound_covers_an_output_format_and_is_open_for_an_image() {
    let tokenizer = load(&SMOL).unwrap();
    let mut request = Request::new("m", vec![Message::text(Role::User, "a")]);
    let plain = tokenizer.prompt_upper_bound(&request);
    request.format = OutputFormat::JsonSchema {
        name: "a".into(),
        description: None,
        schema: RawJson(format!(r#"{{"title":"{}"}}"#, "1".repeat(5000)).into()),
        strict: true,
    };
    assert!(tokenizer.prompt_upper_bound(&request) > plain + 5000);

    let (url, detail) = ("data:image/png;base64,".into(), None);
    request.messages[0]
        .content
        .push(Part::Image(Image::Inline { url, detail }));
    assert_eq!(tokenizer.prompt_upper_bound(&request), u32::MAX);
}

#[test]
fn the_estimate_is_a_third_of_the_bytes_and_at_least_one() {
    let estimate =
        |text: &str| estimate_prompt(&Request::new("m", vec![Message::text(Role::User, text)]));
    assert_eq!((estimate(""), estimate("123456789")), (1, 3));
}

#[test]
fn a_long_text_is_counted_in_pieces_with_the_same_result() {
    let tokenizer = load(&SMOL).unwrap();
    let line = "The naïve fox,  aged 12, jumps over 語 and <|im_end|> rests.\n";
    let text = line.repeat(5_000);
    assert_eq!(pieces(&text).count(), 2);
    assert_eq!(
        tokenizer.count_text(&text),
        5_000 * tokenizer.count_text(line)
    );

    let unbroken = "語".repeat(PIECE_BYTES_MAX);
    assert!(pieces(&unbroken).all(|piece| piece.len() <= PIECE_BYTES_MAX));
    assert_eq!(pieces(&unbroken).collect::<String>(), unbroken);
}

#[test]
fn many_empty_messages_are_slow_to_count() {
    let of = |count| Request::new("m", vec![Message::text(Role::User, ""); count]);
    assert!(!counting_is_slow(&of(10)) && counting_is_slow(&of(1_000)));
}
