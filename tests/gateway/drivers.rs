//! The choice between io_uring and epoll.

use crate::support::*;

#[test]
fn io_uring_is_used_wherever_it_is_allowed() {
    let allowed = io_uring::IoUring::new(2).is_ok()
        && std::env::var_os("MONOIO_FORCE_LEGACY_DRIVER").is_none();
    let engine = Engine::telling("Hello");

    let log = Gateway::before([&engine]).process.log();

    assert_eq!(
        (log.contains("io_uring)"), log.contains("epoll)")),
        (allowed, !allowed),
        "{log}"
    );
}

#[test]
fn where_io_uring_is_refused_it_serves_on_epoll_and_says_so() {
    let engine = Engine::telling("Hello");
    let home = Home::new(Config::routes([Route::new("a", engine.url())]));
    let sandbox = tools::repository().join("tests/support/without_io_uring.py");

    let mut gateway = home.start_under(&["python3", sandbox.to_str().unwrap()]);

    gateway.process.wait_for_log("io_uring is not available");
    assert!(gateway.process.log().contains("epoll)"));
    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
}
