-- The inserts of keln 0.1.0, in the form in which it runs them. This file is never to be changed.
-- The test replaces `BYTES(n)` with a literal of that many bytes.
INSERT INTO workspaces (id, name, lowercase_name, created_at, kind, metered, revision)
    VALUES (1, 'acme', 'acme', 0, '', 1, 0) ON CONFLICT DO NOTHING;
INSERT INTO keys (id, workspace_id, name, hash, hint, models, spend_cap, created_at, expires_at, revision)
    VALUES (1, 1, 'ci', BYTES(32), 'hint', NULL, NULL, 0, NULL, 0);
INSERT INTO credits VALUES (1, 1, 0, 5000, 'invoice-1', NULL);
UPDATE workspaces SET credited = credited + 5000 WHERE id = 1;

INSERT INTO nodes (id, revision, expires_at) VALUES (1, 0, 0) ON CONFLICT (id)
    DO UPDATE SET revision = excluded.revision, expires_at = excluded.expires_at;
INSERT INTO nodes (id, batch) VALUES (2, 1) ON CONFLICT (id)
    DO UPDATE SET batch = excluded.batch WHERE nodes.batch < excluded.batch;
INSERT INTO leases VALUES ('workspace', 1, 1, 1000, 0, 0)
    ON CONFLICT (owner_kind, owner_id, node_id) DO UPDATE SET amount = 1000, short = 0, stalled = 0;

INSERT INTO charges VALUES (1, BYTES(16), 0, 1, 1, 'test/model', 10, 0, 3, 0, 0, 1000, 100, 2000, 0,
    16, 0, 'completed', 40, 40, '[["a","first","finished",0]]');
UPDATE workspaces SET charged = charged + 16 WHERE id = 1;
UPDATE keys SET spent = spent + 16 WHERE id = 1;
INSERT INTO daily_usage AS sum VALUES (1, 0, 1, 'test/model', 1, 10, 0, 3, 0, 0, 16)
    ON CONFLICT (workspace_id, day, key_id, model) DO UPDATE SET cost = sum.cost + excluded.cost;
INSERT INTO daily_routes AS sum VALUES (0, 'test/model', 'a', 1, 1, 0, 0, 16, 0)
    ON CONFLICT (day, model, route) DO UPDATE SET cost = sum.cost + excluded.cost;

INSERT INTO models VALUES ('test/model', 0) ON CONFLICT DO NOTHING;
INSERT INTO route_verdicts VALUES ('a', '{}')
    ON CONFLICT (route) DO UPDATE SET verdict = excluded.verdict;
