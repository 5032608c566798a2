-- Version 2. Times are seconds since 1970, and sums are seconds unless they say otherwise.
CREATE TABLE boards (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL UNIQUE, last_index TEXT);
CREATE TABLE users (uid INTEGER PRIMARY KEY, name TEXT NOT NULL);
-- With the local date that each had.
CREATE TABLE hours (hour INTEGER PRIMARY KEY, day TEXT NOT NULL);
CREATE TABLE usage (
    hour INTEGER NOT NULL,
    uid INTEGER NOT NULL,        -- -1: nobody
    board INTEGER NOT NULL,      -- 0: none, for waiting
    held REAL NOT NULL,
    used REAL NOT NULL,
    measured REAL NOT NULL,      -- held, with a known utilization
    waiting REAL NOT NULL,
    unheld REAL NOT NULL,
    utilization REAL NOT NULL,   -- percent times seconds
    joules REAL NOT NULL,
    idle REAL NOT NULL DEFAULT 0, -- unused while someone waited; version 1 lacks it
    PRIMARY KEY (hour, uid, board)
) WITHOUT ROWID;
-- Up to when, in nanoseconds since that boot, all is in the sums.
CREATE TABLE progress (one INTEGER PRIMARY KEY, boot_id TEXT NOT NULL, tick INTEGER NOT NULL);
PRAGMA user_version = 2;
