//! A batch is split over the routes, and each part is retried or hedged alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::*;

fn has_client_text(inputs: &[String]) -> bool {
    inputs[0].starts_with("client")
}

#[test]
fn the_parts_of_a_batch_run_on_all_routes_at_once_within_their_limits() {
    let gate = Gate::default();
    let held = |gate: Gate| {
        engine_at(EMBEDDINGS, move |inputs| match has_client_text(inputs) {
            true => embeddings("w", inputs).wait(&gate),
            false => embeddings("w", inputs),
        })
    };
    let engines = [held(gate.clone()), held(gate.clone())];
    let routes = [("a", &engines[0]), ("b", &engines[1])];
    let routes = routes.map(|(name, it)| route(name, it.url()).with("max_batch = 10"));
    let (gateway, inputs) = (start(Config::new([model("embedding", routes)])), texts(95));

    let reply = thread::scope(|scope| {
        let client = &gateway.client;
        let reply = scope.spawn(|| embed(client, &inputs));
        eventually("several parts to be under way on both routes", || {
            let batches = engines.each_ref().map(client_batches);
            let mut firsts: Vec<_> = batches.iter().flatten().map(|it| &it[0]).collect();
            firsts.sort();
            firsts.dedup();
            firsts.len() >= 4 && batches.iter().all(|it| !it.is_empty())
        });
        gate.open();
        reply.join().unwrap()
    });
    assert_embedded(&reply, "w", &inputs);
    let requests = engines.iter().flat_map(Engine::page_requests);
    assert!(requests.into_iter().all(|it| inputs_of(&it).len() <= 10));
    let charges = gateway.charges();
    assert_eq!(
        (charges.len(), &charges[0]["prompt_tokens"]),
        (1, &json!(3 * 95))
    );
}

