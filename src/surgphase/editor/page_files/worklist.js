// The list of videos, what is most worth doing first, and the dialog for the procedure's phases.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { button, byId, count, named, percent, sentence, splitTag } from "./page.js";
import { paint } from "./player.js";
import { drawRibbon } from "./timeline.js";

/** @import { Problem, Row, Worklist } from "./api.js" */

const CARDS = 3;
const PAGE = 40;

/** @param {Worklist} list */
export function showWorklist(list) {
  const { rows, phases, estimate, trained } = list;
  const done = rows.filter((row) => row.standing === "done").length;
  const hours = rows.reduce((sum, row) => sum + row.duration, 0) / 3600;
  const length = hours < 1 ? count(Math.round(60 * hours), "minute") : `${hours.toFixed(1)} hours`;
  tile(
    "archive",
    count(rows.length, "video"),
    `${length} in all. ${done || "None"} wholly annotated.`,
  );
  if (estimate) {
    const range = `Probably between ${Math.round(estimate.low)} and ${Math.round(estimate.high)}%. ${estimate.note}`;
    tile("quality", `${Math.round(estimate.accuracy)}% right`, range);
  } else if (trained) tile("quality", "No estimate yet", "An audit gives one in ten minutes.");
  else tile("quality", "No model yet", "Annotate an operation or more, then update the archive.");
  const changes = changesSince(list);
  if (changes.length)
    tile("edited", sentence(changes.join(", ")), "Update the archive to take that in.");
  else
    tile(
      "edited",
      "Nothing",
      trained ? "The labels have taken in every change." : "No video is annotated.",
    );
  byId("results").hidden = !list.results.length;
  byId("files").replaceChildren(
    ...list.results.map((name) => {
      const link = element("a", "button", name.endsWith(".html") ? "Open the report" : name);
      const opening = name.endsWith(".html") ? { target: "_blank" } : { download: name };
      return Object.assign(link, { href: `results/${encodeURIComponent(name)}`, ...opening });
    }),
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

/** What the last update has not seen. @param {Worklist} list */
export function changesSince({ trained, edited, unseen, other_settings }) {
  return [
    other_settings && "the phases or settings",
    edited && count(edited, "annotation"),
    trained && unseen && count(unseen, "video"),
  ].filter((each) => typeof each === "string");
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
  const people = row.people.length ? `Marked by ${row.people.join(", ")}.` : "";
  return [
    element("h3", "", element("bdi", "", row.name), splitTag(row.split)),
    element("span", "duration", clock(row.duration)),
    drawRibbon(pieces, phases, { start: 0, end: row.duration }),
    element("p", "reason", [row.reason, people].join(" ").trim()),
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
    (picture) => paint(canvas, picture),
    () => {}, // Opening the video will say what is wrong.
  );
  const action = element("span", "go", row.progress ? "Go on" : "Start");
  const link = element("a", "card", canvas, ...parts(row, phases), action);
  return Object.assign(link, { href: `#${row.key}/walk` });
}

/** Each line remembers the phase that it stood for, so a new name is not a new phase. @param {string[]} phases */
function editPhases(phases) {
  const [dialog, list] = [byId("procedure", HTMLDialogElement), byId("phase-list")];
  const line = (/** @type {string} */ phase) => {
    const input = Object.assign(element("input"), { defaultValue: phase, ariaLabel: "Name" });
    const made = element("li", "", input);
    const up = button("↑", () => made.previousElementSibling?.before(made));
    made.append(
      Object.assign(up, { ariaLabel: "Move up" }),
      button("Remove", () => made.remove()),
    );
    return made;
  };
  list.replaceChildren(...phases.map(line));
  byId("add-phase").onclick = () => list.appendChild(line("")).querySelector("input")?.focus();
  byId("phase-error").replaceChildren();
  byId("save-phases").onclick = async () => {
    const names = [...list.querySelectorAll("input")]
      .map((input) => [input.defaultValue, input.value.trim()])
      .filter(([, now]) => now);
    const renamed = Object.fromEntries(names.filter(([was, now]) => was && was !== now));
    try {
      await api.setPhases(
        phases,
        names.map(([, now]) => now),
        renamed,
      );
      showWorklist(await api.worklist());
      dialog.close();
    } catch (error) {
      byId("phase-error").textContent = sentence(error);
    }
  };
  dialog.showModal();
}
