// Refreshes the live parts of a page, and submits forms without leaving the page. Every page also
// works without this script.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
// The header tells the server that the request comes from this script.
const request = (url, options) =>
  fetch(url, { ...options, headers: { "taskbell-script": "1" }, signal: AbortSignal.timeout(60000) });
// The path under which the console is served. It is empty at the root of a host.
const { prefix } = document.documentElement.dataset;
const texts = document.getElementById("stale").dataset;
const offlineMessage = () => texts.offline;
const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));
const parsePage = (text) => new DOMParser().parseFromString(text, "text/html");
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let hasSessionEnded = false;

// The server renders times in the browser's time zone, which it reads from this cookie.
function saveTimeZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `taskbell_zone=${encodeURIComponent(zone)}`;
  const isSaved = () => document.cookie.split("; ").find((it) => it.startsWith("taskbell_zone=")) === cookie;
  if (isSaved()) return;
  document.cookie = `${cookie}; path=${prefix || "/"}; max-age=31536000; samesite=lax`;
  const showsTimes = !location.pathname.startsWith(`${prefix}/login`);
  if (isSaved() && showsTimes && zone !== document.documentElement.dataset.zone) location.reload();
}

async function submitForm(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
    if (hasSessionEnded) await renewFormTokens();
    const body = new URLSearchParams(new FormData(form, submitter));
    const post = () => request(form.getAttribute("action"), { method: "POST", body });
    let response = await post();
    // The server may ask for confirmation. The same form is then sent again, with the prompt's
    // token.
    while (response.headers.has("taskbell-confirm")) {
      if (!confirm(await response.text())) {
        form.ariaBusy = null;
        return;
      }
      body.set("confirmed", response.headers.get("taskbell-confirm"));
      response = await post();
    }
    const next = response.headers.get("taskbell-location");
    // The form stays busy until the page is gone, so that a double click submits it only once.
    if (next === location.pathname + location.search) return location.reload();
    if (next) return location.assign(next);
    showProblem(await response.text(), form, response);
  } catch {
    showProblem(offlineMessage());
  }
  form.ariaBusy = null;
}

// A new session has a new form token, which every page has.
async function renewFormTokens() {
  const page = parsePage(await (await fetch(`${prefix}/`, { redirect: "manual" })).text());
  const token = page.querySelector("[name=form_token]")?.value;
  if (!token) return;
  all("[name=form_token]").forEach((input) => (input.value = token));
  hasSessionEnded = false;
}

function signInLink() {
  hasSessionEnded = true;
  return element("a", { href: `${prefix}/login`, target: "_blank", textContent: texts.signIn });
}

function clearProblem() {
  document.getElementById("problem")?.remove();
  all("[aria-invalid]").forEach((input) => (input.ariaInvalid = null));
}

// Marks the field that an error is about, and returns it if it can be seen.
function markField(form, name) {
  const input = name && form?.elements.namedItem(name);
  if (!input?.checkVisibility?.()) return null;
  input.ariaInvalid = "true";
  return input;
}

// An error goes below its field, or else at the top of the window, where it covers no button.
function showProblem(text, form, response) {
  clearProblem();
  const problem = element("p", { id: "problem", className: "banner bad", role: "alert", textContent: text });
  const revision = response?.headers.get("taskbell-revision");
  if (response?.status === 401) problem.append(" ", signInLink());
  if (revision) {
    const onclick = () => {
      form.elements.revision.value = revision;
      form.requestSubmit();
    };
    problem.append("\n", element("button", { textContent: texts.overwrite, onclick }));
  }
  problem.addEventListener("click", ({ target }) => !target.href && getSelection().isCollapsed && problem.remove());
  const input = markField(form, response?.headers.get("taskbell-field"));
  const field = input?.closest(".field");
  (field ?? document.body).append(problem);
  input?.focus();
  if (field) problem.scrollIntoView({ block: "nearest" });
}

// A region is not refreshed while it has typed or selected text.
function hasInput(region) {
  const selection = getSelection();
  const isEdited = (input) => input.type !== "hidden" && input.value !== input.defaultValue;
  return (!selection.isCollapsed && selection.containsNode(region, true)) || all("input", region).some(isEdited);
}

const isAtEnd = (log) => log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
const FOCUSABLE = "a, button, input:not([type=hidden]), summary, [tabindex]";
// Identifies an element across a refresh.
const keyOf = (node) =>
  [node.closest("[id]").id, node.tagName, node.form?.elements.name?.value, node.value, node.getAttribute("href")].join();

