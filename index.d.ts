// Generated from the Rust bindings by `npm run build`. Do not edit.

export type RetryCheck = { ok: true } | { ok: false; reason: string };

/** Where the check runs. At load there is only a cwd; a handler adds its mode and session. */
export type RetryCheckSite = { cwd: string; mode?: string; session?: { dir: string; cwd: string } };

export type Env = Readonly<Record<string, string | undefined>>;

/** The default model and thinking level in a seat's settings, before a change of model. */
export declare class DefaultModel {
  constructor(seatDir: string)
  /** Must be called, because it also releases a lock. */
  restore(): void
}

/** Has the job's lock until `release`. The core's `Attempt` documents the methods. */
export declare class JobAttempt {
  constructor(jobVariable: string)
  startSession(position: SessionPosition): void
  handleInput(event: Prompt, extensionCommands: Array<string>, position: SessionPosition): InputAction
  confirmTurn(): void
  countUserMessage(): void
  /** `json` is a failure record with its `error`, whose other keys the job only stores. */
  setFailure(json?: string | undefined | null): void
  startTool(position: SessionPosition): [string, string]
  endTool(): void
  recordOutcome(report: AttemptReport): void
  getId(): string | null
  getContinueNotice(): string | null
  release(): void
}

/** How this Pi was launched. It stays valid after the launch variables have been removed. */
export declare class LaunchState {
  /** Throws if `env` is not that of a managed Pi. */
  constructor(env: Env)
  get seatDir(): string
  get kind(): 'supervised' | 'pinned' | 'pooled'
  /** True if this Pi inherited the environment of a seat's Pi, as a subagent does. */
  get isChild(): boolean
  /** The value of the job variable, if this Pi runs an attempt of a job. */
  get job(): string | null
  /** The value of the retries variable, under `--retries`. */
  get retries(): string | null
  get expectedSession(): string | null
  /** Returns the changes that the gate must apply to `process.env`. */
  getEnvChanges(): Array<EnvChange>
  /** Throws unless retry is off. It does not check the Pi version. */
  check(env: Env, cwd: string, mode: string | undefined | null, transcript: string | undefined | null, isTrusted: boolean): void
  /** Call before Pi reads its settings again, so that it reinstalls none of the operator's packages. */
  syncPackages(): void
  /** Writes `quit` to the session-state file, if there is one. */
  writeQuit(env: Env, sessionId: string): void
  /** Appends `line` to the failures file, if there is one. */
  appendFailure(line: string): void
}

/** An installed Pi package. */
export declare class PiInstallation {
  readonly version: string
  readonly dir: string
  /** The argument of `find`. */
  readonly file: string
  /** Returns the package that contains `file`, or null if that is not Pi's. */
  static find(file: string): PiInstallation | null
  /** Returns the command that starts this Pi on the runtime that `processJson` describes. */
  getCommand(processJson: string): PiCommand
  /**
   * Blocks until the release test has passed, and throws otherwise. Returns an error message if
   * the pass could not be recorded in the state directory of `env`.
   */
  runTest(processJson: string, env: Env, addonPath: string, timeoutMs?: number | undefined | null): string | null
}

/** Models are named `provider/id`. In `models`, the primary model precedes the usable fallbacks. */
export declare class RetryScheduler {
  /** `options` is the value of the retries variable. */
  constructor(options: string)
  /** The values of `--fallback-model`. */
  get fallbackModels(): Array<string>
  get jobId(): string | null
  isBackingOff(model: string): boolean
  /** Decides on the first request of this process, if the primary model is backing off. */
  decideStart(models: Array<string>): RetryDecision
  /** `hasProgressed` is whether Pi has kept a response since the previous failure. */
  decideRetry(model: string, details: FailureDetails, hasProgressed: boolean, models: Array<string>): RetryDecision
}

export interface AttemptReport {
  exitStatus: number
  isExiting: boolean
  isAnswered: boolean
  hasShutDown: boolean
  hasRun: boolean
  position: SessionPosition
}

/** Whether Pi's retry is off here. Passes unless `env.COTAL_PI_AGENT_DIR` is defined. */
export declare function checkManagedRetryOff(env: Readonly<Record<string, string | undefined>>, site: RetryCheckSite, hostVersion: string): RetryCheck

/**
 * Throws unless `nodeVersion` is supported and `piVersions` accepts `version`. Returns true if the
 * release test must pass first.
 */
