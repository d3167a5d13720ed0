CREATE TABLE alerts (
    -- It begins with the time, as a request's id does.
    id BYTEA PRIMARY KEY,
    -- Gateways that notice the same thing give it the same subject.
    subject TEXT NOT NULL,
    -- Null for an alert that only the operator may see.
    workspace_id BIGINT,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    -- A JSON object.
    data TEXT NOT NULL,
    delivery TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    -- Null unless the delivery is pending.
    next_attempt_at BIGINT
);
CREATE INDEX alerts_by_subject ON alerts (subject, id);
CREATE INDEX alerts_by_workspace ON alerts (workspace_id, id);
CREATE INDEX alerts_pending ON alerts (next_attempt_at) WHERE next_attempt_at IS NOT NULL;
