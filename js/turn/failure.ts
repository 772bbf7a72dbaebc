// The description of a failed request, which hosts receive and sessions store.

export interface Failure {
  sessionId: string;
  /** When the request failed, in ISO 8601 format. */
  time: string;
  /** The model of the request, as `provider/id`. */
  model: string;
  /** Whether plain Pi, with retry enabled, would have sent the request again. */
  transient: boolean;
  /** The number of consecutive failures of this request, in any process. It starts at 1. */
  attempt: number;
  /** The HTTP status of the provider's error response. */
  status?: number;
  /** The delay that the provider requested. */
  retryAfterMs?: number;
  /** The provider's error message. Neither the session's entry nor the failures file has it. */
  error?: string;
}
