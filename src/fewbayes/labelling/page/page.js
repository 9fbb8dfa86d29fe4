// Users' text only ever reaches the page through textContent, so it is never read as markup.

import { hasNumberedNames, isSameName, keyOf, offer } from "./class_choice.js";

// A class's key waits this many milliseconds, in case it begins a name such as "2nd floor".
const KEY_PAUSE = 250;
// A second Enter this soon after an item appears was not meant for it.
const TIME_TO_LOOK = 300;
const byId = (id) => document.getElementById(id);
const typed = byId("typed");
const withSecret = (path) => path + location.search;

let view = null; // the server's last reply
let waiting = false;
let offered = []; // the classes on show, in the order of their keys
let chosen = -1; // which of them Enter takes while a name is being typed; -1 is none
let pendingKey = null; // the class keys just pressed, the first one's class, and the timer that will pick it
let isEnterDown = false;
let enteredAt = -Infinity; // when an item last appeared because of Enter, or an Enter was passed over

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function put(id, text) {
  byId(id).textContent = text || "";
  byId(id).hidden = !text;
}

const percent = (chance) => (chance > 0.995 ? ">99%" : `${Math.round(100 * chance)}%`);

async function send(action, body) {
  // A key pressed while waiting was not meant for an item that has yet to appear.
  if (waiting) return;
  waiting = true;
  const [sent, byEnter] = [typed.value, isEnterDown];
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const reply = await (await fetch(withSecret(action), body ? post : {})).json();
    if (reply.view && reply.view.item?.row !== view?.item?.row) {
      // Letters typed since then begin the next answer.
      typed.value = typed.value.startsWith(sent) ? typed.value.slice(sent.length) : "";
      if (!typed.value) document.activeElement.blur();
      if (byEnter) enteredAt = performance.now();
    }
    if (reply.view) show(reply.view);
    put("problem", reply.problem);
    return !reply.problem;
  } catch {
    put("problem", "No reply from fewbayes. Run the same command again, and this page will go on: earlier answers are saved.");
    reconnect();
  } finally {
    waiting = false;
  }
}

function reconnect() {
  clearTimeout(reconnect.timer);
  reconnect.timer = setTimeout(() => send("view"), 1000);
}

const answer = (value) => send("answer", { row: view.item.row, answer: value });
const pick = (name) => send("pick", { row: view.item.row, name });
const take = ({ name, isNew }) => (isNew ? answer : pick)(name);
const accept = () => view.item.guess && (view.numeric ? answer : pick)(view.item.guess.answer);
const skip = () => view.item && send("skip", { row: view.item.row });
const undoAnswer = () => view.last && send("undo", { row: view.last.row });
const undo = () => (view.last_renaming ? send("undo-rename", { name: view.last_renaming.name }) : undoAnswer());
const revisit = () => !view.item && view.skipped && send("revisit", {});
const write = () => send("write", {});
const chooseKind = (numeric) => send("kind", { numeric });
// The second click of a double click would land on an item that has yet to be seen.
const onSingleClick = (action) => (event) => (event.detail > 1 ? event.preventDefault() : action());

function show(next) {
  view = next;
  const { item, last } = view;
  document.title = `${view.file} · fewbayes label`;
  put("file", view.file);
  const counts = [[view.labelled, "labelled"], [view.skipped, "skipped"], [view.left, "left"]];
  const told = counts.filter(([count, name]) => count || name !== "skipped");
  put("counts", told.map(([count, name]) => `${count.toLocaleString("en")} ${name}`).join(" · "));
  put("saved", `Each answer is saved at once, in ${view.answers}`);
  put("last", lastStep());
  byId("undo").disabled = !last;
  byId("kind").hidden = !view.asks_kind;
  put("kind-question", `What does “${view.target}” hold?`);
  byId("work").hidden = byId("skip").hidden = !item || view.asks_kind;
  byId("undo").hidden = view.asks_kind;
  byId("done").hidden = Boolean(item);
  byId("revisit").hidden = Boolean(item) || !view.skipped;
  showEnding();
  showRenaming();
  if (item && !view.asks_kind) {
    showItem(item);
    showQuestion(item);
  }
  document.body.dataset.row = item?.row ?? "none";
}

