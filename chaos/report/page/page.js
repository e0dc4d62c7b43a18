// Opens the finding that a link names, or a cause's first, and puts a copy button on commands and evidence.
(() => {
  function open(hash) {
    const named = document.getElementById(hash.slice(1));
    (named?.matches(".cause") ? named.querySelector("details") : named?.closest("details"))?.toggleAttribute("open", true);
  }
  open(location.hash);
  addEventListener("hashchange", () => open(location.hash));
  // A second click on the same link changes no hash.
  for (const link of document.querySelectorAll("a[href^='#finding-']")) link.onclick = () => void open(link.hash);

  for (const text of document.querySelectorAll("pre")) {
    const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy" });
    button.onclick = () => {
      // navigator.clipboard is missing where a CI server shows the page over plain HTTP.
      getSelection().selectAllChildren(text);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    };
    button.onblur = () => (button.textContent = "Copy");
    text.before(button);
  }
})();
