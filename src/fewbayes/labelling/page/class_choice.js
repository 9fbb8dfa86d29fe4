// Which classes are on offer, and which key takes each. A class is { name, chance }.

const KEYS = [..."1234567890"];
const [SAME, BEGINS, WORD_BEGINS, HOLDS, UNLIKE] = [0, 1, 2, 3, 4];

const folded = (name) => name.trim().replace(/\s+/g, " ").toLowerCase();
export const isSameName = (a, b) => folded(a) === folded(b);
export const hasNumberedNames = (classes) => classes.some(({ name }) => /^\d/.test(name));

function likeness(name, query) {
  const [whole, part] = [folded(name), folded(query)];
  if (whole === part) return SAME;
  if (whole.startsWith(part)) return BEGINS;
  if (whole.split(/[^\p{L}\p{N}]+/u).some((word) => word.startsWith(part))) return WORD_BEGINS;
  return whole.includes(part) ? HOLDS : UNLIKE;
}

// The classes in the order to show them, and the place of the one that Enter takes, or -1 for none.
export function offer(classes, query, takesNew) {
  const likeliestFirst = classes.toSorted((a, b) => b.chance - a.chance);
  // While every class has a key, it keeps it from one item to the next.
  if (!query) return [classes.length <= KEYS.length ? classes : likeliestFirst.slice(0, KEYS.length), -1];
  const found = likeliestFirst
    .map((each) => ({ ...each, rank: likeness(each.name, query) }))
    .filter(({ rank }) => rank !== UNLIKE)
    .sort((a, b) => a.rank - b.rank || (b.name === query) - (a.name === query))
    .slice(0, KEYS.length - 1);
  const best = found[0]?.rank ?? UNLIKE;
  const fresh = takesNew && best !== SAME ? [{ name: query, isNew: true }] : [];
  // A match in the middle of a word is only listed: "valid" must not turn into "invalid".
  return [[...found, ...fresh], best < HOLDS ? 0 : -1];
}

export function keyOf(classes, name, index) {
  // Beside classes called 2 and 1, the key 1 could mean either. So then a key picks only its namesake.
  if (!hasNumberedNames(classes)) return KEYS[index];
  return KEYS.includes(name) ? name : undefined;
}
