// Pushed updates, actions and drafts. The server renders every page.

import { morphChildren } from "./morph.js";

const [frame, toast, offline] = ["frame", "toast", "offline"].map((id) => document.getElementById(id));
const settings = document.body.dataset;
const all = (selector, root = frame) => [...root.querySelectorAll(selector)];

// The key that actions need arrives once, with the cookie. See guard.py.
if (location.hash.startsWith("#key=")) {
  // Only signing in redirects. A link from a model or another site must not replace the key.
  const isSigningIn = performance.getEntriesByType("navigation")[0]?.redirectCount !== 0;
  if (isSigningIn || !localStorage.getItem("key")) localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

// Times

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const today = new Intl.DateTimeFormat(undefined, { ...clock, second: "2-digit" });
const otherDay = new Intl.DateTimeFormat(undefined, { ...clock, year: "numeric", month: "short", day: "numeric" });

function localize(root) {
  for (const time of all("time", root)) {
    const date = new Date(time.dateTime);
    time.title = time.textContent;
    time.textContent = (date.toDateString() === new Date().toDateString() ? today : otherDay).format(date);
  }
}

// Drafts

const draftName = (field) => `draft ${field.form.dataset.key} ${field.name}`;
const DRAFTED = "form[method=post] :is(textarea, select, input[type=text], input[type=date])";

function restoreDrafts() {
  for (const field of all(DRAFTED)) {
    const draft = localStorage.getItem(draftName(field));
    if (draft !== null && draft !== field.value && field !== document.activeElement) field.value = draft;
  }
}

frame.addEventListener("input", ({ target }) => {
  if (target.matches(DRAFTED)) localStorage.setItem(draftName(target), target.value);
});

// Updates

const followed = () => [...all("pre.follow"), ...(all("form.docked").length ? [document.scrollingElement] : [])];
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 40;
const scrollToEnd = (box) => (box.scrollTop = box.scrollHeight);

function update({ html, title }) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  localize(fresh.content);
  const scrolledAway = followed().filter((box) => !isAtEnd(box));
  morphChildren(frame, fresh.content);
  restoreDrafts();
  for (const box of followed()) if (!scrolledAway.includes(box)) scrollToEnd(box);
  document.title = title;
}

let stream;

// A hidden tab lets go of its stream, since a browser allows only six connections to a server.
function listen() {
  stream?.close();
  if (document.hidden || !settings.events) return;
  stream = new EventSource(settings.events + location.search);
  stream.onmessage = ({ data }) => {
    offline.hidden = true;
    update(JSON.parse(data));
  };
  stream.onerror = () => {
    offline.hidden = false;
    if (stream.readyState === EventSource.CLOSED) setTimeout(listen, 3000); // A proxy's error ends its own retries.
  };
}

document.addEventListener("visibilitychange", listen);

// Actions

let toastTimer;

function say(text, tone = "") {
  toast.textContent = text;
  toast.className = tone;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), tone ? 15000 : 4000);
}

async function post(form) {
  const size = all("input[type=file]", form).flatMap((input) => [...input.files]).reduce((sum, file) => sum + file.size, 0);
  if (size > settings.uploadBytes) throw new Error(`Files may have ${settings.uploadBytes} bytes in all.`);
  const request = { method: "POST", body: new FormData(form), headers: { "X-Hostbus-Key": localStorage.getItem("key") } };
  const response = await fetch(form.getAttribute("action"), request).catch(() => {
    throw new Error("The console cannot be reached.");
  });
  const isJson = response.headers.get("content-type") === "application/json";
  const answer = isJson ? await response.json() : { error: await response.text() };
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const sending = new WeakSet();

frame.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (sending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  sending.add(form);
  form.ariaBusy = "true";
  try {
    const { message, go } = await post(form);
    for (const field of all(DRAFTED, form)) localStorage.removeItem(draftName(field));
    HTMLFormElement.prototype.reset.call(form); // A field named "reset" would hide the method.
    if (go) return location.assign(go);
    if (!settings.events) {
      sessionStorage.setItem("message", message);
      return location.reload();
    }
    say(message);
    if (form.matches(".docked")) scrollToEnd(document.scrollingElement);
  } catch (error) {
    say(error.message, "bad");
  } finally {
    sending.delete(form);
    form.ariaBusy = null;
  }
});

frame.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

localize(frame);
restoreDrafts();
frame.querySelector("header [aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
followed().forEach(scrollToEnd);
say(sessionStorage.getItem("message") ?? "");
sessionStorage.removeItem("message");
listen();