function lastStep() {
  const { last, last_renaming: renaming } = view;
  if (renaming) return `Changed ${renaming.name} to ${renaming.to} in ${renaming.count} answer${renaming.count > 1 ? "s" : ""}`;
  return last && (last.answer === null ? `Skipped ${last.place}` : `Saved ${last.place} as ${last.answer}`);
}

function showRenaming() {
  const before = byId("renamed").value;
  const options = (names) => names.map((name) => new Option(name, name, false, name === before));
  byId("classes-edit").hidden = !view.made_classes.length;
  byId("renamed").replaceChildren(...options(view.made_classes));
  byId("class-names").replaceChildren(...options(view.classes));
  nameRenameButton();
}

function nameRenameButton() {
  const isOther = (name) => name !== byId("renamed").value && isSameName(name, byId("new-name").value);
  byId("rename").textContent = view.classes.some(isOther) ? "Merge" : "Rename";
}

async function rename(event) {
  event.preventDefault();
  if (!(await send("rename", { name: byId("renamed").value, to: byId("new-name").value }))) return;
  byId("new-name").value = "";
  byId("classes-edit").open = false;
  document.activeElement.blur();
  enteredAt = performance.now();
}

function showEnding() {
  const more = view.unreadable - view.unreadable_places.length;
  const places = view.unreadable_places.join(", ") + (more ? ` and ${more.toLocaleString("en")} more` : "");
  put("unreadable", places && `Skipped, as they cannot be read: ${places}. Mend or remove them before predicting.`);
  put("written", view.output && `${view.is_written ? "Written to" : "to"} ${view.output}`);
  byId("next").hidden = view.asks_kind;
  if (!view.item) byId("next").open = true;
  byId("next").querySelector("summary").textContent = view.item ? "When you have labelled enough" : "What to do next";
  // With no row left or skipped, there is nothing to predict.
  const advice = view.advice.slice(view.left + view.skipped ? 0 : 1);
  const list = byId("next").querySelector("ol");
  list.querySelectorAll(".advice").forEach((each) => each.remove());
  for (const [purpose, command] of advice) {
    list.appendChild(element("li", `${purpose}:`, "advice")).append(element("code", command));
  }
}

function showItem(item) {
  put("place", item.place);
  put("text", item.text);
  // A new element, so that the last picture is never shown beside the next one's guess.
  const image = byId("image").cloneNode();
  image.hidden = !item.image;
  if (item.image) image.src = withSecret(item.image);
  byId("image").replaceWith(image);
  byId("cells").replaceChildren(...item.cells.flatMap(([name, cell]) => [element("dt", name), element("dd", cell)]));
  byId("item").scrollTop = 0;
}

function showQuestion({ guess, hint }) {
  put("target", view.target);
  put("hint", view.behind ? "This guess does not use your last answer yet." : hint);
  byId("accept").hidden = !guess;
  put("guess", guess?.answer);
  put("confidence", guess && (view.numeric ? `90%: ${guess.lower} to ${guess.upper}` : percent(guess.chance)));
  typed.inputMode = view.numeric ? "decimal" : "text";
  typed.placeholder = typed.ariaLabel = view.numeric ? "Type the value" : "Type to find a class, or to name a new one";
  findClasses();
  if (view.numeric || !view.item.classes.length) typed.focus();
}

function findClasses() {
  [offered, chosen] = view.numeric ? [[], -1] : offer(view.item.classes, typed.value.trim(), view.takes_new_classes);
  showClasses();
}

function showClasses() {
  const query = typed.value.trim();
  byId("accept").querySelector("kbd").style.visibility = query ? "hidden" : ""; // Enter then has another meaning
  const hasWords = view.numeric && /[^\P{L}e]/iu.test(query);
  put("typing-hint", hasWords && "Only a number can be saved, with no unit. To skip, empty the box and press →.");
  byId("classes").replaceChildren(
    ...offered.map(({ name, chance, isNew }, index) => {
      const button = element("button", "", isNew ? "new" : "");
      button.classList.toggle("chosen", index === chosen);
      const whileTyping = index === chosen ? "Enter" : isNew ? "Shift+Enter" : index === chosen + 1 && "↓";
      const key = query ? whileTyping : keyOf(view.item.classes, name, index);
      if (key) button.append(element("kbd", key));
      button.append(element("bdi", isNew ? `Make a new class “${name}”` : name));
      button.append(element("span", isNew || chance === null ? "" : percent(chance), "chance"));
      button.style.setProperty("--chance", `${100 * (chance ?? 0)}%`);
      button.onclick = onSingleClick(() => take({ name, isNew }));
      return button;
    }),
  );
}

