// Edits on their way to the server. Each stays in the browser's storage until it is saved, so that
// it outlasts a reload, a crash and a lost connection. A video's edits are sent in order.

import { clock, element } from "../../report/page_files/ribbon.js";
import { ApiError, api, CONFLICT } from "./api.js";
import { rebased, runs } from "./edits.js";
import { button, byId, count, sentence, signature } from "./page.js";

/**
 * @import { Change, Details } from "./api.js"
 * @typedef {{id: string, key: string, who: string, changes: Change[], stored?: boolean}} Edit
 */

const PREFIX = "surgphase edit ";
const RETRY_MILLISECONDS = 2000;

export class Outbox {
  /** Who makes the edits. */
  who = "";
  /** Hears of a video as it is after a save. @type {(key: string, details: Details) => void} */
  onsaved = () => {};
  /** Hears that an edit was not saved as it was made. @type {(key: string) => void} */
  onaltered = () => {};
  /** @type {Edit[]} */
  #edits = Object.keys(localStorage)
    .filter((id) => id.startsWith(PREFIX))
    .sort()
    .map((id) => ({ ...JSON.parse(localStorage[id]), stored: true }));
  /** Why a video's first edit is not saved. @type {Map<string, string>} */
  #failures = new Map();
  #latest = 0;
  #sending = false;

  constructor() {
    addEventListener("beforeunload", (event) => this.#edits.length && event.preventDefault());
    setInterval(() => this.send(), RETRY_MILLISECONDS);
  }

  /** @param {string} key */
  pending(key) {
    return this.#edits.filter((edit) => edit.key === key);
  }

  /** @param {string} key @param {Change[]} changes */
  add(key, changes) {
    this.#latest = Math.max(this.#latest + 1, Date.now());
    const id = `${PREFIX}${this.#latest} ${crypto.randomUUID()}`;
    this.#edits.push(store({ id, key, who: this.who, changes }));
    this.#show();
    this.send();
  }

  async send() {
    if (this.#sending || !this.#edits.length) return;
    this.#sending = true;
    const failed = new Set();
    for (;;) {
      const edit = this.#edits.find((each) => !failed.has(each.key));
      if (!edit) break;
      try {
        await this.#deliver(edit);
        this.#failures.delete(edit.key);
      } catch (error) {
        failed.add(edit.key);
        this.#failures.set(edit.key, sentence(error));
      }
      this.#show();
    }
    this.#sending = false;
  }

  /** @param {Edit} edit */
  async #deliver(edit) {
    try {
      // Another tab may have found the same edit in the storage, and only one may send it.
      await navigator.locks.request(edit.id, async () => {
        const gone = edit.stored && !(edit.id in localStorage);
        const { key, who, changes } = edit;
        const details = await (gone ? api.details(key) : api.save(key, who, changes));
        this.#remove(edit);
        this.onsaved(key, details);
      });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === CONFLICT)) throw error;
      store(Object.assign(edit, { changes: await settle(edit, await api.details(edit.key)) }));
      this.onaltered(edit.key);
    }
  }

  /** @param {Edit} edit */
  #remove(edit) {
    this.#edits = this.#edits.filter((each) => each !== edit);
    localStorage.removeItem(edit.id);
  }

  /** @param {string} key */
  #discard(key) {
    const edits = this.pending(key);
    if (!confirm(`Give up ${count(edits.length, "unsaved edit")} for good?`)) return;
    for (const edit of edits) this.#remove(edit);
    this.onaltered(key);
    this.#show();
  }

  #show() {
    const failures = [...this.#failures].filter(([key]) => this.pending(key).length);
    const state = failures.length ? "Not saved" : this.#edits.length ? "Saving…" : "Saved";
    Object.assign(byId("saved"), {
      textContent: state,
      className: failures.length ? "failed" : "",
    });
    const notices = failures.map(([key, reason]) => {
      const edits = this.pending(key);
      const place = edits.every((edit) => edit.stored) ? "this browser" : "this tab only";
      return element(
        "p",
        "",
        element("b", "", `${count(edits.length, "edit")} not saved. `),
        element(
          "span",
          "",
          `${reason} Your work is kept in ${place}, and is sent again by itself.`,
        ),
        button("Give up", () => this.#discard(key)),
      );
    });
    const banner = byId("unsaved");
    const text = notices.map((each) => each.textContent).join("");
    if (text !== banner.textContent) banner.replaceChildren(...notices);
  }
}

/** @param {Edit} edit */
function store(edit) {
  try {
    localStorage.setItem(edit.id, JSON.stringify(edit));
    edit.stored = true;
  } catch {
    edit.stored = false; // The storage is full.
  }
  return edit;
}

/**
 * Ask whose word stands where someone else came first. The rest of the edit stands either way.
 * @param {Edit} edit @param {Details} details @returns {Promise<Change[]>}
 */
async function settle(edit, details) {
  const changes = rebased(edit.changes, details.marks);
  const clashes = runs(
    changes.filter((each) => each.theirs),
    (a, b) => a.was === b.was,
  );
  if (!clashes.length) return changes;
  byId("conflict-video").textContent = details.name;
  byId("clashes").replaceChildren(
    ...clashes.map(({ start, end, phase, was, theirs = {} }) => {
      const their = was ? `${was} (${signature(theirs)})` : "Mark removed";
      const cells = [`${clock(start)} to ${clock(end)}`, their, phase || "Remove the mark"];
      return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
    }),
  );
  const dialog = byId("conflict", HTMLDialogElement);
  dialog.returnValue = "";
  while (!dialog.returnValue) {
    dialog.showModal();
    await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  }
  return changes.filter((each) => dialog.returnValue === "mine" || !each.theirs);
}
