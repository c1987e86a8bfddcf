// Small pieces that every part of the page uses.

import { clock, element, phaseName } from "../../report/page_files/ribbon.js";
import { ApiError } from "./api.js";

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
  const own = error instanceof ApiError ? error.message : error;
  if (typeof own !== "string") console.error(error);
  const text = typeof own === "string" ? own : "something went wrong in this page. Reload it.";
  return text.replace(/^(?=[a-z]+ )./, (first) => first.toUpperCase());
}

/**
 * The digit of a key, by its place, since Shift or the layout may make it give another sign. A key
 * that gives a sign for zooming is no digit, on any keyboard.
 * @param {KeyboardEvent} event
 */
export function digitOf({ code, key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || "+-=".includes(key)) return null;
  const [digit] = key.match(/^\d$/) ?? code.match(/(?<=^Digit)\d/) ?? [];
  return digit ? Number(digit) : null;
}

/** @param {{start: number, end: number}} range */
export function fromTo({ start, end }) {
  return [...new Set([clock(start), clock(end)])].join(" to ");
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

/** @param {string} [when] ISO 8601 */
export function date(when = "") {
  const time = new Date(when);
  const style = /** @type {const} */ ({ dateStyle: "medium", timeStyle: "short" });
  return Number.isNaN(time.valueOf()) ? "" : time.toLocaleString(undefined, style);
}

/** Who set a mark, and when. @param {{who?: string, when?: string}} mark */
export function signature({ who, when }) {
  return [who || "a person", date(when)].filter(Boolean).join(", ");
}
