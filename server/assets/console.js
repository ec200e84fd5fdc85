// Refreshes the live parts of a page, and submits forms without leaving the page. Every page also
// works without this script.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
// The header tells the server that the request comes from this script.
const request = (url, options) =>
  fetch(url, { ...options, headers: { "taskbell-script": "1" }, signal: AbortSignal.timeout(60000) });
const offlineMessage = () => document.getElementById("stale").dataset.offline;

// The server renders times in the browser's time zone, which it reads from this cookie.
function saveTimeZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `taskbell_zone=${encodeURIComponent(zone)}`;
  const isSaved = () => document.cookie.split("; ").includes(cookie);
  if (isSaved()) return;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  const showsTimes = location.pathname !== "/login";
  if (isSaved() && showsTimes && zone !== document.documentElement.dataset.zone) location.reload();
}

async function submitForm(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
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
    showProblem(await response.text());
  } catch {
    showProblem(offlineMessage());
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

// A region is not refreshed while the user is typing, selecting or submitting in it.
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
// Identifies an element across a refresh.
const keyOf = (node) =>
  [node.closest("[id]").id, node.tagName, node.form?.elements.name?.value, node.value, node.href].join();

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
    await new Promise((resolve) => setTimeout(resolve, regions[0].dataset.live * 1000));
    if (document.hidden) continue;
    const response = await request(location.href).catch(() => null);
    const text = await response?.text().catch(() => null);
    stale.hidden = Boolean(response?.ok && text);
    stale.lastChild.textContent = stale.hidden ? "" : text || offlineMessage();
    if (!stale.hidden) continue;
    const page = new DOMParser().parseFromString(text, "text/html");
    for (const region of regions) {
      const fresh = page.getElementById(region.id);
      if (!fresh || fresh.innerHTML === shown.get(region) || isInUse(region)) continue;
      shown.set(region, fresh.innerHTML);
      replaceContent(region, fresh);
    }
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

saveTimeZone();
all(".log").forEach((log) => log.scrollTo(0, log.scrollHeight));
all("#fire-times").forEach(previewFireTimes);
all("[data-all]").forEach(setUpSelectAll);
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
if (document.querySelector("[data-live]")) refreshPeriodically(all("[data-live]"));
