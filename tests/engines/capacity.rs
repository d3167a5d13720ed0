//! An engine that is full costs no request.

use std::thread;

use crate::server::IN_FLIGHT_MAX;
use crate::session::*;
use crate::support::*;

run_on! {
    requests_wait_for_an_engine_whose_queue_is_full: vllm_interval_4;
}

fn requests_wait_for_an_engine_whose_queue_is_full(session: &Session) {
    // The relay would pass on one request at a time.
    let url = format!("http://{}/v1", session.direct.address);
    let gateway = Gateway::start(Config::routes([Route::new("a", url)]));
    let (client, request) = (&gateway.client, &greedy(STORY, 8));

    eventually("the engine to refuse a request", || {
        thread::scope(|scope| {
            for _ in 0..IN_FLIGHT_MAX + 4 {
                scope.spawn(|| client.chat(request).ok());
            }
        });
        gateway.route("a")["totals"]["busy"] != 0
    });
}
