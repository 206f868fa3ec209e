// Turns the charts of report/charts.py into Plotly figures and into tables.
"use strict";

// Okabe and Ito's palette, and blue against orange: both survive colour blindness.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b5b00", "#333333"];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "cross"];
const STATES = { work: "#0072b2", wait: "#a9b1bf", lock: "#d55e00", message: "#e6b800" };
const BAD_TO_GOOD = [[0, "#e8822d"], [0.5, "#f7f7f7"], [1, "#5ba3d0"]];
const IDLE = "#f1f3f6";
const PARTS = { "useful work": "#0072b2", serial: "#d55e00", imbalance: "#e69f00", synchronisation: "#cc79a7", overhead: "#009e73", inflation: "#56b4e9" };
const GREY = "#8b94a3";
const LONGEST_LABEL = 22;
const LABEL_LINE = 13; // characters in each line of a column's label
const LABEL_LINES = 3;
const CHARACTER = 7.5; // pixels
const MOST_TICKS = 12;

// Plotly reads tags and template fields in any text that it is given.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "%&#123;");
const clipped = (text, most = LONGEST_LABEL) => (text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const wrapped = (text) => clipped(text, LABEL_LINE * LABEL_LINES - 1).match(new RegExp(`.{1,${LABEL_LINE}}`, "gsu")) ?? [""];
const legend = () => ({ orientation: "h", yanchor: "bottom", y: 1.02, traceorder: "normal" });
const positions = (list) => list.map((_, position) => position);

function duration(seconds) {
  const [scale, unit] = seconds >= 0.9995 ? [1, "s"] : seconds >= 0.9995e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

const SCALES = {
  share: { show: (v) => v.toFixed(2), zmin: 0, zmax: 1, colorscale: BAD_TO_GOOD },
  change: { show: (v) => (Math.abs(v) < 0.005 ? "0.00" : (v > 0 ? "+" : "−") + Math.abs(v).toFixed(2)), zmin: -0.6, zmax: 0.6, colorscale: BAD_TO_GOOD },
  error: { show: (v) => `${(100 * v).toFixed(1)}%`, zmin: 0, zmax: 0.15, colorscale: [[0, "#f7f7f7"], [1, "#e8822d"]] },
  time: { show: duration, shade: (v) => Math.log10(Math.max(v, 1e-9)), colorscale: [[0, "#f7f7f7"], [1, "#a9a3d1"]] },
};

function heat(chart) {
  const { show, shade = (v) => v, ...colours } = SCALES[chart.scale];
  const each = (make) => chart.values.map((row, r) => row.map((value, c) => (value === null ? null : make(value, r, c))));
  const hover = (value, r, c) => {
    const range = chart.ranges[r][c];
    const mark = chart.marks[r][c];
    return [
      `${chart.rowName} ${chart.rows[r]}${chart.columns[c] && `, input ${plain(clipped(chart.columns[c], 80))}`}`,
      `<b>${show(value)}</b>${range ? ` (95%: ${show(range[0])} to ${show(range[1])})` : ""}`,
      ...(mark.includes("†") ? ["estimated"] : []),
      ...(mark.includes("*") ? ["beyond the machine's physical cores"] : []),
    ].join("<br>");
  };
  const label = (value, r, c) => show(value) + chart.marks[r][c];
  const axis = (labels, title) => ({
    tickvals: positions(labels), ticktext: labels.map((text) => wrapped(text).map(plain).join("<br>")), title: { text: title, standoff: 6 },
    tickangle: 0, ticklabeloverflow: "allow",
    automargin: true, showgrid: false, zeroline: false, fixedrange: true,
  });
  // Each column is as wide as its label, so that none is turned, overlaps or is dropped.
  const labels = chart.columns.map(wrapped);
  const column = Math.max(chart.scale === "time" ? 62 : 48, ...labels.map(([line]) => CHARACTER * line.length + 10));
  return {
    data: [{
      type: "heatmap", z: each(shade), text: each(label).map((row) => row.map((text) => text ?? "")), hovertext: each(hover),
      texttemplate: "%{text}", textfont: { color: "#111", size: 12 }, hoverinfo: "text", hoverongaps: false,
      showscale: false, xgap: 2, ygap: 2, ...colours,
    }],
    layout: {
      height: 62 + Math.max(30 * chart.rows.length, 70) + 16 * Math.max(...labels.map((each) => each.length - 1)),
      xaxis: axis(chart.columns, chart.columns.some(Boolean) ? "input" : ""),
      yaxis: { ...axis(chart.rows, chart.rowName), autorange: "reversed" },
    },
    narrowest: 60 + column * chart.columns.length,
  };
}

function lines(chart) {
  const styles = (colour, symbol) => ({
    line: { mode: "lines+markers", line: { color: colour, width: 2.5 }, marker: { symbol, size: chart.names?.length > 60 ? 4 : 9 } },
    before: { mode: "lines+markers", opacity: 0.55, line: { color: colour, dash: "dash" }, marker: { symbol: `${symbol}-open`, size: 10 } },
    dots: { mode: "markers", marker: { color: colour, size: 6 } },
    guide: { mode: "lines", line: { color: GREY, width: 1.5 } },
    bound: { mode: "lines+markers", line: { color: colour, dash: "dot" }, marker: { symbol: "triangle-down-open", size: 11 } },
    inferred: { mode: "markers", opacity: 0.6, marker: { color: colour, symbol: "x-thin-open", size: 8 } },
    predicted: { mode: "lines+markers", line: { color: colour, dash: "dash" }, marker: { symbol: "diamond-open", size: 9 } },
    boundBefore: { mode: "lines+markers", opacity: 0.45, line: { color: colour, dash: "dashdot" }, marker: { symbol: "triangle-down-open", size: 8 } },
    limit: { mode: "markers", marker: { color: "#b0400a", symbol: "line-ew-open", size: 26, line: { width: 3 } } },
    change: { mode: "markers", marker: { color: "#d55e00", symbol: "diamond-open", size: 17, line: { width: 3 } } },
  });
  const number = (value) => Number(value.toPrecision(3));
  const data = chart.series.map(({ name, x, y, low, high, names, style, colour = 0 }) => {
    const color = COLOURS[colour % COLOURS.length];
    const range = (i) => (low?.[i] == null ? "" : ` (${style === "predicted" ? "range" : "95%"}: ${number(low[i])} to ${number(high[i])})`);
    const reach = (ends) => y.map((value, i) => (ends[i] === null ? null : Math.abs(ends[i] - value)));
    return {
      name: plain(clipped(name, 56)), x, y, hoverinfo: "text",
      hovertext: y.map((value, i) => `${plain(clipped(name, 80))}<br>${chart.x} ${plain(names?.[i] ?? x[i])}: <b>${number(value)}</b>${range(i)}`),
      ...styles(color, SYMBOLS[colour % SYMBOLS.length])[style],
      ...(low && { error_y: { array: reach(high), arrayminus: reach(low), thickness: 1.2, width: 4, color } }),
    };
  });
  const counts = chart.counts ? [...new Set(chart.series.flatMap((series) => series.x))].sort((a, b) => a - b) : [];
  const logarithmic = counts.at(-1) >= 8 * counts[0] && (counts.length <= MOST_TICKS || Boolean(chart.cores));
  const doublings = Array.from({ length: 24 }, (_, power) => 2 ** (power - 6));
  const xaxis = { title: { text: chart.x }, automargin: true, zeroline: false, fixedrange: true };
  const yaxis = { title: { text: chart.y }, automargin: true, fixedrange: true, rangemode: chart.names ? "normal" : "tozero" };
  if (counts.length && counts.length <= MOST_TICKS) xaxis.tickvals = counts;
  if (logarithmic) Object.assign(xaxis, { type: "log", tickvals: xaxis.tickvals ?? doublings });
  if (logarithmic && chart.proportional) Object.assign(yaxis, { type: "log", tickvals: doublings });
  if (chart.xMost) xaxis.range = [-0.01 * chart.xMost, chart.xMost];
  if (chart.names) {
    const shown = positions(chart.names).filter((i) => (chart.names.length - 1 - i) % Math.ceil(chart.names.length / 8) === 0);
    Object.assign(xaxis, { tickvals: shown.map((i) => i + 1), ticktext: shown.map((i) => plain(clipped(chart.names[i]))) });
  }
  const beyond = {
    type: "rect", yref: "paper", x0: chart.cores, x1: counts.at(-1), y0: 0, y1: 1, layer: "below", fillcolor: "rgba(139, 148, 163, 0.1)", line: { width: 0 },
    label: { text: "more than this machine has", textposition: "bottom right", font: { color: "#566072", size: 11 } },
  };
  return {
    data,
    layout: { dragmode: false, height: chart.proportional ? 400 : 280, showlegend: data.length > 1, legend: legend(), xaxis, yaxis, shapes: chart.cores ? [beyond] : [] },
  };
}

function bars(chart) {
  return {
    data: [{
      type: "bar", orientation: "h", x: chart.values, y: chart.labels.map(plain), text: chart.values.map((value) => value.toFixed(2)),
      textposition: "outside", cliponaxis: false, hoverinfo: "x+y", marker: { color: COLOURS[0] },
    }],
    layout: {
      height: 50 + Math.max(24 * chart.labels.length, 60),
      xaxis: { range: [0, 1.15], tickvals: [0, 0.25, 0.5, 0.75, 1], automargin: true, fixedrange: true },
      yaxis: { autorange: "reversed", type: "category", automargin: true, fixedrange: true, ticksuffix: " " },
    },
  };
}

function stack(chart) {
  const data = Object.entries(chart.parts).map(([name, shares]) => ({
    type: "bar", orientation: "h", name, x: shares, y: positions(chart.labels), width: 0.7, marker: { color: PARTS[name] ?? "#c4cad4" },
    text: shares.map((share) => (Math.abs(share) < 0.04 ? "" : share.toFixed(2))), textposition: "inside", insidetextanchor: "middle", textangle: 0,
    hoverinfo: "text", hovertext: shares.map((share) => `${name}: ${share.toFixed(3)}`),
  }));
  return {
    data,
    layout: {
      height: 130 + Math.max(32 * chart.labels.length, 60), barmode: "relative", showlegend: true, legend: legend(),
      xaxis: { title: { text: "share of the cores' time" }, automargin: true, fixedrange: true },
      yaxis: { title: { text: chart.rowName }, tickvals: positions(chart.labels), ticktext: chart.labels.map((name) => `${name} `), autorange: "reversed", automargin: true, fixedrange: true, zeroline: false, showgrid: false },
    },
  };
}

function timeline(chart) {
  const limits = [1e3 * Math.min(...chart.start), 1e3 * Math.max(...chart.stop)];
  const bar = (name, color) => ({ type: "bar", orientation: "h", name, marker: { color, line: { width: 0 } }, hoverinfo: "text", width: 0.75 });
  const idle = { ...bar("idle", IDLE), hoverinfo: "skip", y: positions(chart.lanes), base: limits[0], x: chart.lanes.map(() => limits[1] - limits[0]) };
  const data = Object.entries(STATES).map(([state, color]) => {
    const spans = positions(chart.label).filter((i) => chart.labels[chart.label[i]][0] === state);
    return {
      ...bar(state, color),
      y: spans.map((i) => chart.lane[i]), base: spans.map((i) => 1e3 * chart.start[i]), x: spans.map((i) => 1e3 * (chart.stop[i] - chart.start[i])),
      hovertext: spans.map((i) => `${state} ${plain(chart.labels[chart.label[i]][1])}<br>${duration(chart.stop[i] - chart.start[i])}`),
    };
  });
  return {
    data: [idle, ...data.filter((trace) => trace.x.length)],
    layout: {
      height: 100 + Math.max(26 * chart.lanes.length, 60), barmode: "overlay", showlegend: true, legend: legend(),
      xaxis: { title: { text: "time (ms)" }, automargin: true, range: [...limits], minallowed: limits[0], maxallowed: limits[1] },
      yaxis: { tickvals: positions(chart.lanes), ticktext: chart.lanes.map((name) => `${plain(name)} `), autorange: "reversed", automargin: true, fixedrange: true, zeroline: false, showgrid: false },
    },
    limits,
  };
}

// A row for each number, with its unit in the heading. Low and high are the 95% interval, where there is one.
function heatTable(chart) {
  const unit = chart.scale === "time" ? " (s)" : "";
  const rows = chart.values.flatMap((row, r) => row.map((value, c) => [
    chart.rows[r], chart.columns[c], value, ...(chart.ranges[r][c] ?? [null, null]), chart.marks[r][c].includes("†"),
  ]));
  return [[chart.rowName, "input", chart.title.toLowerCase() + unit, `low${unit}`, `high${unit}`, "estimated"], ...rows.filter((row) => row[2] !== null)];
}

const FIGURES = { heat, lines, bars, stack, timeline };
const TABLES = {
  heat: heatTable,
  lines: (chart) => [["series", chart.x, chart.y, "low", "high"], ...chart.series.flatMap((s) => s.x.map((x, i) => [s.name, s.names?.[i] ?? x, s.y[i], s.low?.[i], s.high?.[i]]))],
  bars: (chart) => [["name", chart.unit], ...chart.labels.map((name, i) => [name, chart.values[i]])],
  stack: (chart) => [[chart.rowName, "part", "share of the cores' time"], ...chart.labels.flatMap((name, i) => Object.entries(chart.parts).map(([part, shares]) => [name, part, shares[i]]))],
  timeline: (chart) => [["thread", "start (s)", "stop (s)", "state", "place"], ...chart.lane.map((lane, i) => [chart.lanes[lane], chart.start[i], chart.stop[i], ...chart.labels[chart.label[i]]])],
};
