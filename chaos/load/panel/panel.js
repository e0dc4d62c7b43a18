// The panel above Locust's tabs. Text from the run goes in only as text nodes or as a title.
(() => {
  const base = document.currentScript.src;
  const tag = (name, properties, ...children) => {
    const element = Object.assign(document.createElement(name), properties);
    element.append(...children.filter(Boolean));
    return element;
  };
  const box = (className, ...children) => tag("div", { className }, ...children);
  const badge = (word, tone = word) => tag("span", { className: `badge ${tone}` }, word);
  const note = (...text) => text.at(-1) && tag("p", { className: "muted" }, ...text);
  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
  const heading = (text) => tag("h3", {}, text);

  const parts = {};
  const part = (name) => (parts[name] = tag("div", { id: `chaos-${name}` }));
  const serverHeading = heading("Server");
  const columns = box(
    "columns",
    box("", heading("Causes"), part("causes")),
    box("", serverHeading, part("servers"), heading("Time to first token"), part("chart")),
    // The buttons come first, so that they stay put while the list grows.
    box("", part("buttons"), heading("Faults"), part("faults")),
  );
  const panel = tag("section", { id: "chaos", hidden: true, ariaLabel: "vllm-chaos" });
  panel.append(part("offline"), part("verdict"), part("figures"), columns);
  parts.verdict.role = "status";

  // What has not changed is left alone, so that its text can be selected and its buttons pressed.
  const shown = new WeakMap();
  function render(holder, items, draw) {
    const spare = [...holder.children];
    const wanted = items.map((item) => {
      const key = JSON.stringify(item);
      const at = spare.findIndex((element) => shown.get(element) === key);
      const element = at < 0 ? draw(item) : spare.splice(at, 1)[0];
      shown.set(element, key);
      return element;
    });
    for (const element of spare) element.remove();
    wanted.forEach((element, at) => {
      if (holder.children[at] !== element) holder.insertBefore(element, holder.children[at] ?? null);
    });
  }

  function statusOf({ error, assessment, view, is_stopping: isStopping }) {
    if (error) return { word: "error", tone: "fail", reasons: error.split("\n") };
    const reasons = assessment?.reasons ?? [];
    if (assessment?.verdict) return { word: assessment.verdict, tone: assessment.verdict, reasons };
    if (isStopping) return { word: "stopping", reasons: ["The last requests and checks are ending. The verdict follows."] };
    if (assessment?.failing) return { word: "failing", tone: "fail", reasons };
    if (view?.figures.length) return { word: "testing", reasons };
    const absent = view?.servers.find((server) => server.state === "absent");
    return { word: "starting", reasons: [absent ? `Nothing answers at ${absent.url} yet.` : "The load has not begun."] };
  }

  function drawVerdict({ word, tone = "", reasons: [headline, ...more], report, folder }) {
    panel.dataset.tone = tone;
    const link = report && tag("a", { href: new URL(report, base), target: "_blank", className: "report" }, "Open the report");
    return box(
      "",
      box("headline", tag("h2", {}, tag("strong", {}, word.toUpperCase()), " ", headline), link),
      box("reasons", ...more.map((reason) => tag("p", {}, reason)), note("Run folder: ", folder)),
    );
  }

  function drawCause({ cause, number, report }) {
    if (!cause) return note("None.");
    const title = report
      ? tag("a", { href: new URL(`${report}#cause-${number}`, base), target: "_blank" }, cause.title)
      : cause.title;
    return box(
      "row",
      tag(
        "p",
        {},
        badge(cause.label),
        tag("b", {}, title),
        tag("span", { className: "muted" }, ` ×${cause.count.toLocaleString("en-US")} `),
        cause.known && badge(`known: ${cause.known}`, "plain"),
      ),
      cause.seen && !cause.known && tag("p", {}, cause.seen),
      note(cause.meaning),
      cause.next_step && tag("p", {}, tag("b", {}, "Next: "), cause.next_step),
    );
  }

  const drawServer = ({ url, state, detail }) => box("row", tag("p", {}, badge(state), url), note(detail));
  const drawFault = (fault) =>
    fault
      ? box("row", tag("p", {}, badge(fault.state), tag("b", {}, fault.name), ` ${fault.when}`), note(fault.effect))
      : note("None.");

  async function fire({ fault, lethal }, click) {
    // The second click of a double click.
    if (click.detail > 1) return;
    if (lethal && !confirm(`${fault} takes the server down. Fire it?`)) return;
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify({ name: fault });
    await fetch(new URL("faults", base), { method: "POST", headers, body }).catch(() => {});
    await refresh();
  }

  function drawButton(button) {
    if (!button) return heading("Fire a fault");
    const { fault, summary, lethal, isBusy } = button;
    const properties = { title: summary, disabled: isBusy, className: lethal ? "lethal" : "" };
    return tag("button", { ...properties, onclick: (click) => fire(button, click) }, fault);
  }

  const css = (name) => getComputedStyle(panel).getPropertyValue(`--${name}`);
  const seconds = (value) =>
    value == null ? "" : value < 1 ? `${+(value * 1000).toPrecision(3)} ms` : `${+value.toPrecision(3)} s`;
  const elapsed = (value) => {
    const [size, unit] = value >= 7200 ? [3600, "h"] : value >= 120 ? [60, "m"] : [1, "s"];
    return value == null ? "" : `${+(value / size).toFixed(1)}${unit}`;
  };
  let plot;
  let marks = [];
  function drawMarks({ ctx, bbox, valToPos }) {
    ctx.save();
    ctx.globalAlpha = 0.22;
    for (const [kind, began, ended] of marks) {
      const [left, right] = [began, ended].map((at) => Math.min(valToPos(at, "x", true), bbox.left + bbox.width));
      ctx.fillStyle = css(kind);
      ctx.fillRect(left, bbox.top, Math.max(right - left, 2 * devicePixelRatio), bbox.height);
    }
    ctx.restore();
  }

  function drawChart({ times, p50, p99, marks: newest }) {
    const axis = { stroke: () => css("muted"), grid: { stroke: () => css("line"), width: 1 }, ticks: { show: false } };
    const line = (label, stroke) => ({ label, stroke, width: 2, points: { show: true, size: 3, fill: stroke }, value: (_, value) => seconds(value) });
    const size = { width: parts.chart.clientWidth, height: 150 };
    const steps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, ...[1, 2, 6, 12, 24, 72, 168].map((hours) => hours * 3600)];
    plot ??= new uPlot(
      {
        ...size,
        cursor: { y: false, drag: { x: false } },
        scales: {
          x: { time: false, range: (_, min, max) => [0, Math.max(max ?? 0, 10, ...marks.map((mark) => mark[2]))] },
          y: { range: (_, min, max) => [0, max * 1.1 || 1] },
        },
        axes: [
          { ...axis, size: 24, incrs: steps, values: (_, ticks) => ticks.map(elapsed) },
          { ...axis, size: 60, space: 24, values: (_, ticks) => ticks.map(seconds) },
        ],
        series: [{}, line("p50", "#3473d4"), line("p99", "#b0529b")],
        hooks: { drawClear: [drawMarks] },
      },
      [[], [], []],
      parts.chart,
    );
    marks = newest;
    plot.setSize(size);
    plot.setData([times, p50, p99]);
    parts.chart.dataset.points = p50.filter((value) => value != null).length;
  }

  // Locust's header knows only its own runner and requests. The style sheet appends these words.
  function annotateHeader(label, words) {
    const name = [...document.querySelectorAll("header p")].find((element) => element.textContent === label);
    if (name?.nextElementSibling) name.nextElementSibling.dataset.chaos = words;
  }

  function followTheme() {
    const [red] = getComputedStyle(document.body).color.match(/\d+/);
    panel.classList.toggle("dark", red > 128);
  }

  function show(state) {
    const { view, assessment, report, folder, error } = state;
    const main = document.querySelector("main");
    if (main && panel.nextSibling !== main) main.before(panel);
    followTheme();
    panel.hidden = !state.run;
    columns.hidden = !view;
    render(parts.verdict, [{ ...statusOf(state), report, folder }], drawVerdict);
    render(parts.figures, view?.figures ?? [], ([name, value]) => tag("span", {}, `${name} `, tag("b", {}, value)));
    const causes = (assessment?.causes ?? []).map((cause, at) => ({ cause, number: at + 1, report }));
    render(parts.causes, causes.length ? causes : [{}], drawCause);
    const [servers, faults] = view ? [view.servers, view.faults] : [[], []];
    serverHeading.textContent = assessment?.verdict ? "Server, at the end" : "Server";
    render(parts.servers, servers, drawServer);
    render(parts.faults, faults.length ? faults : [null], drawFault);
    const busy = faults.filter((fault) => ["queued", "active"].includes(fault.state)).map((fault) => fault.name);
    const buttons = state.buttons.map((button) => ({ ...button, isBusy: busy.includes(button.fault) }));
    render(parts.buttons, buttons.length ? [null, ...buttons] : [], drawButton);
    if (view) drawChart(view.chart);

    const worst = ["down", "absent", "silent"].find((bad) => servers.some((server) => server.state === bad));
    annotateHeader("Status", error ? ", error" : assessment?.verdict ? `: ${assessment.verdict}` : worst ? `, server ${worst}` : "");
    annotateHeader("Failures", assessment?.failing ? `, ${counted(assessment.failing, "cause")}` : "");
  }

  let asked = 0;
  let answered = 0;
  async function refresh() {
    const turn = ++asked;
    const state = await fetch(new URL("run", base), { signal: AbortSignal.timeout(15000) })
      .then((reply) => reply.json())
      .catch(() => null);
    if (turn < answered) return;
    answered = turn;
    const warning = "Locust does not answer, or wants a new login. What follows may be out of date.";
    render(parts.offline, state ? [] : [warning], (text) => tag("p", {}, text));
    if (state) show(state);
  }

  // Start, and the switch of the theme, show at once.
  addEventListener("click", () => setTimeout(followTheme, 50));
  addEventListener("submit", () => setTimeout(refresh, 200));
  (async function keepRefreshing() {
    await refresh().finally(() => setTimeout(keepRefreshing, 1000));
  })();
})();
