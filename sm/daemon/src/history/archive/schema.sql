-- Version 1. A time is in milliseconds since 1970. A GUID has the bits of the signed integer that stands for it.
-- A list of ports has 9 bytes for each: the GUID of the node, most significant byte first, and the port's number.

-- One row. Nothing is known of the time before `time`. Steps of time before `merged_until` have become hours.
CREATE TABLE horizon (time INTEGER NOT NULL, reason TEXT NOT NULL, merged_until INTEGER NOT NULL) STRICT;

-- When rsm was `running`, and when it failed to see or to save something.
CREATE TABLE spans (
    what TEXT NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL, PRIMARY KEY (what, began)
) STRICT, WITHOUT ROWID;

CREATE TABLE nodes (
    guid INTEGER PRIMARY KEY, is_switch INTEGER NOT NULL, description TEXT NOT NULL, name TEXT NOT NULL,
    is_named INTEGER NOT NULL, seen INTEGER NOT NULL
) STRICT;

CREATE TABLE events (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, number INTEGER NOT NULL, time INTEGER NOT NULL, kind TEXT NOT NULL,
    severity TEXT NOT NULL, ports BLOB NOT NULL, message TEXT NOT NULL, fields TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_time ON events (time);

CREATE TABLE findings (
    key TEXT NOT NULL, began INTEGER NOT NULL, may_be_older INTEGER NOT NULL, ended INTEGER,
    may_have_lasted INTEGER NOT NULL, kind TEXT NOT NULL, severity TEXT NOT NULL, ports BLOB NOT NULL,
    message TEXT NOT NULL, action TEXT NOT NULL, UNIQUE (began, key)
) STRICT;
CREATE INDEX findings_by_end ON findings (ended);

-- A row for each step of time in which a port had errors. They came between `began` and `ended`.
CREATE TABLE errors (
    step INTEGER NOT NULL, guid INTEGER NOT NULL, port INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL,
    SymbolErrorCounter INTEGER NOT NULL, LinkErrorRecoveryCounter INTEGER NOT NULL, LinkDownedCounter INTEGER NOT NULL,
    PortRcvErrors INTEGER NOT NULL, PortRcvRemotePhysicalErrors INTEGER NOT NULL,
    PortRcvSwitchRelayErrors INTEGER NOT NULL, PortXmitDiscards INTEGER NOT NULL,
    PortXmitConstraintErrors INTEGER NOT NULL, PortRcvConstraintErrors INTEGER NOT NULL,
    LocalLinkIntegrityErrors INTEGER NOT NULL, ExcessiveBufferOverrunErrors INTEGER NOT NULL,
    VL15Dropped INTEGER NOT NULL, QP1Dropped INTEGER NOT NULL,
    PRIMARY KEY (step, guid, port)
) STRICT, WITHOUT ROWID;

-- Traffic, whose blobs traffic.rs describes. The `id` of a row of `traffic` is 64 times that of its step plus its shard.
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, began INTEGER NOT NULL, ended INTEGER NOT NULL, is_hour INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;
CREATE TABLE traffic (id INTEGER PRIMARY KEY, ports BLOB NOT NULL) STRICT;
CREATE TABLE last_totals (shard INTEGER PRIMARY KEY, ports BLOB NOT NULL) STRICT;

CREATE TABLE cables (
    guid INTEGER NOT NULL, port INTEGER NOT NULL, first_seen INTEGER NOT NULL, last_seen INTEGER NOT NULL,
    vendor TEXT NOT NULL, part TEXT NOT NULL, serial TEXT NOT NULL, PRIMARY KEY (guid, port, first_seen)
) STRICT, WITHOUT ROWID;
CREATE TABLE cable_readings (
    day INTEGER NOT NULL, guid INTEGER NOT NULL, port INTEGER NOT NULL, time INTEGER NOT NULL,
    raw_ber REAL, effective_ber REAL, symbol_ber REAL, temperature_celsius REAL, rx_power_dbm REAL, tx_power_dbm REAL,
    PRIMARY KEY (day, guid, port, time)
) STRICT, WITHOUT ROWID;
