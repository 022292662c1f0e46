// The page's images, the choice of their boxes, and drawing those.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const one = (selector, root = document) => root.querySelector(selector);
const counted = (count, noun, ending = "s") => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : ending}`;
const classColours = new Map(gallery.classes);
const TAG_HEIGHT = 15, LETTER_WIDTH = 7.5;

// To three digits, so that a box passes the threshold that its tag shows.
function roundDown(score) {
  const nearest = +score.toPrecision(3);
  return nearest <= score ? nearest : +(nearest - 10 ** (Math.floor(Math.log10(Math.abs(score))) - 2)).toPrecision(3);
}

function shape(corners, name, colour, score) {
  const points = [0, 2, 4, 6].map((at) => ({ x: corners[at], y: corners[at + 1] }));
  const text = score === undefined ? name : `${name ?? ""} ${roundDown(score).toPrecision(3)}`.trim();
  return { points, name, score, text, colour: `rgb(${colour})`, outline: `M${corners.join(" ")}Z` };
}

const images = all("figure").map((figure) => {
  const { boxes = [], labels = [], ...image } = JSON.parse(one("script", figure).textContent);
  const colourOf = (name, rank) => classColours.get(name) ?? gallery.rankColours[rank % gallery.rankColours.length];
  return {
    ...image,
    figure,
    svg: one("button > svg", figure),
    boxes: boxes.map(([corners, name, score], rank) => shape(corners, name, colourOf(name, rank), score)),
    labels: labels.map(([corners, name]) => shape(corners, name, gallery.labelColour)),
  };
});
const listedImages = () => images.filter(({ figure }) => !figure.hidden);
const drawnImages = () => listedImages().filter(({ svg }) => svg);

// The same choice as `oop export` makes, which compares scores as float32.
function chooseBoxes(image, { minScore, top, hiddenClasses, hasLabels }) {
  const reaches = (score) => Math.fround(score) >= Math.fround(minScore ?? -Infinity);
  const isWanted = ({ name }) => !hiddenClasses.has(name);
  const passing = image.boxes.filter((box) => reaches(box.score) && isWanted(box));
  const hasMore = image.bestLeftOut != null && reaches(image.bestLeftOut);
  image.shown = passing.slice(0, top);
  image.isCut = passing.length > top || (passing.length === top && hasMore);
  image.shownLabels = hasLabels ? image.labels.filter(isWanted) : [];
}

function svgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// One path holds all the boxes of a colour, so that a hundred thousand can be drawn.
function drawBoxes(svg, boxes, labels, current) {
  const paths = [];
  for (const [kind, shapes] of Object.entries({ label: labels, box: boxes, current: current ? [current] : [] })) {
    const outlines = {};
    for (const { colour, outline } of shapes) outlines[colour] = (outlines[colour] ?? "") + outline;
    for (const [color, d] of Object.entries(outlines).reverse()) paths.push(svgElement("path", { class: kind, color, d }));
  }
  one(".boxes", svg).replaceChildren(...paths);
}

// Tags keep their size on screen. The first shapes get theirs first, and none covers another.
function drawTags(svg, shapes, { x, y, width, height }, scale, most) {
  const taken = [], tags = [];
  for (const { points, text, colour } of shapes) {
    if (tags.length >= most) break;
    const seen = points.filter((point) => point.x >= x && point.x <= x + width && point.y >= y && point.y <= y + height);
    if (!seen.length) continue;
    const corner = seen.reduce((a, b) => (b.x + b.y < a.x + a.y ? b : a));
    const length = (text.length * LETTER_WIDTH + 4) / scale, rise = TAG_HEIGHT / scale;
    const left = Math.min(corner.x, x + width - length), base = Math.max(corner.y, y + rise);
    if (taken.some((other) => other.left < left + length && left < other.right && Math.abs(other.base - base) < rise)) continue;
    taken.push({ left, right: left + length, base });
    const tag = svgElement("text", { color: colour, transform: `translate(${left} ${base}) scale(${1 / scale}) translate(0 -3)` });
    tag.textContent = text;
    tags.push(tag);
  }
  one(".tags", svg).replaceChildren(...tags);
}

function drawGrid() {
  const frame = drawnImages()[0]?.svg.getBoundingClientRect();
  for (const { svg, shown, shownLabels, size: [width, height] } of drawnImages()) {
    drawBoxes(svg, shown, shownLabels);
    drawTags(svg, shown, { x: 0, y: 0, width, height }, Math.min(frame.width / width, frame.height / height), 10);
  }
}

function writeCounts() {
  const drawn = drawnImages();
  const share = (shown, found) => `${shown.toLocaleString("en")} of ${counted(found, "box", "es")}`;
  for (const { figure, shown, found, isCut } of drawn) {
    one(".count", figure).textContent = share(shown.length, found) + (isCut ? "; Top leaves out more that pass" : "");
  }
  const shown = drawn.flatMap((image) => image.shown);
  const found = drawn.reduce((sum, image) => sum + image.found, 0);
  const cut = drawn.filter((image) => image.isCut).length;
  const leftOut = cut ? `; Top leaves out more in ${cut}` : "";
  one("#count").value = `${share(shown.length, found)} in ${counted(drawn.length, "image")}${leftOut}`;
  const byClass = new Map();
  for (const { name } of shown) byClass.set(name, (byClass.get(name) ?? 0) + 1);
  all("#classes small").forEach((small, at) => (small.textContent = byClass.get(gallery.classes[at][0]) ?? 0));
}