#[test]
fn a_part_that_fails_or_hangs_is_sent_again_alone() {
    let faults: [fn(&[String]) -> Script; 4] = [
        |_| Script::error(500, "out of memory"),
        |_| Script::status(200).bytes(r#"{"data":["#).reset(),
        |inputs| embeddings("w", &inputs[1..]),
        |_| Script::status(200).hang(),
    ];
    for fault in faults {
        let has_struck = Arc::new(AtomicBool::new(false));
        let engines = [(); 2].map(|()| {
            let has_struck = has_struck.clone();
            engine_at(EMBEDDINGS, move |inputs| {
                let is_target = inputs.iter().any(|it| it == "client text 40");
                match is_target && !has_struck.swap(true, Ordering::SeqCst) {
                    true => fault(inputs),
                    false => embeddings("w", inputs),
                }
            })
        });
        let (gateway, inputs) = (start(config("embedding", &engines)), texts(64));
        let reply = embed(&gateway, &inputs);
        assert_embedded(&reply, "w", &inputs);
        assert_eq!(reply.ok()["usage"]["prompt_tokens"], 3 * 64);
        let batches: Vec<_> = engines.iter().flat_map(client_batches).collect();
        assert!(batches.iter().all(|batch| batch.len() == 32));
        assert!(
            batches
                .iter()
                .filter(|it| it[0] == "client text 32")
                .count()
                >= 2
        );
    }
}

#[test]
fn a_request_with_a_part_that_keeps_failing_is_free() {
    let engine = engine_at(EMBEDDINGS, |inputs| match inputs[0] == "client text 256" {
        true => Script::error(500, "out of memory"),
        false => embeddings("w", inputs),
    });
    let gateway = start(config("embedding", [&engine]));
    embed(&gateway, &texts(300)).assert_error(503, "no_capacity");
    assert!(gateway.charges().is_empty());
    assert_eq!(gateway.home.balance(WORKSPACE), "100");
}

#[test]
fn a_client_that_leaves_cancels_its_parts_and_pays_for_those_that_were_sent() {
    let engine = engine_at(EMBEDDINGS, |inputs| match has_client_text(inputs) {
        true => Script::status(200).hang(),
        false => embeddings("w", inputs),
    });
    let gateway = start(config("embedding", [&engine]));
    let body = json!({"model": MODEL, "input": texts(2000)}).to_string();
    let mut connection = gateway.connect();
    connection.send(gateway.encode("POST", EMBEDDINGS, body.as_bytes()));
    eventually("two parts", || client_batches(&engine).len() >= 2);
    drop(connection);

    let charge = wait_for("the charge", || gateway.charges().pop());
    assert_eq!(charge["outcome"], "client_left");
    let tokens = charge["prompt_tokens"].as_u64().unwrap();
    assert!((512..4096).contains(&tokens), "{charge}");
    eventually("the parts to be cancelled", || {
        let requests = engine.page_requests();
        let mut parts = requests.iter().filter(|it| it.contains("client"));
        parts.all(Recorded::hung_up)
    });
}

#[test]
fn an_input_that_is_too_long_is_named_on_every_engine_and_costs_nothing() {
    let cutting = cutting_host(false);
    let tei = tei("/embed", |_, text| json!(vector("w", text)));
    for engine in [embedder("w"), cutting, tei] {
        let (gateway, mut inputs) = (start(config("embedding", [&engine])), texts(40));
        // The longest in bytes is not the one with too many tokens.
        inputs[3] = "long".repeat(400);
        let reply = embed(&gateway, &inputs);
        assert_embedded(&reply, "w", &inputs);
        assert_eq!(reply.ok()["usage"]["prompt_tokens"], tokens(&inputs));

        inputs[27] = "a ".repeat(300);
        let error = embed(&gateway, &inputs).assert_error(400, "context_length_exceeded");
        assert_eq!(error["param"], "input[27]");
        assert_eq!(gateway.route("a")["totals"]["errors"], 0);
        assert_eq!(gateway.charges().len(), 1);
    }
}

#[test]
fn the_largest_batch_takes_memory_in_proportion() {
    let engine = embedder("w");
    let (gateway, inputs) = (start(config("embedding", [&engine])), texts(2048));
    embed(&gateway, &inputs[..400]).ok();
    let before = gateway.process.memory_bytes_peak();
    let reply = embed(&gateway, &inputs);
    assert_embedded(&reply, "w", &inputs);
    let growth = gateway.process.memory_bytes_peak() - before;
    assert!(growth < 8 * reply.body.len() + (16 << 20), "{growth} bytes");

    let small = config("embedding", [&engine]).with("limits = { body_memory_bytes = '4 MiB' }");
    let gateway = start(small);
    embed(&gateway, &inputs).assert_error(413, "request_too_large");
    embed(&gateway, &inputs[..400]).ok();
}

#[test]
fn each_route_gets_parts_of_its_own_size_and_a_small_one_can_take_over_a_large_part() {
    let (large, small) = (embedder("w"), embedder("w"));
    let routes = [
        route("large", large.url()),
        route("small", small.url()).with("max_batch = 8\noverflow = true"),
    ];
    let (gateway, inputs) = (start(Config::new([model("embedding", routes)])), texts(100));
    assert_embedded(&embed(&gateway, &inputs), "w", &inputs);
    assert_eq!(client_batches(&large)[0], inputs);

    answer_at(&large, EMBEDDINGS, |_| Script::error(500, "out of memory"));
    let reply = embed(&gateway, &inputs);
    assert_embedded(&reply, "w", &inputs);
    assert_eq!(reply.ok()["usage"]["prompt_tokens"], tokens(&inputs));
    let requests = small.page_requests();
    assert!(requests.iter().all(|it| inputs_of(it).len() <= 8));
}

/// A host that says nothing of itself, and cuts each input to the context.
fn cutting_host(fails_once_on_a_long_text: bool) -> Engine {
    let will_fail = AtomicBool::new(fails_once_on_a_long_text);
    let engine = engine_at(EMBEDDINGS, move |inputs| {
        if is_too_long(&inputs[0]) && will_fail.swap(false, Ordering::SeqCst) {
            return Script::error(500, "out of memory");
        }
        let cut =
            |it: &String| Vec::from_iter(it.split_whitespace().take(CONTEXT_TOKENS)).join(" ");
        embeddings("w", &Vec::from_iter(inputs.iter().map(cut)))
    });
    let listing = json!({"data": [{"id": MODEL}]});
    engine.set_page("/v1/models", Script::json(200, listing));
    engine
}

#[test]
fn a_host_that_fails_the_test_for_cutting_is_not_trusted_to_refuse() {
    let engine = cutting_host(true);
    let gateway = start(config("embedding", [&engine]));
    embed(&gateway, &["b ".repeat(300)]).assert_error(400, "context_length_exceeded");
}

#[test]
fn the_test_for_cutting_is_repeated_for_another_context_length() {
    let engine = cutting_host(false);
    let with_context = |tokens: usize| {
        let model = model("embedding", [route("a", engine.url())]);
        Config::new([model.with(&format!("context_length = {tokens}"))])
    };
    let (gateway, inputs) = (start(with_context(50)), [["b"; 150].join(" ")]);
    embed(&gateway, &inputs).assert_error(400, "context_length_exceeded");
    gateway.reload(with_context(CONTEXT_TOKENS));
    assert_embedded(&embed_once_served(&gateway, &inputs), "w", &inputs);
}
