// The address holds the view. Every change goes through `go`, and `draw` sets controls and content alike.

const root = document.getElementById("layer-explorer");
const form = root.querySelector("form");
const control = (name) => form.querySelector(`[name=${name}]`);
const GROUPED_BY = ["study", "model", "data"];
const KEYS = [...GROUPED_BY, "answers", "search", "item", "position"];
const hasAddress = location.protocol !== "about:"; // a notebook's frame has none

async function readData() {
  const script = document.getElementById("explorer-data");
  if (script.type === "application/json") return JSON.parse(script.textContent);
  const packed = await fetch(`data:application/gzip;base64,${script.textContent}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const { groups, colours, terms } = await readData();
let shown; // what `resolve` last gave

// The nearest view that exists. `kept` is the item on show, which is looked for in other data too.
function resolve(wish, kept) {
  const view = { ...wish };
  const choices = {};
  let left = groups;
  for (const key of GROUPED_BY) {
    choices[key] = distinct(left, key);
    if (!choices[key].includes(view[key])) view[key] = choices[key][0];
    left = left.filter((group) => group[key] === view[key]);
  }
  const [group] = left;
  choices.answers = distinct(group.items, "right").length > 1 ? ["", "right", "wrong"] : [];
  if (!choices.answers.includes(view.answers)) view.answers = "";
  if (group.items.length === 1) view.search = "";

  const judged = group.items.filter((item) => !view.answers || item.right === (view.answers === "right"));
  const listed = matches(group, judged, view.search ?? "");
  const filteredOut = view.search ? matches(group, group.items, view.search).length - listed.length : 0;
  const named = group.items.filter((item) => kept && folded(item.name) === folded(kept.name));
  const byId = (items) => items.find((item) => item.id === view.item);
  const item = byId(named) ?? named[0] ?? byId(group.items) ?? listed[0];
  view.item = item?.id;

  const rows = item ? rowsOf(group, item) : [];
  choices.position = distinct(rows, "position").sort((a, b) => a - b);
  view.position = choices.position.find((position) => String(position) === String(wish.position)) ?? choices.position.at(-1);
  return { view, choices, group, listed, filteredOut, item, rows };
}

function fill(name, values, label = (value) => value) {
  const select = control(name);
  select.replaceChildren(...values.map((value) => new Option(label(value), value)));
  select.value = shown.view[name] ?? "";
  select.closest("label").hidden = values.length < 2;
}

function draw() {
  const { view, choices, group, listed, item, rows } = shown;
  for (const key of GROUPED_BY) fill(key, choices[key]);
  fill("answers", choices.answers, (value) => value || "all");
  fill("position", choices.position, (at) => `${at}: ${visibleToken(rows.find((row) => row.position === at).token ?? "")}`);

  const isOutside = item && !listed.includes(item);
  const names = new Map(listed.map((own) => [own.id, `${own.id}: ${own.name}`]));
  if (isOutside) names.set(item.id, `${item.id}: ${item.name} (outside the filter)`);
  fill("item", [...names.keys()], (id) => names.get(id));
  const place = listed.indexOf(item);
  control("previous").disabled = place <= 0;
  control("next").disabled = place === listed.length - 1;
  control("search").value = view.search ?? "";
  control("item").closest("label").hidden = false;
  for (const part of [control("search").closest("label"), form.querySelector(".picker")]) part.hidden = group.items.length === 1;
  form.hidden = !form.querySelector(":scope > :not([hidden])");

  root.querySelector(".count").textContent = count(shown);
  root.querySelector(".missing").textContent = shown.missing ?? "";
  root.querySelector(".item").replaceChildren(...(item ? itemView(group, rows, view.position, colours[group.study], terms[group.study]) : []));
  const prompt = root.querySelector(".prompt");
  if (prompt) prompt.scrollTop = prompt.scrollHeight; // a prompt's end matters most
}

function count({ group, listed, filteredOut }) {
  const held = group.items.length;
  if (group.outOf === 1) return "";
  const where = GROUPED_BY.map((key) => group[key]).filter(Boolean).join(", ");
  const found = listed.length === held ? `${held} items` : `${listed.length || "None"} of ${held} items match`;
  const rest = ` This page holds a seeded sample of the run's ${group.outOf}. For all of them, run again with “examples: ${group.outOf}” in the config. No model runs again.`;
  const hidden = filteredOut ? ` The filter on answers hides ${filteredOut} more that the search finds.` : "";
  return `${found}${where && ` (${where})`}.${hidden}${group.outOf > held ? rest : ""}`;
}

function go(change, { kept, replace } = {}) {
  // A position belongs to one prompt, so any other opens at its last token.
  shown = resolve({ ...shown.view, position: null, ...change }, kept);
  draw();
  if (!hasAddress) return;
  const address = new URL(location);
  for (const key of KEYS) {
    const value = String(shown.view[key] ?? "");
    if (value) address.searchParams.set(key, value);
    else address.searchParams.delete(key);
  }
  address.hash = root.closest("section")?.id ?? "";
  history[replace ? "replaceState" : "pushState"](null, "", address);
}

function followAddress() {
  const given = new URLSearchParams(location.search);
  shown = resolve(Object.fromEntries(KEYS.map((key) => [key, given.get(key)])));
  const absent = [...GROUPED_BY, "item"].filter((key) => given.get(key) && given.get(key) !== shown.view[key]);
  if (absent.length) shown.missing = `This page has no ${absent[0]} “${given.get(absent[0])}”, which the link names, so it shows another.`;
  draw();
}

form.addEventListener("input", ({ target: { name, value } }) => {
  if (name === "study") go({ study: value, item: null, search: "", answers: "" });
  else if (GROUPED_BY.includes(name)) go({ [name]: value }, { kept: shown.item });
  else if (name !== "search") go({ [name]: value });
  // A search opens its best match, and takes one step of the history however long it is.
  else go({ search: value, item: value.trim() ? null : shown.view.item }, { replace: Boolean(shown.view.search) });
});
form.addEventListener("submit", (event) => event.preventDefault());
root.addEventListener("click", ({ target }) => {
  const step = { previous: -1, next: 1 }[target.name];
  if (step) go({ item: shown.listed[shown.listed.indexOf(shown.item) + step].id });
  const position = target.closest("[data-position]")?.dataset.position;
  if (!position) return;
  // The map is drawn anew, so it is given back its scroll and its focus.
  const { scrollLeft } = root.querySelector(".map");
  go({ position });
  root.querySelector(".map").scrollLeft = scrollLeft;
  root.querySelector(`[data-position="${position}"]`).focus({ preventScroll: true });
});
addEventListener("popstate", followAddress);
followAddress();
