// The server's API, with the shapes that api.py, worklist.py and updating.py give it.

/**
 * @typedef {[start: number, end: number]} Stretch
 * @typedef {{start: number, end: number, phase: string}} Span An empty phase is no label.
 * @typedef {Span & {source: string, who?: string, when?: string}} Mark
 * @typedef {{source: string, signed?: [who: string, when: string]}} Origin Unsigned, it is its author's.
 * @typedef {Span & Origin & {was: string, earlier?: Origin, bars?: string, instead?: string}} Change
 *   With `bars`, it clashes with a mark of that phase that its author has not seen.
 * @typedef {{until: string, marks: Mark[]}} Version
 * @typedef {{before: string, after: string, key: string, name: string, time: number}} Example
 * @typedef {Span & {confidence: number}} Guess
 * @typedef {{start: number, end: number, chance: number, reason: string}} Doubt
 * @typedef {{segments: Guess[], doubts: Doubt[], remark: string}} Guesses
 * @typedef {{accuracy: number, low: number, high: number, note: string}} Estimate
 * @typedef {{file: string, problem: string}} Problem
 * @typedef {"" | "marked" | "outside" | "unsearched"} Veil Why a picture is blurred
 * @typedef {"thumbnail" | "moving" | "resting"} Size
 * @typedef {{image: ImageBitmap, time: number, veil: Veil}} Picture
 *
 * @typedef {object} Details
 * @property {string} name
 * @property {number} duration
 * @property {string} split
 * @property {number} aspect
 * @property {string[]} phases
 * @property {number} fps
 * @property {Mark[]} marks
 * @property {Mark[]} original
 * @property {string} unguided
 * @property {string} locked
 * @property {Stretch[] | null} outside
 * @property {string} redaction
 *
 * @typedef {object} Row
 * @property {string} key
 * @property {string} name
 * @property {number} duration
 * @property {string} split
 * @property {"proposed" | "open" | "done"} standing
 * @property {string} reason
 * @property {number} progress
 * @property {string[]} people
 * @property {[start: number, end: number, phase: string, person: boolean][]} segments
 *
 * @typedef {object} Worklist
 * @property {string[]} phases
 * @property {Row[]} rows
 * @property {boolean} trained
 * @property {Estimate | null} estimate
 * @property {number} edited
 * @property {number} unseen
 * @property {boolean} other_settings
 * @property {string[]} results
 * @property {Problem[]} blocking
 * @property {Problem[]} set_aside
 *
 * @typedef {object} Outcome
 * @property {Estimate | null} before
 * @property {Estimate | null} after
 * @property {number} new
 * @property {number} compared
 * @property {number} changed
 * @property {number} videos
 * @property {[name: string, seconds: number][]} most
 *
 * @typedef {object} Status
 * @property {"idle" | "waiting" | "running" | "done" | "failed" | "stopped"} state
 * @property {number} share
 * @property {string} stage
 * @property {string} detail
 * @property {Outcome | null} outcome
 */

export const NO_OPERATION = "no operation";
export const OLD_ADDRESS = 403;
export const CONFLICT = 409;
const SAVE_PATIENCE = 20_000; // Milliseconds, after which a save counts as failed and is sent again

export class ApiError extends Error {
  /** @param {string} message @param {number} status 0 if no answer came */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} [options] */
async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new ApiError("the editor does not answer. Is `surgphase annotate` still running?", 0);
  });
  if (!response.ok) throw new ApiError(await response.text(), response.status);
  return response;
}

/** @param {string} method @param {string} path @param {unknown} [body] @param {AbortSignal} [signal] */
export async function json(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method, headers, body: JSON.stringify(body), signal })).json();
}

export const api = {
  /** @returns {Promise<Worklist>} */
  worklist: () => json("GET", "videos"),
  /** @param {string[]} was @param {string[]} phases @param {Record<string, string>} renamed */
  setPhases: (was, phases, renamed) => json("PUT", "phases", { was, phases, renamed }),
  /** @param {string} key @returns {Promise<Details>} */
  details: (key) => json("GET", `videos/${key}`),
  /** @param {string} key @param {string} who @param {Change[]} changes @returns {Promise<Details>} */
  save: (key, who, changes) =>
    json("POST", `videos/${key}/edits`, { who, changes }, AbortSignal.timeout(SAVE_PATIENCE)),
  /** @param {string} key @returns {Promise<Version[]>} */
  versions: (key) => json("GET", `videos/${key}/versions`),
  /** @param {string} key @returns {Promise<Example[]>} */
  examples: (key) => json("GET", `videos/${key}/examples`),
  /** @param {string} key @param {Mark[]} marks @returns {Promise<Guesses>} */
  guess: (key, marks) => json("POST", `videos/${key}/guesses`, marks),
  /** @param {string} key */
  startCopy: (key) => json("POST", `videos/${key}/copy`),
  /** @returns {Promise<Status>} */
  updateStatus: () => json("GET", "update"),
  /** @param {"" | "/cancel" | "/forget"} action */
  update: (action) => json("POST", `update${action}`),
  /**
   * The frame at `time`, or one up to `slack` seconds earlier, which is quicker to find.
   * @param {string} key @param {Size} size @param {number} time @returns {Promise<Picture>}
   */
  async picture(key, size, time, slack = 0, revealed = false) {
    const response = await request(
      `videos/${key}/picture?size=${size}&time=${time}&slack=${slack}&revealed=${revealed}`,
    );
    const image = await createImageBitmap(await response.blob());
    const veil = /** @type {Veil} */ (response.headers.get("Veil"));
    return { image, time: Number(response.headers.get("Time")), veil };
  },
};
