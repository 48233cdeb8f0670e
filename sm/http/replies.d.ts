// The fields of the API's replies that the console reads. /api/v1/openapi.json describes all of them.

declare namespace Api {
  type Role = "viewer" | "tenants" | "operator";
  type Severity = "error" | "warning" | "note";
  /** What the stream says has changed. `event` is any new event. */
  type Topic = "role" | "fabric" | "findings" | "drains" | "partitions" | "counters" | "event";
  /** Null or missing where it is not known. */
  type Reading = number | null | undefined;
  type Counts = Record<string, number>;

  type Port = { node: string; guid: string; port: number; name?: string; ambiguous?: boolean };
  type Note = { severity: Severity; message: string };
  type Done = { message: string; notes: Note[] };
  type Refusal = Done & { kind: string };
  type Holder = { name: string; role: Role };
  type AsOf = { time: string; live: boolean; fabric_read_at?: string; counters_read_at?: string; ports_unread: number };
  type Page = { total: number; next: string | null; as_of: AsOf };
  type Overview = { status: Status; simulated: boolean; as_of: AsOf };

  type Problem = { kind: string; severity: Severity; message: string; action: string; ports: Port[] };
  type Finding = Problem & { key: string; since: string };
  type Findings = {
    current: boolean;
    outdated: string | null;
    age_seconds: number | null;
    errors: number;
    warnings: number;
    notes: number;
    list: Finding[];
  };
  type Event = { number: number; time: string; severity: Severity; kind: string; message: string; ports: Port[] };
  type Unrecorded = { from: string | null; to: string; reason: string; message: string };
  type Events = { events: Event[]; next: string | null; unrecorded: Unrecorded[] };

  type Bandwidth = { random_bw: number; shift_bw: number };
  type Manager = Port & { port_guid: string; lid: number; local: boolean; state: string; priority: number | null };
  type Drain = {
    name: string;
    switch: string | null;
    cables: Port[][];
    by: string | null;
    automatic: boolean;
    reason: string | null;
    time: string | null;
  };
  type Status = {
    version: string;
    state: string;
    device: string;
    priority: number;
    uptime_seconds: number;
    activity: string | null;
    subnet_up: boolean;
    switches: number;
    hosts: number;
    links: number;
    active_links: number;
    cables: number;
    active_cables: number;
    routing: {
      engine: string;
      reason: string;
      quality: { now: Bandwidth; rerouted: Bandwidth; reroute_advised: boolean } | null;
    } | null;
    partitions: number;
    partition_file: string | null;
    config_file: string | null;
    last_sweep: { cause: string; age_seconds: number; duration_seconds: number; smps: number } | null;
    last_light_sweep_age_seconds: number | null;
    managers: Manager[];
    sa: { requests: number; requests_per_second: number; errors: number; latency_p99_us: number; groups: number };
    mads: { sent: number; retries: number; timeouts: number };
    problems: Problem[];
    history: { bytes: number; since: string | null } | null;
    findings: Findings | null;
    drains: Drain[];
  };

  type PortEnd = Port & {
    load: Reading;
    xmit_wait_per_second: Reading;
    errors: Reading;
    recent_errors: Reading;
    raw_ber: Reading;
    symbol_ber: Reading;
    temperature_celsius: Reading;
    rx_power_dbm: Reading;
    part?: string | null;
    serial?: string | null;
    alarms: string[];
  };
  type PortRow = {
    ends: PortEnd[];
    state: string;
    lanes: Reading;
    speed?: string | null;
    rate_gbps: Reading;
    mtu: Reading;
    avoided?: string | null;
    severity?: Severity | null;
  };
  type PortCounters = Port & {
    age_seconds: number;
    xmit_bytes_per_second: Reading;
    rcv_bytes_per_second: Reading;
    errors: Counts;
    saturated: string[];
  };
  type MeasuredRate = { rate: number; limit: number; seconds: number; verdict: string };
  type CablePort = Port & {
    module: {
      kind: string;
      vendor: string | null;
      part: string | null;
      serial: string | null;
      length_meters: Reading;
      temperature_celsius: Reading;
      rx_power_dbm: Reading[];
      tx_power_dbm: Reading[];
      age_seconds: number;
    } | null;
    fec: { mode: string } | null;
    raw_ber: MeasuredRate | null;
    effective_ber: MeasuredRate | null;
    symbol_ber: MeasuredRate | null;
    link_down: { reason: string | null } | null;
    alarms: string[];
  };

  type PastFinding = Problem & { key: string; began: string; ended: string | null; may_have_lasted: boolean };
  type PastReading = { time: string; raw_ber: Reading; symbol_ber: Reading; temperature_celsius: Reading };
  type TrafficField = "seconds_read" | "xmit_bytes_per_second" | "rcv_bytes_per_second" | "xmit_wait_per_second";
  type Timeline = {
    since: string;
    until: string;
    findings: PastFinding[];
    findings_omitted: number;
    events: Event[];
    errors: (Port & { series: { from: string; to: string; errors: Counts }[] })[];
    traffic: { from: number[]; to: number[]; ports: (Port & { series: Record<TrafficField, Reading[]> })[] };
    cables: (Port & { cable: { serial: string } | null; first_seen: string; readings: PastReading[] })[];
    unrecorded: Unrecorded[];
  };

  type Grade = Bandwidth & { busiest_link: { ports: Port[]; routes: number } | null };
  type Plan = {
    drain: { still_used: boolean } | null;
    cut_off: Port[];
    manager_cut_off: boolean;
    failing_switches: Port[];
    routes_moved: number | null;
    routes: number;
    blocks_written: number;
    switches_written: number;
    before: Grade | null;
    after: Grade;
    notes: Note[];
  };

  type ServerPort = Port & {
    device: string;
    rail: number | null;
    leaf: Port | null;
    belongs_on: Port | null;
    disputed: boolean;
    state: string;
    lanes: Reading;
    speed: string;
  };
  type Server = {
    name: string | null;
    adapters: number;
    unit: number | null;
    rails: number | null;
    ports: ServerPort[];
    missing_rails: { rail: number; device: string; belongs_on: Port | null }[];
  };

  type Member = Port & { port_guid: string; infrastructure: boolean; membership: string; held: boolean };
  type Partition = {
    name: string;
    pkey: string;
    exclusive: boolean;
    sl: number;
    ipoib: boolean;
    mtu: Reading;
    member_count: number;
    held_count: number;
    full_host_count: number;
    members: Member[];
    absent: string[];
  };
  type Partitions = Page & {
    partitions: Partition[];
    strays: { pkey: string; ports: Port[] }[];
    unconfirmed: Port[];
  };
  type Transition = { before: string | null; after: string | null };
  type PartitionChange<Who> = {
    name: string;
    pkey: string;
    change: string;
    details: string[];
    members: (Who & Transition)[];
  };
  type Edited = Done & {
    held: boolean;
    unreached: string[];
    standbys: { name: string; has_policy: boolean; reason: string | null }[];
    partitions: PartitionChange<Port & { adapter?: string }>[];
    problems: Problem[];
    members_omitted: number;
  };
  type PolicyChange = {
    number: number;
    time: string;
    way: string;
    user: string | null;
    command: string | null;
    partitions: PartitionChange<{ member: string; name: string | null }>[];
    conflicts: string[];
  };
}
