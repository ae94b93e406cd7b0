-- One row. `time` is the latest given to any record.
CREATE TABLE log (id TEXT NOT NULL, time INTEGER NOT NULL);

CREATE TABLE topics (
    name TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    partitions INTEGER NOT NULL,
    compacted INTEGER NOT NULL,
    retention_ms INTEGER,
    tombstone_retention_ms INTEGER NOT NULL,
    max_record_bytes INTEGER NOT NULL
) WITHOUT ROWID;

-- Ids are never used twice, so one that is held cannot come to mean a re-created topic's partition.
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL,
    number INTEGER NOT NULL,
    start_offset INTEGER NOT NULL DEFAULT 0,
    end_offset INTEGER NOT NULL DEFAULT 0,
    -- Below `clean_offset` no key repeats. The sizes are of records below and above it, before compression.
    clean_offset INTEGER NOT NULL DEFAULT 0,
    clean_bytes INTEGER NOT NULL DEFAULT 0,
    dirty_bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (topic, number)
);

-- Packed records. They name no offset or commit time, so they can be written ahead of their commit.
CREATE TABLE blobs (id INTEGER PRIMARY KEY AUTOINCREMENT, packed BLOB NOT NULL);

-- A row here is what makes a blob committed.
CREATE TABLE batches (
    partition INTEGER NOT NULL,
    end_offset INTEGER NOT NULL,
    base_offset INTEGER NOT NULL,
    time INTEGER NOT NULL,
    blob INTEGER NOT NULL,
    PRIMARY KEY (partition, end_offset)
) WITHOUT ROWID;

CREATE TRIGGER free_blob AFTER DELETE ON batches BEGIN
    DELETE FROM blobs WHERE id = old.blob;
END;

-- `expires` is set while a producer has spilled blobs, so that a killed one's are found.
CREATE TABLE producers (epoch INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, expires INTEGER);

CREATE TABLE spills (epoch INTEGER NOT NULL, blob INTEGER NOT NULL, PRIMARY KEY (epoch, blob)) WITHOUT ROWID;

CREATE TRIGGER abort_transaction AFTER DELETE ON producers BEGIN
    DELETE FROM blobs WHERE id IN (SELECT blob FROM spills WHERE epoch = old.epoch);
    DELETE FROM spills WHERE epoch = old.epoch;
END;
