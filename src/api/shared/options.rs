//! The model, sampling, output format and privacy options.

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{ErrorCode, OutputFormat, Request, Sampling};
use crate::json::{Object, RawJson, Text, Value};

const MODEL_BYTES_MAX: usize = 256;
const STOPS_MAX: usize = 32;
const STOP_BYTES_MAX: usize = 1024;
const TOP_LOGPROBS_MAX: i64 = 20;
/// This stands in for a `top_p` of 0, which OpenAI accepts and most engines refuse.
const TOP_P_MIN: f64 = 0.0001;

/// A request with no messages yet, and every option that the APIs spell alike.
pub fn request(body: Object) -> Result<Request, DecodeError> {
    let model = model(body.required("model")?)?;
    Ok(Request {
        stream: body.optional("stream", Value::boolean)?.unwrap_or(false),
        sampling: sampling(body)?,
        stop: body.optional("stop", stop)?.unwrap_or_default(),
        parallel_tool_calls: body.optional("parallel_tool_calls", Value::boolean)? != Some(false),
        tool_stream: body.optional("tool_stream", Value::boolean)?,
        thinking: super::thinking::read(body)?,
        cache_key: (body.optional("prompt_cache_key", Value::text)?).filter(|key| !key.is_empty()),
        zero_retention: zero_retention(body)?,
        ..Request::new(model, Vec::new())
    })
}

pub fn model(field: Value) -> Result<String, DecodeError> {
    let typed = field.string()?;
    let unknown = || field.invalid("must be one of the ids that GET /v1/models lists");
    // The suffixes that are stripped below get as much room as the id.
    if typed.trim().len() > 2 * MODEL_BYTES_MAX {
        return Err(unknown());
    }
    let mut id = typed.trim().to_lowercase();
    while let Some((base, suffix)) = id.rsplit_once(':') {
        let advice = match suffix {
            "nitro" | "floor" => {
                id.truncate(base.len());
                continue;
            }
            "free" => "cannot end in `:free`; remove the suffix",
            "online" => "cannot end in `:online`; remove the suffix and ask for web search instead",
            _ => break,
        };
        return Err(field.refuse(ErrorCode::VariantNotSupported, advice));
    }
    if id.is_empty() || id.len() > MODEL_BYTES_MAX {
        return Err(unknown());
    }
    Ok(id)
}

/// `temperature: 1` and `top_p: 1` are kept, because engines have other defaults for them.
fn sampling(body: Object) -> Result<Sampling, DecodeError> {
    let number = |name, min, max| body.optional(name, |field| field.number(min..=max));
    let unless = |neutral: f64, number: Option<f64>| number.filter(|&number| number != neutral);
    let top_k = body.optional("top_k", |field| field.integer(-1..=i32::MAX.into()))?;
    Ok(Sampling {
        temperature: number("temperature", 0.0, 2.0)?,
        top_p: number("top_p", 0.0, 1.0)?.map(|top_p| top_p.max(TOP_P_MIN)),
        top_k: top_k.filter(|&top_k| top_k > 0).map(|top_k| top_k as u32),
        min_p: unless(0.0, number("min_p", 0.0, 1.0)?),
        repetition_penalty: unless(1.0, number("repetition_penalty", 0.01, 2.0)?),
        frequency_penalty: unless(0.0, number("frequency_penalty", -2.0, 2.0)?),
        presence_penalty: unless(0.0, number("presence_penalty", -2.0, 2.0)?),
        seed: body.optional("seed", |field| field.integer(i64::MIN..=i64::MAX))?,
        logit_bias: body.optional("logit_bias", logit_bias)?.flatten(),
        applies_to_trace: false,
    })
}

fn logit_bias(field: Value) -> Result<Option<RawJson>, DecodeError> {
    let mut has_effect = false;
    for (token, bias) in field.object()?.entries() {
        let is_id = (1..10).contains(&token.len()) && token.iter().all(u8::is_ascii_digit);
        match bias.number(-100.0..=100.0) {
            Ok(bias) if is_id => has_effect |= bias != 0.0,
            _ => return Err(field.invalid("must map token ids to numbers from -100 to 100")),
        }
    }
    Ok(has_effect.then(|| field.raw_object()).transpose()?)
}

pub fn stop(field: Value) -> Result<Vec<Text>, DecodeError> {
    let strings: Option<Vec<Text>> = if field.is_array() {
        let elements = field.array()?.take(STOPS_MAX + 1);
        elements.map(|element| element.text().ok()).collect()
    } else {
        field.text().ok().map(|text| vec![text])
    };
    let plain_len = |text: &Text| {
        text.escaped()
            .chars()
            .map(|(it, _)| it.len_utf8())
            .sum::<usize>()
    };
    let fits = |text: &Text| text.len() <= STOP_BYTES_MAX || plain_len(text) <= STOP_BYTES_MAX;
    match strings {
        Some(mut strings) if strings.len() <= STOPS_MAX && strings.iter().all(fits) => {
            strings.retain(|text| !text.is_empty());
            Ok(strings)
        }
        _ => Err(field.invalid(&format!(
            "must be a string or up to {STOPS_MAX} strings, of at most {STOP_BYTES_MAX} bytes each"
        ))),
    }
}

pub fn zero_retention(body: Object) -> Result<Option<&'static str>, DecodeError> {
    if body
        .peek("provider")
        .is_some_and(|field| !field.is_object())
    {
        return Ok(None);
    }
    let Some(provider) = body.optional("provider", Value::object)? else {
        return Ok(None);
    };
    let zdr = provider.optional("zdr", Value::boolean)?;
    let denied = provider.optional("data_collection", |field| {
        field.keyword(&[("allow", false), ("deny", true)])
    })?;
    Ok(match (zdr, denied) {
        (Some(true), _) => Some("provider.zdr"),
        (_, Some(true)) => Some("provider.data_collection"),
        _ => None,
    })
}

pub fn top_logprobs(body: Object) -> Result<u32, DecodeError> {
    let count = body.optional("top_logprobs", |field| field.integer(0..=TOP_LOGPROBS_MAX))?;
    Ok(count.unwrap_or(0) as u32)
}

/// Chat puts a schema and its name inside `json_schema`, and Responses beside `type`.
pub fn output_format(field: Value) -> Result<OutputFormat, DecodeError> {
    let format = field.object()?;
    let kind = format.required("type")?;
    match &*kind.string()? {
        "text" => Ok(OutputFormat::Text),
        "json_object" => Ok(OutputFormat::JsonObject),
        "json_schema" => {
            let nested = format.optional("json_schema", Value::object)?;
            let details = nested.unwrap_or(format);
            let name = details.optional("name", Value::text)?;
            Ok(OutputFormat::JsonSchema {
                name: name.unwrap_or_else(|| "response".into()),
                description: details.optional("description", Value::text)?,
                schema: details.required("schema")?.raw_object()?,
                strict: details.optional("strict", Value::boolean)? == Some(true),
            })
        }
        _ => Err(kind.invalid("must be one of: text, json_object, json_schema")),
    }
}

/// Refuses the fields that cannot be honoured and that would change the answer if ignored.
pub fn refuse(body: Object, fields: &[(&str, &str)]) -> Result<(), DecodeError> {
    for (name, advice) in fields {
        let is_neutral = |field: &Value| matches!(field.bytes(), b"false" | b"[]" | br#""""#);
        if let Some(field) = body.get(name).filter(|field| !is_neutral(field)) {
            return Err(field.unsupported(&format!("is not supported; {advice}")));
        }
    }
    Ok(())
}
