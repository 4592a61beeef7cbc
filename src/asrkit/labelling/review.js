"use strict";
// Users' text only ever goes into `value` and `textContent`.
const data = JSON.parse(document.getElementById("data").textContent);
const list = document.getElementById("rows");
const more = document.getElementById("more");
const storageKey = `asrkit-review-${data.key}`;
const droppedAtFirst = new Set(data.dropped);
const PAGE = 100;

// By a row's index: its new `text`, and whether it is `dropped`. They outlast a reload where the browser allows.
let edits = {};
let isStored = true;
let isSaved = true;
try {
  edits = JSON.parse(localStorage.getItem(storageKey)) ?? {};
} catch {
  isStored = false;
}

const textOf = (index) => edits[index]?.text ?? data.rows[index].text;
const isDropped = (index) => edits[index]?.dropped ?? droppedAtFirst.has(index);
const isEdited = (index) => textOf(index) !== data.rows[index].text;

function edit(index, change) {
  edits[index] = { ...edits[index], ...change };
  isSaved = false;
  try {
    localStorage.setItem(storageKey, JSON.stringify(edits));
  } catch {
    isStored = false;
  }
  summarise();
}

function summarise() {
  const touched = [...new Set([...Object.keys(edits).map(Number), ...droppedAtFirst])];
  const counts = [
    `${data.rows.length} rows`,
    `${touched.filter((index) => isEdited(index) && !isDropped(index)).length} corrected`,
    `${touched.filter(isDropped).length} dropped`,
  ];
  if (data.shown.length < data.rows.length) counts.push(`the worst ${data.shown.length} are shown`);
  if (!isStored) counts.push("this browser keeps no edits, so save before you leave");
  document.getElementById("summary").textContent = counts.join(" · ");
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card({ index, note, heard, audio }) {
  const row = data.rows[index];
  const player = element("audio", { controls: true, preload: "none", ...(audio && { src: audio }) });
  const field = element("textarea", { value: textOf(index), dir: "auto", spellcheck: false, ariaLabel: "Transcript" });
  const drop = element("input", { type: "checkbox", checked: isDropped(index) });
  const heading = element("h2", { textContent: row.id ?? "" });
  const facts = element("small", { textContent: audio ? note : `${note}; no audio` });
  const article = element("article", {}, element("div", {}, heading, facts, player, element("label", {}, drop, " Drop")), field);

  const mark = () => {
    article.classList.toggle("edited", isEdited(index));
    article.classList.toggle("dropped", isDropped(index));
  };
  const takeText = () => {
    edit(index, { text: field.value.replace(/[\r\n\t]+/g, " ").trim() });
    mark();
  };
  if (heard !== null) {
    const use = element("button", { type: "button", textContent: "Use what was heard" });
    use.onclick = () => {
      field.value = heard;
      takeText();
    };
    article.append(element("div", { className: "heard" }, element("bdi", { textContent: heard }), use));
  }
  field.oninput = takeText;
  drop.onchange = () => {
    edit(index, { dropped: drop.checked });
    mark();
  };
  player.onplay = () => list.querySelectorAll("audio").forEach((other) => other === player || other.pause());
  field.onkeydown = (event) => {
    if (event.isComposing) return; // Enter then chooses among an input method's candidates.
    if (event.ctrlKey && event.code === "Space") {
      event.preventDefault();
      player.paused ? player.play() : player.pause();
    } else if (event.key === "Enter") {
      event.preventDefault();
      if (!article.nextElementSibling) showMore();
      article.nextElementSibling?.querySelector("textarea").focus();
      article.nextElementSibling?.querySelector("audio").play();
    }
  };
  mark();
  return article;
}

function showMore() {
  const done = list.childElementCount;
  list.append(...data.shown.slice(done, done + PAGE).map(card));
  more.hidden = list.childElementCount === data.shown.length;
}

function save() {
  const lines = data.rows.flatMap((row, index) =>
    isDropped(index) ? [] : [JSON.stringify({ ...row, text: textOf(index) }) + "\n"],
  );
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  element("a", { href, download: data.file }).click();
  isSaved = true;
}

more.onclick = showMore;
document.getElementById("save").onclick = save;
window.onbeforeunload = (event) => {
  if (!isSaved && !isStored) event.preventDefault();
};
showMore();
summarise();
