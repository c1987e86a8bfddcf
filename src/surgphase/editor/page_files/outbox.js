// Edits on their way to the server. Each stays in the browser's storage until it is saved, so that
// it outlasts a reload, a crash and a lost connection. A video's edits are sent in order. One
// that the server refuses is set aside, and holds up no other.

import { element } from "../../report/page_files/ribbon.js";
import { ApiError, api, CONFLICT, OLD_ADDRESS } from "./api.js";
import { rebased, runs, settled, without } from "./edits.js";
import { button, byId, count, fromTo, sentence, signature } from "./page.js";

/**
 * @import { Change, Details } from "./api.js"
 * @typedef {{id: string, key: string, who: string, changes: Change[], stored?: boolean, refused?: string}} Edit
 */

const PREFIX = "surgphase edit ";
const RETRY_MILLISECONDS = 2000;
/** By the status of the answer. @type {Record<number, string>} */
const FATES = {
  0: "It is sent when the editor answers again, or is next opened at this port.",
  [OLD_ADDRESS]: "This tab cannot send it, but the next that opens the editor at this port will.",
};

export class Outbox {
  /** Hears of a video as it is after a save. @type {(key: string, details: Details) => void} */
  onsaved = () => {};
  /** Hears that an edit was not saved as it was made. @type {(key: string) => void} */
  onaltered = () => {};
  /** @type {Edit[]} */
  #edits = Object.keys(localStorage)
    .filter((id) => id.startsWith(PREFIX))
    .sort()
    .map((id) => ({ ...JSON.parse(localStorage[id]), stored: true }));
  /** Why a video's first edit has not got through. @type {Map<string, unknown>} */
  #failures = new Map();
  #latest = 0;
  #sending = false;

  constructor() {
    addEventListener("beforeunload", (event) => {
      if (this.#edits.some((edit) => !edit.refused)) event.preventDefault();
    });
    this.#show();
    setInterval(() => this.send(), RETRY_MILLISECONDS);
  }

  /** @param {string} key */
  pending(key) {
    return this.#edits.filter((edit) => edit.key === key && !edit.refused);
  }

  /** @param {string} key @param {string} who @param {Change[]} changes */
  add(key, who, changes) {
    this.#latest = Math.max(this.#latest + 1, Date.now());
    const id = `${PREFIX}${this.#latest} ${crypto.randomUUID()}`;
    this.#edits.push(store({ id, key, who, changes }));
    this.#show();
    this.send();
  }

  async send() {
    if (this.#sending || !this.#edits.length) return;
    this.#sending = true;
    const failed = new Set();
    for (;;) {
      const edit = this.#edits.find((each) => !each.refused && !failed.has(each.key));
      if (!edit) break;
      try {
        await this.#deliver(edit);
        this.#failures.delete(edit.key);
      } catch (error) {
        failed.add(edit.key);
        this.#failures.set(edit.key, error);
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
        if (edit.stored && !(edit.id in localStorage)) {
          this.#remove(edit);
          return this.onaltered(edit.key);
        }
        const details = await api.save(edit.key, edit.who, edit.changes);
        this.#remove(edit);
        this.onsaved(edit.key, details);
      });
    } catch (error) {
      const status = error instanceof ApiError ? error.status : 0;
      if (status === CONFLICT) {
        const details = await api.details(edit.key);
        const changes = rebased(edit.changes, details.marks);
        const clashing = changes.some((each) => each.theirs);
        edit.changes = clashing ? await settle(changes, details.name) : changes;
        store(edit);
        if (clashing) this.onaltered(edit.key);
      } else if (status >= 400 && status < 500 && status !== OLD_ADDRESS) {
        store(Object.assign(edit, { refused: sentence(error) }));
        for (const later of this.pending(edit.key)) {
          store(Object.assign(later, { changes: without(later.changes, edit.changes) }));
        }
        this.onaltered(edit.key);
      } else throw error;
    }
  }

  /** @param {Edit} edit */
  #remove(edit) {
    this.#edits = this.#edits.filter((each) => each !== edit);
    localStorage.removeItem(edit.id);
  }

  /** @param {Edit[]} edits */
  #discard(edits) {
    if (!confirm(`Give up ${count(edits.length, "unsaved edit")} for good?`)) return;
    for (const edit of edits) this.#remove(edit);
    for (const edit of edits) this.onaltered(edit.key);
    this.#show();
  }

  /** @param {Edit[]} edits */
  #retry(edits) {
    for (const edit of edits) store(Object.assign(edit, { refused: "" }));
    this.#show();
    this.send();
  }

  #show() {
    /** @param {() => Edit[]} edits @param {string} text @param {HTMLElement[]} more */
    const notice = (edits, text, ...more) => {
      const title = element("b", "", `${count(edits().length, "edit")} not saved. `);
      const discard = button("Give up", () => this.#discard(edits()));
      return edits().length
        ? [element("p", "", element("span", "", title, text), ...more, discard)]
        : [];
    };
    const waiting = [...this.#failures].flatMap(([key, error]) => {
      const edits = () => this.pending(key);
      const status = error instanceof ApiError ? error.status : 0;
      const fate = edits().every((edit) => edit.stored)
        ? `This browser keeps your work. ${FATES[status] ?? "It tries again by itself."}`
        : "The browser's storage is full, so only this tab has your work.";
      return notice(edits, `${sentence(error)} ${fate}`);
    });
    const refused = [...new Set(this.#edits.map((edit) => edit.refused))].flatMap((reason) => {
      const edits = () => this.#edits.filter((edit) => edit.refused === reason);
      return reason
        ? notice(
            edits,
            reason,
            button("Try again", () => this.#retry(edits())),
          )
        : [];
    });
    const notices = [...waiting, ...refused];
    Object.assign(byId("saved"), {
      textContent: notices.length ? "Not saved" : this.#edits.length ? "Saving…" : "Saved",
      className: notices.length ? "failed" : "",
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
 * Ask whose word stands where someone else came first.
 * @param {ReturnType<typeof rebased>} changes @param {string} video @returns {Promise<Change[]>}
 */
async function settle(changes, video) {
  const clashes = runs(
    changes.filter((each) => each.theirs),
    (a, b) => a.was === b.was,
  );
  byId("conflict-video").textContent = video;
  byId("clashes").replaceChildren(
    ...clashes.map(({ start, end, phase, was, theirs = {} }) => {
      const their = was ? `${was} (${signature(theirs)})` : "No mark";
      const cells = [fromTo({ start, end }), their, phase || "Remove the mark"];
      return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
    }),
  );
  const dialog = byId("conflict", HTMLDialogElement);
  dialog.returnValue = "";
  while (!dialog.returnValue) {
    dialog.showModal();
    await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  }
  return settled(changes, dialog.returnValue === "mine");
}
