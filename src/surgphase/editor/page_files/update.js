// The button that updates the archive, its progress, and what the update changed.

import { clock, element } from "../../report/page_files/ribbon.js";
import { api } from "./api.js";
import { byId, count, percent, sentence } from "./page.js";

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

/** @param {() => unknown} onupdated Hears that an update has ended well. */
export function setUpUpdating(onupdated) {
  const dialog = byId("updating", HTMLDialogElement);
  let following = false;

  /** @param {Status} first */
  async function follow(first) {
    if (following) return;
    following = true;
    let status = first;
    while (status.state === "running") {
      show(status);
      await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
      status = await api.updateStatus().catch(failure);
    }
    following = false;
    show(status);
    if (!dialog.open) dialog.showModal();
    if (status.state === "done") onupdated();
  }

  byId("update").onclick = async () => {
    dialog.showModal();
    if (following) return;
    show({ state: "running", share: 0, stage: "", detail: "", outcome: null });
    follow(await api.startUpdate().catch(failure));
  };
  api.updateStatus().then((status) => {
    if (status.state === "running") follow(status);
  }, failure);
}

/** @param {unknown} error @returns {Status} */
function failure(error) {
  return { state: "failed", share: 0, stage: "", detail: sentence(error), outcome: null };
}

/** @param {Status} status */
function show({ state, share, stage, detail, outcome }) {
  const running = state === "running";
  byId("update").textContent = running ? `Updating, ${percent(share)}` : "Update the archive";
  byId("update-title").textContent = running
    ? "Updating the archive"
    : outcome
      ? "The archive is up to date"
      : "The update did not finish";
  const progress = [
    Object.assign(element("progress"), { value: share }),
    element("p", "", STAGES[stage] ?? (stage || "Starting")),
    element("p", "aside", detail && `${detail}. `, "You can close this and go on annotating."),
  ];
  const failed = [
    element("p", "", "Your edits and the earlier results are safe."),
    element("pre", "", detail),
  ];
  byId("update-body").replaceChildren(...(running ? progress : outcome ? report(outcome) : failed));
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
    );
  } else
    lines.push(element("p", "", "There are too few annotated videos for an estimate of quality."));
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
