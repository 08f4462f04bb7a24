"use strict";
// Text only ever enters the page as text nodes, so a model's output cannot become markup.
const { groups, colours } = JSON.parse(document.getElementById("explorer-data").textContent);
const byId = (id) => document.querySelector(`#explorer #${id}`);
const CHOICES = ["study", "model", "dataset"];
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
let listed = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function inOwnDirection(tag, className, ...children) {
  return Object.assign(element(tag, className, ...children), { dir: "auto" });
}

function chooseGroup() {
  let matching = groups;
  for (const choice of CHOICES) {
    const select = byId(choice);
    const kept = select.value;
    const names = [...new Set(matching.map((group) => group[choice]))];
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === kept)));
    matching = matching.filter((group) => group[choice] === select.value);
  }
  return matching[0];
}

function listItems() {
  const group = chooseGroup();
  const text = byId("text").value.toLowerCase();
  const verdict = byId("verdict").value;
  const searched = (item) => [item.prompt, item.reference, item.answer, ...item.layers.map((row) => row[2])];
  listed = group.items.filter(
    (item) =>
      (!verdict || String(item.right) === verdict) &&
      searched(item).join("\n").toLowerCase().includes(text),
  );
  byId("verdict").disabled = group.items.every((item) => item.right === null);
  byId("item").replaceChildren(...listed.map((item, place) => new Option(item.prompt.slice(-120), place)));
  const sample = group.outOf > group.items.length ? `, a seeded sample of the run's ${group.outOf}` : "";
  byId("count").textContent = `${listed.length} of ${group.items.length} items${sample}.`;
  showItem();
}

function showItem() {
  const item = listed[byId("item").value];
  const facts = item && {
    Input: item.prompt,
    Reference: item.reference,
    Answer: item.answer,
    Target: item.target,
    Judged: { true: "right", false: "wrong" }[item.right],
  };
  byId("about").replaceChildren(
    ...Object.entries(facts ?? {})
      .filter(([, text]) => text)
      .flatMap(([name, text]) => [element("dt", "", name), inOwnDirection("dd", "", text)]),
  );
  byId("layers").replaceChildren(...(item?.layers ?? []).map(layerRow));
}

function layerRow([layer, label, content, contribution], place, rows) {
  const body = Array.isArray(content)
    ? [tokens(content), bar(contribution, rows)]
    : [inOwnDirection("span", "output", ...marked(content, rows[place - 1]?.[2] ?? content))];
  const row = element("div", "layer", element("b", "", layer), ...body, element("span", "label", label));
  row.style.setProperty("--colour", colours[label] ?? "#c8ccd0");
  return row;
}

function tokens(texts) {
  const visible = (text) => text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");
  return element("span", "output", ...texts.map((text) => element("bdi", "token", visible(text))));
}

function bar(contribution, rows) {
  const largest = Math.max(...rows.map((row) => Math.abs(row[3])), 0.01);
  const fill = element("i", "");
  fill.style.width = `${(50 * Math.abs(contribution)) / largest}%`;
  fill.style[contribution < 0 ? "right" : "left"] = "50%";
  return element("span", "contribution", element("span", "bar", fill), contribution.toFixed(2));
}

// Marks the words that are new since the layer below, and where words were dropped.
function marked(text, below) {
  const [now, before] = [text, below].map((t) => [...segmenter.segment(t)].map((s) => s.segment));
  const common = Array.from({ length: now.length + 1 }, () => new Uint16Array(before.length + 1));
  for (let i = now.length - 1; i >= 0; i--)
    for (let j = before.length - 1; j >= 0; j--)
      common[i][j] =
        now[i] === before[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);

  const pieces = [];
  let [i, j, added, dropped] = [0, 0, "", ""];
  const flush = () => {
    if (added.trim()) pieces.push(element("mark", "", added));
    else if (dropped.trim()) pieces.push(added, Object.assign(element("del", ""), { title: dropped }));
    else pieces.push(added);
    added = dropped = "";
  };
  while (i < now.length || j < before.length) {
    if (now[i] === before[j]) {
      flush();
      pieces.push(now[i++]);
      j++;
    } else if (j === before.length || (i < now.length && common[i + 1][j] >= common[i][j + 1])) added += now[i++];
    else dropped += before[j++];
  }
  flush();
  return pieces;
}

for (const id of [...CHOICES, "text", "verdict"]) byId(id).addEventListener("input", listItems);
byId("item").addEventListener("input", showItem);
listItems();
