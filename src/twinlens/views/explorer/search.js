// Finding items: the best match first, whatever the accents and case.

const PLAIN_LETTERS = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ", "’": "'" };

// Only the Latin, Greek and Cyrillic accents go. In other scripts a mark makes another word.
function folded(text) {
  const bare = String(text).toLowerCase().normalize("NFKD").replace(/[\u0300-\u036f]/g, "");
  return bare.replace(/[ßøłđıæœς’]/g, (letter) => PLAIN_LETTERS[letter]).trim();
}

function rowsOf(group, item) {
  const named = (cells) => Object.fromEntries(group.columns.map((column, place) => [column, cells[place]]));
  return item.rows.map((cells) => ({ ...item, ...named(cells) }));
}

// An item's texts, from those that say most about it to those that say least.
function searched(group, item) {
  const rows = rowsOf(group, item);
  const texts = (...names) => rows.flatMap((row) => names.flatMap((name) => row[name] ?? []));
  item.searched ??= [
    texts("name", "source"),
    texts("reference", "answer", "explained", "contrasted").flatMap((text) => String(text).split(" / ")),
    [...texts("prompt").map((prompt) => prompt.split("\n").at(-1)), rows.at(-1).output ?? ""],
    texts("prompt", "output", "tokens"),
  ].map((own) => [...new Set(own)].map(folded));
  return item.searched;
}

// Lower is better: a whole word beats the start of one, which beats any part, wherever they stand.
function matches(group, items, query) {
  const literal = folded(query).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  if (!literal) return items;
  const [start, end] = ["(?<![\\p{L}\\p{N}])", "(?![\\p{L}\\p{N}])"];
  const patterns = [`^${literal}$`, start + literal + end, start + literal, literal];
  const tests = patterns.map((pattern) => new RegExp(pattern, "u"));
  const rank = (item) => {
    const ranks = searched(group, item).map((texts, field) => {
      const fit = tests.findIndex((test) => texts.some((text) => test.test(text)));
      if (fit < 0) return Infinity;
      // What only an inner layer or a worked example holds comes last, and must start a word.
      if (field === 3) return fit < 3 ? 100 + fit : Infinity;
      return 10 * fit + field;
    });
    return Math.min(...ranks);
  };
  const ranked = items.map((item) => ({ item, rank: rank(item) })).filter(({ rank }) => rank < Infinity);
  return ranked.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
}
