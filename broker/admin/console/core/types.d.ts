// The broker's answers. Their sources are broker/admin/src/http/console and broker/model/src/admin.

/** A 64-bit integer that a client or a manifest chose, so it can be too large for a number. */
export type Long = number | bigint;

export interface Finding {
  cause: string;
  severity: "info" | "warning" | "critical";
  detail: string;
}

export interface History {
  nowUnixMs: number;
  periodMs: number;
  points: { unixMs: number; messages: number; unacknowledged: number; rates: number[] | null }[];
}

export interface Figures {
  messages: number;
  unacknowledged: number;
  delayed: number;
  bytes: number;
  deadLetters: number;
  oldestAgeSeconds: number | null;
  stored: number;
  acknowledged: number;
  deadLettered: number;
}

export interface Reader {
  name: string;
  clientId?: string;
  position: number;
  lag: number;
  missed: number;
  storedUnixMs: number;
  connection: number | null;
}

export interface Stream {
  retention: { maxAgeMs?: Long; maxBytes?: Long };
  firstOffset: number | null;
  lastOffset: number | null;
  nextOffset: number;
  namedReaders: number;
  mostLag: number;
  readers?: Reader[];
}

export interface Row {
  id: number;
  namespace: string;
  name: string;
  kind: "queue" | "subscription" | "stream";
  clientId: string | null;
  declared: boolean;
  durable: boolean;
  takesDeadLetters: boolean;
  consumers: number;
  figures: Figures | null;
  stream: Stream | null;
  findings: Finding[];
}

export interface Paging {
  matching: number;
  offset: number;
  pageRows: number;
}

export interface Listing {
  total: number;
  namespaces: string[];
  page: Paging;
  rows: Row[];
}

export interface Overview {
  pod: string;
  leaders: (string | null)[];
  namespaces: string[];
  queues: number;
  subscriptions: number;
  streams: number;
  kept: Figures;
  consumers: number;
  leaderless: number;
  all: Figures;
  durable: Figures;
  deadLetters: number;
  troubled: number;
  attention: Row[];
  deepest: Row[];
  oldest: Row[];
}

export interface Pod {
  node: number;
  name: string;
  reachable: boolean;
  leaving: boolean;
  maxVersion: number | null;
}

export interface Group {
  id: number;
  leader: string | null;
  members: string[];
  inSync: string[];
  moving: boolean;
  lost: boolean;
  empty: boolean;
}

export interface Alarm {
  reason: "DiskLow" | "MemoryLow" | "QuotaReached" | "MessagesMissed" | "CannotCatchUp";
  pod: string;
  namespace?: string;
  message: string;
}

export interface Cluster {
  version: number;
  zones?: Record<number, string>;
  pods: Pod[];
  groups: Group[];
  alarms?: Alarm[];
}

export interface Target {
  queue: string | null;
  id: number | null;
  exchange?: string;
  routingKey?: string;
  strategy: string;
  implicit: boolean;
  reaches?: number[];
}

export interface Filter {
  subjects?: string[];
  subjectPatterns?: string[];
  headers?: unknown[];
  noLocal?: boolean;
  selectors?: string[];
  xpaths?: string[];
  streamValues?: string[];
  matchUnfiltered?: boolean;
  properties?: Record<string, unknown>;
  applicationProperties?: Record<string, unknown>;
  sql?: string[];
}

export interface Settings {
  access_type: string;
  limits?: {
    maxMessages?: Long;
    maxBytes?: Long;
    maxMessageBytes?: Long;
    maxConsumers?: Long;
    overflow?: string;
  };
  message_ttl_ms?: Long;
  priorities?: boolean;
  delivery_limit?: number;
  consumer_timeout_ms?: Long;
  delayed_retry?: { type: string; minMs?: Long; maxMs?: Long };
}

export interface KeySettings {
  groups?: { enabled?: boolean; property?: string };
  deduplication?: { windowMs: Long; property?: string };
  lastValue?: { property: string };
}

export interface BlockingKey {
  key: string | null;
  consumer: { connection: number; connectedUnixMs: number; containerId: string; linkName: string } | null;
  waiting: number;
  unacknowledged: number;
  delayed: number;
  heldSinceUnixMs: number | null;
}

