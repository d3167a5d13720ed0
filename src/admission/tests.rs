//! Admission with a real ledger, and a host that only notes what it is asked for.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures_lite::future::block_on;
use serde_json::{Value, json};

use super::{ChatRequest, Host, Quota, Quotas, admit};
use crate::api::Api;
use crate::billing::{HoldStatus, Ledger};
use crate::canonical::{Error, ErrorCode, InertFields, Money, Prices, RequestId};
use crate::catalog::Catalog;
use crate::engine::Engine;
use crate::json::Text;
use crate::routing::{Learner, RouteSpec};
use crate::store::{Database, NewKey, Store, WorkspaceSettings};
use crate::testing::{MODEL, served_model};

const DOLLAR: Money = Money(1_000_000_000);
const CONVERSATION: &str = "session";
const PLENTY: usize = 1 << 30;

struct Recorder {
    catalog: Arc<Catalog>,
    body: Bytes,
    calls: RefCell<Vec<&'static str>>,
}

impl Host for Recorder {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn request_id(&self) -> RequestId {
        RequestId(1)
    }

    fn with_catalog<T>(&self, read: impl FnOnce(&Arc<Catalog>) -> T) -> T {
        read(&self.catalog)
    }

    fn conversation(&self, _: Api) -> Option<Text> {
        Some(CONVERSATION.into())
    }

    async fn read_body(
        &mut self,
        mut reserve: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<Bytes, Error> {
        self.calls.borrow_mut().push("body");
        reserve(self.body.len()).map(|()| self.body.clone())
    }

    async fn wait_for_money(
        &self,
        mut ask: impl FnMut(Instant, &Waker) -> HoldStatus,
    ) -> Result<Money, Error> {
        self.calls.borrow_mut().push("money");
        poll_fn(|cx| match ask(Instant::now(), cx.waker()) {
            HoldStatus::Held(total) => Poll::Ready(Ok(total)),
            HoldStatus::Refused(error) => Poll::Ready(Err(error)),
            HoldStatus::Pending => Poll::Pending,
        })
        .await
    }

    async fn compute<T>(&self, _: u64, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.calls.borrow_mut().push("compute");
        Ok(work())
    }

    /// It refuses, so that nothing is ever downloaded.
    async fn fetch<T>(&self, _: u64, _: impl FnOnce() -> T) -> Result<T, Error> {
        self.calls.borrow_mut().push("fetch");
        Err(Error::overloaded())
    }

    fn note_model(&mut self, _: &Arc<str>) {}

    fn note_inert(&mut self, _: &InertFields) {}
}

/// What the host was asked for, and the memory that was reserved or the reason for the refusal.
fn run(
    balance: Money,
    memory: usize,
    fields: &Value,
) -> (Vec<&'static str>, Result<usize, ErrorCode>) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::Sqlite(folder.path().join("keln.db"));
    let mut store = Store::open(&database).unwrap();
    let workspace = store.create_workspace("acme", &WorkspaceSettings::default());
    let workspace = workspace.unwrap().id;
    if balance > Money::ZERO {
        store.credit(workspace, balance, None).unwrap();
    }
    let (_, key) = store.create_key(&NewKey::for_workspace(workspace)).unwrap();
    let ledger = Ledger::start(&database).unwrap();

    let now = Instant::now();
    let spec = RouteSpec::new(MODEL, "a", Engine::Vllm.dialect().capability(1 << 20));
    let prices = Prices {
        input: DOLLAR,
        cached: DOLLAR,
        output: DOLLAR,
    };
    let model = served_model(now, &mut Learner::new(now, [0; 32]), prices, [spec]);
    let mut body = json!({"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let mut host = Recorder {
        catalog: Arc::new(Catalog::new(vec![Arc::new(model)], None)),
        body: body.to_string().into(),
        calls: RefCell::default(),
    };
    let quotas = Quotas {
        connections: Quota::new(8, 1),
        memory: Quota::new(memory, 1),
    };

    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    let admitted = block_on(admit::<ChatRequest>(&mut host, quotas, &caller, Api::Chat));
    let reserved = admitted.map(|it| {
        assert_eq!(it.request.request.cache_key, Some(CONVERSATION.into()));
        it.admitted.memory.reserved_bytes()
    });
    assert_eq!(quotas.memory.used(), 0, "memory was not given back");
    ledger.shutdown().unwrap();
    (host.calls.take(), reserved.map_err(|error| error.code))
}

fn with_large_schema() -> Value {
    let properties = (0..2000).map(|n| (format!("field_{n}"), json!({"type": "string"})));
    let schema = json!({"type": "object", "properties": Value::from_iter(properties)});
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}})
}

fn with_linked_image() -> Value {
    let image = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
    json!({"messages": [{"role": "user", "content": [image]}]})
}

#[test]
fn a_workspace_with_no_money_is_refused_before_its_body_is_read() {
    let refused = (vec!["money"], Err(ErrorCode::InsufficientQuota));
    assert_eq!(run(Money::ZERO, PLENTY, &json!({})), refused);
}

#[test]
fn schemas_and_downloads_come_after_the_hold() {
    for (fields, work) in [
        (with_large_schema(), "compute"),
        (with_linked_image(), "fetch"),
    ] {
        assert_eq!(
            run(DOLLAR, PLENTY, &fields).0,
            ["money", "body", "money", work]
        );
        let refused = (
            vec!["money", "body", "money"],
            Err(ErrorCode::InsufficientQuota),
        );
        assert_eq!(run(Money(1), PLENTY, &fields), refused);
    }
}

#[test]
fn an_ordinary_request_stays_on_its_shard_and_reserves_little() {
    let (calls, reserved) = run(DOLLAR, PLENTY, &json!({}));
    assert_eq!(calls, ["money", "body"]);
    assert!(reserved.unwrap() < 64 * 1024, "{reserved:?}");
}

#[test]
fn what_a_small_body_grows_into_is_reserved() {
    let stops: Vec<_> = (0..32).map(|n| format!("{n:>1000}")).collect();
    let parts = vec![json!({"type": "text", "text": "a"}); 10_000];
    for fields in [
        json!({"n": 128, "stop": stops}),
        json!({"messages": [{"role": "user", "content": parts}]}),
    ] {
        let (body_bytes, reserved) = (fields.to_string().len(), run(DOLLAR, PLENTY, &fields).1);
        assert!(
            (4 * body_bytes..16 << 20).contains(&reserved.unwrap()),
            "{reserved:?}"
        );
        assert_eq!(
            run(DOLLAR, 4 * body_bytes, &fields).1,
            Err(ErrorCode::RequestTooLarge)
        );
    }
}
