// Keeps all switches of a layer alike, and remembers the choice for the next page.
const chosen = {};
function choose(layer, isShown) {
  chosen[layer] = isShown;
  for (const box of document.querySelectorAll(`[data-shows=${layer}]`)) box.checked = isShown;
  try { localStorage.setItem(`anomexpert-${layer}`, isShown); } catch {}
}
function restore() {
  const given = new URLSearchParams(location.search);
  for (const layer of ["heat", "outline"]) {
    let value = given.get(layer);
    try { value ??= localStorage.getItem(`anomexpert-${layer}`); } catch {}
    if (value) choose(layer, value === "true");
  }
  // A reload must not bring back a choice that has changed since.
  if (given.size) history.replaceState(null, "", location.pathname + location.hash);
}
addEventListener("DOMContentLoaded", restore);
addEventListener("pageshow", restore);
addEventListener("change", ({ target }) => {
  if (target.dataset.shows) choose(target.dataset.shows, target.checked);
});
// Some browsers give each local file a storage of its own, or none. So its links carry the choice.
addEventListener("click", ({ target }) => {
  const link = target.closest("a[href$='.html'], a[href*='.html?']");
  if (link?.protocol === "file:") link.search = new URLSearchParams(chosen);
});
