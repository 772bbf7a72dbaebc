// A stand-in for a supervisor's driver: it turns inbound messages into Pi turns.

import { setTimeout as sleep } from "node:timers/promises";

export class Driver {
  state = "idle";
  acknowledged = [];
  inbox = [];
  batch = [];

  /** `confirms: false` is a transport that never reports acceptance, so errors are re-dispatched. */
  constructor({ confirms = true, waitsForCompaction = true } = {}) {
    this.extension = (pi) => {
      this.pi = pi;
      pi.on("before_provider_request", () => void (this.isConfirmed = confirms));
      pi.on("agent_end", ({ messages }) => this.handleRunEnd(messages.at(-1).stopReason));
      pi.on("session_before_compact", () => void (this.isCompacting = waitsForCompaction));
      pi.on("session_compact", () => {
        this.isCompacting = false;
        this.processInbox();
      });
    };
  }

  deliver(id) {
    this.inbox.push(id);
    this.processInbox();
  }

  quit() {
    this.state = "quit";
  }

  processInbox() {
    if (this.inbox.length === 0 || this.isCompacting || !["idle", "held"].includes(this.state))
      return;
    this.batch.push(...this.inbox.splice(0));
    this.attempts = 0;
    this.dispatchBatch();
  }

  dispatchBatch() {
    if (this.state === "quit") return;
    this.state = "running";
    this.isConfirmed = false;
    const message = { customType: "inbox", content: this.batch.join(), display: true };
    this.pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
  }

  handleRunEnd(stopReason) {
    if (this.state !== "running") return;
    if (stopReason !== "error") {
      this.acknowledged.push(...this.batch.splice(0));
      this.state = "idle";
    } else if (!this.isConfirmed && this.attempts++ < 2) {
      setTimeout(() => this.dispatchBatch(), 50);
    } else {
      this.state = "held";
    }
  }
}

/**
 * Resumes a failed batch twice, after 50 ms, and then waits for a new message. It reads Pi's state
 * only through the gate.
 */
export class GatedDriver {
  inbox = [];
  acknowledged = [];
  failures = [];
  attemptsLeft = 0;
  isBusy = false;

  onFailure = (failure) => this.failures.push(failure);

  deliver(id) {
    this.inbox.push(id);
    this.attemptsLeft = 3;
    if (!this.isBusy) void this.processInbox();
  }

  async processInbox() {
    this.isBusy = true;
    let batchSize = 0;
    while (this.inbox.length > 0 && this.attemptsLeft-- > 0) {
      await this.gate.idle();
      const { length: failureCount } = this.failures;
      if (batchSize < this.inbox.length || !(await this.gate.resume())) {
        batchSize = this.inbox.length;
        const message = { customType: "inbox", content: this.inbox.join(), display: true };
        this.pi.sendMessage(message, { triggerTurn: true, deliverAs: "steer" });
      }
      await this.gate.idle();
      if (this.failures.length > failureCount) {
        await sleep(50);
      } else {
        this.acknowledged.push(...this.inbox.splice(0, batchSize));
        batchSize = 0;
      }
    }
    this.isBusy = false;
  }
}
