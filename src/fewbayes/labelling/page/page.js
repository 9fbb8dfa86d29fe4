// Users' text only ever reaches the page through textContent, so it is never read as markup.

const KEYS = [..."1234567890"];
const byId = (id) => document.getElementById(id);
const typed = byId("typed");

let view = null; // the server's last reply
let waiting = false;
let offered = []; // the classes on show, in the order of their keys
let chosen = 0; // which of them Enter takes while a name is being typed

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function put(id, text) {
  byId(id).textContent = text ?? "";
  byId(id).hidden = !text;
}

const percent = (chance) => (chance > 0.995 ? ">99%" : `${Math.round(100 * chance)}%`);

async function send(action, body) {
  // A key pressed while waiting was not meant for an item that has yet to appear.
  if (waiting) return;
  waiting = true;
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const reply = await (await fetch(action, body ? post : {})).json();
    if (reply.view) show(reply.view);
    put("problem", reply.problem);
  } catch {
    put("problem", "No reply from fewbayes. Run the same command again, then reload: earlier answers are saved.");
  } finally {
    waiting = false;
  }
}

const answer = (value) => send("answer", { row: view.item.row, answer: value });
const accept = () => view.item.guess && answer(view.item.guess.answer);
const skip = () => view.item && send("skip", { row: view.item.row });
const undo = () => view.last && send("undo", { row: view.last.row });
const revisit = () => !view.item && view.skipped && send("revisit", {});

function show(next) {
  const moved = next.item?.row !== view?.item?.row;
  view = next;
  const { item, last } = view;
  document.title = `${view.file} · fewbayes label`;
  put("file", view.file);
  const counts = [[view.labelled, "labelled"], [view.skipped, "skipped"], [view.left, "left"]];
  const told = counts.filter(([count, name]) => count || name !== "skipped");
  put("counts", told.map(([count, name]) => `${count.toLocaleString("en")} ${name}`).join(" · "));
  put("saved", `Each answer is saved at once, in ${view.answers}`);
  put("last", last && (last.answer === null ? `Skipped ${last.place}` : `Saved ${last.place} as ${last.answer}`));
  byId("undo").disabled = !last;
  byId("work").hidden = byId("skip").hidden = !item;
  byId("done").hidden = Boolean(item);
  byId("revisit").hidden = Boolean(item) || !view.skipped;
  if (moved) {
    typed.value = "";
    document.activeElement.blur();
  }
  if (item) {
    showItem(item);
    showQuestion(item);
  }
  document.body.dataset.row = item?.row ?? "none";
}

function showItem(item) {
  put("place", item.place);
  put("text", item.text);
  // A new element, so that the last picture is never shown beside the next one's guess.
  const image = byId("image").cloneNode();
  image.hidden = !item.image;
  if (item.image) image.src = item.image;
  byId("image").replaceWith(image);
  byId("cells").replaceChildren(...item.cells.flatMap(([name, cell]) => [element("dt", name), element("dd", cell)]));
  byId("item").scrollTop = 0;
}

function showQuestion({ guess, hint }) {
  put("target", view.target);
  put("hint", view.behind ? "This guess does not yet take in your last answer." : hint);
  byId("accept").hidden = !guess;
  put("guess", guess?.answer);
  put("doubt", guess && (view.numeric ? `90%: ${guess.lower} to ${guess.upper}` : percent(guess.chance)));
  byId("typing-key").hidden = view.numeric;
  typed.inputMode = view.numeric ? "decimal" : "text";
  typed.placeholder = typed.ariaLabel = view.numeric ? "Type the value" : "Add or find a class";
  showClasses();
  if (view.numeric || !view.item.classes.length) typed.focus();
}

function classesToOffer(query) {
  const all = view.item.classes;
  const likeliestFirst = all.toSorted((a, b) => b.chance - a.chance);
  // While every class has a key, it keeps it from one item to the next.
  if (!query) return all.length <= KEYS.length ? all : likeliestFirst.slice(0, KEYS.length);
  const wanted = query.toLowerCase();
  const same = all.filter(({ name }) => name.toLowerCase() === wanted);
  const alike = likeliestFirst.filter((each) => each.name.toLowerCase().includes(wanted) && !same.includes(each));
  const found = [...same, ...alike].slice(0, KEYS.length - 1);
  // Enter saves what was typed: "valid" must not turn into "invalid".
  const isKnown = same.length || (found.length && !view.takes_new_classes);
  return isKnown ? found : [{ name: query, isNew: true }, ...found];
}

function showClasses() {
  const query = typed.value.trim();
  offered = view.numeric ? [] : classesToOffer(query);
  byId("classes").replaceChildren(
    ...offered.map(({ name, chance, isNew }, index) => {
      const button = element("button", "", query && index === chosen ? "chosen" : "");
      const remark = isNew ? "new class" : chance === null ? "" : percent(chance);
      const key = query ? ["Enter", "↓"][index - chosen] : KEYS[index];
      if (key) button.append(element("kbd", key));
      button.append(element("bdi", name), element("span", remark, "chance"));
      button.style.setProperty("--chance", `${100 * (chance ?? 0)}%`);
      button.onclick = () => answer(name);
      return button;
    }),
  );
}

function submit(event) {
  event.preventDefault();
  const text = typed.value.trim();
  if (!text) accept();
  else answer(view.numeric ? text : offered[chosen].name);
}

function keyWhileNaming(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, Tab: typed.value && (event.shiftKey ? -1 : 1) }[event.key];
  if (event.key === "Escape") {
    typed.value = "";
    typed.blur();
  } else if (step && offered.length) {
    event.preventDefault();
    chosen = (chosen + step + offered.length) % offered.length;
  } else return;
  showClasses();
}

function actionOf(event) {
  const key = event.key.toLowerCase();
  const always = { s: skip, u: undo, r: revisit }[key];
  if (always || !view.item) return always;
  // In the box or on a button, Enter already has its meaning.
  if (key === "enter") return event.target === document.body ? accept : null;
  if (view.numeric) return null;
  if (key === "n" || key === "/") return () => typed.focus();
  const picked = offered[KEYS.indexOf(key)];
  return picked && (() => answer(picked.name));
}

document.addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  // A key held down must not label one item after another.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.target === typed && !view.numeric) return keyWhileNaming(event);
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
});

typed.oninput = () => {
  chosen = 0;
  showClasses();
};
byId("typing").onsubmit = submit;
for (const [id, action] of Object.entries({ accept, skip, undo, revisit })) byId(id).onclick = action;
send("view");