export declare function checkPiVersion(version: string | undefined | null, nodeVersion: string | undefined | null, piVersions: readonly string[] | 'verified', env: Env): boolean

/** The text of the prompt that `run` inserts where Pi has no event. */
export declare const CHECKPOINT: string

export interface CheckResult {
  ok: boolean
  reason?: string
}

export declare function classifyFailure(failure: FailureDetails): FailureClass

/** Makes `seatDir` an agent dir that mirrors `operatorDir` with retry off. Safe beside a live seat. */
export declare function convergeSeatAgentDir(seatDir: string, operatorDir: string): void

export interface EnvChange {
  name: string
  /** Absent if the variable is to be removed. */
  value?: string
}

/** Replaces control characters and bidirectional overrides with `\uXXXX`, which is valid in JSON. */
export declare function escapeText(text: string): string

export declare const EXIT_FAILURE: number

export declare const EXIT_TRANSIENT: number

export interface FailureClass {
  /** Whether it is neither transient nor a usage limit. */
  isPermanent: boolean
  /** Whether a later request can succeed: the failure is transient, or a limit that resets. */
  isRetryable: boolean
}

/** The fields of a failure that determine its kind. */
export interface FailureDetails {
  transient: boolean
  status?: number
  retryAfterMs?: number
  error: string
}

/** Returns `1.2s` below ten seconds, and otherwise whole seconds, as in `4h 59m 3s`. */
export declare function formatDuration(milliseconds: number): string

/** Returns the exit status for an error with `code` inside Pi. */
export declare function getErrorStatus(code: string): number

export type InputAction =
  | { type: 'skip' }
  | { type: 'send'; prompt: Prompt }
  | { type: 'continueTurn'; replay?: Prompt; previousEntryId?: string }

/** Incremented when a signature changes, so that another release's loader rejects this addon. */
export declare const INTERFACE: number

export interface LaunchPlan {
  seatDir: string
  operatorDir: string
}

export interface NextRequest {
  model: string
  delayMs: number
}

/** The operator's own Pi agent dir, from `env` alone. */
export declare function operatorAgentDir(env: Readonly<Record<string, string | undefined>>): string

/** Returns the prompts and the `@file` names in `args`, for comparison with Pi's parser. */
export declare function parsePiArguments(args: Array<string>): [Array<string>, Array<string>]

/** `message` is Pi's error message. `responses` were observed for the request, the latest first. */
export declare function parseRetryInfo(message: string, responses: Array<ProviderResponse>): RetryInfo

export interface PiCommand {
  command: Array<string>
  /** The variables that `command` needs in order to start. */
  env: Record<string, string>
}

export declare function planSeat(launch: { name: string; lifecycleUid: string | undefined; env: Env }): LaunchPlan

export interface PreparedLaunch {
  seatDir: string
  args: Array<string>
  envChanges: Array<EnvChange>
}

export declare function prepareSeat(launch: { name: string; lifecycleUid: string | undefined; env: Env }, addonPath: string): PreparedLaunch

export interface Prompt {
  text: string
  images: Array<Record<string, string>>
}

/** An HTTP response, or an error frame on a WebSocket. */
export interface ProviderResponse {
  status?: number
  /** Values by header name, in any case. */
  headers: Record<string, string>
  body?: string
}

/** Returns `null` unless `file` is a readable session. */
export declare function readSessionHeader(file: string): SessionHeader | null

export declare function resetSessionState(seat: { name: string; lifecycleUid: string | undefined; workspaceRoot: string }): string

export interface RetryDecision {
  /** Describes the decision. It is not escaped. */
  line: string
  /** Absent if no request is to be sent. */
  request?: NextRequest
}

export interface RetryInfo {
  status?: number
  retryAfterMs?: number
}

/** The directory that contains every seat of this user, from `env` alone. Creates nothing. */
export declare function seatAgentRoot(env: Readonly<Record<string, string | undefined>>): string

/** The directory in which Pi keeps the sessions of `cwd`, when its agent dir is `agentDir`. */
export declare function seatDefaultSessionDir(agentDir: string, cwd: string): string

export interface SessionHeader {
  id: string
  cwd: string
}

export interface SessionPosition {
  sessionFile: string
  lastEntryId?: string
}

/** Replaces `fileName` in `sessionDir` with a file of mode 0600. Without `content`, removes it. */
export declare function storePromptFile(sessionDir: string, fileName: string, content?: string | undefined | null): void
