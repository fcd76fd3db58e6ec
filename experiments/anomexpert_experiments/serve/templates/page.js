// Uploads exams, and keeps the worklist up to date. The server escapes all text in that list.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const drop = document.getElementById("drop");
const uploads = document.getElementById("uploads");
const search = document.getElementById("search");
const list = document.getElementById("exams");
const fields = [...document.querySelectorAll("#variables [name]")];
// Uploads take turns, so any number can be dropped while one is being read.
let lastUpload = Promise.resolve();
let unfinished = 0;

// A line under the drop box. `exam` has a name, and an error or else an answer and a page.
function lineFor(exam) {
  const line = document.createElement("li");
  const name = document.createElement(exam.page ? "a" : "strong");
  name.textContent = exam.name;
  if (exam.page) name.href = exam.page;
  line.append(name, `: ${exam.error ?? exam.answer}`);
  if (exam.error) line.className = "bad";
  return line;
}

function report(line, exams) {
  line.replaceWith(...exams.map(lineFor));
  if (exams.some((exam) => exam.error)) {
    uploads.querySelector(".bad").scrollIntoView({ block: "center" });
  }
}

// `found` is a promise of pairs of a path and a File.
function upload(name, found) {
  const line = lineFor({ name, answer: "waiting" });
  uploads.prepend(line);
  const typed = fields.map((field) => [field.name, field.value]);
  // The next exam is another patient's.
  for (const field of fields) field.value = "";
  unfinished += 1;
  lastUpload = lastUpload
    .then(async () => send(await found, typed, line))
    .catch((error) => [{ name, error: error.message }])
    .then((exams) => {
      unfinished -= 1;
      report(line, exams);
      refresh();
    });
}

function send(files, typed, line) {
  const bytes = files.reduce((sum, [, file]) => sum + file.size, 0);
  const { mostFiles, mostBytes } = drop.dataset;
  if (!files.length) throw new Error("There are no files in that.");
  if (files.length > mostFiles || bytes > mostBytes) {
    throw new Error(`One upload may have ${mostFiles} files and ${mostBytes / 1e9} GB.`);
  }
  const form = new FormData();
  for (const [name, value] of typed) form.append(name, value);
  for (const [path, file] of files) form.append("files", file, path);

  const state = line.lastChild;
  const progress = line.appendChild(document.createElement("progress"));
  state.textContent = ": sending";
  // Unlike fetch, this reports how far the upload is.
  const request = new XMLHttpRequest();
  request.open("POST", "exams");
  request.responseType = "json";
  request.upload.onprogress = (event) => (progress.value = event.loaded / event.total);
  request.upload.onload = () => {
    progress.removeAttribute("value");
    state.textContent = ": the model is reading it";
  };
  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new Error("The upload failed. Is the server running?"));
    request.onload = () => {
      const answer = request.response;
      if (request.status !== 200) return reject(new Error(answer?.error ?? request.statusText));
      const others = { name: "Left out, as no scans", answer: answer.left_out.join(", ") };
      resolve(others.answer ? [...answer.exams, others] : answer.exams);
    };
    request.send(form);
  });
}

function nameOf(paths) {
  const tops = [...new Set(paths.map((path) => path.split("/")[0]))];
  return tops.length > 1 ? `${tops[0]} and ${tops.length - 1} more` : (tops[0] ?? "The upload");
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
    const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
    upload(nameOf(files.map(([path]) => path)), files);
    input.value = "";
  };
}

// On the whole window, or a file that misses the box would replace the page.
window.ondragover = (event) => {
  event.preventDefault();
  drop.classList.add("over");
};
window.ondragleave = () => drop.classList.remove("over");
window.ondrop = (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  const name = nameOf([...event.dataTransfer.files].map((file) => file.name));
  upload(name, Promise.all(found).then((parts) => parts.flat()));
};
// Leaving the page would cancel the uploads that still wait.
window.onbeforeunload = (event) => {
  if (unfinished) event.preventDefault();
};

let shownList = "";
function show(html) {
  if (html === shownList) return;
  const focused = list.contains(document.activeElement) ? document.activeElement.id : null;
  const isOpen = list.querySelector("details")?.open;
  list.innerHTML = shownList = html;
  if (isOpen) list.querySelector("details")?.setAttribute("open", "");
  if (focused !== null) (document.getElementById(focused) ?? search).focus({ preventScroll: true });
}

let requests = 0;
let timer;
async function refresh() {
  clearTimeout(timer);
  const number = ++requests;
  const headers = { "X-Search": encodeURIComponent(search.value) };
  const address = new URL(`exams${location.search}`, location.href);
  const html = await fetch(address, { headers })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  // The answer to an earlier search may come last.
  if (number !== requests) return;
  if (html !== null) show(html);
  document.getElementById("offline").hidden = html !== null;
  timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}
timer = setTimeout(refresh, REFRESH_MILLISECONDS);

search.oninput = refresh;
search.onkeydown = async (event) => {
  if (event.key !== "Enter") return;
  await refresh();
  list.querySelector(".exams a")?.focus();
};
window.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  search.select();
  search.focus();
};
