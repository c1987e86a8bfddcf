// Who is working. Each tab asks once, since people share a computer.

import { element } from "../../report/page_files/ribbon.js";
import { byId } from "./page.js";

const WHO = "surgphase annotator";

/** The name that was last given in this tab. */
export function signedAs() {
  return sessionStorage.getItem(WHO) ?? "";
}

/** The same, asked for if need be. @param {boolean} afresh */
export async function who(afresh = false) {
  if (signedAs() && !afresh) return signedAs();
  const value = signedAs() || (localStorage.getItem(WHO) ?? "");
  const input = Object.assign(element("input"), { value, maxLength: 100, required: true });
  const save = Object.assign(element("button", "primary", "Go on"), { value: "save" });
  const label = element("label", "", "Each mark is saved with this name.", input);
  const form = Object.assign(element("form", "", label, save), { method: "dialog" });
  const dialog = element("dialog", "", element("h2", "", "Who is working?"), form);
  Object.assign(document.body.appendChild(dialog), { id: "naming", ariaLabel: "Who is working?" });
  do {
    dialog.showModal();
    input.select();
    await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
    const name = input.value.replace(/[\s\p{Cc}]+/gu, " ").trim();
    if (dialog.returnValue && name)
      for (const s of [sessionStorage, localStorage]) s.setItem(WHO, name);
  } while (!signedAs());
  dialog.remove();
  return signedAs();
}

/** Ask for the name if need be, and show it on the header's button, which changes it. */
export async function signIn() {
  const show = (/** @type {string} */ name) => byId("who").replaceChildren(name);
  byId("who").onclick = () => who(true).then(show);
  show(await who());
}
