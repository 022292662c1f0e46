// The enlarged picture, which can be zoomed and panned.
const dialog = one("dialog"), stage = one("#stage");
const MOST_MAGNIFIED = 8, MOST_TILES = 64, MOST_TAGS = 40;
let enlarged, picture, view;

const fittingScale = () => Math.min(stage.clientWidth / enlarged.size[0], stage.clientHeight / enlarged.size[1]);
const allowedScale = (scale) => Math.max(fittingScale(), Math.min(scale, MOST_MAGNIFIED));
const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

function boundsOf({ points }) {
  const xs = points.map(({ x }) => x), ys = points.map(({ y }) => y);
  const x = Math.min(...xs), y = Math.min(...ys);
  return { x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

// Centre the point x, y of the image, at `wanted` screen pixels for each of its own; 0 shows it whole.
function look({ x, y, wanted }) {
  const scale = allowedScale(wanted);
  const width = stage.clientWidth / scale, height = stage.clientHeight / scale;
  const inside = (at, shown, whole) => (shown >= whole ? whole / 2 : Math.max(shown / 2, Math.min(at, whole - shown / 2)));
  x = inside(x, width, enlarged.size[0]);
  y = inside(y, height, enlarged.size[1]);
  view = { x, y, scale, wanted: scale > fittingScale() ? scale : 0 };
  const area = { x: x - width / 2, y: y - height / 2, width, height };
  picture.setAttribute("viewBox", `${area.x} ${area.y} ${width} ${height}`);

  const inView = (shapes) => shapes.filter((shape) => overlap((shape.bounds ??= boundsOf(shape)), area));
  const boxes = inView(enlarged.shown), labels = inView(enlarged.shownLabels);
  const place = enlarged.shown.indexOf(enlarged.current), current = enlarged.shown[place];
  drawBoxes(picture, boxes, labels, current);
  drawTags(picture, [...(current ? [current] : []), ...boxes, ...labels], area, scale, MOST_TAGS);
  drawTiles(area);
  one("#magnification").value = `${+(100 * scale).toPrecision(3)}%`;
  const position = `${drawnImages().indexOf(enlarged) + 1}/${drawnImages().length}`;
  const caption = `${position} ${one("figcaption", enlarged.figure).textContent}${current ? ` · box ${place + 1}: ${current.text}` : ""}`;
  if (one("#caption").textContent !== caption) one("#caption").textContent = caption;
}

// Only a few tiles are decoded at a time. With more in view, the overview must do.
function drawTiles(area) {
  enlarged.tiles ??= all("image", one("template", enlarged.figure).content).map((element) => {
    const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => +element.getAttribute(name));
    return { element, x, y, width, height };
  });
  const seen = enlarged.tiles.filter((tile) => overlap(tile, area));
  const wanted = seen.length > MOST_TILES ? [] : seen.map(({ element }) => element);
  const detail = one(".detail", picture);
  for (const element of [...detail.children]) if (!wanted.includes(element)) element.remove();
  detail.append(...wanted.filter((element) => element.parentNode !== detail));
}

// The point under the pointer, or else the centre, stays where it is.
function zoom(factor, pointer) {
  const frame = stage.getBoundingClientRect(), wanted = allowedScale(view.scale * factor);
  const shift = 1 / view.scale - 1 / wanted;
  const dx = pointer ? pointer.clientX - frame.x - frame.width / 2 : 0;
  const dy = pointer ? pointer.clientY - frame.y - frame.height / 2 : 0;
  look({ x: view.x + dx * shift, y: view.y + dy * shift, wanted });
}

const pan = (right, down) => look({ ...view, x: view.x + right / view.scale, y: view.y + down / view.scale });

function visitBox(step) {
  const boxes = enlarged.shown, place = boxes.indexOf(enlarged.current);
  if (!boxes.length) return;
  enlarged.current = boxes.at((place < 0 && step < 0 ? -1 : place + step) % boxes.length);
  const { x, y, width, height } = boundsOf(enlarged.current);
  const wanted = Math.min(stage.clientWidth / width / 2, stage.clientHeight / height / 2, 3);
  look({ x: x + width / 2, y: y + height / 2, wanted });
}

// The controls come along, since the page behind a dialog takes no input.
function enlarge(image) {
  enlarged = image;
  picture = image.svg.cloneNode(true);
  stage.replaceChildren(picture);
  if (!dialog.open) {
    one("footer").append(one("#controls"));
    dialog.showModal();
  }
  look({ x: 0, y: 0, wanted: 0 });
}

function closeViewer() {
  if (!enlarged) return;
  const button = one("button", enlarged.figure);
  enlarged = null;
  dialog.close();
  one("#export").before(one("#controls"));
  drawGrid();
  button.focus();
  // Going back restores the old scroll position first.
  setTimeout(() => button.scrollIntoView({ block: "center" }));
}

function turnTo(step) {
  const image = drawnImages()[drawnImages().indexOf(enlarged) + step];
  if (image) enlarge(image);
  saveSettings();
}

const actions = {
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(1 / 2),
  0: () => zoom(0),
  n: () => visitBox(1),
  p: () => visitBox(-1),
  PageUp: () => turnTo(-1),
  PageDown: () => turnTo(1),
  ArrowLeft: () => (view.wanted ? pan(-stage.clientWidth / 4, 0) : turnTo(-1)),
  ArrowRight: () => (view.wanted ? pan(stage.clientWidth / 4, 0) : turnTo(1)),
  ArrowUp: () => pan(0, -stage.clientHeight / 4),
  ArrowDown: () => pan(0, stage.clientHeight / 4),
  Escape: () => dialog.close(),
};
onkeydown = (event) => {
  const isForInput = event.target.matches("#score, #top, #slider");
  if (!enlarged || isForInput || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
};
for (const button of all("[data-key]")) button.onclick = actions[button.dataset.key];

stage.onwheel = (event) => {
  event.preventDefault();
  zoom(2 ** (-event.deltaY / (event.deltaMode ? 6 : 200)), event);
};
stage.ondblclick = (event) => zoom(2, event);

// One pointer drags, and two pinch.
const pointers = new Map();
stage.onpointerdown = (event) => {
  stage.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
};
stage.onpointerup = stage.onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
stage.onpointermove = (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  pointers.set(event.pointerId, event);
  const other = [...pointers.values()].find((pointer) => pointer !== event);
  const gap = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
  if (other) zoom(gap(event) / gap(last), other);
  else pan(last.clientX - event.clientX, last.clientY - event.clientY);
};
new ResizeObserver(() => enlarged && look(view)).observe(stage);
