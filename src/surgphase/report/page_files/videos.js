// The list of videos: filtered, sorted, and drawn a page at a time.

const PAGE = 30;
const SPLITS = { test: "Test", val: "Validation" };
const FILTERS = {
  all: () => true,
  teacher: (video) => video.origin !== "annotated",
  annotated: (video) => video.origin !== "teacher",
  heldOut: (video) => video.split in SPLITS,
  unfamiliar: (video) => video.unfamiliar,
};
const ORDERS = {
  name: () => 0,
  review: (video) => video.place,
  confidence: (video) => (video.unfamiliar ? -1 : (video.confidence ?? 101)),
  longest: (video) => -video.duration,
  shortest: (video) => video.duration,
};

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
  const [score, meaning] = index ? [track.accuracy, "right"] : [video.confidence, "confident"];
  return element(
    "div",
    "track",
    element("span", "", track.title),
    trackRibbon(video, track, index ? {} : video),
    element("span", "", score !== null && `${Math.round(score)}% ${meaning}`),
  );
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
      ...video.tracks.map((track, index) => trackRow(video, track, index)),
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
  hideTip();
  list.replaceChildren();
  showUpTo(PAGE);
}

function applyControls() {
  const { search, show: filter, phase, sort } = controls.elements;
  const plain = (text) => text.normalize().toLowerCase();
  const [word, number] = phase.value.split(" ");
  const hasPhase = (video) => video.tracks[0].segments.some((each) => each[2] === Number(number));
  const key = ORDERS[sort.value];
  show(
    data.videos
      .filter(FILTERS[filter.value])
      .filter((video) => plain(video.name).includes(plain(search.value.trim())))
      .filter((video) => !word || hasPhase(video) === (word === "with"))
      .sort((a, b) => key(a) - key(b)),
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

// Paper gets every video that the controls let through, and the settings.
addEventListener("beforeprint", () => {
  const settings = document.querySelector("#settings details");
  const [count, open] = [list.children.length, settings.open];
  showUpTo(chosen.length);
  settings.open = true;
  onafterprint = () => {
    showUpTo(count);
    settings.open = open;
  };
});

applyControls();
