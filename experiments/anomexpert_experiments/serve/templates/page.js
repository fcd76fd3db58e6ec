// Uploads an exam, and keeps the list of exams up to date. The server escapes all text in that list.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const drop = document.getElementById("drop");
const progress = drop.querySelector("progress");
const variables = [...document.querySelectorAll("#variables [name]")];
let isBusy = false;

function show(text, busy = false) {
  isBusy = busy;
  progress.hidden = !busy;
  const message = document.getElementById("message");
  message.textContent = text;
  message.className = text && !busy ? "lead bad" : "";
  for (const button of drop.querySelectorAll("button")) button.disabled = busy;
}

// `files` are pairs of a path and a File.
function upload(files) {
  const bytes = files.reduce((sum, [, file]) => sum + file.size, 0);
  const { mostFiles, mostBytes } = drop.dataset;
  if (!files.length) return show("There are no files in that.");
  if (files.length > mostFiles || bytes > mostBytes) {
    return show(`One exam may have ${mostFiles} files and ${mostBytes / 1e9} GB.`);
  }
  const folders = new Set(files.map(([path]) => (path.includes("/") ? path.split("/")[0] : "")));
  const named = [...folders].filter(Boolean);
  if (named.length > 1) return show("Drop one folder, which holds one exam.");

  const form = new FormData();
  if (folders.size === 1) form.append("case", (named[0] ?? "").slice(0, 60));
  for (const input of variables) form.append(input.name, input.value);
  for (const [path, file] of files) form.append("files", file, path);

  // Unlike fetch, this reports how far the upload is.
  const request = new XMLHttpRequest();
  request.open("POST", "predict");
  request.responseType = "json";
  request.upload.onprogress = (event) => (progress.value = event.loaded / event.total);
  request.upload.onload = () => {
    progress.removeAttribute("value");
    show("The model is reading the exam…", true);
  };
  request.onerror = () => show("The upload failed. Is the server running?");
  request.onload = () => {
    if (request.status !== 200) return show(request.response?.error ?? request.statusText);
    show("");
    // The next exam is another patient's.
    for (const input of variables) input.value = "";
    location.assign(request.response.page);
  };
  progress.value = 0;
  show(`Sending ${files.length} file${files.length > 1 ? "s" : ""}…`, true);
  request.send(form);
}

async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = entry.createReader();
  const found = [];
  // A folder is listed in parts, until an empty one.
  for (;;) {
    const part = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!part.length) return found;
    for (const child of part) found.push(...(await filesIn(child)));
  }
}

for (const button of drop.querySelectorAll("[data-opens]")) {
  const input = document.getElementById(button.dataset.opens);
  button.onclick = () => input.click();
  input.onchange = () => {
    upload([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
    input.value = "";
  };
}

// On the whole window, or a file that misses the box would replace the page.
window.ondragover = (event) => {
  event.preventDefault();
  drop.classList.add("over");
};
window.ondragleave = () => drop.classList.remove("over");
window.ondrop = async (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  if (isBusy) return;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  try {
    upload((await Promise.all(found)).flat());
  } catch {
    show("Those files cannot be read.");
  }
};

let shownList = "";
async function refresh() {
  let isOnline = false;
  try {
    const response = await fetch(new URL(`exams${location.search}`, location.href));
    const list = await response.text();
    isOnline = response.ok;
    // Replacing an unchanged list would take away the reader's focus and selection.
    if (isOnline && list !== shownList) document.getElementById("exams").innerHTML = shownList = list;
  } catch {
    // The notice below says so.
  }
  document.getElementById("offline").hidden = isOnline;
  setTimeout(refresh, REFRESH_MILLISECONDS);
}
setTimeout(refresh, REFRESH_MILLISECONDS);
