// Text from the bank reaches the page only through textContent and value, never as markup.
const $ = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fileName = (source) => source.split("/").at(-1);

let token = sessionStorage.getItem("token");
let shown; // The search whose results are on the page, which is the one to download.
let running; // Aborts the search in flight, so that a slow answer cannot replace a newer one.

async function ask(path, body, signal) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    showForm("unlock");
    throw new Error(token ? "That token is not this server's." : "");
  }
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.error ?? `The server answered with status ${response.status}.`);
}

function showForm(name) {
  for (const form of document.forms) form.hidden = form.id !== name;
  $(name).querySelector("input").focus();
}

function showProblem(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

function showResults(search, results, status) {
  shown = search;
  $("results").replaceChildren(...results.map(resultItem));
  $("results").ariaBusy = "false";
  $("status").textContent = status;
  $("downloads").hidden = !results.length;
}

function resultItem({ score, text, source, id }) {
  const item = $("result").content.cloneNode(true);
  for (const [name, value] of Object.entries({ score: score.toFixed(3), text, source: fileName(source), id })) {
    item.querySelector(`.${name}`).textContent = value;
  }
  item.querySelector(".source").title = source;
  item.querySelector(".fill").style.width = `${100 * Math.max(0, score)}%`;
  item.querySelector(".similar").addEventListener("click", () => {
    $("query").value = text.slice(0, $("query").maxLength).toWellFormed();
    $("search").requestSubmit();
    scrollTo(0, 0);
  });
  return item;
}

async function showInfo() {
  const info = await (await ask("info")).json();
  $("about").textContent = `${info.bank} · ${counted(info.sentences, "sentence")} · version ${info.version}`;
  $("about").title = `Encoder: ${info.encoder}`;
  $("about").dataset.version = info.version;
  $("sources").replaceChildren(...info.sources.map((source) => new Option(fileName(source), source)));
  $("k").max = info.max_results;
}

function searchFromForm() {
  const search = { queries: [$("query").value], languages: $("language").value.split(/[\s,]+/).filter(Boolean) };
  if ($("source").value.trim()) search.sources = [$("source").value.trim()];
  for (const name of ["k", "min_chars", "max_chars", "min_score"]) {
    if ($(name).value) search[name] = $(name).valueAsNumber;
  }
  for (const name of ["distinct", "rerank", "exact"]) search[name] = $(name).checked;
  return search;
}

async function runSearch() {
  running?.abort();
  running = new AbortController();
  const [search, { signal }, start] = [searchFromForm(), running, performance.now()];
  $("results").ariaBusy = "true";
  $("status").textContent = "Searching…";
  try {
    const { version, results } = await (await ask("search", search, signal)).json();
    const took = `${counted(results.length, "neighbour")} in ${Math.round(performance.now() - start)} ms`;
    showProblem("");
    showResults(search, results, results.length ? took : "No sentence passes these filters.");
    if (String(version) !== $("about").dataset.version) await showInfo();
  } catch (error) {
    if (signal.aborted) return;
    showProblem(error.message);
    showResults(undefined, [], "");
  }
}

async function download(format) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await ask(`search?format=${format}`, shown)).blob());
  link.download = `neighbours.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function start() {
  try {
    await showInfo();
    if (token) sessionStorage.setItem("token", token);
    showProblem("");
    showForm("search");
    showResults(undefined, [], "Type a sentence to see the bank's nearest ones.");
  } catch (error) {
    showProblem(error.message);
  }
}

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  $("token").value = "";
  start();
});
$("search").addEventListener("submit", (event) => {
  event.preventDefault();
  runSearch();
});
$("filters").addEventListener("change", () => $("query").value.trim() && $("search").requestSubmit());
for (const button of $("downloads").children) {
  button.addEventListener("click", () => download(button.value).catch((error) => showProblem(error.message)));
}
start();
