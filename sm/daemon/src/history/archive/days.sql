-- What version 2 adds to schema.sql.

-- The sums of the rows of `errors` whose steps begin in one day, with the same columns. A day has all its sums or none.
CREATE TABLE errors_by_day (
    day INTEGER NOT NULL, guid INTEGER NOT NULL, port INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL,
    SymbolErrorCounter INTEGER NOT NULL, LinkErrorRecoveryCounter INTEGER NOT NULL, LinkDownedCounter INTEGER NOT NULL,
    PortRcvErrors INTEGER NOT NULL, PortRcvRemotePhysicalErrors INTEGER NOT NULL,
    PortRcvSwitchRelayErrors INTEGER NOT NULL, PortXmitDiscards INTEGER NOT NULL,
    PortXmitConstraintErrors INTEGER NOT NULL, PortRcvConstraintErrors INTEGER NOT NULL,
    LocalLinkIntegrityErrors INTEGER NOT NULL, ExcessiveBufferOverrunErrors INTEGER NOT NULL,
    VL15Dropped INTEGER NOT NULL, QP1Dropped INTEGER NOT NULL,
    PRIMARY KEY (day, guid, port)
) STRICT, WITHOUT ROWID;
