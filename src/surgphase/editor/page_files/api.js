// The server's API, with the shapes that api.py, worklist.py and updating.py give it.

/**
 * @typedef {[start: number, end: number]} Stretch
 * @typedef {{start: number, end: number, phase: string}} Span An empty phase is no label.
 * @typedef {Span & {source: string, who?: string, when?: string}} Mark
 * @typedef {Mark & {was: string, wasSource: string}} Change
 * @typedef {Span & {confidence: number}} Guess
 * @typedef {{start: number, end: number, chance: number, reason: string}} Doubt
 * @typedef {{segments: Guess[], doubts: Doubt[], remark: string}} Guesses
 * @typedef {{accuracy: number, low: number, high: number}} Estimate
 * @typedef {{file: string, problem: string}} Problem
 * @typedef {"thumbnail" | "moving" | "resting"} Size
 * @typedef {{image: ImageBitmap | HTMLVideoElement, time: number}} Picture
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
 * @property {Stretch[] | null} outside
 * @property {Stretch[]} hidden
 * @property {number | null} copy_rate
 *
 * @typedef {object} Row
 * @property {string} key
 * @property {string} name
 * @property {number} duration
 * @property {string} split
 * @property {"proposed" | "open" | "done"} standing
 * @property {string} reason
 * @property {number} progress
 * @property {[start: number, end: number, phase: string, person: boolean][]} segments
 * @property {Stretch[]} hidden
 *
 * @typedef {object} Worklist
 * @property {string[]} phases
 * @property {Row[]} rows
 * @property {boolean} trained
 * @property {Estimate | null} estimate
 * @property {number} edited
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
 * @property {"idle" | "running" | "done" | "failed"} state
 * @property {number} share
 * @property {string} stage
 * @property {string} detail
 * @property {Outcome | null} outcome
 */

export const NO_OPERATION = "no operation";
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
async function json(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method, headers, body: JSON.stringify(body), signal })).json();
}

export const api = {
  /** @returns {Promise<string>} */
  user: () => json("GET", "user"),
  /** @returns {Promise<Worklist>} */
  worklist: () => json("GET", "videos"),
  /** @param {string[]} was @param {string[]} phases */
  setPhases: (was, phases) => json("PUT", "phases", { was, phases }),
  /** @param {string} key @returns {Promise<Details>} */
  details: (key) => json("GET", `videos/${key}`),
  /** @param {string} key @param {string} who @param {Change[]} changes @returns {Promise<Details>} */
  save: (key, who, changes) =>
    json("POST", `videos/${key}/edits`, { who, changes }, AbortSignal.timeout(SAVE_PATIENCE)),
  /** @param {string} key @param {Mark[]} marks @returns {Promise<Guesses>} */
  guess: (key, marks) => json("POST", `videos/${key}/guesses`, marks),
  /** @param {string} key */
  startCopy: (key) => json("POST", `videos/${key}/copy`),
  /** @param {string} key */
  copyAddress: (key) => `api/videos/${key}/copy`,
  /** @returns {Promise<Status>} */
  updateStatus: () => json("GET", "update"),
  /** @returns {Promise<Status>} */
  startUpdate: () => json("POST", "update"),
  /**
   * The frame at `time`, or one up to `slack` seconds earlier, which is quicker to find.
   * @param {string} key @param {Size} size @param {number} time @returns {Promise<Picture>}
   */
  async picture(key, size, time, slack = 0) {
    const response = await request(
      `videos/${key}/picture?size=${size}&time=${time}&slack=${slack}`,
    );
    const image = await createImageBitmap(await response.blob());
    return { image, time: Number(response.headers.get("Time")) };
  },
};
