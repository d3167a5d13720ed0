//! Running usage, in the shapes that vLLM, SGLang and llama.cpp give it.

use super::*;

fn counted(choice: u32, text: &str, figures: Value) -> String {
    let entry = json!({"index": choice, "delta": {"content": text}, "finish_reason": null});
    let mut chunk = json!({"choices": [entry]});
    chunk
        .as_object_mut()
        .unwrap()
        .extend(figures.as_object().unwrap().clone());
    event(chunk)
}

fn vllm(count: u32) -> Value {
    json!({"usage": {
        "prompt_tokens": 31, "total_tokens": 31 + count, "completion_tokens": count,
        "completion_tokens_details": {"reasoning_tokens": count / 2},
        "prompt_tokens_details": {"cached_tokens": 30},
    }})
}

fn llama_cpp(count: u32) -> Value {
    let ms = f64::from(count) * 27.67;
    json!({"timings": {
        "cache_n": 30, "prompt_n": 1, "prompt_ms": 58.068, "predicted_n": count, "predicted_ms": ms,
        "predicted_per_token_ms": ms / 3.0, "predicted_per_second": 1000.0 / ms,
    }})
}

#[test]
fn chunks_with_running_figures_are_counted_by_them_and_need_no_parsing() {
    for figures in [vllm, llama_cpp] {
        let chunks = [1, 5, 9, 104].map(|count| counted(0, r#"1 "2""#, figures(count)));
        let read = Case::plain().answer(chunks.clone());
        let prompt = PromptUsage {
            tokens: 31,
            cached: Some(30),
        };
        assert_eq!((read.tokens, read.prompt), (104, Some(prompt)));
        assert_eq!(read.completion().usage.completion, Some(104));

        let mut reader = Case::plain().reader();
        reader.feed(chunks[0].as_bytes(), &mut |_| {});
        let data = chunks[3]["data: ".len()..].trim_end().as_bytes();
        assert!(reader.chunks.read_by_pattern(data, &mut |_| {}).unwrap());
    }
}

#[test]
fn each_choice_has_its_own_running_count() {
    let mut case = Case::plain();
    case.request.choices = 2;
    let chunks = [(0, 1), (1, 1), (1, 5), (0, 3)]
        .map(|(choice, count)| counted(choice, "abcd", vllm(count)));
    let read = case.read(chunks.concat() + DONE);
    assert_eq!(
        (read.tokens, read.completion().usage.completion),
        (8, Some(8))
    );
}

#[test]
fn a_running_count_that_cannot_be_true_is_ignored() {
    for count in [0, 1, 100_000] {
        let read = Case::plain().answer((0..9).map(|_| counted(0, "a", vllm(count))));
        assert_eq!((read.tokens, read.completion().usage.completion), (9, None));
    }
}

#[test]
fn whitespace_that_is_written_again_after_a_failover_is_not_output_twice() {
    let mut case = Case::plain();
    case.resume = Some([Text::default(), "a\n\n".into()]);
    let chunks = (1..)
        .zip(["\n", "\n", "b"])
        .map(|(count, text)| counted(0, text, vllm(count)));
    let read = case.answer(chunks);
    let usage = read.completion().usage;
    assert_eq!(
        (read.tokens, usage.prompt, usage.completion),
        (1, Some(33), Some(1))
    );
}
