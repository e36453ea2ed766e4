// Fetches the view that the address names, and keeps it current. The server renders all of it.

import "./keys.js";
import { morph } from "./morph.js";

const main = document.querySelector("main");
const notice = document.getElementById("notice");
const RETRY_SECONDS = 2;
const PROGRESS_MS = 400;
const FEW_RECORDS = 20; // so few are checked without a word while a page is open
const TYPING_MS = 250;
let shown = {}; // the view's `url` and `etag`
let asking = new AbortController();
let nextPoll, typing, scrolling;

const here = () => location.pathname + location.search;

function get(path, { secret = localStorage.getItem("token"), headers, signal } = {}) {
  return fetch(path, { headers: { Authorization: `Bearer ${secret}`, ...headers }, signal });
}

async function redeemTicket() {
  const ticket = /^#ticket=([\w-]+)$/.exec(location.hash)?.[1];
  if (!ticket) return;
  history.replaceState(null, "", here());
  const answer = await get("/api/token", { secret: ticket });
  if (answer.ok) localStorage.setItem("token", await answer.text());
}

function tell(text, done, total) {
  const bar = notice.querySelector("progress");
  notice.hidden = !text;
  notice.firstChild.textContent = text;
  bar.hidden = done === undefined;
  if (done) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
}

async function tellProgress(signal, isPoll) {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, PROGRESS_MS));
    const [done, total, work] = (await (await get("/api/progress", { signal })).json()) ?? [0, 0];
    if (total > (isPoll ? FEW_RECORDS : 1)) tell(`${work}: ${done.toLocaleString("en")} of ${total.toLocaleString("en")} records`, done, total);
    else if (!isPoll) tell(total ? "Checking a record" : "Reading", 0);
  }
}

// `how` is "page" for a new one, "filter" while a form is being filled in, or "poll".
async function load(how) {
  clearTimeout(nextPoll);
  asking.abort();
  const { signal } = (asking = new AbortController());
  const url = here(), waiting = new AbortController();
  const headers = how === "poll" && shown.etag ? { "If-None-Match": shown.etag } : {};
  let seconds = RETRY_SECONDS, trouble = "";
  main.ariaBusy = how !== "poll";
  tellProgress(AbortSignal.any([signal, waiting.signal]), how === "poll").catch(() => {});
  try {
    const answer = await get(`/view${url}`, { headers, signal });
    const text = await answer.text(), etag = answer.headers.get("ETag");
    seconds = Number(answer.headers.get("Poll-Seconds") ?? seconds);
    if (answer.status === 401) show(document.getElementById("locked").innerHTML, how, { url });
    else if (!etag) trouble = text;
    else if (answer.status !== 304) show(text, how, { url, etag });
  } catch (error) {
    if (signal.aborted) return;
    trouble = "The console has stopped, so this page may be out of date. Start it again with: recorderd ui";
  }
  waiting.abort();
  tell(trouble);
  main.ariaBusy = false;
  main.classList.toggle("stale", Boolean(trouble));
  const again = shown.url === url ? "poll" : "page";
  nextPoll = setTimeout(() => document.hidden || load(again), 1000 * seconds);
}

function show(html, how, view) {
  const fresh = Object.assign(document.createElement("template"), { innerHTML: html }).content;
  const follows = how === "poll" && scrollY > 0 && scrollY + innerHeight > document.body.scrollHeight - 40;
  shown = view;
  for (const controls of fresh.querySelectorAll(".transcript-controls")) controls.hidden = false;
  for (const side of fresh.querySelectorAll("[data-differs]")) fresh.getElementById(side.dataset.differs)?.classList.add("differs");
  for (const fold of fresh.querySelectorAll("details[open]")) fold.dataset.unfolded = "";
  fresh.querySelector("[data-alone] details")?.setAttribute("open", "");
  if (how === "page") main.replaceChildren(fresh);
  else morph(main, fresh);
  document.title = `${main.querySelector("[data-title]").dataset.title} · recorderd`;
  const filters = main.querySelector("[data-filters]")?.dataset.filters ?? "";
  for (const link of document.querySelectorAll(".top nav a")) {
    link.search = filters;
    link.ariaCurrent = link.pathname === location.pathname ? "page" : null;
  }
  if (follows && main.querySelector("[data-live]")) scrollTo(0, document.body.scrollHeight);
  if (how !== "page") return;
  if (history.state?.top === undefined && main.querySelector("[data-follows]")) return scrollTo(0, document.body.scrollHeight);
  main.focus({ preventScroll: true });
  scrollTo(0, history.state?.top ?? 0);
  if (history.state?.top === undefined) reveal();
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1) || main.querySelector("[data-target]")?.dataset.target);
  if (!target) return;
  for (let fold = target; (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

function rememberScroll() {
  clearTimeout(scrolling);
  if (shown.url === here()) history.replaceState({ ...history.state, top: scrollY }, "");
}

function applyForm(form, typed) {
  clearTimeout(typing);
  const filled = [...new FormData(form)].filter(([, value]) => value.trim());
  const url = form.getAttribute("action") + (filled.length ? `?${new URLSearchParams(filled)}` : "");
  if (url === here() || !form.isConnected) return;
  // What is typed into one field is one step for Back, however many keys it takes.
  history[typed && history.state?.typed === typed ? "replaceState" : "pushState"]({ typed }, "", url);
  load("filter");
}

async function copy(button) {
  await navigator.clipboard.writeText(button.dataset.copy);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
}

addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]"), link = event.target.closest("a[href]");
  if (button) return copy(button);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const url = new URL(link.getAttribute("href"), location);
  if (url.origin !== location.origin) return;
  event.preventDefault();
  clearTimeout(typing);
  rememberScroll();
  if (url.href !== location.href) history.pushState(null, "", url);
  if (url.hash && here() === shown.url) reveal();
  else load("page");
});
addEventListener("submit", (event) => {
  event.preventDefault();
  applyForm(event.target);
});
addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  if (target.type === "search") typing = setTimeout(applyForm, TYPING_MS, target.form, target.name);
  else applyForm(target.form);
});
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberScroll, 200);
});
addEventListener("popstate", async () => {
  clearTimeout(typing);
  await redeemTicket();
  load("page");
});
addEventListener("visibilitychange", () => document.hidden || load(shown.url === here() ? "poll" : "page"));

history.scrollRestoration = "manual";
await redeemTicket();
load("page");
