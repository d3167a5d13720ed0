//! The JSON API under both pages.

use keln::canonical::Money;
use keln::store::{ChargeOutcome, Database};

use crate::support::*;

const CHARGES: usize = 3000;

/// Two workspaces with a history, and a client for each party.
struct World {
    gateway: Gateway,
    acme: Client,
    rival: Client,
    operator: Client,
    /// The path of the first workspace in the admin API.
    acme_path: String,
    keys: [String; 3],
    _engine: Engine,
}

impl World {
    fn new() -> Self {
        Self::on("keln.db")
    }

    fn on(database: &str) -> Self {
        let engine = Engine::telling("Hello");
        let config = Config::routes([Route::new("gpu-z", engine.url())]);
        let home = Home::new(config.with(&format!("database = {database:?}")));
        let mut history = History::on(&Database::parse(database, home.path()));
        let (id, acme) = history.workspace("acme", "500", &["=SUM(1,2) \"<b>\"", "second"]);
        let (_, rival) = history.workspace("rival", "500", &["rival-key"]);
        history.fill(CHARGES);
        let admin = history.admin_key();
        let gateway = home.serve(&[]);
        Self {
            acme: gateway.client.with_key(&acme),
            rival: gateway.client.with_key(&rival),
            operator: gateway.admin.with_key(&admin),
            acme_path: format!("/admin/api/workspaces/{id}"),
            keys: [acme, rival, admin],
            gateway,
            _engine: engine,
        }
    }
}

#[track_caller]
fn list(client: &Client, path: &str) -> Vec<Value> {
    serde_json::from_value(client.get(path).ok()["data"].take()).unwrap()
}

/// Follows `next` to the end. The path must have a query.
fn every_page(client: &Client, path: &str) -> Vec<Value> {
    let (mut rows, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = client.get(&format!("{path}&cursor={after}")).ok();
        rows.extend_from_slice(page["data"].as_array().unwrap());
        cursor = page["next"].as_str().map(str::to_owned);
    }
    rows
}

fn money(value: &Value) -> Money {
    value.as_str().unwrap().parse().unwrap()
}

fn total(rows: &[Value], field: &str) -> Money {
    rows.iter().map(|row| money(&row[field])).sum()
}

#[test]
fn no_key_but_an_admins_reaches_the_admin_api() {
    let world = World::new();
    let [acme, _, admin] = &world.keys;
    let revoked = world.operator.post("/admin/api/keys", &json!({})).ok();
    world
        .operator
        .send("DELETE", &format!("/admin/api/keys/{}", revoked["id"]), "")
        .ok();
    let before = world.operator.get("/admin/api/workspaces").ok();

    let calls = "GET routes, GET models, GET revenue, GET keys, POST keys, DELETE keys/1, GET workspaces, \
        POST workspaces, GET workspaces/1, PATCH workspaces/1, GET workspaces/1/usage, GET workspaces/1/charges, \
        GET workspaces/1/charges.csv, GET workspaces/1/credits, POST workspaces/1/credits, GET workspaces/1/keys, \
        POST workspaces/1/keys, POST workspaces/1/refunds, POST workspaces/1/debits, PATCH keys/1, \
        POST keys/1/rotate, GET history, GET workspaces/1/history, GET session, GET unknown";
    for (method, path) in calls.split(", ").filter_map(|call| call.split_once(' ')) {
        let path = format!("/admin/api/{path}");
        let body = r#"{"amount": "5"}"#;
        world
            .gateway
            .admin
            .send(method, &path, body)
            .assert_error(401, "invalid_api_key");
        for key in [acme, revoked["secret"].as_str().unwrap(), "sk-keln-unknown"] {
            let reply = world.gateway.admin.with_key(key).send(method, &path, body);
            reply.assert_error(401, "invalid_api_key");
        }
        for public in [path.clone(), format!("/dashboard/..{path}")] {
            let reply = world
                .gateway
                .client
                .with_key(admin)
                .send(method, &public, body);
            reply.assert_error(404, "not_found");
        }
    }
    assert_eq!(world.operator.get("/admin/api/workspaces").ok(), before);
    let misplaced = world.gateway.client.with_key(admin);
    misplaced
        .get("/dashboard/api/workspace")
        .assert_error(401, "invalid_api_key");
    misplaced
        .chat(&ask("Hi"))
        .assert_error(401, "invalid_api_key");
}

