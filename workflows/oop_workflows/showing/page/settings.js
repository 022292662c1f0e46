// The controls. Their values and the open image are kept in the address, for Back, reloading and the other pages.
const DEFAULTS = {
  score: String(gallery.minScore ?? ""),
  top: String(gallery.top ?? ""),
  labels: "true",
  find: "",
  format: "cvat",
  whole: "false",
};
const STORAGE_KEY = new URL(firstPage, location).href;
const classBoxes = all("#classes input");
const hiddenClasses = () => [...classColours.keys()].filter((_, at) => !classBoxes[at].checked);

// Scores bunch near 0, so the slider steps through this page's own.
const stopOf = ({ score }) => Math.max(roundDown(score), gallery.lowestScore ?? -Infinity);
const stops = [...new Set(images.flatMap(({ boxes }) => boxes.map(stopOf)))].sort((a, b) => a - b);
one("#slider").max = Math.max(stops.length - 1, 0);

// A page holds no boxes past its own limits, so a value beyond those counts as the limit.
function currentChoice() {
  const score = one("#score").valueAsNumber, top = Math.floor(one("#top").valueAsNumber);
  return {
    minScore: score >= (gallery.lowestScore ?? -Infinity) ? score : gallery.lowestScore,
    top: top < gallery.mostBoxes ? Math.max(top, 0) : gallery.mostBoxes,
    hiddenClasses: new Set(hiddenClasses()),
    hasLabels: one("#labels").checked,
  };
}

function applySettings() {
  const choice = currentChoice();
  const plain = (text) => text.normalize().toLowerCase();
  for (const image of images) {
    image.figure.hidden = !plain(image.name).includes(plain(one("#find").value));
    chooseBoxes(image, choice);
  }
  one("#slider").value = stops.filter((stop) => stop < (choice.minScore ?? -Infinity)).length;
  one("#slider").ariaValueText = one("#score").value;
  writeCounts();
  writeCommand(choice);
  if (enlarged) look(view);
  else drawGrid();
}

function saveSettings() {
  const settings = new URLSearchParams(hiddenClasses().map((name) => ["hide", name]));
  for (const [id, usual] of Object.entries(DEFAULTS)) {
    const input = one(`#${id}`), value = input.type === "checkbox" ? String(input.checked) : input.value;
    if (value !== usual) settings.set(id, value);
  }
  for (const link of all("nav a")) link.hash = settings;
  try {
    sessionStorage.setItem(STORAGE_KEY, settings);
  } catch {} // Storage may be switched off. The address still has the settings.
  if (enlarged) settings.set("image", enlarged.name);
  history.replaceState(history.state ?? {}, "", `#${settings}`);
}

// An address that the user returns to has a state, and may be older than the latest settings.
function restoreSettings() {
  const address = new URLSearchParams(location.hash.slice(1));
  let settings = address;
  try {
    if (history.state) settings = new URLSearchParams(sessionStorage.getItem(STORAGE_KEY) ?? address);
  } catch {}
  for (const [id, usual] of Object.entries(DEFAULTS)) {
    const input = one(`#${id}`), value = settings.get(id) ?? usual;
    if (input.type === "checkbox") input.checked = value === "true";
    else input.value = value;
  }
  gallery.classes.forEach(([name], at) => (classBoxes[at].checked = !settings.getAll("hide").includes(name)));
  applySettings();
  const image = drawnImages().find(({ name }) => name === address.get("image"));
  if (image) enlarge(image);
  else closeViewer();
  settleSettings();
}

// Show the values that are applied, in place of any beyond the page's limits.
function settleSettings() {
  const { minScore, top } = currentChoice();
  one("#score").value = minScore ?? "";
  if (one("#top").value) one("#top").value = top;
  saveSettings();
}

oninput = ({ target }) => {
  if (target.id === "slider") one("#score").value = stops[target.value] ?? "";
  applySettings();
  // Browsers limit how often the address may change, so the slider saves when it is let go.
  if (target.id !== "slider") saveSettings();
};
onchange = settleSettings;
one("#every-class").onclick = one("#no-class").onclick = ({ target }) => {
  for (const box of classBoxes) box.checked = target.id === "every-class";
  applySettings();
  saveSettings();
};

// Opening the viewer is a step in the history, so that Back closes it.
for (const image of images.filter(({ svg }) => svg)) {
  one("button", image.figure).onclick = () => {
    history.pushState({ isViewer: true }, "");
    enlarge(image);
    saveSettings();
  };
}
dialog.onclose = () => {
  if (!enlarged || dialog.open) return;
  if (history.state?.isViewer) return history.back();
  closeViewer();
  saveSettings();
};
onpageshow = onpopstate = restoreSettings;
onresize = drawGrid;
