-- Version 1, from which database.rs makes version 2. Times are seconds since 1970. The JSON is that of the types in ledger/src/batch.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,
    token INTEGER NOT NULL,
    size INTEGER NOT NULL,   -- the bytes that it counts as
    ended INTEGER,           -- null while it is unfinished
    record TEXT NOT NULL,    -- JSON: Record
    overview TEXT            -- JSON: Overview, once it has ended
);
CREATE INDEX jobs_by_token ON jobs (uid, token);
CREATE INDEX jobs_by_end ON jobs (ended);
-- The arguments and the environment.
CREATE TABLE payloads (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, bytes BLOB NOT NULL);
-- A task has no row until it first starts or ends.
CREATE TABLE tasks (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number INTEGER NOT NULL, -- its index, or 0 outside an array
    task TEXT NOT NULL,      -- JSON: Task
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE TABLE xids (
    time INTEGER NOT NULL,
    board TEXT NOT NULL,     -- its index
    code INTEGER NOT NULL,
    PRIMARY KEY (time, board, code)
) WITHOUT ROWID;
PRAGMA user_version = 1;
