// The list of videos: filtered, sorted, and drawn a page at a time.

const PAGE = 30;
const SPLITS = { test: "Test", val: "Validation" };
const FLAGS = {
  starts_late: "Starts late",
  ends_early: "Ends early",
};
const flagsOf = (video) => video.cases.flatMap((each) => each.flags);
const FILTERS = {
  all: () => true,
  teacher: (video) => video.origin !== "annotated",
  annotated: (video) => video.origin !== "teacher",
  heldOut: (video) => video.split in SPLITS,
  flagged: (video) => video.unfamiliar || flagsOf(video).length,
  unfamiliar: (video) => video.unfamiliar,
};
// The least comes first. `phase` is the one that the videos are filtered for having, if any.
const ORDERS = {
  name: () => 0,
  review: (video) => video.place,
  longest: (video, phase) => Math.min(...lengths(video, phase).map((seconds) => -seconds)),
  shortest: (video, phase) => Math.min(...lengths(video, phase)),
};

// Those that count. A video with none comes last in either order.
function lengths(video, phase) {
  if (phase === undefined) return [video.duration];
  const found = video.cases.map((each) => each.phases[phase]).filter(Boolean);
  return found.filter(([, exclusion]) => !exclusion).map(([seconds]) => seconds);
}

const [controls, list, more, shown] = ["controls", "list", "more", "shown"].map((id) =>
  document.getElementById(id),
);
const collator = new Intl.Collator(undefined, { numeric: true });
data.videos.sort((a, b) => collator.compare(a.name, b.name));
let chosen = [];

function segmentTable(video) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = segmentsOf(video.tracks[0]).map((each) => {
    const times = [each.start, each.end, each.end - each.start].map(clock);
    return row("td", [named(each.phase), ...times, sourceOf(each, video)]);
  });
  const head = element("thead", "", row("th", ["Phase", "Start", "End", "Length", "Label"]));
  const doubts = video.doubts.map((doubt) => element("li", "", doubtText(doubt)));
  return element(
    "div",
    "segments",
    video.advice && element("p", "", video.advice),
    doubts.length && element("ul", "", ...doubts),
    element("table", "", head, element("tbody", "", ...rows)),
  );
}

function trackRow(video, track, index) {
  const measured = track.accuracy !== null && `${Math.round(track.accuracy)}% measured`;
  return element(
    "div",
    "track",
    element("span", "", track.title),
    trackRibbon(video, track, index ? {} : video),
    element("span", "", measured),
  );
}

// What there is to say about one of a video's operations, if anything.
function operationLine(operation, index, all) {
  const [start, end] = operation.span;
  const [seconds, exclusion] = operation.phases[wantedPhase()] ?? [];
  const words = [
    all.length > 1 && `Operation ${index + 1} of ${all.length}, ${clock(start)} to ${clock(end)}`,
    seconds !== undefined &&
      `${data.phases[wantedPhase()]}: ${clock(seconds)}${exclusion && ` (${exclusion}, so not counted)`}`,
  ].filter(Boolean);
  const tags = operation.flags
    .filter((flag) => flag in FLAGS)
    .map((flag) => element("span", "tag alert", FLAGS[flag]));
  return (words.length || tags.length) && element("p", "operation", ...tags, words.join(" · "));
}

function wantedPhase() {
  const [word, number] = controls.elements.phase.value.split(" ");
  return word === "with" ? Number(number) : undefined;
}