#[test]
fn a_workspace_reads_only_its_own_changes_nothing_and_sees_no_route() {
    let world = World::new();
    world.acme.chat(&ask("Hi")).ok();
    for path in [
        "workspace",
        "usage?by=day,model,key",
        "charges",
        "charges.csv",
        "credits",
        "keys",
        "models",
    ] {
        let path = format!("/dashboard/api/{path}");
        let reply = world.acme.get(&path);
        assert_eq!(reply.status, 200, "{reply:?}");
        for hidden in ["rival", "gpu-", "route", "attempts", &world.keys[0]] {
            assert!(!reply.text().contains(hidden), "{path} shows {hidden}");
        }
        world
            .acme
            .without_key()
            .get(&path)
            .assert_error(401, "invalid_api_key");
        for method in ["POST", "PATCH", "DELETE"] {
            let reply = world.acme.send(method, &path, r#"{"amount": "5"}"#);
            match (method, &*path) {
                ("POST", "/dashboard/api/keys") => reply.assert_error(403, "permission_denied"),
                _ => reply.assert_error(404, "not_found"),
            };
        }
    }

    let theirs = &list(&world.rival, "/dashboard/api/charges")[0];
    let request = theirs["request_id"].as_str().unwrap();
    for filter in [
        format!("key_id={}", theirs["key_id"]),
        format!("request_id={request}"),
    ] {
        let path = format!("/dashboard/api/charges?{filter}");
        assert!(list(&world.acme, &path).is_empty() && !list(&world.rival, &path).is_empty());
    }
    assert!(
        !world
            .acme
            .get(&format!("/dashboard/api/charges?cursor={request}"))
            .text()
            .contains("rival")
    );
    world
        .acme
        .get("/dashboard/api/charges?workspace=2")
        .assert_error(400, "invalid_request");
    world
        .acme
        .get("/dashboard/api/workspaces/2/charges")
        .assert_error(404, "not_found");
    world
        .acme
        .get("/dashboard/api/usage?by=route")
        .assert_error(400, "invalid_request");
    let in_url = format!("/dashboard/api/workspace?key={}", world.keys[0]);
    world
        .acme
        .without_key()
        .get(&in_url)
        .assert_error(401, "invalid_api_key");
}

#[test]
fn every_view_of_the_charges_agrees_on_sqlite() {
    let world = World::new();
    totals_agree_to_the_nano_dollar(&world);
    a_filter_selects_the_same_charges_everywhere(&world);
}

#[test]
fn every_view_of_the_charges_agrees_on_postgres() {
    let postgres = Postgres::start();
    let world = World::on(&postgres.url());
    totals_agree_to_the_nano_dollar(&world);
    a_filter_selects_the_same_charges_everywhere(&world);
}

fn totals_agree_to_the_nano_dollar(world: &World) {
    let charged = money(&world.acme.get("/dashboard/api/workspace").ok()["workspace"]["charged"]);
    let charges = every_page(&world.acme, "/dashboard/api/charges?limit=700");
    assert_eq!(total(&charges, "cost"), charged);

    let first_day = &charges.last().unwrap()["time"].as_str().unwrap()[..10];
    for by in ["day", "model", "key", "key,day,model,day"] {
        let rows = list(
            &world.acme,
            &format!("/dashboard/api/usage?since={first_day}&by={by}"),
        );
        assert_eq!(total(&rows, "cost"), charged, "{by}");
    }
    let everyone = total(&list(&world.operator, "/admin/api/workspaces"), "charged");
    for by in ["day", "model,route"] {
        let rows = list(
            &world.operator,
            &format!("/admin/api/revenue?since={first_day}&by={by}"),
        );
        assert_eq!(total(&rows, "revenue"), everyone, "{by}");
    }

    let export = world.acme.get("/dashboard/api/charges.csv");
    assert_eq!(
        export.header("content-type"),
        Some("text/csv; charset=utf-8")
    );
    let rows = csv::Reader::from_reader(&export.body[..]).into_deserialize();
    let rows: Vec<std::collections::HashMap<String, String>> = rows.map(Result::unwrap).collect();
    assert!(rows.len() > 2000, "the export has several pieces");
    assert_eq!(rows.len(), charges.len());
    for (row, charge) in rows.iter().zip(&charges) {
        assert_eq!(
            [&charge["request_id"], &charge["cost"]],
            [&row["request_id"], &row["cost"]]
        );
        assert!(["'=SUM(1,2) \"<b>\"", "second"].contains(&&*row["key_name"]));
    }
}

fn a_filter_selects_the_same_charges_everywhere(world: &World) {
    type Matches<'a> = &'a dyn Fn(&Value) -> bool;
    let all = every_page(&world.acme, "/dashboard/api/charges?limit=1000");
    let day = &all[100]["time"].as_str().unwrap()[..10];
    let span = format!("since={day}&until={day}");
    let keys = list(&world.acme, "/dashboard/api/keys");
    let [first, second] = [0, 1].map(|index| &keys[index]["id"]);
    let filters: [(&str, Matches); 4] = [
        (
            &format!("outcome=client_left&key_id={first}&model=Qwen/Qwen3-32B"),
            &|charge| {
                charge["outcome"] == "client_left"
                    && charge["key_id"] == *first
                    && charge["model"] == "qwen/qwen3-32b"
            },
        ),
        (&span, &|charge| {
            charge["time"].as_str().unwrap().starts_with(day)
        }),
        ("outcome=client_left&model=", &|charge| {
            charge["outcome"] == "client_left"
        }),
        (
            &format!("key_id={second}&model=Qwen%2FQwen3-32B"),
            &|charge| charge["key_id"] == *second && charge["model"] == "qwen/qwen3-32b",
        ),
    ];
    for (filter, matches) in filters {
        let expected: Vec<_> = all
            .iter()
            .filter(|charge| matches(charge))
            .cloned()
            .collect();
        assert!(!expected.is_empty());
        assert_eq!(
            every_page(&world.acme, &format!("/dashboard/api/charges?{filter}")),
            expected
        );
        let export = world
            .acme
            .get(&format!("/dashboard/api/charges.csv?{filter}"))
            .text();
        assert_eq!(export.lines().count(), 1 + expected.len());
    }
    let usage = list(&world.acme, &format!("/dashboard/api/usage?{span}"));
    let charges = every_page(&world.acme, &format!("/dashboard/api/charges?{span}"));
    assert_eq!(
        (&usage[0]["day"], &usage[0]["requests"]),
        (&json!(day), &json!(charges.len()))
    );
}

#[test]
fn a_billing_system_can_run_a_workspace_from_start_to_end() {
    let World {
        gateway,
        operator,
        acme_path,
        _engine,
        ..
    } = World::new();
    let made = json!({"name": "Initech", "kind": "team", "concurrent_requests": 9});
    let id = &operator.post("/admin/api/workspaces", &made).ok()["id"];
    assert_eq!(
        &list(&operator, "/admin/api/workspaces?name=initech")[0]["id"],
        id
    );
    let at = |path: &str| format!("/admin/api/workspaces/{id}{path}");

    let changed = operator
        .send("PATCH", &at(""), r#"{"requests_per_minute": 600}"#)
        .ok();
    assert_eq!(
        [
            &changed["requests_per_minute"],
            &changed["concurrent_requests"]
        ],
        [600, 9]
    );
    let cleared = operator
        .send("PATCH", &at("/"), "\u{feff}{\"concurrent_requests\": null}")
        .ok();
    assert!(cleared["concurrent_requests"].is_null() && cleared["kind"] == "team");

    for (amount, repeated) in [(json!(12.5), false), (json!("12.50"), true)] {
        let posted = operator
            .post(
                &at("/credits"),
                &json!({"amount": amount, "reference": "a"}),
            )
            .ok();
        assert_eq!(
            (&posted["repeated"], &posted["balance"]),
            (&json!(repeated), &json!("12.5"))
        );
    }
    operator
        .post(&at("/credits"), &json!({"amount": 1, "reference": "a"}))
        .assert_error(409, "conflict");

    let new =
        json!({"name": "app", "models": [MODEL], "spend_cap": "5", "expires_at": "2999-01-31"});
    let key = operator.post(&at("/keys"), &new).ok();
    assert_eq!(key["expires_at"], "2999-02-01T00:00:00Z");
    let member = gateway.client.with_key(key["secret"].as_str().unwrap());
    let reply = wait_for("the new key", || {
        Some(member.chat(&ask("Hi"))).filter(|reply| reply.status == 200)
    });
    assert_eq!(
        list(&operator, &at("/charges"))[0]["attempts"][0]["route"],
        "gpu-z"
    );

    let refund = json!({"request_id": reply.header("x-request-id")});
    operator
        .post(&format!("{acme_path}/refunds"), &refund)
        .assert_error(404, "not_found");
    assert_eq!(
        operator.post(&at("/refunds"), &refund).ok()["balance"],
        "12.5"
    );
    assert_eq!(
        every_page(&member, "/dashboard/api/credits?limit=1").len(),
        2
    );

    operator
        .send("DELETE", &format!("/admin/api/keys/{}", key["id"]), "")
        .ok();
    member
        .get("/dashboard/api/workspace")
        .assert_error(401, "invalid_api_key");
}

#[test]
fn settings_that_are_changed_at_once_all_take_effect() {
    let world = World::new();
    let limits = [
        "requests_per_minute",
        "tokens_per_minute",
        "concurrent_requests",
    ];
    for value in 1..=3 {
        std::thread::scope(|scope| {
            for limit in limits {
                let (operator, path) = (&world.operator, &world.acme_path);
                let body = json!({limit: value}).to_string();
                scope.spawn(move || operator.send("PATCH", path, body.as_str()).ok());
            }
        });
        let workspace = world.operator.get(&world.acme_path).ok();
        assert_eq!(limits.map(|limit| &workspace[limit]), [value; 3]);
    }
}

#[test]
fn a_mistake_is_named() {
    let world = World::new();
    for (method, path, body, name) in [
        ("GET", "/charges?limit=0", "", "limit"),
        ("GET", "/charges?limit=1001", "", "limit"),
        ("GET", "/charges?cursor=7", "", "cursor"),
        ("GET", "/charges.csv?outcome=fine", "", "outcome"),
        ("GET", "/charges?since=yesterday", "", "since"),
        ("GET", "/charges?until=9999-12-31", "", "until"),
        ("GET", "/usage?since=2001-01-01", "", "since"),
        ("GET", "/usage?by=,", "", "by"),
        (
            "PATCH",
            "",
            r#"{"tokens_per_minute": -1}"#,
            "tokens_per_minute",
        ),
        ("PATCH", "", r#"{"metred": false}"#, "metred"),
        ("PATCH", "", r#"{"name": " "}"#, "name"),
        (
            "PATCH",
            "",
            r#"{"concurrent_requests": 0}"#,
            "concurrent_requests",
        ),
        ("PATCH", "", r#"{"discount": 100.5}"#, "discount"),
        ("PATCH", "", r#"{"budget_period": "day"}"#, "budget_period"),
        ("PATCH", "", r#"{"models": []}"#, "models"),
        ("POST", "/keys", r#"{"models": ["nope"]}"#, "models"),
        (
            "POST",
            "/keys",
            r#"{"expires_at": "2001-01-01"}"#,
            "expires_at",
        ),
        ("POST", "/debits", r#"{"amount": 501}"#, "amount"),
        ("POST", "/credits", "", "amount"),
        ("POST", "/credits", r#"{"amount": "1,50"}"#, "amount"),
        ("POST", "/credits", r#"{"amount": -5}"#, "amount"),
        ("POST", "/keys", r#"{"models": "one"}"#, "models"),
        ("POST", "/refunds", r#"{"request_id": "7"}"#, "request_id"),
    ] {
        let reply = world
            .operator
            .send(method, &format!("{}{path}", world.acme_path), body);
        assert_eq!(
            reply.assert_error(400, "invalid_request")["param"],
            name,
            "{path} {body}"
        );
    }
    let create = |body| world.operator.send("POST", "/admin/api/workspaces", body);
    create("name=a").assert_error(400, "invalid_json");
    create(r#"{"name": " "}"#).assert_error(400, "invalid_request");
    create(r#"{"name": "ACME"}"#).assert_error(409, "conflict");
    for id in ["99", "acme", "18446744073709551615"] {
        world
            .operator
            .get(&format!("/admin/api/workspaces/{id}/usage"))
            .assert_error(404, "not_found");
    }
}

#[test]
fn a_mistake_is_explained_in_the_terms_of_the_api() {
    let world = World::new();
    let outcomes = ChargeOutcome::ALL.map(ChargeOutcome::as_str).join(", ");
    let outcome = format!("`outcome` must be one of {outcomes}.");
    let unknown = |name| format!("`{name}` is not known here. See docs/admin-api.md.");
    for (method, path, body, message) in [
        ("GET", "/charges?outcome=fine", "", &*outcome),
        (
            "GET",
            "/credits?limit=1001",
            "",
            "`limit` must be from 1 to 1000.",
        ),
        ("GET", "/charges?modle=", "", &unknown("modle")),
        ("GET", "/charges.csv?limit=5", "", &unknown("limit")),
        ("PATCH", "", r#"{"balance": "5"}"#, &unknown("balance")),
        (
            "PATCH",
            "",
            r#"{"metered": null}"#,
            "`metered` must be true or false.",
        ),
        (
            "POST",
            "/keys",
            r#"{"models": [1]}"#,
            "`models` must be a list of model ids, or null for every model.",
        ),
        (
            "POST",
            "/credits",
            r#"{"amount": null}"#,
            "`amount` must be given.",
        ),
        (
            "POST",
            "/credits",
            r#"{"amount": 0.0000000001}"#,
            "`amount` is not valid: an amount can have at most 9 decimal places.",
        ),
    ] {
        let reply = world
            .operator
            .send(method, &format!("{}{path}", world.acme_path), body);
        assert_eq!(
            reply.assert_error(400, "invalid_request")["message"],
            message
        );
    }
    let repeated = format!("{}/charges?limit=1&limit=%202", world.acme_path);
    assert_eq!(list(&world.operator, &repeated).len(), 2);
}

#[test]
fn pages_need_no_key_and_forbid_everything_from_outside() {
    let world = World::new();
    for (client, script) in [
        (&world.gateway.client, "workspace/main.js"),
        (&world.gateway.admin, "operator/main.js"),
    ] {
        let page = client.get("/dashboard/");
        assert!(page.text().contains(script));
        let policy = page.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        client
            .get("/dashboard/assets/../mod.rs")
            .assert_error(404, "not_found");
    }
    assert_eq!(
        world.gateway.admin.get("/").header("location"),
        Some("/dashboard")
    );
}