export interface Details extends Row {
  resource: string | null;
  creator: string | null;
  settings: Settings;
  keySettings: KeySettings;
  keyFigures: { groupKeys: number; rememberedIds: number; duplicates: number; replaced: number } | null;
  blockingKeys: BlockingKey[];
  subscriptions: { topic: string; namespace?: string; exclude?: boolean; weight?: number; filter?: Filter }[];
  subscriptionCount: number;
  target: Target | null;
  reached: { id: number; name: string }[];
  sources: { id: number; name: string }[];
  sourceCount: number;
  group: Group | null;
  home: string | null;
  receivers: Consumer[];
}

export interface DrawnQueue extends Row {
  target: Target | null;
  exchangeTopic: string | null;
}

export interface Picture {
  namespaces: string[];
  queuesLeftOut: number;
  topicsLeftOut: boolean;
  topics: {
    namespace: string;
    topic: string;
    addresses: string[];
    addressCount: number;
    feeds: { queue: number; partly: boolean }[];
    passes: { topic: string; partly: boolean; alternate: boolean }[];
  }[];
  queues: DrawnQueue[];
}

export interface Access {
  who: string;
  subject: string | null;
  namespace: string | null;
  admin: "View" | "Operate";
}

export interface Connection {
  id: number;
  pod: string | null;
  peer: string;
  namespace: string;
  profile: string | null;
  subject?: string;
  containerId: string;
  protocol: "1.0" | "0-9-1";
  sinceUnixMs: number;
}

export interface Link {
  name: string;
  role: "sender" | "receiver";
  address: string | null;
  queue: number | null;
  queueName: string | null;
  consumes: boolean;
  filter?: Filter;
  sinceUnixMs: number;
}

export interface Consumer {
  connection: number;
  connectedUnixMs: number;
  pod: string | null;
  peer: string;
  profile: string | null;
  containerId: string;
  linkName: string;
  browsing: boolean;
  sinceUnixMs: number;
  reader?: { name: string };
  filter?: Filter;
  credit?: number;
  unacknowledged?: number;
  oldestUnacknowledgedUnixMs?: number | null;
  timedOut?: number;
  standby?: boolean;
}

export interface Message {
  position: number;
  state: "ready" | "unacknowledged" | "delayed" | "deadLetter" | "kept";
  arrivedUnixMs: number;
  dueUnixMs?: Long;
  expiresUnixMs?: Long;
  unfiltered?: boolean;
  deliveryCount: number;
  size: number;
  durable: boolean;
  priority: number;
  ttlMs: number | null;
  subject: unknown;
  messageId: unknown;
  properties: Record<string, unknown>;
  applicationProperties: Record<string, unknown>;
  annotations: Record<string, unknown>;
  footer?: Record<string, unknown>;
  // A publisher can write these too, so they may hold anything.
  deaths: unknown[];
  body: unknown;
  bodyEncoding: "text" | "base64" | "json" | "amqp" | "none";
  truncated: boolean;
}

export interface Redriven {
  examined: number;
  moved: number;
  targets: { id: number; name: string; count: number }[];
  skipped: { reason: string; target: string | null; count: number }[];
  next: number | null;
  end: number;
}

export interface Replay {
  id: number;
  begunUnixMs: number;
  selector?: string;
  start: number;
  end: number;
  progress: { next: number; copied: number; bytes: number; expired: number; missed: number };
}

export interface Replayed extends Replay {
  target: number;
  targetName: string;
  obstacle?: string;
  startsLate?: boolean;
  roomMessages?: number;
  roomBytes?: number;
  unfinished?: Replay;
}

export interface Verdict {
  id: number;
  namespace: string;
  name: string;
  reason?: string;
  why: string;
}

export interface Explanation {
  namespace: string;
  topic: string | null;
  refusal: string | null;
  createsQueue: boolean;
  passedOn?: { from: string; to: string; alternate: boolean }[];
  missingAlternates?: string[];
  reached: Verdict[];
  missed: Verdict[];
  alarms?: Alarm[];
}

export interface Sent {
  outcome: "accepted" | "released" | "refused";
  reason?: string;
}
