// Shows the list, or the video whose key follows the `#` in the address. `#KEY/walk` starts its walk.

import { api } from "./api.js";
import { Outbox } from "./outbox.js";
import { byId, sentence } from "./page.js";
import { Screen } from "./screen.js";
import { Session } from "./session.js";
import { setUpUpdating } from "./update.js";
import { signIn } from "./who.js";
import { showWorklist } from "./worklist.js";

const outbox = new Outbox();
/** @type {{session: Session, screen: Screen} | null} */
let open = null;
let visits = 0;

async function route() {
  const [key, mode] = location.hash.slice(1).split("/").map(encodeURIComponent);
  const visit = ++visits;
  open?.screen.close();
  open = null;
  document.body.dataset.screen = "loading";
  try {
    const found = await (key ? api.details(key) : api.worklist());
    if (visit !== visits) return;
    document.body.dataset.screen = key ? "editor" : "list";
    if ("rows" in found) return showWorklist(found);
    const session = new Session(key, found, outbox);
    open = { session, screen: new Screen(session, mode === "walk") };
  } catch (error) {
    if (visit !== visits) return;
    document.body.dataset.screen = "failed";
    byId("failure").textContent = sentence(error);
  }
}

// The space bar plays. It must never press the button that happens to have the focus.
for (const kind of /** @type {const} */ (["keydown", "keyup"])) {
  addEventListener(kind, (event) => {
    const button = event.target instanceof Element && event.target.closest("button");
    if (event.key === " " && button && !button.closest("dialog")) event.preventDefault();
  });
}

outbox.send();
setUpUpdating(() => (open ? open.session.renew() : route()));
await signIn();
addEventListener("hashchange", route);
route();
