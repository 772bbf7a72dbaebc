// Switches between the primary model and the fallbacks. A session entry records the primary model,
// because Pi restores a session's last model in a later process.

import { setImmediate } from "node:timers/promises";

import { getAddon } from "../addon.js";
import { type Entry, type Model, findLastEntry, getModelName } from "../pi/api.js";
import type { Binding } from "../recovery/tracker.js";

const FALLBACK_ENTRY = "pi-retry-control-fallback";

/** The data of a `FALLBACK_ENTRY`. It applies until the next change of model. */
interface FallbackEntry {
  primary: { provider: string; id: string; thinkingLevel: string };
  /** `provider/id`. */
  fallback: string;
}

export interface Selection {
  model: Model;
  thinkingLevel: string;
}

/** Returns the selection that the user, an extension or Pi's settings made. */
export function getPrimary(binding: Binding): Selection {
  const { pi, ctx } = binding;
  return (
    findReplacedPrimary(binding) ?? { model: ctx.model!, thinkingLevel: pi.getThinkingLevel() }
  );
}

/** Returns the primary selection if the current model is a fallback. */
export function findReplacedPrimary({ ctx }: Binding): Selection | undefined {
  const isModelEntry = ({ type, customType }: Entry): boolean =>
    type === "model_change" || customType === FALLBACK_ENTRY;
  const data = findLastEntry(ctx.sessionManager, isModelEntry)?.data as FallbackEntry | undefined;
  if (!data || !ctx.model || data.fallback !== getModelName(ctx.model)) return undefined;
  const { provider, id, thinkingLevel } = data.primary;
  // For an id that its registry lacks, Pi copies another model of that provider.
  const template = ctx.modelRegistry.getAll().find((model) => model.provider === provider);
  const model = ctx.modelRegistry.find(provider, id) ?? (template && { ...template, id, name: id });
  return model && { model, thinkingLevel };
}

/** Leaves the fallback that an earlier process ended on, unless the command line selects it. */
export async function restorePrimaryModel(binding: Binding, seatDir: string): Promise<void> {
  const primary = findReplacedPrimary(binding);
  if (!primary || process.argv.some((argument) => /^--model(=|$)/.test(argument))) return;
  await select(binding, seatDir, primary);
}

export async function selectFallback(
  binding: Binding,
  seatDir: string,
  fallback: Selection,
): Promise<void> {
  const { model, thinkingLevel } = getPrimary(binding);
  await select(binding, seatDir, fallback);
  const data: FallbackEntry = {
    primary: { provider: model.provider, id: model.id, thinkingLevel },
    fallback: getModelName(fallback.model),
  };
  binding.pi.appendEntry(FALLBACK_ENTRY, data);
}

/** Leaves the seat's settings as they were. Throws if `model` has lost its credentials. */
export async function select(
  { pi }: Binding,
  seatDir: string,
  { model, thinkingLevel }: Selection,
): Promise<void> {
  const defaultModel = new (getAddon().DefaultModel)(seatDir);
  try {
    if (!(await pi.setModel(model))) throw new Error(`${getModelName(model)} has no credentials`);
    pi.setThinkingLevel(thinkingLevel);
    // Pi saves its settings in a later microtask.
    await setImmediate();
  } finally {
    defaultModel.restore();
  }
}
