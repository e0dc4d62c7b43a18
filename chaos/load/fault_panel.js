// A panel beside Locust's own page. Every text goes in through textContent or title.
(() => {
  const url = new URL("faults", document.currentScript.src);
  const panel = document.createElement("details");
  panel.id = "chaos-faults";
  panel.hidden = true;
  panel.style.cssText =
    "position:fixed;left:16px;bottom:16px;z-index:2000;max-width:560px;padding:8px 12px;" +
    "border-radius:6px;background:#15803d;color:#fff;font:14px sans-serif";
  const [heading, buttons, status] = ["summary", "div", "div"].map((tag) =>
    panel.appendChild(document.createElement(tag)),
  );
  heading.textContent = "Fire a fault";
  heading.style.cursor = "pointer";
  document.body.append(panel);

  async function fire(fault) {
    if (fault.lethal && !confirm(`${fault.name} takes the server down. Fire it?`)) return;
    const reply = await fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ name: fault.name }),
    });
    status.textContent = reply.ok
      ? `${fault.name} fires once the server serves and no other fault is active.`
      : (await reply.json()).error;
  }

  function button(fault) {
    const element = document.createElement("button");
    element.textContent = fault.name;
    element.title = fault.summary;
    element.style.cssText = "margin:6px 6px 4px 0;cursor:pointer";
    element.onclick = () => fire(fault);
    return element;
  }

  let shown = "";
  async function refresh() {
    const faults = await fetch(url).then((reply) => reply.json()).catch(() => []);
    if (JSON.stringify(faults) === shown) return;
    shown = JSON.stringify(faults);
    panel.hidden = faults.length === 0;
    status.textContent = "";
    buttons.replaceChildren(...faults.map(button));
  }
  refresh();
  setInterval(refresh, 2000);
})();
