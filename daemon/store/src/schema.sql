-- A `data` column is the JSON of the Rust type that its comment names. Times are milliseconds since 1970.
-- This runs at every start, so that a table can be added without a new version.

CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, reserved INTEGER NOT NULL) WITHOUT ROWID;

-- GrantRecord
CREATE TABLE IF NOT EXISTS grants (id INTEGER PRIMARY KEY, saved_at INTEGER NOT NULL, is_closed INTEGER NOT NULL, data TEXT NOT NULL);

-- What a grant was asked, and the Handoff that it gave. It goes when the grant's row does.
CREATE TABLE IF NOT EXISTS stories (grant_id INTEGER PRIMARY KEY, opened_at INTEGER, task TEXT, handoff TEXT);

-- What a grant's view keeps. NULL while the daemon runs, so that a crash is noticed.
CREATE TABLE IF NOT EXISTS views (grant_id INTEGER PRIMARY KEY, data TEXT);

-- Event: a grant's history, for handoffs.
CREATE TABLE IF NOT EXISTS events (
    grant_id INTEGER NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, data TEXT NOT NULL,
    PRIMARY KEY (grant_id, number)
);

-- Hold
CREATE TABLE IF NOT EXISTS holds (id INTEGER PRIMARY KEY, grant_id INTEGER NOT NULL, bytes INTEGER NOT NULL, data TEXT NOT NULL);

-- Vec<PathChange> of a landing or an operation. It is written once, so that a commit changes only small rows.
CREATE TABLE IF NOT EXISTS change_sets (id INTEGER PRIMARY KEY, data TEXT NOT NULL);

-- Journal: a landing in progress. Its id is that of its change set.
CREATE TABLE IF NOT EXISTS landings (id INTEGER PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS phases (id INTEGER PRIMARY KEY, phase INTEGER NOT NULL);

-- OperationKind: the operation log, in the order of `number`.
CREATE TABLE IF NOT EXISTS operations (
    number INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, grant_id INTEGER NOT NULL, workspace TEXT NOT NULL,
    at INTEGER NOT NULL, change_set INTEGER NOT NULL, data TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS operations_by_grant ON operations (grant_id);

-- A small content is in `bytes`; a large one is a file named by its hash. `ticket` is that of its last writer.
CREATE TABLE IF NOT EXISTS contents (hash BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, ticket INTEGER NOT NULL, bytes BLOB);

-- Entry: a ledger record that is part of a commit. `sent_as` is its number in the ledger.
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sent (number INTEGER PRIMARY KEY, sent_as INTEGER NOT NULL);

-- PendingEdit. `paths` lists those that it may change.
CREATE TABLE IF NOT EXISTS edits (
    grant_id INTEGER NOT NULL, call TEXT NOT NULL, workspace TEXT, paths TEXT NOT NULL, data TEXT NOT NULL,
    PRIMARY KEY (grant_id, call)
);

-- Launched
CREATE TABLE IF NOT EXISTS launches (
    runtime TEXT NOT NULL, session TEXT NOT NULL, call TEXT NOT NULL, saved_at INTEGER NOT NULL, grant_id INTEGER,
    data TEXT NOT NULL, PRIMARY KEY (runtime, session, call)
);

-- Binding. A subagent's session can change while it runs in the background.
CREATE TABLE IF NOT EXISTS bindings (
    runtime TEXT NOT NULL, agent TEXT NOT NULL, session TEXT NOT NULL, saved_at INTEGER NOT NULL, grant_id INTEGER,
    data TEXT NOT NULL, PRIMARY KEY (runtime, agent)
);
