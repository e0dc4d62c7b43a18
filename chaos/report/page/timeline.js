// Draws the timeline: a lane of faults and outages, then charts that share one time axis.
(() => {
  const data = JSON.parse(document.getElementById("chart-data").textContent);
  const holder = document.getElementById("charts");
  const pointed = document.getElementById("pointed");
  const hint = pointed.textContent;
  const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const COLORS = {
    ok: "#1c8a48", rejected: "#b07d10", abandoned: "#8a94a3", excused: "#7c5cc4", failed: "#d92d35",
    "first token p50": "#3473d4", "first token p99": "#8db4ee",
    "between tokens p50": "#12918b", "between tokens p99": "#7fcfc6",
  };
  const PALETTE = ["#3473d4", "#12918b", "#b0529b", "#8a94a3", "#b07d10", "#7c5cc4"];
  const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800]
    .concat([1, 2, 3, 6, 12, 24, 48, 168, 720].map((hours) => hours * 3600));
  const SHORTEST_VIEW = 4;
  const faults = data.marks.filter((mark) => mark.kind === "fault").sort((a, b) => a.began - b.began);
  const plots = [];
  let view = [0, data.end];

  const short = (value) =>
    value.toLocaleString("en-US", { maximumSignificantDigits: value >= 1000 ? 5 : 3 });
  const FORMATS = {
    seconds: (value) => (value < 1 ? `${short(value * 1000)} ms` : `${short(value)} s`),
    bytes: (value) => (value < 1e9 ? `${short(value / 1e6)} MB` : `${short(value / 1e9)} GB`),
  };

  const SCALES = {
    seconds: { distr: 3, range: (plot, min, max) => uPlot.rangeLog(min ?? 0.01, max ?? 1, 10, true) },
    // Not from zero, or a leak would look flat.
    // A view with no sample in it gets no ticks, in place of those for a fraction of a byte.
    bytes: { range: (plot, min, max) => (max ? [min * 0.95, max * 1.05] : [null, null]) },
  };

  function duration(seconds) {
    let left = Math.round(seconds);
    const parts = Object.entries({ d: 86400, h: 3600, m: 60, s: 1 }).map(([unit, size]) => {
      const count = Math.floor(left / size);
      left -= count * size;
      return count > 0 ? count + unit : "";
    });
    return parts.join("") || "0s";
  }

  function show(from, to) {
    const width = Math.min(Math.max(to - from, SHORTEST_VIEW), data.end);
    const min = Math.max(0, Math.min((from + to - width) / 2, data.end - width));
    view = [min, min + width];
    for (const plot of plots) plot.setScale("x", { min: view[0], max: view[1] });
    for (const id of ["zoom-out", "zoom-reset"]) document.getElementById(id).disabled = width >= data.end;
    document.getElementById("zoom-in").disabled = width <= SHORTEST_VIEW;
    holder.dataset.view = view.map(Math.round).join(" ");
  }

  function zoom(factor) {
    const [middle, reach] = [(view[0] + view[1]) / 2, ((view[1] - view[0]) * factor) / 2];
    show(middle - reach, middle + reach);
  }

  function move(share) {
    show(...view.map((edge) => edge + share * (view[1] - view[0])));
  }

  // Each finger holds on to the moment that it first touched: one moves the view, and two zoom it.
  function followFingers() {
    const fingers = new Map();
    const shareOf = ({ clientX }) => {
      const { left, width } = plots[0].over.getBoundingClientRect();
      return (clientX - left) / width;
    };
    const takeHold = () => fingers.forEach((finger) => (finger.at = view[0] + finger.share * (view[1] - view[0])));
    holder.onpointerdown = (event) => {
      if (event.pointerType !== "touch") return;
      fingers.set(event.pointerId, { share: shareOf(event) });
      takeHold();
    };
    holder.onpointermove = (event) => {
      if (!fingers.has(event.pointerId)) return;
      fingers.get(event.pointerId).share = shareOf(event);
      const [a, b] = fingers.values();
      const width = b ? (b.at - a.at) / (b.share - a.share) : view[1] - view[0];
      if (width > 0 && width < Infinity) show(a.at - a.share * width, a.at + (1 - a.share) * width);
    };
    holder.onpointerup = holder.onpointercancel = (event) => fingers.delete(event.pointerId) && takeHold();
  }

  // A name is drawn whole or not at all. Zooming in makes room for more.
  function drawNames(plot) {
    const { ctx, bbox } = plot;
    ctx.save();
    Object.assign(ctx, { font: `${12 * devicePixelRatio}px ${css("sans")}`, fillStyle: css("ink") });
    Object.assign(ctx, { textAlign: "left", textBaseline: "top" });
    const startOf = (mark) => Math.max(plot.valToPos(mark.began, "x", true), bbox.left);
    const visible = faults.filter((mark) => mark.ended >= view[0] && mark.began <= view[1]);
    let taken = 0;
    visible.forEach((mark, at) => {
      const left = startOf(mark);
      if (left < taken) return;
      const right = left + ctx.measureText(mark.name).width + 6 * devicePixelRatio;
      // Above another fault's mark, it would pass for that one's name.
      const other = visible.find((later, place) => place > at && later.name !== mark.name);
      if (right > (other ? startOf(other) : ctx.canvas.width)) return;
      ctx.fillText(mark.name, left, 2 * devicePixelRatio);
      taken = right;
    });
    ctx.restore();
  }

  function drawMarks(plot, isLane) {
    const { ctx, bbox } = plot;
    const pixel = devicePixelRatio;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    ctx.globalAlpha = isLane ? 1 : 0.13;
    for (const kind of ["fault", "injected", "unplanned", "gap"]) {
      ctx.fillStyle = css(kind);
      for (const mark of data.marks) {
        if (mark.kind !== kind || mark.ended < view[0] || mark.began > view[1]) continue;
        const left = plot.valToPos(mark.began, "x", true);
        const width = plot.valToPos(mark.ended, "x", true) - left;
        const least = (kind === "fault" ? 1 : 3) * pixel;
        if (isLane) {
          const row = bbox.height / 2;
          const top = bbox.top + (kind === "fault" ? 0 : row);
          ctx.fillRect(left, top + pixel, Math.max(width, least), row - 2 * pixel);
        } else if (kind !== "fault" || width >= 2 * pixel) {
          // Hundreds of hairlines would hide the data. An outage's tint replaces its fault's.
          ctx.clearRect(left, bbox.top, Math.max(width, least), bbox.height);
          ctx.fillRect(left, bbox.top, Math.max(width, least), bbox.height);
        }
      }
    }
    ctx.restore();
  }

  function describe(plot) {
    const { left } = plot.cursor;
    if (!(left >= 0)) return hint;
    const [from, at, to] = [-4, 0, 4].map((slack) => plot.posToVal(left + slack, "x"));
    const near = data.marks.filter((mark) => mark.began <= to && mark.ended >= from);
    near.sort((a, b) => (a.kind === "fault") - (b.kind === "fault"));
    const clock = new Date((data.began + at) * 1000).toISOString().slice(5, 19).replace("T", " ");
    const labels = near.slice(0, 4).map((m) => `${m.label} for ${duration(m.ended - m.began)}`);
    return [`${duration(at)} (${clock} UTC)`, ...labels].join(" · ");
  }

  function line({ name }, index, panel, format) {
    const color = COLORS[name] ?? PALETTE[index % PALETTE.length];
    // One failure among thousands of requests must still show.
    const failures = (plot, column) => plot.data[column].flatMap((rate, at) => (rate ? [at] : []));
    return {
      label: name,
      stroke: color,
      width: 1.5,
      pxAlign: 0,
      points: name === "failed"
        ? { show: true, filter: failures, size: 5, fill: color }
        : { show: false },
      // Memory is sampled less often than the rest. A short lifetime has one sample, and no line.
      ...(panel.unit === "bytes" && { gaps: longGaps, points: { size: 3, fill: color } }),
      ...(name === "failed" && { paths: () => null }),
      value: (plot, value) => (value == null ? "" : format(value)),
    };
  }

  function longGaps(plot, column, from, to, gaps) {
    const down = data.marks.filter((mark) => mark.kind !== "fault");
    const time = (position) => plot.posToVal(position, "x", true);
    return gaps.filter(([a, b]) => down.some((m) => m.began < time(b) && m.ended > time(a)));
  }

  function addPlot(element, panel, hasTimeAxis) {
    const format = FORMATS[panel?.unit] ?? short;
    const isLog = panel?.unit === "seconds";
    const axis = {
      stroke: () => css("muted"),
      // uPlot scales only a whole number of pixels for a dense screen.
      font: `12px ${css("sans")}`,
      grid: { show: Boolean(panel), stroke: () => css("grid"), width: 1 },
      ticks: { show: false },
    };
    const series = panel?.series ?? [{ name: "", values: data.times.map(() => null) }];
    const laneTop = faults.length ? 17 : 4;
    const options = {
      width: holder.clientWidth,
      height: panel ? 96 + 18 * hasTimeAxis : data.marks.length ? 24 + laneTop : 6,
      padding: [panel ? 8 : laneTop, 16, panel && !hasTimeAxis ? 8 : 0, 0],
      legend: { show: Boolean(panel), markers: { fill: (plot, at) => plot.series[at].stroke() } },
      cursor: {
        y: false,
        sync: { key: "time" },
        drag: { x: true, y: false, setScale: false },
        bind: { dblclick: () => () => show(0, data.end) },
      },
      scales: {
        x: { time: false, range: () => view },
        y: SCALES[panel?.unit] ?? { range: (plot, min, max) => [0, max * 1.1 || 1] },
      },
      axes: [
        {
          ...axis,
          incrs: STEPS,
          space: 90,
          size: hasTimeAxis ? 26 : 0,
          values: (plot, ticks) => ticks.map((tick) => (hasTimeAxis ? duration(tick) : "")),
        },
        {
          ...axis,
          size: 72,
          space: 18,
          grid: { ...axis.grid, ...(isLog && { filter: decades }) },
          ...(isLog && { filter: decades }),
          values: (plot, ticks) => ticks.map((tick) => (panel && tick != null ? format(tick) : "")),
        },
      ],
      series: [{}, ...series.map((one, index) => (panel ? line(one, index, panel, format) : {}))],
      hooks: {
        drawClear: [(plot) => drawMarks(plot, !panel)],
        draw: panel ? [] : [drawNames],
        setCursor: [(plot) => panel || (pointed.textContent = describe(plot))],
        setSelect: [zoomToSelection],
      },
    };
    plots.push(new uPlot(options, [data.times, ...series.map((one) => one.values)], element));
  }

  function decades(plot, ticks) {
    return ticks.map((tick) => (Math.abs(Math.log10(tick) % 1) < 1e-9 ? tick : null));
  }

  function zoomToSelection(plot) {
    const { left, width } = plot.select;
    const [from, to] = [left, left + width].map((position) => plot.posToVal(position, "x"));
    for (const other of plots) other.setSelect({ left: 0, width: 0, top: 0, height: 0 }, false);
    if (width > 3) show(from, to);
  }

  function add(parent, tag, properties) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  addPlot(add(holder, "div", { className: "panel" }), null, false);
  const last = data.panels.findLast((panel) => panel.series.length);
  for (const panel of data.panels) {
    const element = add(holder, "div", { className: "panel" });
    const unit = panel.unit in FORMATS ? "" : `, ${panel.unit}`;
    add(element, "h3", { textContent: panel.title + unit });
    if (panel.series.length) addPlot(element, panel, panel === last);
    else add(element, "p", { className: "muted", textContent: "Not observed." });
  }
  show(0, data.end);

  document.getElementById("zoom-reset").onclick = () => show(0, data.end);
  document.getElementById("zoom-out").onclick = () => zoom(2);
  document.getElementById("zoom-in").onclick = () => zoom(0.5);
  const KEYS = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => show(0, data.end),
    ArrowLeft: () => move(-0.25), ArrowRight: () => move(0.25),
  };
  document.getElementById("timeline").onkeydown = (event) => {
    // With these, the same keys zoom the page or leave it.
    if (event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
    event.preventDefault();
    KEYS[event.key]();
  };
  followFingers();
  for (const link of document.querySelectorAll("a[data-at]")) {
    const [at, reach] = [Number(link.dataset.at), Math.max(30, data.end / 100)];
    link.onclick = () => show(at - reach, at + reach);
  }
  matchMedia("(prefers-color-scheme: dark)").onchange = () => plots.forEach((plot) => plot.redraw());
  new ResizeObserver(() => {
    for (const plot of plots) plot.setSize({ width: holder.clientWidth, height: plot.height });
  }).observe(holder);
})();
