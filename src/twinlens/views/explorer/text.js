// Text only ever enters the page as text nodes, so a model's output cannot become markup.

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function inOwnDirection(node) {
  return Object.assign(node, { dir: "auto" });
}

const SIGNS = { " ": "·", "\n": "↵", "\t": "⇥" };
const escaped = (character) => SIGNS[character] ?? `\\u{${character.codePointAt(0).toString(16)}}`;

// A token, with a sign for everything that has no ink.
function visibleToken(text) {
  return text.replace(/[\p{White_Space}\p{Cc}\p{Cf}]/gu, escaped) || "∅";
}

// Running text keeps its spaces, and the joiners that Persian and emoji need.
function visibleText(text) {
  return text.replace(/\p{Cc}|[\u200b\u202a-\u202e\u2066-\u2069\ufeff]/gu, (character) =>
    character === "\n" ? "↵\n" : escaped(character),
  );
}

function number(value) {
  const rounded = Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));
  return rounded.toLocaleString("en", { maximumFractionDigits: 4 });
}

const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2);

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const MOST_WORD_PAIRS = 4e6;
const pieces = (text) => [...segmenter.segment(text)].map(({ segment }) => segment);
const isWord = (piece) => piece.trim() !== "";

// For each word of `now`, its place in `before`, or -1. Spaces are left out: they would match anywhere.
function alignment(now, before) {
  const common = Array.from({ length: now.length + 1 }, () => new Uint16Array(before.length + 1));
  for (let i = now.length - 1; i >= 0; i--)
    for (let j = before.length - 1; j >= 0; j--)
      common[i][j] = now[i] === before[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  const places = [];
  for (let j = 0; places.length < now.length; ) {
    const i = places.length;
    if (now[i] === before[j]) places.push(j++);
    else if (j === before.length || common[i + 1][j] >= common[i][j + 1]) places.push(-1);
    else j++;
  }
  return places;
}

// The text, marked where words are new since `earlier`, and where words were only dropped.
function withChanges(text, earlier) {
  const all = pieces(visibleText(text));
  const [now, before] = [all, pieces(visibleText(earlier))].map((own) => own.filter(isWord));
  if (now.length * before.length > MOST_WORD_PAIRS) return [visibleText(text)];
  const places = alignment(now, before);
  const nodes = [];
  let [word, expected, replaced] = [0, 0, false];
  const markDropped = (end) => {
    const dropped = before.slice(expected, end).join(" ");
    if (dropped && !replaced) nodes.push(Object.assign(element("del"), { title: `dropped: ${dropped}` }));
    [expected, replaced] = [end + 1, false];
  };
  for (const piece of all) {
    const place = isWord(piece) ? places[word++] : undefined;
    if (place >= 0) markDropped(place);
    if (place === -1) replaced = true;
    nodes.push(place === -1 ? element("mark", "", piece) : piece);
  }
  markDropped(before.length);
  return nodes;
}