function videoRow(video) {
  const toggle = element("button", "", "Details");
  const tag = video.split in SPLITS && element("span", "tag", SPLITS[video.split]);
  const row = element(
    "li",
    video.unfamiliar ? "video unfamiliar" : "video",
    element(
      "div",
      "about",
      element("h3", "", element("bdi", "", video.name)),
      element("p", "aside", tag, `${clock(video.duration)} `, toggle),
    ),
    element(
      "div",
      "",
      video.unfamiliar && element("p", "warning", `Unfamiliar: ${video.unfamiliar}`),
      !video.cases.length && element("p", "operation", "No operation was found in it."),
      ...video.cases.map(operationLine),
      ...video.tracks.map((track, index) => trackRow(video, track, index)),
      element("div", "track", timeAxis(video.duration)),
    ),
  );
  toggle.setAttribute("aria-expanded", false);
  toggle.setAttribute("aria-label", `Details of ${video.name}`);
  toggle.onclick = () => {
    const open = row.querySelector(".segments");
    if (open) open.remove();
    else row.append(segmentTable(video));
    toggle.setAttribute("aria-expanded", !open);
  };
  return row;
}

function showUpTo(count) {
  while (list.children.length > count) list.lastChild.remove();
  list.append(...chosen.slice(list.children.length, count).map(videoRow));
  const left = chosen.length - list.children.length;
  more.hidden = !left;
  more.textContent = `Show ${Math.min(left, PAGE)} more`;
}

function show(videos) {
  chosen = videos;
  shown.value = `${chosen.length.toLocaleString("en")} of ${data.videos.length.toLocaleString("en")}`;
  const { search, show: filter, phase, sort } = controls.elements;
  const what = data.phases[wantedPhase()] ?? "recording";
  sort.querySelector("[value=longest]").text = `Longest ${what}`;
  sort.querySelector("[value=shortest]").text = `Shortest ${what}`;
  document.getElementById("chosen").textContent = [
    filter.selectedOptions[0].text,
    search.value.trim() && `Name contains “${search.value.trim()}”`,
    phase.value && phase.selectedOptions[0].text,
    `Sorted by: ${sort.selectedOptions[0].text}`,
  ]
    .filter(Boolean)
    .join(" · ");
  hideTip();
  list.replaceChildren();
  showUpTo(PAGE);
}

function applyControls() {
  const { search, show: filter, phase, sort } = controls.elements;
  const plain = (text) => text.normalize().toLowerCase().replaceAll("\\", "/");
  const [word, number] = phase.value.split(" ");
  const hasPhase = (video) => video.tracks[0].segments.some((each) => each[2] === Number(number));
  const wanted = plain(search.value.trim());
  // A file's folders match only if some are typed, since all lie in data/videos.
  const files = (video) => video.files.map((path) => (wanted.includes("/") ? path : path.split("/").at(-1)));
  const key = (video) => ORDERS[sort.value](video, wantedPhase());
  show(
    data.videos
      .filter(FILTERS[filter.value])
      .filter((video) => [video.name, ...files(video)].some((each) => plain(each).includes(wanted)))
      .filter((video) => !word || hasPhase(video) === (word === "with"))
      .sort((a, b) => key(a) - key(b) || 0),
  );
}

controls.oninput = applyControls;
controls.onsubmit = (event) => event.preventDefault();
more.onclick = () => {
  const first = list.children.length;
  showUpTo(first + PAGE);
  list.children[first].querySelector("button").focus({ preventScroll: true });
};
for (const link of document.querySelectorAll("[data-video]")) {
  link.onclick = () => {
    const name = JSON.parse(link.dataset.video);
    controls.reset();
    controls.elements.search.value = name;
    show(data.videos.filter((video) => video.name === name));
    list.querySelector("button").click();
  };
}
for (const link of document.querySelectorAll("[data-longest]")) {
  link.onclick = () => {
    controls.reset();
    controls.elements.phase.value = `with ${link.dataset.longest}`;
    controls.elements.sort.value = "longest";
    applyControls();
  };
}

// Paper gets every video that the controls let through, and all that is folded away.
addEventListener("beforeprint", () => {
  const [count, folded] = [list.children.length, document.querySelectorAll("details:not([open])")];
  showUpTo(chosen.length);
  for (const each of folded) each.open = true;
  onafterprint = () => {
    showUpTo(count);
    for (const each of folded) each.open = false;
  };
});

applyControls();
