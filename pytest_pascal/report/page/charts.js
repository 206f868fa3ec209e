// Turns the charts of report/charts.py into Plotly figures and into tables.
"use strict";

// Okabe and Ito's palette, and blue against orange: both survive colour blindness.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b5b00", "#333333"];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "cross"];
const STATES = { work: "#0072b2", wait: "#c4cad4", lock: "#d55e00", message: "#e6b800" };
const BAD_TO_GOOD = [[0, "#e8822d"], [0.5, "#f7f7f7"], [1, "#5ba3d0"]];
const LONGEST_LABEL = 22;

// Plotly reads tags and template fields in any text that it is given.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "%&#123;");
const clipped = (text, most = LONGEST_LABEL) => (text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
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
      `${chart.rowName} ${chart.rows[r]}, input ${plain(clipped(chart.columns[c], 80))}`,
      `<b>${show(value)}</b>${range ? ` (95%: ${show(range[0])} to ${show(range[1])})` : ""}`,
      ...(mark.includes("†") ? ["estimated"] : []),
      ...(mark.includes("*") ? ["beyond the machine's physical cores"] : []),
    ].join("<br>");
  };
  const label = (value, r, c) => show(value) + chart.marks[r][c];
  const axis = (labels, title) => ({
    tickvals: positions(labels), ticktext: labels.map((text) => plain(clipped(text))), title: { text: title, standoff: 6 },
    automargin: true, showgrid: false, zeroline: false, fixedrange: true,
  });
  const longest = Math.min(LONGEST_LABEL, Math.max(...chart.columns.map((text) => text.length)));
  return {
    data: [{
      type: "heatmap", z: each(shade), text: each(label).map((row) => row.map((text) => text ?? "")), hovertext: each(hover),
      texttemplate: "%{text}", textfont: { color: "#111", size: 12 }, hoverinfo: "text", hoverongaps: false,
      showscale: false, xgap: 2, ygap: 2, ...colours,
    }],
    layout: {
      height: 62 + Math.max(30 * chart.rows.length, 70) + (longest > 8 && chart.columns.length > 2 ? 3.5 * longest : 0),
      xaxis: axis(chart.columns, "input"),
      yaxis: { ...axis(chart.rows, chart.rowName), autorange: "reversed" },
    },
    narrowest: 60 + (chart.scale === "time" ? 62 : 48) * chart.columns.length,
  };
}

function lines(chart) {
  const styles = (colour, symbol) => ({
    line: { mode: "lines+markers", line: { color: colour }, marker: { symbol, size: 8 } },
    dots: { mode: "markers", marker: { color: colour, size: 6 } },
    guide: { mode: "lines", line: { color: "#8b94a3", width: 1.5 } },
    bound: { mode: "lines+markers", line: { color: colour, dash: "dot" }, marker: { symbol: "triangle-down-open", size: 12 } },
    limit: { mode: "lines+markers", line: { color: "#111", dash: "dash" }, marker: { symbol: "line-ew-open", size: 22 } },
    change: { mode: "markers", marker: { color: "#d55e00", symbol: "diamond-open", size: 17, line: { width: 3 } } },
  });
  const data = chart.series.map(({ name, x, y, low, high, style, colour = 0 }) => ({
    name: plain(clipped(name, 48)), x: x.map((value) => (typeof value === "string" ? plain(value) : value)), y,
    ...styles(COLOURS[colour % COLOURS.length], SYMBOLS[colour % SYMBOLS.length])[style],
    ...(low && { error_y: { array: y.map((v, i) => high[i] - v), arrayminus: y.map((v, i) => v - low[i]), thickness: 1, width: 3, color: COLOURS[colour % COLOURS.length] } }),
  }));
  const counts = chart.counts && [...new Set(chart.series.flatMap((series) => series.x))];
  const logarithmic = counts && Math.max(...counts) >= 16 * Math.min(...counts) && counts.length <= 16;
  const ticks = counts && counts.length <= 16 ? { tickvals: counts } : {};
  return {
    data,
    layout: {
      height: 340, showlegend: data.length > 1, legend: { orientation: "h", yanchor: "bottom", y: 1.02 },
      xaxis: { title: { text: chart.x }, automargin: true, zeroline: false, ...ticks, ...(logarithmic && { type: "log" }), ...(chart.xMost && { range: [-0.01 * chart.xMost, chart.xMost] }) },
      yaxis: { title: { text: chart.y }, automargin: true, ...(logarithmic ? { type: "log", ...ticks } : { rangemode: chart.x === "record" ? "normal" : "tozero" }) },
    },
  };
}

function bars(chart) {
  const most = chart.most ?? Math.max(0.1, ...chart.values);
  const least = Math.min(0, ...chart.values);
  const room = 0.15 * (most - least); // for the labels beyond the bars
  return {
    data: [{
      type: "bar", orientation: "h", x: chart.values, y: chart.labels.map(plain), text: chart.values.map((v) => (Math.abs(v) < 0.005 ? 0 : v).toFixed(2)),
      textposition: "outside", cliponaxis: false, hoverinfo: "x+y", marker: { color: chart.most ? COLOURS[0] : COLOURS[5] },
    }],
    layout: {
      height: 50 + Math.max(26 * chart.labels.length, 80),
      xaxis: { range: [least < -0.001 ? least - room : 0, most + room], automargin: true, fixedrange: true },
      yaxis: { autorange: "reversed", type: "category", automargin: true, fixedrange: true, ticksuffix: " " },
    },
  };
}

function timeline(chart) {
  const data = Object.entries(STATES).map(([state, color]) => {
    const spans = positions(chart.label).filter((i) => chart.labels[chart.label[i]][0] === state);
    return {
      type: "bar", orientation: "h", name: state, marker: { color, line: { width: 0 } }, hoverinfo: "text", width: 0.75,
      y: spans.map((i) => chart.lane[i]), base: spans.map((i) => 1e3 * chart.start[i]), x: spans.map((i) => 1e3 * (chart.stop[i] - chart.start[i])),
      hovertext: spans.map((i) => `${state} ${plain(chart.labels[chart.label[i]][1])}<br>${duration(chart.stop[i] - chart.start[i])}`),
    };
  });
  return {
    data: data.filter((trace) => trace.x.length),
    layout: {
      height: 100 + Math.max(26 * chart.lanes.length, 60), barmode: "overlay", showlegend: true, legend: { orientation: "h", yanchor: "bottom", y: 1.02 },
      xaxis: { title: { text: "milliseconds" }, automargin: true, range: [0, 1e3 * Math.max(...chart.stop)] },
      yaxis: { tickvals: positions(chart.lanes), ticktext: chart.lanes.map((name) => `${plain(name)} `), autorange: "reversed", automargin: true, fixedrange: true, zeroline: false, showgrid: false },
    },
  };
}

const FIGURES = { heat, lines, bars, timeline };
const TABLES = {
  heat: (chart) => [[chart.rowName, ...chart.columns], ...chart.rows.map((name, r) => [name, ...chart.values[r]])],
  lines: (chart) => [["series", chart.x, chart.y, "low", "high"], ...chart.series.flatMap((s) => s.x.map((x, i) => [s.name, x, s.y[i], s.low?.[i], s.high?.[i]]))],
  bars: (chart) => [["name", "value"], ...chart.labels.map((name, i) => [name, chart.values[i]])],
  timeline: (chart) => [["lane", "start", "stop", "state", "place"], ...chart.lane.map((lane, i) => [chart.lanes[lane], chart.start[i], chart.stop[i], ...chart.labels[chart.label[i]]])],
};
