// A video's tracks, with a tip for whatever is under the pointer or the arrow keys.

const data = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");

function named(phase) {
  return phaseName(phase, data.phases[phase]);
}

// A track's segments, unpacked. `person` says who labelled one, unless a model did.
function segmentsOf(track) {
  return track.segments.map(([start, end, phase, confidence]) => ({
    start,
    end,
    phase,
    confidence: confidence / 100,
    person: { "-1": "Annotated", "-2": "Reviewed" }[confidence],
  }));
}

function sourceOf(segment, video) {
  if (segment.person) return segment.person;
  return video.unfamiliar ? "Not to be relied on" : `Confidence ${segment.confidence.toFixed(2)}`;
}

function doubtText([start, end, reason]) {
  return `In doubt from ${clock(start)} to ${clock(end)}: ${reason}`;
}

function hideTip() {
  tip.replaceChildren();
  document.querySelector(".segment.current")?.classList.remove("current");
}

function showTip(made, piece, x, lines) {
  hideTip();
  piece?.classList.add("current");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("p", "", line)));
  const [box, size] = [made.getBoundingClientRect(), tip.getBoundingClientRect()];
  const room = document.documentElement.clientWidth - size.width - 4;
  const above = box.top - size.height - 8;
  tip.style.left = `${Math.max(4, Math.min(x - size.width / 2, room))}px`;
  tip.style.top = `${above > 0 ? above : box.bottom + 8}px`;
}

function trackRibbon(video, track, { doubts = [], outside = [] }) {
  const segments = segmentsOf(track);
  const made = ribbon({ duration: video.duration, segments, doubts, outside });
  made.tabIndex = 0;
  made.setAttribute("role", "application");
  made.setAttribute("aria-label", `${video.name}, ${track.title}. Arrow keys go through its phases.`);

  let current = 0;
  function describe(x, time) {
    const segment = segments[current];
    const { start, end } = segment ?? { start: 0, end: video.duration };
    const [from, to] = time === undefined ? [start, end] : [time, time];
    const within = (stretch) => stretch[0] < to && from < stretch[1];
    const at = time === undefined ? "" : ` · at ${clock(time)}`;
    showTip(made, made.pieces[current], x, [
      segment && named(segment.phase),
      segment && `${clock(start)} to ${clock(end)}, lasting ${clock(end - start)}`,
      (segment ? sourceOf(segment, video) : "No operation") + at,
      outside.some(within) && (at ? "An outside view" : "It holds an outside view"),
      ...doubts.filter(within).map(doubtText),
    ]);
  }
  function point(event) {
    const box = made.getBoundingClientRect();
    const time = Math.max(0, (event.clientX - box.left) / box.width) * video.duration;
    current = segments.findIndex(({ start, end }) => start <= time && time < end);
    describe(event.clientX, time);
  }
  function goTo(index) {
    current = Math.max(0, Math.min(index, segments.length - 1));
    const box = (made.pieces[current] ?? made).getBoundingClientRect();
    describe(box.left + box.width / 2);
  }
  made.onpointermove = made.onclick = point;
  made.onpointerleave = made.onblur = hideTip;
  made.onfocus = () => made.matches(":focus-visible") && goTo(current);
  made.onkeydown = (event) => {
    const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity };
    if (event.key in moves) {
      event.preventDefault();
      goTo(moves[event.key]);
    }
  };
  return made;
}

addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
// Tab may scroll the page, and the tip must then follow its ribbon.
addEventListener("scroll", () => {
  hideTip();
  document.querySelector(".ribbon:focus-visible")?.onfocus();
});
