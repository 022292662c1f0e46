// The `oop export` command that writes the boxes that are shown.
const EXPORT_TARGETS = {
  cvat: "boxes.xml",
  "label-studio": "tasks.json",
  "coco-dataset": "boxes.json",
  ultralytics: "dataset",
  geojson: "boxes.geojson",
  csv: "boxes.csv",
};
one("#format").append(...Object.keys(EXPORT_TARGETS).map((name) => new Option(name)));

// For a POSIX shell. Control characters are spelt out, since a terminal would obey them when they are pasted.
function quoted(word) {
  if (/^[\w@%+:,./-]+$/.test(word)) return word;
  const spelt = (control) => `'$'${encodeURIComponent(control).replaceAll("%", "\\x")}''`;
  return `'${word.replaceAll("'", "'\\''").replace(/\p{Cc}/gu, spelt)}'`;
}

function exportCommand({ minScore, top, hiddenClasses }) {
  const format = one("#format").value, drawn = drawnImages();
  const classes = [...classColours.keys()].filter((name) => !hiddenClasses.has(name));
  // An image that could not be drawn may have boxes all the same.
  const isAllShown = listedImages().filter((image) => image.svg || !image.found).length === gallery.total;
  const isWholeRun = isAllShown || one("#whole").checked;
  one("#whole").parentElement.hidden = isAllShown;
  if (!top || (classColours.size && !classes.length) || !(drawn.length || isWholeRun)) return "";

  const words = ["oop", "export", gallery.export.run, "-o", EXPORT_TARGETS[format], "--format", format, ...gallery.export.options];
  if (minScore !== null) words.push("--min-score", String(minScore));
  if (gallery.hasTopK || top < gallery.mostBoxes || drawn.some((image) => image.isCut)) words.push("--top-k", String(top));
  if (gallery.hasOtherClasses || hiddenClasses.size) words.push(...classes.flatMap((name) => ["--class", name]));
  if (!isWholeRun) words.push(...drawn.flatMap(({ name }) => ["--image", name]));
  return words.map(quoted).join(" ");
}

function writeCommand(choice) {
  one("#command").value = gallery.export ? exportCommand(choice) : "";
  Object.assign(one("#copy"), { textContent: "Copy", disabled: !one("#command").value });
}

// The newer clipboard API is missing from pages that are served over plain HTTP.
one("#copy").onclick = () => {
  one("#command").select();
  if (document.execCommand("copy")) one("#copy").textContent = "Copied";
};
