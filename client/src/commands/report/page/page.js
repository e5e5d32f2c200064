// The report's search, filters and keys. It only hides and opens what the page already has, and never writes markup.
"use strict";

/** A search opens at most this many agents, so that a common word does not lay out the whole page. */
const MOST_OPENED = 10;

/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const all = (selector, within = document) => Array.from(within.querySelectorAll(selector));

/** @type {(id: string) => HTMLInputElement} */
const control = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {WeakMap<Element, string>} */
const texts = new WeakMap();

/** @type {(element: Element, phrase: string) => boolean} */
function contains(element, phrase) {
  if (phrase && !texts.has(element)) texts.set(element, element.textContent.toLowerCase());
  return (texts.get(element) ?? "").includes(phrase);
}

/** @type {Set<HTMLElement>} What the last search opened, and the next one closes again. */
const opened = new Set();

/** @type {(details: HTMLElement) => void} */
function openForSearch(details) {
  if (!details.hasAttribute("open")) opened.add(details);
  details.toggleAttribute("open", true);
}

/** @type {() => void} */
function filter() {
  const phrase = control("search").value.trim().toLowerCase();
  const outcome = control("outcome").value;
  const role = control("role").value;
  const isNarrowed = Boolean(phrase || outcome);
  /** @type {(element: HTMLElement) => boolean} */
  const hasOutcome = (element) => !outcome || element.matches(outcome);

  for (const details of opened) details.removeAttribute("open");
  opened.clear();
  let agents = 0;
  let commands = 0;
  for (const agent of all(".agent")) {
    const rows = all(".rows > li", agent);
    const found = new Set(rows.filter((row) => hasOutcome(row) && contains(row, phrase)));
    const isInStory = !outcome && all(":scope > summary, .story", agent).some((part) => contains(part, phrase));
    agent.hidden = Boolean(role && agent.dataset.role !== role) || (found.size === 0 && !isInStory);
    for (const row of rows) row.hidden = found.size > 0 && !found.has(row);
    for (const story of all(".story", agent)) story.hidden = !isInStory;
    if (agent.hidden) continue;
    agents += 1;
    commands += found.size;
    if (isNarrowed && agents <= MOST_OPENED) openForSearch(agent);
    if (phrase) all(".file", agent).filter((file) => contains(file, phrase)).forEach(openForSearch);
  }
  for (const lane of all(".lane")) lane.hidden = Boolean(document.getElementById(lane.dataset.agent ?? "")?.hidden);
  for (const item of all(".item")) {
    const isOfOtherRole = Boolean(role && item.dataset.role && item.dataset.role !== role);
    item.hidden = isOfOtherRole || !hasOutcome(item) || !contains(item, phrase);
    if (phrase && !item.hidden && item.matches("details")) openForSearch(item);
  }
  const isFiltered = isNarrowed || Boolean(role);
  for (const section of all("section")) {
    section.hidden = isFiltered && all(".agent, .lane, .item", section).every((part) => part.hidden);
  }
  document.body.classList.toggle("filtered", isFiltered);
  const isEmpty = all("section").every((section) => section.hidden);
  const summary = isEmpty ? "Nothing matches" : `Agents: ${agents}. Commands: ${commands}.`;
  control("found").value = isFiltered ? summary : "";
}

/** @type {(phrase: string, outcome: string) => void} */
function search(phrase, outcome) {
  control("search").value = phrase;
  control("outcome").value = outcome;
  control("role").value = "";
  filter();
}

/** Moves the focus to the next or the previous thing that opens. @type {(step: number) => void} */
function move(step) {
  const stops = all("summary").filter((summary) => summary.checkVisibility());
  const here = document.activeElement ?? document.body;
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const ahead = stops.filter((stop) => here.compareDocumentPosition(stop) & side);
  ahead.at(step > 0 ? 0 : -1)?.focus();
}

/** @type {(event: KeyboardEvent) => void} */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (event.key === "Escape") {
    search("", "");
    control("search").blur();
  } else if (event.key === "Enter" && event.target === control("search")) {
    move(1);
  } else if (event.key === "/" && !isTyping) {
    control("search").focus();
  } else if ((event.key === "j" || event.key === "k") && !isTyping) {
    move(event.key === "j" ? 1 : -1);
  } else {
    return;
  }
  event.preventDefault();
}

/** @type {(event: MouseEvent) => void} */
function onClick(event) {
  const target = event.target instanceof Element ? event.target.closest("a, [data-search]") : null;
  if (target instanceof HTMLAnchorElement) {
    const destination = document.getElementById(target.hash.slice(1));
    if (!destination?.checkVisibility()) search("", "");
    if (destination instanceof HTMLDetailsElement) destination.open = true;
  } else if (target instanceof HTMLElement) {
    search(target.dataset.search ?? "", ".denied,.held");
    control("search").focus();
    document.getElementById("agents")?.scrollIntoView();
  }
}

// The page of an empty ledger has nothing to search.
if (document.querySelector("nav")) {
  for (const id of ["search", "outcome", "role"]) control(id).addEventListener("input", filter);
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
}
