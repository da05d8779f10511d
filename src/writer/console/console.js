// Every page works without this script.
"use strict";

const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * @template {Element} T
 * @param {new () => T} type
 * @param {string} selector
 * @param {ParentNode} root
 */
function all(type, selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((element) => element instanceof type);
}

/** Tells the server the browser's zone. Returns whether that is news to the server. */
function reportZone() {
  // Someone who only followed a wrong link to the front page gets no cookie.
  if (!document.querySelector("header nav, #filters, [name=zone], [action='/-/sign-in']")) return false;

  const cookie = `carom_timezone=${browserZone}`;
  const isStored = () => document.cookie.split("; ").includes(cookie);
  const wasStored = isStored();
  document.cookie = `${cookie}; Path=/-/; Max-Age=1209600; SameSite=Lax`;
  return !wasStored && isStored();
}

/** Rewrites a time that the server wrote in another zone, in the server's format. @param {HTMLTimeElement} time */
function localize(time) {
  const format = new Intl.DateTimeFormat("en-US", {
    year: "numeric", month: "short", day: "numeric",
    hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short",
  });
  const part = Object.fromEntries(format.formatToParts(new Date(time.dateTime)).map(({ type, value }) => [type, value]));
  const day = `${part.day} ${part.month} ${part.year}`;
  const minute = `${day}, ${part.hour}:${part.minute}`;
  const second = `${minute}:${part.second}`;

  const { precision } = time.dataset;
  time.textContent = precision === "day" ? day : `${precision === "minute" ? minute : second} ${part.timeZoneName}`;
  time.title = `${second} (${browserZone})`;
}

/** Corrects a page that the server made before it knew the browser's zone. */
function useBrowserZone() {
  const isNews = reportZone();
  all(HTMLTimeElement, "time[data-zone]").filter((time) => time.dataset.zone !== browserZone).forEach(localize);

  for (const form of document.forms) {
    const zones = all(HTMLInputElement, "[name=zone]", form).filter((zone) => zone.value !== browserZone);
    if (zones.length === 0) continue;

    if (all(HTMLInputElement, "[type=datetime-local]", form).every((input) => !input.defaultValue)) {
      for (const zone of zones) zone.value = browserZone;
      for (const label of form.querySelectorAll(".zone")) label.textContent = `(${browserZone})`;
    } else if (isNews && !document.querySelector("[autofocus]")) {
      // The server converts the times that are filled in. A page with a message stays, in the zone that it names.
      location.reload();
    }
  }
}

/** @param {HTMLFormElement} form */
function editedFields(form) {
  /** @type {[string, string | boolean][]} */
  const edited = [];
  for (const field of form.elements) {
    if (field instanceof HTMLSelectElement) {
      const initial = [...field.options].find((option) => option.defaultSelected) ?? field.options[0];
      if (initial && !initial.selected) edited.push([field.name, field.value]);
    } else if (field instanceof HTMLInputElement && field.type === "checkbox") {
      if (field.checked !== field.defaultChecked) edited.push([field.name, field.checked]);
    } else if (field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement) {
      if (field.type !== "password" && field.value !== field.defaultValue) edited.push([field.name, field.value]);
    }
  }

  // With what the form first showed, a later save still notices a change that was made elsewhere.
  const originals = all(HTMLInputElement, "[name^=original_]", form);
  for (const { name, value } of originals.filter((input) => edited.some(([name]) => input.name === `original_${name}`))) {
    edited.push([name, value]);
  }
  return edited;
}

/** A link's page has several forms, and so has a domain's. Sending one keeps what was typed in the others, for the next page only. */
function keepOtherForms() {
  const query = new URLSearchParams(location.search);
  const page = JSON.stringify([location.pathname, query.get("domain"), query.get("code"), query.get("edit")]);
  const forms = all(HTMLFormElement, "form[data-keep]");

  const kept = JSON.parse(sessionStorage.getItem("unsaved") ?? "{}");
  // The edits outlast signing in again.
  if (!document.querySelector("[name^='draft.'], .draft")) sessionStorage.removeItem("unsaved");
  for (const form of kept.page === page ? forms : []) {
    const fields = kept.forms[form.dataset.keep ?? ""] ?? [];
    for (const [name, value] of fields) {
      const field = form.elements.namedItem(name);
      if (field) Object.assign(field, typeof value === "boolean" ? { checked: value } : { value });
    }
    if (fields.length > 0) {
      form.closest("details")?.setAttribute("open", "");
      form.append(Object.assign(document.createElement("p"), { className: "notice", textContent: "Your edits here are not saved yet." }));
    }
  }

  addEventListener("submit", (event) => {
    const others = forms.filter((form) => form !== event.target).map((form) => [form.dataset.keep, editedFields(form)]);
    if (others.length > 0) sessionStorage.setItem("unsaved", JSON.stringify({ page, forms: Object.fromEntries(others) }));
  });
}

/** A form's answer would inherit the address's fragment, and scroll there in place of showing its message. */
function dropFragmentOnSubmit() {
  addEventListener("submit", () => history.replaceState(null, "", location.pathname + location.search));
}

/** A browser ignores `autofocus` if the address has a fragment, and may leave a field's message below the window. */
function focusMessage() {
  const [target] = all(HTMLElement, "[autofocus]");
  target?.focus();
  target?.scrollIntoView({ block: "center" });
}

/** @param {HTMLButtonElement} button */
function copyOnClick(button) {
  const text = button.dataset.copy ?? "";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    } catch {
      // A page that is not served over HTTPS has no clipboard.
      prompt("Copy this:", text);
    }
  });
}

/** @param {HTMLDetailsElement} question */
function cancelOnEscape(question) {
  question.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    question.open = false;
    question.querySelector("summary")?.focus();
  });
}

/** Redraws the QR code as its colours are chosen. Colours that the server refuses leave the last image. */
function previewQrCode() {
  const [form] = all(HTMLFormElement, "#qr-form");
  const [preview] = all(HTMLImageElement, "#qr-preview");
  form?.addEventListener("change", () => {
    const url = new URL(preview.src);
    for (const { name, value } of all(HTMLInputElement, "[type=color]", form)) url.searchParams.set(name, value);
    Object.assign(new Image(), { onload: () => (preview.src = url.href), src: url.href });
  });
}

/** @param {HTMLInputElement} master */
function tickAllOnChange(master) {
  master.addEventListener("change", () => {
    for (const box of all(HTMLInputElement, ".tick")) box.checked = master.checked;
  });
}

useBrowserZone();
previewQrCode();
dropFragmentOnSubmit();
all(HTMLInputElement, "[data-tick-all]").forEach(tickAllOnChange);
focusMessage();
all(HTMLButtonElement, "[data-copy]").forEach(copyOnClick);
all(HTMLDetailsElement, ".confirm").forEach(cancelOnEscape);
// This is last, because it throws in a browser that forbids storage.
keepOtherForms();
