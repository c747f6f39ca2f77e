// Keyboard shortcuts, pasting an id, copying, ticking and the theme.

const messageID = /\b[0-7][0-9A-HJKMNP-TV-Z]{25}\b/i;
const isTyping = (element) => element.matches?.("input:not([type=checkbox]), textarea, select");
let previousKey = "";

function moveThroughRows(step) {
  const links = [...document.querySelectorAll("a[data-row], [data-row] a")];
  const at = links.indexOf(document.activeElement);
  links[Math.min(Math.max(at + step, 0), links.length - 1)]?.focus();
}

function actionFor(key) {
  if (previousKey === "g") {
    const section = [...document.querySelectorAll("#sections a")].find((link) => link.dataset.key === key);
    if (section) return () => section.click();
  }
  return {
    "/": () => document.getElementById("find").focus(),
    "?": () => document.getElementById("keys").togglePopover(),
    j: () => moveThroughRows(1),
    k: () => moveThroughRows(-1),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (isTyping(event.target)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionFor(event.key);
  previousKey = event.key;
  if (action) {
    event.preventDefault();
    action();
  }
});

document.addEventListener("paste", (event) => {
  const id = event.clipboardData.getData("text").match(messageID)?.[0];
  if (id && (event.target.id === "find" || !isTyping(event.target))) location.assign(`./find?q=${id}`);
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  // Without HTTPS there is no clipboard, and the selection is all that can be offered.
  if (!navigator.clipboard) return getSelection().selectAllChildren(button.previousElementSibling);
  await navigator.clipboard.writeText(button.dataset.copy);
  button.animate({ color: ["var(--good)", "var(--good)"], scale: [1.25, 1] }, 500);
});

document.addEventListener("change", (event) => {
  if (!event.target.matches("[data-tick-all]")) return;
  for (const box of document.querySelectorAll("[name=id][type=checkbox]")) box.checked = event.target.checked;
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("onmessage-theme", root.dataset.theme);
});

// A notice is for one showing, not for a reload or a shared link.
const query = new URLSearchParams(location.search);
if (query.has("done")) {
  query.delete("done");
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
}
