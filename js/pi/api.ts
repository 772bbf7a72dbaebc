// The parts of Pi's extension API that the gate uses. They are declared here so that the package
// needs no copy of Pi, not even for its types.

export interface GateContext {
  readonly cwd: string;
  readonly mode?: string;
  readonly sessionManager: {
    getCwd(): string;
    getSessionDir(): string;
    getSessionFile?(): string | undefined;
    getSessionId?(): string;
  };
  isProjectTrusted?(): boolean;
}

/** The second argument of a handler. Once its session is disposed, every member throws. */
export interface Context extends GateContext {
  readonly sessionManager: SessionManager;
  readonly model?: Model;
  readonly modelRegistry: {
    find(provider?: string, id?: string): Model | undefined;
    getAll(): Model[];
    hasConfiguredAuth(model: Model): boolean;
  };
  readonly signal?: AbortSignal;
  readonly ui: Ui;
  isIdle(): boolean;
  abort(): void;
  shutdown(): void;
  getSystemPrompt(): string;
}

export type SessionManager = GateContext["sessionManager"] & {
  getBranch(): Entry[];
  getEntries(): Entry[];
  getEntry(id: string): Entry | undefined;
  getLeafEntry(): Entry | undefined;
  /** From 0.87.0 on. */
  buildSessionProjection?: unknown;
};

export interface Ui {
  setStatus(key: string, text: string | undefined): void;
  notify(text: string, level: "warning"): void;
}

export interface GateHost {
  /** Pi's `ExtensionAPI` has one overload for each event, and the set differs between releases. */
  on(event: never, handler: never): unknown;
  /** The settings that Pi has in memory, from 0.99.1 on. */
  getSettings?(): { retry?: { enabled?: unknown }; modelThinkingLevels?: Record<string, string> };
}

/** The members of Pi's `ExtensionAPI` that act on a session. */
export interface Actions {
  sendMessage(message: object, options: { triggerTurn: true } | { deliverAs: "steer" }): void;
  /** Releases before 0.84.2 take no options, and expand nothing. */
  sendUserMessage(text: string, options: { expandPromptTemplates: boolean }): void;
  appendEntry(customType: string, data?: unknown): void;
  /** Resolves to false if `model` has no credentials. */
  setModel(model: Model): Promise<boolean>;
  getCommands(): { name: string; source: string }[];
  getThinkingLevel(): string;
  setThinkingLevel(level: string): void;
}

export const BEDROCK_API = "bedrock-converse-stream";

export interface Model {
  provider: string;
  id: string;
  api: string;
  baseUrl: string;
  /** Has "image" if the model accepts images. */
  input: string[];
}

export interface Message {
  role: string;
  timestamp: number;
  content?: string | { type?: string; text?: string }[];
  customType?: string;
  details?: unknown;
  api?: string;
  provider?: string;
  model?: string;
  stopReason?: string;
  errorMessage?: string;
  /** Not Pi's: set by `convertEntriesToMessages` if a `context_edit` entry omits the message. */
  isOmitted?: boolean;
}

/** A line of a session file. */
export interface Entry {
  type: string;
  id: string;
  parentId?: string | null;
  message?: Message;
  /** These belong to an extension's message, and `data` to an extension's entry. */
  customType?: string;
  content?: Message["content"];
  details?: unknown;
  data?: unknown;
  /** These belong to a `context_edit`. A `replacement` of `null` omits the target. */
  targetId?: string;
  replacement?: unknown;
  /** Only the session header has this. */
  cwd?: unknown;
}

/** From Pi 0.87.0 on, the event has a `context`, and a handler can add entries to the session. */
interface TurnBoundary {
  entries: object[];
  context?: { contextEntries: { sourceEntry: Entry; messages: Message[] }[] };
}

export interface HttpResponse {
  status: number;
  headers?: Record<string, string | undefined>;
}

