// The button that updates the archive, its progress, and what the update changed.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { byId, count, percent, sentence, toast } from "./page.js";
import { changesSince } from "./worklist.js";

/** @import { Estimate, Outcome, Status } from "./api.js" */

const POLL_MILLISECONDS = 1000;
const SETTLED = 0.01; // A smaller share of changed labels is a sign that little is left to gain.
/** @type {Record<string, string>} */
const STAGES = {
  scan: "Looking through the videos and annotations",
  sample: "Choosing what to learn from",
  frames: "Reading the videos",
  pretrain: "Learning what the phases look like",
  embed: "Describing each picture",
  teacher: "Training the model",
  self_train: "Learning from the other videos",
  pseudo_label: "Labelling the archive",
  cases: "Writing the table of cases",
  student: "Training the live model",
  refine: "Refining the live model",
  export: "Saving the models",
  evaluate: "Scoring on the test videos",
  report: "Writing the report",
};

/** @type {Record<Status["state"], [button: string, title: string]>} */
const STATES = {
  idle: ["Update the archive", "Updating the archive"],
  waiting: ["Update waiting", "Waiting for another run to end"],
  running: ["Updating", "Updating the archive"],
  done: ["Update finished", "The update has finished"],
  failed: ["Update failed", "The update did not finish"],
  stopped: ["Update stopped", "The update was stopped"],
};

/** @param {() => unknown} onupdated Hears that an update has ended well. */
export function setUpUpdating(onupdated) {
  const dialog = byId("updating", HTMLDialogElement);
  /** @type {Status | null} */
  let status = null;
  let [polls, answered] = [0, 0];

  async function poll() {
    const turn = ++polls;
    const [now, was] = [await api.updateStatus().catch(() => null), status];
    if (turn < answered) return;
    answered = turn;
    if (!now) {
      if (was && going(was)) byId("update").textContent = "No news of the update";
      return;
    }
    status = now;
    show(now);
    if (now.state === "idle") dialog.close();
    if (now.state === was?.state) return;
    if (dialog.open) showLeftOut(now);
    else if (was && going(was) && !going(now)) toast(`${STATES[now.state][1]}.`);
    if (was && now.state === "done") onupdated();
  }

  /** @param {Parameters<typeof api.update>[0]} action */
  const act = (action) => api.update(action).then(poll, (error) => toast(sentence(error)));
  byId("update").onclick = async () => {
    if (!status || status.state === "idle") await act("");
    if (!status || status.state === "idle") return;
    showLeftOut(status);
    dialog.showModal();
  };
  byId("update-cancel").onclick = () => act("/cancel");
  byId("update-again").onclick = () => act("");
  dialog.onclose = () => status && !going(status) && act("/forget");
  setInterval(poll, POLL_MILLISECONDS);
  poll();
}

/** @param {Status} status */
function going({ state }) {
  return state === "running" || state === "waiting";
}

/** What has changed since the update began. @param {Status} status */
async function showLeftOut({ state }) {
  byId("left-out").replaceChildren();
  const list = state === "done" && (await api.worklist().catch(() => null));
  if (!list) return;
  const changes = changesSince(list).join(", ");
  byId("left-out").textContent = changes
    ? `Changed since it began, and not in its results: ${changes}.`
    : "The archive is up to date.";
  byId("update-again").hidden = !changes;
}

/** @param {Status} status */
function show(status) {
  const { state, share, stage, detail, outcome } = status;
  const [label, title] = STATES[state];
  byId("update").textContent = state === "running" ? `${label}, ${percent(share)}` : label;
  byId("update-title").textContent = title;
  byId("update-cancel").hidden = !going(status);
  if (state !== "done") byId("update-again").hidden = going(status);
  const doing = state === "waiting" ? "It will start by itself" : (STAGES[stage] ?? "Working");
  const progress = [
    Object.assign(element("progress"), { value: share }),
    element("p", "", stage || state === "waiting" ? doing : "Starting"),
    element("p", "aside", detail && `${detail}. `, "You can close this and go on annotating."),
  ];
  const unfinished = [
    element(
      "p",
      "",
      "Your edits and the earlier results are safe. The next update goes on from here.",
    ),
    ...(state === "failed" ? [element("p", "trouble", sentence(detail))] : []),
  ];
  const body = going(status) ? progress : outcome ? report(outcome) : unfinished;
  const text = body.map((each) => each.textContent).join("") + share;
  if (text !== byId("update-body").dataset.text) byId("update-body").replaceChildren(...body);
  byId("update-body").dataset.text = text;
}

/** @param {Outcome} outcome */
function report({ before, after, compared, changed, videos, most, new: added }) {
  const lines = [];
  if (after) {
    const figures = element(
      "div",
      "estimates",
      before && figure("Before", before),
      figure("Now", after),
    );
    lines.push(
      element("p", "", "The share of the model's labels that is expected to be right:"),
      figures,
      element("p", "aside", after.note),
    );
  } else lines.push(element("p", "", "There is no estimate of quality yet. An audit gives one."));
  if (added) lines.push(element("p", "", `${count(added, "video")} labelled for the first time.`));
  if (!compared) return lines;
  const share = changed / compared;
  const amount = `${clock(changed)} of the model's labels changed (${percent(share)}), in ${count(videos, "video")}.`;
  const items = most.map(([name, seconds]) =>
    element("li", "", element("bdi", "", name), `: ${clock(seconds)}`),
  );
  const advice =
    share < SETTLED
      ? "If you corrected a few videos for this update, the model has settled: more will add little."
      : "The model is still learning from your edits, so more of them are likely to help.";
  return [
    ...lines,
    element("p", "", changed ? amount : "None of the model's labels changed."),
    element("ul", "", ...items),
    element("p", "advice", advice),
  ];
}

/** @param {string} title @param {Estimate} estimate */
function figure(title, { accuracy, low, high }) {
  const range = element("span", "", `${Math.round(low)} to ${Math.round(high)}%`);
  return element(
    "div",
    "",
    element("span", "", title),
    element("b", "", `${accuracy.toFixed(1)}%`),
    range,
  );
}
