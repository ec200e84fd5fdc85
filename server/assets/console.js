// Keeps pages live, and sends forms without leaving them. Every page also works without it.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const ask = (url, options) =>
  fetch(url, { ...options, headers: { "taskbell-script": "1" }, signal: AbortSignal.timeout(60000) });
const offline = () => document.getElementById("stale").dataset.offline;

// Pages are rendered in the browser's zone, which the server learns from a cookie.
function tellZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `taskbell_zone=${encodeURIComponent(zone)}`;
  const isTold = () => document.cookie.split("; ").includes(cookie);
  if (isTold()) return;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const showsTimes = location.pathname !== "/login";
  if (isTold() && showsTimes && zone !== document.documentElement.dataset.zone) location.reload();
}

async function send(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form, submitter));
    const post = () => ask(form.getAttribute("action"), { method: "POST", body });
    let response = await post();
    // The server asks about the form that it got, and that same form is sent again.
    while (response.headers.has("taskbell-confirm")) {
      if (!confirm(await response.text())) return void (form.ariaBusy = null);
      body.set("confirmed", response.headers.get("taskbell-confirm"));
      response = await post();
    }
    const next = response.headers.get("taskbell-location");
    // The form stays busy until the page has gone, so that a double click sends it once.
    if (next === location.pathname + location.search) return location.reload();
    if (next) return location.assign(next);
    showProblem(await response.text());
  } catch {
    showProblem(offline());
  }
  form.ariaBusy = null;
}

function showProblem(text) {
  document.getElementById("problem")?.remove();
  const problem = Object.assign(document.createElement("p"), {
    id: "problem", className: "banner bad", role: "alert", textContent: text,
  });
  problem.onclick = () => getSelection().isCollapsed && problem.remove();
  document.body.append(problem);
}

// What someone is typing, selecting or sending is not swapped from under them.
function isInUse(region) {
  const selection = getSelection();
  const isEdited = (input) => input.value !== input.defaultValue;
  return (
    (!selection.isCollapsed && selection.containsNode(region, true)) ||
    region.querySelector("[aria-busy], input:focus, :active") ||
    all("input", region).some(isEdited)
  );
}

const isAtEnd = (log) => log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
const FOCUSABLE = "a, button, summary, [tabindex]";
const nameOf = (it) => [it.closest("[id]").id, it.tagName, it.form?.elements.name?.value, it.value, it.href].join();

// Keeps what the viewer has folded, scrolled and focused.
function swap(region, fresh) {
  const focused = region.contains(document.activeElement) && nameOf(document.activeElement);
  const scrolls = all(".scroll, pre", region).map((it) => [nameOf(it), it.scrollLeft, it.scrollTop, isAtEnd(it)]);
  for (const fold of all("details[id][data-touched]", region)) {
    const twin = fresh.querySelector(`#${CSS.escape(fold.id)}`);
    if (twin) Object.assign(twin, { open: fold.open }).dataset.touched = "";
  }
  region.replaceChildren(...fresh.childNodes);
  for (const it of all(".scroll, pre", region)) {
    const place = scrolls.findIndex(([name]) => name === nameOf(it));
    const [, left = 0, top = 0, wasAtEnd = true] = place < 0 ? [] : scrolls.splice(place, 1)[0];
    it.scrollTo(left, it.matches(".log") && wasAtEnd ? it.scrollHeight : top);
  }
  all(FOCUSABLE, region).find((it) => nameOf(it) === focused)?.focus({ preventScroll: true });
}

async function keepLive(regions) {
  const stale = document.getElementById("stale");
  const shown = new Map(regions.map((region) => [region, region.innerHTML]));
  for (;;) {
    await new Promise((wake) => setTimeout(wake, regions[0].dataset.live * 1000));
    if (document.hidden) continue;
    const response = await ask(location.href).catch(() => null);
    const text = await response?.text().catch(() => null);
    stale.hidden = Boolean(response?.ok && text);
    stale.lastChild.textContent = stale.hidden ? "" : text || offline();
    if (!stale.hidden) continue;
    const page = new DOMParser().parseFromString(text, "text/html");
    for (const region of regions) {
      const fresh = page.getElementById(region.id);
      if (!fresh || fresh.innerHTML === shown.get(region) || isInUse(region)) continue;
      shown.set(region, fresh.innerHTML);
      swap(region, fresh);
    }
  }
}

function previewFireTimes(preview) {
  const form = preview.closest("form");
  let asked = "";
  let timer;
  async function refresh() {
    const names = ["cron", "time_zone", "at", "options", "task"];
    const query = `${new URLSearchParams(names.map((name) => [name, form.elements[name].value]))}`;
    if (query === asked) return;
    asked = query;
    const response = await ask(`${preview.dataset.source}?${query}`).catch(() => null);
    const text = (await response?.text()) ?? offline();
    if (query === asked) preview[response?.ok ? "innerHTML" : "textContent"] = text;
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  });
  refresh();
}

function countChosen(master) {
  const boxes = all("[name=id]", master.form);
  function count({ target }) {
    if (target === master) boxes.forEach((box) => (box.checked = master.checked));
    const chosen = boxes.filter((box) => box.checked).length;
    master.checked = chosen === boxes.length;
    master.indeterminate = chosen > 0 && !master.checked;
    master.form.querySelector("output").value = chosen ? `(${chosen})` : "";
  }
  master.form.addEventListener("change", count);
}

function closeMenus(except) {
  all("details.menu[open]").forEach((menu) => (menu.open = menu.contains(except)));
}

document.addEventListener("submit", send);
document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  target.closest("summary")?.parentNode.setAttribute("data-touched", "");
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    event.target.closest("details.menu")?.firstChild.focus();
    document.getElementById("problem")?.remove();
    closeMenus(null);
  }
  const search = document.querySelector("[role=search] input");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.select();
  }
});
addEventListener("pageshow", () => all("[aria-busy]").forEach((form) => (form.ariaBusy = null)));

tellZone();
all(".log").forEach((log) => log.scrollTo(0, log.scrollHeight));
all("#fire-times").forEach(previewFireTimes);
all("[data-all]").forEach(countChosen);
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
if (document.querySelector("[data-live]")) keepLive(all("[data-live]"));