/** A release never emits the events that it lacks. */
interface Events {
  session_start: { reason: string };
  session_shutdown: { reason: string; targetSessionFile?: string };
  session_before_compact: { reason?: string; willRetry?: boolean; signal: AbortSignal };
  session_compact: { willRetry?: boolean };
  session_compact_failed: { reason: string; errorMessage?: string };
  session_before_tree: unknown;
  session_tree: unknown;
  input: { text: string; images?: object[]; source: string; streamingBehavior?: string };
  /** From 1.2.0 on, a run that a custom message starts has this event too, without a `prompt`. */
  before_agent_start: { prompt?: string; systemPrompt?: string };
  agent_start: unknown;
  agent_end: { messages: Message[] };
  turn_end: TurnBoundary;
  agent_before_settle: TurnBoundary;
  agent_settled: { aborted?: boolean };
  message_start: { message: Message };
  message_end: { message: Message };
  tool_execution_start: unknown;
  tool_execution_end: unknown;
  context: { messages: Message[] };
  context_with_system: { messages: Message[] };
  before_provider_request: { payload: unknown };
  before_provider_headers: unknown;
  after_provider_response: HttpResponse;
  cache_warming_decision: unknown;
}

export type Event<Names extends keyof Events = keyof Events> = {
  [Name in Names]: { type: Name } & Events[Name];
}[Names];

type Subscribe = <Name extends keyof Events>(
  pi: GateHost,
  names: Name | readonly Name[],
  handler: (event: Event<Name>, ctx: Context) => unknown,
) => void;

export const onEvent: Subscribe = (pi, names, handler) => {
  for (const name of [names].flat()) pi.on(name as never, handler as never);
};

/** Skips the events of an extension instance that Pi has disposed of. */
export const onLiveEvent: Subscribe = (pi, names, handler) =>
  onEvent(pi, names, (event, ctx) => (isDisposed(ctx) ? undefined : handler(event, ctx)));

export function isDisposed(ctx: Context): boolean {
  try {
    void ctx.cwd;
    return false;
  } catch {
    return true;
  }
}

/** Returns true in print and JSON mode, where Pi sends its prompts in order and then exits. */
export function isScriptMode({ mode }: GateContext): boolean {
  return mode === "print" || mode === "json";
}

export function getModelName({ provider, id }: Model): string {
  return `${provider}/${id}`;
}

/** Searches the current branch from its end, without copying it. */
export function findLastEntry(
  session: SessionManager,
  predicate: (entry: Entry) => boolean,
): Entry | undefined {
  let entry = session.getLeafEntry();
  while (entry && !predicate(entry)) {
    entry = entry.parentId ? session.getEntry(entry.parentId) : undefined;
  }
  return entry;
}

export function findLastResponse(messages: Message[]): Message | undefined {
  return messages.findLast((message) => message.role === "assistant");
}

/**
 * Returns the messages on the current branch, including those that a compaction replaced. An
 * extension's entry, which the model never receives, is included with the role "entry".
 */
export function getHistory(session: SessionManager): Message[] {
  return convertEntriesToMessages(session.getBranch());
}

/** Returns the end of {@link getHistory} from the last response on, without reading the rest. */
export function getRecentHistory(session: SessionManager): Message[] {
  const entries: Entry[] = [];
  let entry = session.getLeafEntry();
  while (entry) {
    entries.push(entry);
    if (entry.message?.role === "assistant" || !entry.parentId) break;
    entry = session.getEntry(entry.parentId);
  }
  return convertEntriesToMessages(entries.toReversed());
}

export function convertEntriesToMessages(entries: Entry[]): Message[] {
  const omissions = entries.filter((it) => it.type === "context_edit" && it.replacement === null);
  const omittedIds = new Set(omissions.map(({ targetId }) => targetId));
  return entries.flatMap(({ type, id, message, customType, content, details, data }) => {
    switch (type) {
      case "custom_message":
        return { role: "custom", customType, content, details, timestamp: 0 };
      case "custom":
        return { role: "entry", customType, details: data, timestamp: 0 };
      default:
        if (!message) return [];
        return omittedIds.has(id) ? { ...message, isOmitted: true } : message;
    }
  });
}

/**
 * Returns true if Pi emits `agent_before_settle`. Pi accepts a handler for any event, and a fork has
 * its own version numbers, so this tests for a method that came with that event.
 */
export function hasSettleBoundary(session: SessionManager): boolean {
  return session.buildSessionProjection !== undefined;
}
