// A timeline as a ribbon, for the report and the editor. Text only enters the page as text nodes.
// The report inlines this module, so it must import nothing.

const COLOURS = 9; // In phases.css
const HATCHES = 4;
const NUMBERED = 0.025; // The share of a video from which a segment has room for its number
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} [className]
 * @param {(Node | string | false | 0 | null | undefined)[]} children Empty ones are left out.
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

/** @param {number} seconds */
export function clock(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (/** @type {number} */ number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}`;
}

/**
 * The classes that colour the phase with this index. A negative one stands for no operation.
 * @param {number} phase
 */
export function looks(phase) {
  if (phase < 0) return "idle";
  return `c${phase % COLOURS} h${Math.floor(phase / COLOURS) % HATCHES}`;
}

/** @param {number} phase @param {string} name */
export function phaseName(phase, name) {
  const swatch = element("span", `swatch ${looks(phase)}`, element("b", "", `${phase + 1}`));
  return element("span", "phase", swatch, " ", element("bdi", "", name));
}

/**
 * Round times, at most `most` steps apart from first to last, for a ribbon that starts at `from`.
 * @param {number} duration
 */
export function timeAxis(duration, most = 8, from = 0) {
  const step = TICK_SECONDS.find((each) => duration / each <= most) ?? Math.max(...TICK_SECONDS);
  const axis = element("div", "axis");
  axis.setAttribute("aria-hidden", "true");
  for (let time = Math.ceil(from / step) * step; time <= from + duration; time += step) {
    const tick = axis.appendChild(element("span", "", clock(time)));
    tick.style.left = `${(100 * (time - from)) / duration}%`;
  }
  return axis;
}

/**
 * A segment's phase is an index. Its confidence, from 0 to 1, is drawn unless a person gave the
 * label. Time between segments stays blank. The ribbon's `pieces` are the segments' elements.
 * @typedef {{start: number, end: number, phase: number, confidence?: number, person?: unknown}} Run
 * @typedef {[start: number, end: number][]} Stretches
 * @param {{duration: number, segments: Run[], doubts?: Stretches, outside?: Stretches}} track
 */
export function ribbon({ duration, segments, doubts = [], outside = [] }) {
  const made = element("div", doubts.length ? "ribbon doubted" : "ribbon");
  const share = (/** @type {number} */ seconds) => `${(100 * seconds) / duration}%`;
  /** @param {string} className @param {number} start @param {number} end @param {Node | false} child */
  function place(className, start, end, child = false) {
    const piece = made.appendChild(element("div", className, child));
    piece.style.left = share(start);
    piece.style.width = share(end - start);
    return piece;
  }
  const guesses = segments.filter((segment) => !segment.person && segment.confidence);
  if (guesses.length) {
    const corners = guesses.map(({ start, end, confidence = 0 }) => {
      const [left, right, top] = [share(start), share(end), `${100 - 100 * confidence}%`];
      return `${left} 100%, ${left} ${top}, ${right} ${top}, ${right} 100%`;
    });
    const filled = element("div");
    filled.style.clipPath = `polygon(${corners.join()})`;
    place("confidence", 0, duration, filled);
  }
  const pieces = segments.map(({ start, end, phase, person }) => {
    if (person) place("person", start, end);
    const number = phase >= 0 && end - start > NUMBERED * duration && element("b", "", `${phase + 1}`);
    return place(`segment ${looks(phase)}`, start, end, number);
  });
  for (const [start, end] of outside) place("outside", start, end);
  for (const [start, end] of doubts) place("doubt", start, end);
  return Object.assign(made, { pieces });
}
