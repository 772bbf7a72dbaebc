// Pi starts a turn only for a message, so each resume adds one to the session: the resume marker.
// It is a custom message or a replayed prompt, and in both cases its content is empty.

import type { Message } from "../pi/api.js";

export const MARKER = { customType: "pi-retry-control-resume", content: [], display: false };

export function isMarker({ role, content, customType }: Message): boolean {
  return role === "user" ? content?.length === 0 : customType === MARKER.customType;
}
