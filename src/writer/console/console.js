// The copy buttons. Everything else works without a script.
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
