// Generated from the Rust bindings by `npm run build`. Do not edit.

export type RetryCheck = { ok: true } | { ok: false; reason: string };

/** Where the check runs. At load there is only a cwd; a handler adds its mode and session. */
export type RetryCheckSite = { cwd: string; mode?: string; session?: { dir: string; cwd: string } };

export type Env = Readonly<Record<string, string | undefined>>;
