// Shows the list, or the video whose key follows the `#` in the address.

import { api } from "./api.js";
import { Outbox } from "./outbox.js";
import { byId, sentence } from "./page.js";
import { Screen } from "./screen.js";
import { Session } from "./session.js";
import { setUpUpdating } from "./update.js";
import { showWorklist } from "./worklist.js";

const WHO = "surgphase annotator";
const outbox = new Outbox();
/** @type {{session: Session, screen: Screen} | null} */
let open = null;
let visits = 0;

async function route() {
  const [key, visit] = [encodeURIComponent(location.hash.slice(1)), ++visits];
  open?.screen.close();
  open = null;
  document.body.dataset.screen = "loading";
  try {
    const found = await (key ? api.details(key) : api.worklist());
    if (visit !== visits) return;
    document.body.dataset.screen = key ? "editor" : "list";
    if ("rows" in found) return showWorklist(found);
    const session = new Session(key, found, outbox);
    open = { session, screen: new Screen(session) };
  } catch (error) {
    if (visit !== visits) return;
    document.body.dataset.screen = "failed";
    byId("failure").textContent = sentence(error);
  }
}

/** @param {string} who */
function sign(who) {
  outbox.who = byId("who").textContent = who;
}

const [naming, name] = [byId("naming", HTMLDialogElement), byId("name", HTMLInputElement)];
byId("who").onclick = () => {
  [name.value, naming.returnValue] = [outbox.who, ""];
  naming.showModal();
};
naming.onclose = () => {
  if (!naming.returnValue || !name.value.trim()) return;
  sign(name.value.replace(/\s+/g, " ").trim());
  localStorage.setItem(WHO, outbox.who);
};

sign(localStorage.getItem(WHO) ?? (await api.user().catch(() => "unknown")));
setUpUpdating(() => (open ? open.session.renew() : route()));
addEventListener("hashchange", route);
outbox.send();
route();
