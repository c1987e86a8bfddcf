// The list of videos, what is most worth doing first, and the dialog for the procedure's phases.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { byId, count, named, percent, sentence, splitTag } from "./page.js";
import { paint } from "./player.js";
import { drawRibbon } from "./timeline.js";

/** @import { Problem, Row, Worklist } from "./api.js" */

const CARDS = 3;
const PAGE = 40;

/** @param {Worklist} list */
export function showWorklist(list) {
  const { rows, phases, estimate, trained, edited } = list;
  const done = rows.filter((row) => row.standing === "done").length;
  const hours = rows.reduce((sum, row) => sum + row.duration, 0) / 3600;
  const length = hours < 1 ? count(Math.round(60 * hours), "minute") : `${hours.toFixed(1)} hours`;
  tile(
    "archive",
    count(rows.length, "video"),
    `${length} in all. ${done || "None"} wholly annotated.`,
  );
  if (estimate) {
    const range = `Probably between ${Math.round(estimate.low)} and ${Math.round(estimate.high)}%.`;
    tile("quality", `${Math.round(estimate.accuracy)}% right`, range);
  } else if (trained) tile("quality", "No estimate yet", "It needs more annotated videos.");
  else tile("quality", "No model yet", "Annotate an operation or more, then update the archive.");
  if (edited)
    tile("edited", count(edited, "video"), "Update the archive for the model to learn from.");
  else
    tile(
      "edited",
      "Nothing",
      trained ? "The model has seen every edit." : "No video is annotated.",
    );

  byId("legend").replaceChildren(...phases.map((phase) => element("li", "", named(phase, phases))));
  showProblems("blocking", list.blocking);
  showProblems("set-aside", list.set_aside);
  const proposed = rows.filter((row) => row.standing === "proposed").slice(0, CARDS);
  byId("next").hidden = !proposed.length;
  byId("cards").replaceChildren(...proposed.map((row) => card(row, phases)));

  const [search, more] = [byId("search", HTMLInputElement), byId("more")];
  const plain = (/** @type {string} */ text) => text.normalize().toLowerCase();
  const showUpTo = (/** @type {number} */ most) => {
    const wanted = plain(search.value.trim()).replace(/\.\w{2,4}$/, "");
    const found = rows.filter((row) => plain(row.name).includes(wanted));
    byId("rows").replaceChildren(...found.slice(0, most).map((row) => line(row, phases)));
    byId("none").hidden = found.length > 0;
    more.hidden = found.length <= most;
    more.onclick = () => showUpTo(most + PAGE);
  };
  search.oninput = () => showUpTo(PAGE);
  showUpTo(PAGE);
  byId("edit-phases").onclick = () => editPhases(phases);
}

/** @param {string} id @param {string} figure @param {string} remark */
function tile(id, figure, remark) {
  byId(id).replaceChildren(element("b", "", figure), element("span", "", remark));
}

/** @param {string} id @param {Problem[]} problems */
function showProblems(id, problems) {
  const items = problems.map((each) =>
    element("li", "", element("bdi", "", each.file), `: ${each.problem}`),
  );
  byId(id).hidden = !problems.length;
  byId(id)
    .querySelector("ul")
    ?.replaceChildren(...items);
}

/** @param {Row} row @param {string[]} phases */
function parts(row, phases) {
  const pieces = row.segments.map(([start, end, phase, person]) => ({ start, end, phase, person }));
  const bar = Object.assign(element("progress"), {
    value: row.standing === "done" ? 1 : row.progress,
  });
  const progress =
    row.standing === "done" ? "Done" : row.progress ? percent(row.progress) : "Not begun";
  return [
    element("h3", "", element("bdi", "", row.name), splitTag(row.split)),
    element("span", "duration", clock(row.duration)),
    drawRibbon(pieces, phases, { start: 0, end: row.duration }),
    element("p", "reason", row.standing !== "done" && row.reason),
    element("span", "progress", bar, progress),
  ];
}

/** @param {Row} row @param {string[]} phases */
function line(row, phases) {
  const link = element("a", `row ${row.standing}`, ...parts(row, phases));
  return element("li", "", Object.assign(link, { href: `#${row.key}` }));
}

/** @param {Row} row @param {string[]} phases */
function card(row, phases) {
  const canvas = Object.assign(element("canvas"), { width: 640, height: 360 });
  api.picture(row.key, "moving", row.duration / 2, row.duration / 4).then(
    (picture) => paint(canvas, picture, row.hidden),
    () => {}, // Opening the video will say what is wrong.
  );
  const action = element("span", "go", row.progress ? "Go on" : "Start");
  const link = element("a", "card", canvas, ...parts(row, phases), action);
  return Object.assign(link, { href: `#${row.key}` });
}

/** @param {string[]} phases */
function editPhases(phases) {
  const [dialog, text] = [
    byId("procedure", HTMLDialogElement),
    byId("phase-list", HTMLTextAreaElement),
  ];
  text.value = phases.join("\n");
  byId("phase-error").replaceChildren();
  byId("save-phases").onclick = async () => {
    try {
      const lines = text.value.split("\n").map((each) => each.trim());
      await api.setPhases(phases, lines.filter(Boolean));
      showWorklist(await api.worklist());
      dialog.close();
    } catch (error) {
      byId("phase-error").textContent = sentence(error);
    }
  };
  dialog.showModal();
}
