//! Counts a real shard's allocations while tokens pass through it one read at a time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keln::billing::Ledger;
use keln::canonical::{Money, Prices};
use keln::catalog::{Catalog, Route, ServedModel};
use keln::engine::{Engine, Target};
use keln::net::Endpoint;
use keln::routing::{Learner, RouteSpec};
use keln::shard::{Listener, PageBody, Pages, ServerLimits, Shard, Shared};
use keln::store::{Database, NewKey, Store, WorkspaceSettings};
use keln::telemetry::RecordQueue;

const TOKENS: usize = 5_000;

static SHARD_THREAD: AtomicI32 = AtomicI32::new(0);
static SHARD_ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if rustix::thread::gettid().as_raw_nonzero().get() == SHARD_THREAD.load(Relaxed) {
            SHARD_ALLOCATIONS.fetch_add(1, Relaxed);
        }
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn an_ordinary_token_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::Sqlite(folder.path().join("keln.db"));
    let key = metered_key(&database);
    let [upstream, public] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = TcpStream::connect(public.local_addr().unwrap()).unwrap();
    let catalog = Arc::new(Arc::new(catalog(&upstream)).into());
    let ledger = Ledger::start(&database).unwrap();
    let records = Arc::new(RecordQueue::new(true));
    let shared = Shared::new(
        catalog,
        ledger,
        records,
        Arc::new(NoPages),
        ServerLimits::default(),
    );
    let _shard = Shard::spawn(0, None, vec![public], None, shared).unwrap();
    SHARD_THREAD.store(thread_named("shard-0"), Relaxed);

    let body =
        r#"{"model":"m","stream":true,"stop":"END","messages":[{"role":"user","content":"Hi"}]}"#;
    let head = format!(
        "authorization: Bearer {key}\r\ncontent-length: {}",
        body.len()
    );
    write!(
        client,
        "POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}"
    )
    .unwrap();
    client
        .set_read_timeout(Some(Duration::from_secs(90)))
        .unwrap();
    let (mut engine, _) = upstream.accept().unwrap();
    engine.set_nodelay(true).unwrap();
    engine
        .write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        .unwrap();

    let mut lines = BufReader::new(client).lines();
    let mut relay = |number: usize| {
        let token = format!(r#" w\u00f6rd\n{number}"#);
        let event = format!(
            "data: {{\"id\":\"chatcmpl-1\",\"object\":\"chat.completion.chunk\",\"created\":1,\
             \"model\":\"m\",\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\"{token}\"}},\
             \"logprobs\":null,\"finish_reason\":null}}]}}\n\n"
        );
        engine
            .write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())
            .unwrap();
        assert!(lines.any(|line| line.unwrap().contains(&token)));
    };
    relay(0);
    let before = SHARD_ALLOCATIONS.load(Relaxed);
    (1..=TOKENS).for_each(relay);
    let allocations = SHARD_ALLOCATIONS.load(Relaxed) - before;

    assert!(before > 0, "the shard's allocations are not being counted");
    // The transcript doubles as it grows, and the hold is extended now and then.
    assert!(
        allocations < TOKENS / 100,
        "{allocations} allocations for {TOKENS} tokens"
    );
}

fn metered_key(database: &Database) -> String {
    let mut store = Store::open(database).unwrap();
    let workspace = store
        .create_workspace("acme", &WorkspaceSettings::default())
        .unwrap();
    store
        .credit(workspace.id, "100".parse().unwrap(), None)
        .unwrap();
    store
        .create_key(&NewKey::for_workspace(workspace.id))
        .unwrap()
        .1
}

fn catalog(upstream: &TcpListener) -> Catalog {
    let url = format!("http://{}/v1", upstream.local_addr().unwrap());
    let endpoint = Endpoint::new(&url.parse().unwrap(), None, None).unwrap();
    endpoint.resolve().unwrap();
    let (now, dialect) = (Instant::now(), Engine::Vllm.dialect());
    let mut learner = Learner::new(now, [0; 32]);
    let routes = learner.route_set("m");
    let spec = RouteSpec::new("m", "a", dialect.capability(131_072));
    routes.replace(vec![Arc::new(Route {
        core: learner.upsert(now, &routes, None, spec),
        target: Target::new("m", dialect),
        retrieval: Arc::default(),
        endpoint: Arc::new(endpoint),
    })]);
    let model = ServedModel {
        id: "m".into(),
        aliases: Vec::new(),
        kind: Default::default(),
        vectors: Default::default(),
        added: 0,
        context_length: 131_072,
        prices: Prices {
            output: Money(1_000_000_000),
            ..Prices::default()
        },
        may_truncate: false,
        reasoning: None,
        passed_fields: Vec::new(),
        tool_stream: false,
        tokenizer: None,
        memo: Default::default(),
        routes,
    };
    Catalog::new(vec![Arc::new(model)], None)
}

fn thread_named(name: &str) -> i32 {
    let mut tasks = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .map(Result::unwrap);
    let is_named = |comm: String| comm.trim() == name;
    let task =
        tasks.find(|task| std::fs::read_to_string(task.path().join("comm")).is_ok_and(is_named));
    task.unwrap().file_name().to_str().unwrap().parse().unwrap()
}

struct NoPages;

impl Pages for NoPages {
    fn answer(&self, _: Listener, _: http::Request<Bytes>) -> http::Response<PageBody> {
        http::Response::new(PageBody::Whole(Vec::new()))
    }
}
