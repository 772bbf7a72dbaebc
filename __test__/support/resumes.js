// Extensions, replies and request accessors for the tests of a resume.

import { getMessageText } from "./extensions.js";

/** Returns the text of each user message in a request, which includes custom messages. */
export const getPrompts = ({ messages }) =>
  messages.filter(({ role }) => role === "user").map(getMessageText);

/** Appends the prompt to the system prompt, and injects a custom message after each prompt. */
export const registerBriefHook = (pi) =>
  pi.on("before_agent_start", ({ prompt, systemPrompt }) => ({
    systemPrompt: `${systemPrompt}\nYou are on ${prompt}.`,
    message: { customType: "brief", content: "a brief", display: false },
  }));

/** Registers a tool that ends the turn, as Pi's structured-output.ts does. */
export const registerFinishTool = (pi) =>
  pi.registerTool({
    name: "finish",
    label: "finish",
    description: "Ends the turn.",
    parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: "done" }], terminate: true }),
  });
export const FINISH_CALL = { tool: "finish", input: {} };

/** Returns a reply that closes the connection after `delta`. */
export const createTruncatedStream = (delta) => (response) => {
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(`data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`, () => response.destroy());
};
