// Small pieces that every part of the page uses.

import { element, phaseName } from "../../report/page_files/ribbon.js";

const TOAST_MILLISECONDS = 5000;
/** @type {Record<string, string>} */
const SPLITS = { test: "Test", val: "Validation" };
let toastTimer = 0;

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id @param {new () => Kind} [_kind] @returns {Kind}
 */
export function byId(id, _kind) {
  return /** @type {Kind} */ (document.getElementById(id));
}

/** @param {string} label @param {() => unknown} action */
export function button(label, action, className = "") {
  return Object.assign(element("button", className, label), { type: "button", onclick: action });
}

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MILLISECONDS);
}

/** The server's messages begin in lower case, to follow "error:". @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^(?=[a-z]+ )./, (first) => first.toUpperCase());
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}

/** Never 100% while some is left, nor 0% once some is done. @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.floor(100 * share + 1e-6)}%`;
}

/** @param {string} split */
export function splitTag(split) {
  return split in SPLITS && element("span", "tag", SPLITS[split]);
}

/** A phase with its colour and its key. @param {string} phase @param {string[]} phases */
export function named(phase, phases) {
  const index = phases.indexOf(phase);
  return phaseName(index, index < 0 ? "No operation" : phase);
}

/** Who set a mark, and when. @param {{who?: string, when?: string}} mark */
export function signature({ who, when }) {
  const time = new Date(when ?? "");
  const style = /** @type {const} */ ({ dateStyle: "medium", timeStyle: "short" });
  const suffix = Number.isNaN(time.valueOf()) ? "" : `, ${time.toLocaleString(undefined, style)}`;
  return `${who || "a person"}${suffix}`;
}
