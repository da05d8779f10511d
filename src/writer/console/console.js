// Every page works without this script.

// Reports use the browser's time zone unless the reader chooses one. Visitors who have not signed in get no cookie.
if (document.querySelector("header nav, #filters")) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `carom_timezone=${zone}; Path=/-/; Max-Age=1209600; SameSite=Lax`;
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(button.dataset.copy);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    } catch {
      // A page that is not served over HTTPS has no clipboard.
      prompt("Copy this:", button.dataset.copy);
    }
  });
}
