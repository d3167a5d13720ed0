//! A model's tokenizer files, as operators really have them.

use crate::support::*;

#[test]
fn a_format_that_keln_cannot_read_is_named_once_and_stops_nothing() {
    let engine = Engine::telling("Hello");
    let model = Model::new(MODEL, [Route::new("a", engine.url())]).with("tokenizer = '.'");
    let home = Home::new(Config::new([model]));
    home.write("tokenizer_config.json", "{}");
    home.write("tiktoken.model", "IQ== 0\n");
    let mentions = |text: &str| text.matches("has no tokenizer.json").count();

    let check = home.keln(&["check"]);
    assert_eq!((check.code, mentions(&check.stderr)), (Some(0), 1));

    let mut gateway = home.start();
    let reply = gateway.chat(&ask("Hi")).ok();
    assert_eq!(reply["usage"]["prompt_tokens"], PROMPT_TOKENS);
    gateway.process.signal(Signal::HUP);
    gateway.process.wait_for_log("reloaded");
    assert_eq!(mentions(&gateway.process.log()), 1);
}
