// Every page works without this. It keeps pages up to date, and takes the steps of long actions.
"use strict";

const POLL_MS = 2000;
const DEADLINE_MS = 15000;
const THEME = "scribe-worker-theme";

let address = location.href; // What the page shows now, which a search may have moved on from.
let live = true;
let shown = "";

// Before the first paint, so that a chosen theme doesn't flash.
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = document.documentElement.dataset.theme || system;
  const next = current === "dark" ? "light" : "dark";
  const chosen = next === system ? "" : next;
  document.documentElement.dataset.theme = chosen;
  localStorage.setItem(THEME, chosen);
}

const localTime = new Intl.DateTimeFormat(undefined, {
  weekday: "short", day: "numeric", month: "short",
  hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

function localise(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    time.textContent = localTime.format(new Date(time.dateTime));
  }
}

function isSameKind(a, b) {
  return a.nodeName === b.nodeName && a.id === b.id;
}

// Changes only what differs, so that focus, selections, typing and scrolling survive.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

function updateChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const wantedIds = new Set(wanted.map((child) => child.id));
  const byId = new Map([...old.children].map((child) => [child.id, child]));
  let next = old.firstChild;
  for (const child of wanted) {
    const match = child.id ? byId.get(child.id) : null;
    // Moving an element would take its focus, so what stands before it goes instead.
    while (next && next !== match && (match?.isConnected || (next.id && !wantedIds.has(next.id)))) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
    if (next && isSameKind(next, child)) {
      update(next, child);
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
    byId.delete(child.id);
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

function sayOffline(message) {
  const notice = document.getElementById("offline");
  notice.hidden = !message;
  if (notice.textContent !== message) notice.textContent = message;
}

// Says whether the page that came was one of ours.
async function load(url, method = "GET") {
  let response;
  let text;
  try {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    response = await fetch(url, { method, signal, redirect: "manual" });
    text = await response.text();
  } catch {
    sayOffline("The dashboard's server doesn't answer, so this page is out of date.");
    return false;
  }
  if (response.type === "opaqueredirect") { // The session has ended.
    location.reload();
    return false;
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const main = page.getElementById("main");
  if (!main) {
    sayOffline(`The server answered with status ${response.status}, so this page is out of date.`);
    return false;
  }
  sayOffline("");
  if (text !== shown) {
    shown = text;
    localise(main);
    update(document.getElementById("main"), main);
    document.title = page.title;
  }
  return true;
}

let stepping = false;

// A search, a count or a change of many jobs names its own next step, until it is done.
async function takeSteps(step = document.querySelector("[data-continue]")) {
  if (stepping) return;
  stepping = true;
  while (step) {
    const isLink = step instanceof HTMLAnchorElement;
    const url = isLink ? step.href : step.getAttribute("action");
    document.body.classList.add("stepping");
    if (!(await load(url, isLink ? "GET" : "POST"))) break;
    if (isLink) address = url;
    step = document.querySelector("[data-continue]");
  }
  document.body.classList.remove("stepping");
  stepping = false;
}

let timer;
let polling = false;

async function poll() {
  if (polling) return;
  polling = true;
  clearTimeout(timer);
  const wanted = live && !document.hidden && document.querySelector("main[data-live]");
  if (wanted && !stepping && (await load(address))) await takeSteps();
  polling = false;
  timer = setTimeout(poll, POLL_MS);
}

function offer(id, onClick) {
  const button = document.getElementById(id);
  if (!button) return;
  button.hidden = false;
  button.addEventListener("click", () => onClick(button));
}

function signInFromLink(form) {
  const password = decodeURIComponent(location.hash.slice(1));
  if (!password) return;
  history.replaceState(null, "", location.pathname + location.search);
  form.elements.password.value = password;
  form.submit();
}

function start() {
  const signIn = document.getElementById("sign-in");
  if (signIn) {
    addEventListener("hashchange", () => signInFromLink(signIn));
    signInFromLink(signIn);
    return;
  }
  const url = new URL(location.href);
  if (url.searchParams.has("done")) { // So that a reload doesn't announce it again.
    url.searchParams.delete("done");
    history.replaceState(null, "", url);
    address = url.href;
  }
  localise(document);
  offer("theme", switchTheme);
  offer("live", (button) => {
    live = !live;
    button.setAttribute("aria-pressed", live);
    poll();
  });
  document.addEventListener("visibilitychange", poll);
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-steps]")) return;
    event.preventDefault();
    takeSteps(event.target);
  });
  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("[name=key_prefix]");
    if (event.key !== "/" || !search || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  });
  takeSteps();
  timer = setTimeout(poll, POLL_MS);
}

document.addEventListener("DOMContentLoaded", start);