function submit(event) {
  event.preventDefault();
  const text = typed.value.trim();
  if (!text) return;
  if (view.numeric) return answer(text);
  if (chosen >= 0) return take(offered[chosen]);
  const how = view.takes_new_classes ? "To make it a new class, press Shift+Enter." : "The model takes no new ones.";
  put("typing-hint", `Nothing was saved, as no class begins with “${text}”. ${how}`);
}

function keyWhileNaming(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, Tab: typed.value && (event.shiftKey ? -1 : 1) }[event.key];
  if (event.key === "Escape") {
    typed.value = "";
    typed.blur();
    findClasses();
  } else if (step && offered.length && typed.value.trim()) {
    event.preventDefault();
    chosen = (Math.max(chosen, step < 0 ? 0 : -1) + step + offered.length) % offered.length;
    showClasses();
  }
}

function settlePendingKey(how) {
  const { keys, name, timer } = pendingKey;
  clearTimeout(timer);
  pendingKey = null;
  if (how === "pick") return pick(name);
  typed.value = keys;
  typed.focus();
  findClasses();
}

// Of several class keys in a row, only the first was pressed with this item in view.
function holdKey(key, name) {
  clearTimeout(pendingKey?.timer);
  const timer = setTimeout(settlePendingKey, KEY_PAUSE, "pick");
  pendingKey = { keys: (pendingKey?.keys ?? "") + key, name: pendingKey?.name ?? name, timer };
}

function enter(event) {
  const isHeld = event.repeat || isEnterDown;
  isEnterDown = true;
  if (isHeld) return event.preventDefault();
  if (pendingKey) {
    event.preventDefault();
    return settlePendingKey("pick");
  }
  if (event.shiftKey && event.target === typed && offered.at(-1)?.isNew) {
    event.preventDefault();
    return take(offered.at(-1));
  }
  // With something typed, or on a button, Enter already has its meaning.
  const isBare = event.target === document.body || (event.target === typed && !typed.value.trim());
  if (!isBare || !view.item || view.asks_kind) return;
  event.preventDefault();
  if (waiting || performance.now() - enteredAt < TIME_TO_LOOK) enteredAt = performance.now();
  else accept();
}

// No letter is a command while there is something to label: letters are only ever text.
function character(event) {
  const { key } = event;
  if (view.asks_kind) return ["1", "2"].includes(key) && (event.preventDefault(), chooseKind(key === "2"));
  if (!view.item) return key.toLowerCase() === "r" && revisit();
  if (event.target === typed || (key === " " && !pendingKey)) return;
  if (event.repeat) return event.preventDefault();
  const { classes } = view.item;
  const picked = !view.numeric && !typed.value && offered.find(({ name }, index) => keyOf(classes, name, index) === key);
  // Among classes such as 1 and 2, two digits are a name: perhaps that of the class 12.
  if (pendingKey && (!picked || hasNumberedNames(classes))) return settlePendingKey("type");
  if (picked || key === "/") event.preventDefault();
  if (!picked) typed.focus();
  else if (!waiting) holdKey(key, picked.name);
}

document.addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (byId("renaming").contains(event.target)) return;
  if (event.key === "Enter") return enter(event);
  if ([...event.key].length === 1) return character(event);
  const move = { ArrowRight: skip, ArrowLeft: undo }[event.key];
  if (move && !typed.value && !pendingKey && !view.asks_kind) return event.repeat || move();
  if (event.target === typed) keyWhileNaming(event);
});
document.addEventListener("keyup", (event) => event.key === "Enter" && (isEnterDown = false));
window.addEventListener("blur", () => (isEnterDown = false));

typed.oninput = findClasses;
byId("renaming").oninput = nameRenameButton;
byId("renaming").onsubmit = rename;
byId("typing").onsubmit = submit;
const kinds = { "as-classes": () => chooseKind(false), "as-numbers": () => chooseKind(true) };
for (const [id, action] of Object.entries({ accept, skip, undo, revisit, write, ...kinds })) {
  byId(id).onclick = onSingleClick(action);
}
send("view");
