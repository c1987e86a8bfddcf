// A timeline as a ribbon, for the report and the editor. Text only enters the page as text nodes.

const COLOURS = 9; // In phases.css
const HATCHES = 4;
const NUMBERED = 0.025; // The share of a video from which a segment has room for its number
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function clock(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}`;
}

// The classes that colour the phase with this index.
function looks(phase) {
  return `c${phase % COLOURS} h${Math.floor(phase / COLOURS) % HATCHES}`;
}

function phaseName(phase, name) {
  const swatch = element("span", `swatch ${looks(phase)}`, element("b", "", `${phase + 1}`));
  return element("span", "phase", swatch, " ", element("bdi", "", name));
}

// Round times, at most `most` steps apart from first to last, to lie under a ribbon.
function timeAxis(duration, most = 8) {
  const step = TICK_SECONDS.find((each) => duration / each <= most) ?? TICK_SECONDS.at(-1);
  const axis = element("div", "axis");
  axis.setAttribute("aria-hidden", true);
  for (let time = 0; time <= duration; time += step) {
    axis.appendChild(element("span", "", clock(time))).style.left = `${(100 * time) / duration}%`;
  }
  return axis;
}

// A segment is {start, end, phase, confidence, person}: an index, and a number from 0 to 1 that is
// drawn unless a person gave the label. Time between segments stays blank. `doubts` and `outside`
// are lists of [start, end]. The ribbon's `pieces` are the segments' elements.
function ribbon({ duration, segments, doubts = [], outside = [] }) {
  const made = element("div", doubts.length ? "ribbon doubted" : "ribbon");
  const share = (seconds) => `${(100 * seconds) / duration}%`;
  function place(className, start, end, ...children) {
    const piece = made.appendChild(element("div", className, ...children));
    piece.style.left = share(start);
    piece.style.width = share(end - start);
    return piece;
  }
  const guesses = segments.filter((segment) => !segment.person && segment.confidence);
  if (guesses.length) {
    const corners = guesses.map(({ start, end, confidence }) => {
      const [left, right, top] = [share(start), share(end), `${100 - 100 * confidence}%`];
      return `${left} 100%, ${left} ${top}, ${right} ${top}, ${right} 100%`;
    });
    const filled = element("div");
    filled.style.clipPath = `polygon(${corners.join()})`;
    place("confidence", 0, duration, filled);
  }
  made.pieces = segments.map(({ start, end, phase, person }) => {
    if (person) place("person", start, end);
    const number = end - start > NUMBERED * duration && element("b", "", `${phase + 1}`);
    return place(`segment ${looks(phase)}`, start, end, number);
  });
  for (const [start, end] of outside) place("outside", start, end);
  for (const [start, end] of doubts) place("doubt", start, end);
  return made;
}
