// Reads the tail's stream of JSON lines into the table.

const maxRows = 200;

const form = document.getElementById("tail");
const button = document.getElementById("submit");
const state = document.getElementById("tail-state");
const table = document.getElementById("tail-table");
let running = null;

function show(line) {
  if (line.note) {
    state.textContent = line.note;
    return;
  }
  const row = document.getElementById("tail-row").content.cloneNode(true);
  for (const cell of row.querySelectorAll("[data-field]")) cell.textContent = line[cell.dataset.field] ?? "";
  row.querySelector("a").href = `./message?id=${encodeURIComponent(line.id)}`;
  table.tBodies[0].prepend(row.firstElementChild);
  table.tBodies[0].rows[maxRows]?.remove();
  table.hidden = false;
  document.getElementById("tail-empty").hidden = true;
}

async function listen(signal) {
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(location.origin + location.pathname, { method: "POST", body, signal });
  if (!response.ok) throw new Error(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) show(JSON.parse(line));
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  running = new AbortController();
  button.textContent = "Stop";
  state.textContent = "Starting…";
  state.classList.remove("error");
  try {
    await listen(running.signal);
  } catch (error) {
    state.textContent = running.signal.aborted ? "Stopped." : error.message;
    state.classList.toggle("error", !running.signal.aborted);
  }
  running = null;
  button.textContent = "Start";
});

addEventListener("pagehide", () => running?.abort());
