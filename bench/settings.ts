// Settings files to time: a typical one, and large ones of several shapes.

const BASE = {
  lastChangelogVersion: "0.79.10",
  defaultProvider: "anthropic",
  defaultModel: "claude-sonnet-4-5",
  defaultThinkingLevel: "medium",
  theme: "dark",
  compaction: { enabled: true, reserveTokens: 16_384 },
};

/** About 0.5 KB, the median of public settings files. */
export const TYPICAL_SETTINGS = {
  ...BASE,
  packages: ["npm:pi-web-access", "npm:pi-subagents", "git:github.com/owner/pi-extensions"],
  extensions: ["extensions/status.ts", "-extensions/old.ts"],
  enabledModels: ["anthropic/claude-*", "openai/gpt-5"],
};

const PATTERNS = [
  (index: number) => `!skills/draft-${index}/**`,
  (index: number) => `-skills/old-${index}/SKILL.md`,
  (index: number) => `!**/{old,draft}-${index}/**`,
  (index: number) => `!*-scratch-${index}.md`,
];

/** About 500 KB in the section `key`. */
function createLargeSettings(key: string, createItem: (index: number) => unknown): object {
  const createSettings = (length: number): object => ({
    ...BASE,
    [key]: Array.from({ length }, (_, index) => createItem(index + 10_000)),
  });
  return createSettings(Math.round(5e8 / JSON.stringify(createSettings(1000), null, 2).length));
}

export const LARGE_SETTINGS: Record<string, object> = {
  packages: createLargeSettings("packages", (index) => `npm:pi-package-${index}`),
  "pinned packages": createLargeSettings(
    "packages",
    (index) => `npm:@scope/pi-package-${index}@1.2.3`,
  ),
  filters: createLargeSettings("packages", (index) => ({
    source: `npm:pi-package-${index}`,
    extensions: ["extensions/*.ts", `!extensions/legacy-${index}.ts`],
    skills: [],
  })),
  paths: createLargeSettings("extensions", (index) => `extensions/tool-${index}.ts`),
  patterns: createLargeSettings("skills", (index) => PATTERNS[index % PATTERNS.length]?.(index)),
  "skipped section": createLargeSettings("agents", (index) => ({
    model: `model-${index}`,
    turns: index,
  })),
};
