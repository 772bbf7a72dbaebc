// Resolves the values of `--fallback-model` in Pi's model registry.

import { ConnectorError } from "../errors.js";
import { type Context, type Message, type Model, getHistory } from "../pi/api.js";

const THINKING_LEVEL_SUFFIX = /:(off|minimal|low|medium|high|xhigh|max)$/;

export interface Fallback {
  model: Model;
  /** Set if the option ends with `:LEVEL`. */
  thinkingLevel?: string;
}

/** `name` is `PROVIDER/MODEL`, with an optional `:LEVEL`. Throws if Pi does not know the model. */
export function resolveFallback({ modelRegistry }: Context, name: string): Fallback {
  const findModel = (reference: string): Model | undefined => {
    const [provider, ...idParts] = reference.split("/");
    return modelRegistry.find(provider, idParts.join("/"));
  };
  // A model's id can itself end with such a suffix.
  const exactModel = findModel(name);
  if (exactModel) return { model: exactModel };
  const model = findModel(name.replace(THINKING_LEVEL_SUFFIX, ""));
  if (model) return { model, thinkingLevel: THINKING_LEVEL_SUFFIX.exec(name)?.[1] };
  throw new ConnectorError(
    "ERR_PI_USAGE",
    `--fallback-model "${name}" is not a model that Pi knows`,
    "give a provider and id that pi --list-models prints, or add the model to models.json",
  );
}

/** Returns true if `fallback` would not receive images of the session that `primary` receives. */
export function dropsImages(ctx: Context, primary: Model, fallback: Model): boolean {
  if (!primary.input.includes("image") || fallback.input.includes("image")) return false;
  return getHistory(ctx.sessionManager).some(hasImage);
}

function hasImage({ content }: Message): boolean {
  return Array.isArray(content) && content.some(({ type }) => type === "image");
}