// Replaces a region's content, and keeps its open sections, scroll positions and focus.
function replaceContent(region, fresh) {
  const focused = region.contains(document.activeElement) && keyOf(document.activeElement);
  const scrolls = all(".scroll, pre", region)
    .map((node) => [keyOf(node), node.scrollLeft, node.scrollTop, isAtEnd(node)]);
  for (const details of all("details[id][data-touched]", region)) {
    const freshDetails = fresh.querySelector(`#${CSS.escape(details.id)}`);
    if (freshDetails) Object.assign(freshDetails, { open: details.open }).dataset.touched = "";
  }
  region.replaceChildren(...fresh.childNodes);
  for (const node of all(".scroll, pre", region)) {
    const index = scrolls.findIndex(([name]) => name === keyOf(node));
    const [, left = 0, top = 0, wasAtEnd = true] = index < 0 ? [] : scrolls.splice(index, 1)[0];
    node.scrollTo(left, node.matches(".log") && wasAtEnd ? node.scrollHeight : top);
  }
  all(FOCUSABLE, region).find((node) => keyOf(node) === focused)?.focus({ preventScroll: true });
}

async function refreshPeriodically(regions) {
  const stale = document.getElementById("stale");
  const shown = new Map(regions.map((region) => [region, region.innerHTML]));
  for (;;) {
    await sleep(regions[0].dataset.live * 1000);
    if (document.hidden) continue;
    const response = await request(location.href).catch(() => null);
    const text = await response?.text().catch(() => null);
    stale.hidden = Boolean(response?.ok && text);
    stale.lastChild.textContent = stale.hidden ? "" : text || offlineMessage();
    if (response?.status === 401) stale.lastChild.append(" ", signInLink());
    if (!stale.hidden) continue;
    const page = parsePage(text);
    const changed = regions.filter((region) => {
      const fresh = page.getElementById(region.id);
      return fresh && fresh.innerHTML !== shown.get(region);
    });
    document.getElementById("paused").hidden = !changed.some(hasInput);
    for (const region of changed) {
      if (hasInput(region) || region.querySelector("[aria-busy], :active")) continue;
      const fresh = page.getElementById(region.id);
      shown.set(region, fresh.innerHTML);
      replaceContent(region, fresh);
    }
  }
}

// Adds a running attempt's new lines to its log, and loads the page again when it has ended.
async function followLog(log) {
  const MAX_CHARS = 16_000_000;
  const stale = document.getElementById("stale");
  let { next } = log.dataset;
  let chars = 0;
  if (!location.hash) log.scrollTo(0, log.scrollHeight);
  for (let wait = 1000; ; ) {
    await sleep(wait);
    const response = await request(`${log.dataset.follow}&from=${next}`).catch(() => null);
    const page = response?.ok && (await response.json().catch(() => null));
    stale.hidden = Boolean(page);
    stale.lastChild.replaceChildren(response?.status === 401 ? signInLink() : offlineMessage());
    wait = page?.has_more ? 0 : 1000;
    if (!page) continue;
    chars += page.text.length;
    if (page.is_complete || chars > MAX_CHARS) return location.reload();
    const wasAtEnd = isAtEnd(log);
    log.append(page.text);
    if (wasAtEnd) log.scrollTo(0, log.scrollHeight);
    next = page.next;
  }
}

function previewFireTimes(preview) {
  const form = preview.closest("form");
  let lastQuery = "";
  let timer;
  async function refresh() {
    const names = ["cron", "time_zone", "at", "options", "task"];
    const query = `${new URLSearchParams(names.map((name) => [name, form.elements[name].value]))}`;
    if (query === lastQuery) return;
    lastQuery = query;
    const response = await request(`${preview.dataset.source}?${query}`).catch(() => null);
    const text = (await response?.text()) ?? offlineMessage();
    if (query === lastQuery) preview[response?.ok ? "innerHTML" : "textContent"] = text;
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  });
  refresh();
}

function setUpSelectAll(selectAll) {
  const boxes = all("[name=id]", selectAll.form);
  function count({ target }) {
    if (target === selectAll) boxes.forEach((box) => (box.checked = selectAll.checked));
    const selected = boxes.filter((box) => box.checked).length;
    selectAll.checked = selected === boxes.length;
    selectAll.indeterminate = selected > 0 && !selectAll.checked;
    selectAll.form.querySelector("output").value = selected ? `(${selected})` : "";
  }
  selectAll.form.addEventListener("change", count);
}

function closeMenus(except) {
  all("details.menu[open]").forEach((menu) => (menu.open = menu.contains(except)));
}

document.addEventListener("submit", submitForm);
document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  target.closest("summary")?.parentNode.setAttribute("data-touched", "");
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    event.target.closest("details.menu")?.firstChild.focus();
    clearProblem();
    closeMenus(null);
  }
  const search = document.querySelector("[role=search] input");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.select();
  }
});
addEventListener("pageshow", () => all("[aria-busy]").forEach((form) => (form.ariaBusy = null)));

saveTimeZone();
all(".log").forEach((log) => log.scrollTo(0, log.scrollHeight));
all("#fire-times").forEach(previewFireTimes);
all("[data-all]").forEach(setUpSelectAll);
all("[data-follow]").forEach(followLog);
all("[data-field]").forEach((error) => markField(document.querySelector("form.filters"), error.dataset.field));
if (document.querySelector("[data-live]")) refreshPeriodically(all("[data-live]"));
