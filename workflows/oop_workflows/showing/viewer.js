// Scores beside the boxes, and the enlarged picture that can be zoomed and panned.
const dialog = one("dialog"), stage = one("#stage");
const TAG = { width: 46, height: 15 }, MOST_MAGNIFIED = 8;
let enlarged, picture, size, view, current;

// Tags keep their size on screen. The best boxes get theirs first, and none covers another.
function tagScores(svg, { x, y, width, height }, scale, most) {
  const taken = [], tags = [];
  for (const box of [...svg.querySelectorAll("[data-rank]:not(.off)")].reverse()) {
    if (tags.length >= most) break;
    box.corners ??= [...box.points];
    const seen = box.corners.filter((p) => p.x >= x && p.x <= x + width && p.y >= y && p.y <= y + height);
    if (!seen.length) continue;
    const top = seen.reduce((a, b) => (b.x + b.y < a.x + a.y ? b : a));
    const left = Math.min(top.x, x + width - TAG.width / scale), base = Math.max(top.y, y + TAG.height / scale);
    if (taken.some(([u, v]) => Math.abs(u - left) * scale < TAG.width && Math.abs(v - base) * scale < TAG.height)) continue;
    taken.push([left, base]);
    const tag = document.createElementNS(svg.namespaceURI, "text");
    tag.setAttribute("class", box.classList[0]);
    tag.setAttribute("transform", `translate(${left} ${base}) scale(${1 / scale}) translate(0 -3)`);
    tag.textContent = (+box.dataset.score).toPrecision(3);
    tags.push(tag);
  }
  svg.querySelector(".tags").replaceChildren(...tags);
}

function tagAll() {
  const frame = one("figure:not([hidden]) button")?.getBoundingClientRect();
  for (const svg of frame ? all("figure button > svg") : []) {
    const whole = svg.viewBox.baseVal;
    tagScores(svg, whole, Math.min(frame.width / whole.width, frame.height / whole.height), 10);
  }
  if (dialog.open) look(view);
}

const fittingScale = () => Math.min(stage.clientWidth / size.width, stage.clientHeight / size.height);
const allowedScale = (scale) => Math.max(fittingScale(), Math.min(scale, MOST_MAGNIFIED));

// Centre the point x, y of the image, at `scale` screen pixels for each of its own.
function look({ x, y, scale }) {
  scale = allowedScale(scale);
  const width = stage.clientWidth / scale, height = stage.clientHeight / scale;
  const inside = (at, shown, whole) => (shown >= whole ? whole / 2 : Math.max(shown / 2, Math.min(at, whole - shown / 2)));
  view = { x: inside(x, width, size.width), y: inside(y, height, size.height), scale };
  const window = { x: view.x - width / 2, y: view.y - height / 2, width, height };
  picture.setAttribute("viewBox", `${window.x} ${window.y} ${width} ${height}`);
  tagScores(picture, window, scale, 200);
  one("#magnification").value = `${+(100 * scale).toPrecision(3)}%`;
}

// The point under the pointer, or else the centre, stays where it is.
function zoom(factor, pointer) {
  const frame = stage.getBoundingClientRect(), scale = allowedScale(view.scale * factor), shift = 1 / view.scale - 1 / scale;
  const dx = pointer ? pointer.clientX - frame.x - frame.width / 2 : 0;
  const dy = pointer ? pointer.clientY - frame.y - frame.height / 2 : 0;
  look({ x: view.x + dx * shift, y: view.y + dy * shift, scale });
}

function visitBox(step) {
  const boxes = [...picture.querySelectorAll("[data-rank]:not(.off)")].reverse();
  if (!boxes.length) return;
  current?.classList.remove("current");
  current = boxes.at((current || step > 0 ? boxes.indexOf(current) + step : -1) % boxes.length);
  current.classList.add("current");
  const { x, y, width, height } = current.getBBox();
  const scale = Math.min(stage.clientWidth / width / 2, stage.clientHeight / height / 2, 3);
  look({ x: x + width / 2, y: y + height / 2, scale });
}

function enlarge(figure) {
  if (!figure) return;
  [enlarged, current] = [figure, null];
  picture = figure.querySelector("svg").cloneNode(true);
  size = figure.querySelector("svg").viewBox.baseVal;
  for (const tile of picture.querySelectorAll("[data-href]")) tile.setAttribute("href", tile.dataset.href);
  stage.replaceChildren(picture);
  one("#caption").replaceChildren(...figure.querySelector("figcaption").cloneNode(true).childNodes);
  if (!dialog.open) dialog.showModal();
  look({ x: 0, y: 0, scale: 0 });
}

function turnTo(step) {
  const shown = all("figure:not([hidden]):has(svg)");
  enlarge(shown[shown.indexOf(enlarged) + step]);
}

const actions = {
  "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(1 / 2), 0: () => zoom(0),
  n: () => visitBox(1), p: () => visitBox(-1),
  ArrowLeft: () => turnTo(-1), ArrowRight: () => turnTo(1), Escape: () => dialog.close(),
};
dialog.onkeydown = ({ key, ctrlKey, metaKey }) => void (ctrlKey || metaKey || actions[key]?.());
for (const button of all("[data-key]")) button.onclick = actions[button.dataset.key];
for (const button of all("figure button")) button.onclick = () => enlarge(button.parentElement);
dialog.onclick = ({ target }) => void (target === dialog && dialog.close());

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
  if (other) return zoom(gap(event) / gap(last), other);
  const x = view.x - (event.clientX - last.clientX) / view.scale, y = view.y - (event.clientY - last.clientY) / view.scale;
  look({ ...view, x, y });
};
onresize = tagAll;
