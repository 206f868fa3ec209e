// Shows the test and region that the address names, draws their charts, and saves them as files.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const LAYOUT = { margin: { l: 8, r: 14, t: 8, b: 8 }, font: { family: getComputedStyle(document.body).fontFamily, size: 12 } };
const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
const LONGEST_NAME_PART = 60;
const CLOSEST_ZOOM = 1e-6; // of the whole timeline

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const slug = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}_]+/gu, "-").slice(-LONGEST_NAME_PART).replace(/^-|-$/g, "");
const fileName = (...parts) => parts.filter(Boolean).map(slug).join("--");
const save = (href, download) => element("a", { href, download }).click();
const testOf = (node) => node.closest("article")?.dataset.test;

function saveCsv(name, rows) {
  const field = (value) => {
    const text = String(value ?? "");
    // A spreadsheet would run these as formulas.
    const formula = /^\s*[=+\-@]|^[\t\r]/.test(text) && Number.isNaN(Number(text));
    return typeof value === "string" ? `"${formula ? "'" : ""}${text.replaceAll('"', '""')}"` : text;
  };
  const text = rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
  save(URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })), `${name}.csv`);
}

function saveChartCsv(chart, test) {
  const [columns, ...rows] = TABLES[chart.kind](chart);
  const about = { test, region: chart.region, ...chart.about };
  saveCsv(fileName(test, chart.region, chart.title), [[...Object.keys(about), ...columns], ...rows.map((row) => [...Object.values(about), ...row])]);
}

async function saveImage(chart, test, plot) {
  await plot.draw();
  const text = `${plain(chart.title)}<br><sub>${plain(clipped(test, 70))}: ${plain(clipped(chart.region, 50))}</sub>`;
  const layout = { ...plot.layout, title: { text, x: 0.01, y: 1, yanchor: "top", pad: { t: 24 } }, margin: { ...LAYOUT.margin, t: 110 } };
  const size = { width: Math.max(plot.clientWidth, 720), height: plot.clientHeight + 102, scale: 2 };
  save(await Plotly.toImage({ data: plot.data, layout }, { format: "png", ...size }), `${fileName(test, chart.region, chart.title)}.png`);
}

// Zooming and panning without a mouse, and never beyond the data.
function zoomButtons(plot, [first, last]) {
  const change = (factor, shift) => async () => {
    await plot.draw();
    const [from, to] = plot.layout.xaxis.range;
    const width = Math.min(Math.max(factor * (to - from), CLOSEST_ZOOM * (last - first)), last - first);
    const start = Math.min(Math.max((from + to - width) / 2 + shift * width, first), last - width);
    await Plotly.relayout(plot, { "xaxis.range": [start, start + width] });
  };
  const steps = { "Zoom in": [0.5, 0], "Zoom out": [2, 0], Earlier: [1, -0.4], Later: [1, 0.4], Reset: [Infinity, 0] };
  return Object.entries(steps).map(([name, step]) => button(name, change(...step)));
}

const inView = new IntersectionObserver((entries) => {
  for (const entry of entries) if (entry.isIntersecting) entry.target.draw();
}, { rootMargin: "300px" });

function figure(chart, test) {
  const { data, layout, narrowest = 0, limits } = FIGURES[chart.kind](chart);
  const plot = element("div", { className: "plot", role: "img", ariaLabel: `${chart.title}, ${chart.region}. ${chart.reading}` });
  Object.assign(plot.style, { height: `${layout.height}px`, minWidth: `${narrowest}px` });
  plot.draw = () => (plot.drawn ??= Plotly.newPlot(plot, data, { ...structuredClone(LAYOUT), ...layout }, CONFIG));
  inView.observe(plot);
  const marks = (chart.marks ?? []).flat().join("");
  const key = (marks.includes("†") ? " †\u00a0estimated." : "") + (marks.includes("*") ? " *\u00a0beyond the physical cores." : "");
  return element(
    "figure",
    { className: chart.wide || narrowest > 470 ? "wide" : "" },
    element("figcaption", {}, element("b", {}, chart.title), " ", element("em", {}, chart.region), element("span", {}, chart.reading + key)),
    element("div", { className: "frame" }, plot),
    element("p", { className: "tools" },
      button("Save as PNG", () => saveImage(chart, test, plot)),
      button("Save as CSV", () => saveChartCsv(chart, test)),
      ...(limits ? zoomButtons(plot, limits) : [])),
  );
}

function fill(holder, number) {
  if (holder.dataset.shown === number) return;
  for (const plot of holder.querySelectorAll(".plot")) {
    inView.unobserve(plot);
    Plotly.purge(plot);
  }
  holder.replaceChildren(...DATA[number].map((chart) => figure(chart, chart.test ?? testOf(holder))));
  holder.dataset.shown = number;
}

// The address alone says which region is shown. A browser that restores the tree by itself would leave the maps behind.
function showRegion(tree, key) {
  const choices = [...tree.querySelectorAll("input")];
  const chosen = choices.find((choice) => choice.value === key) ?? choices.find((choice) => choice.defaultChecked);
  chosen.checked = true;
  fill(tree.nextElementSibling, chosen.dataset.maps);
  return key === null || chosen.value === key;
}

function show() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const articles = [...document.querySelectorAll("article")];
  const named = articles.find((article) => article.dataset.test === asked.get("test") || article.id === asked.get("view"));
  const current = named ?? articles[0];
  for (const article of articles) article.hidden = article !== current;
  document.querySelectorAll("nav a").forEach((link, position) => { link.ariaCurrent = articles[position] === current ? "page" : null; });
  for (const holder of current?.querySelectorAll("[data-charts]") ?? []) fill(holder, holder.dataset.charts);
  const tree = current?.querySelector(".tree");
  const hasRegion = !tree || showRegion(tree, named ? asked.get("region") : null);
  const unknown = document.getElementById("unknown");
  unknown.textContent = asked.has("test") && !named ? `This report has no test ${asked.get("test")}.`
    : hasRegion ? "" : `This test has no region ${asked.get("region")} in this report.`;
  unknown.hidden = !unknown.textContent;
  if (!unknown.hidden) return unknown;
  const part = [...(named?.querySelectorAll("[data-at]") ?? [])].find((each) => each.dataset.at === asked.get("at"));
  return part ?? (named && asked.has("region") ? tree?.parentElement : named);
}

function navigate() {
  const target = show();
  target?.scrollIntoView({ block: target.dataset.at ? "center" : "start" });
  target?.focus({ preventScroll: true });
}

// Paper is narrower than the screen, and nothing scrolls into view on it.
function layOut(printing) {
  document.body.classList.toggle("printing", printing);
  for (const fold of document.querySelectorAll("details.rows")) {
    if (printing) fold.wasOpen ??= fold.open;
    fold.open = printing || Boolean(fold.wasOpen);
    if (!printing) delete fold.wasOpen;
  }
  for (const plot of document.querySelectorAll("article:not([hidden]) .plot")) {
    if (plot.drawn) Plotly.relayout(plot, { width: printing ? plot.clientWidth : null, autosize: !printing });
    else if (printing) plot.draw();
  }
}

for (const exporter of document.querySelectorAll("[data-csv]")) {
  exporter.onclick = () => saveCsv(fileName(testOf(exporter) ?? "scalability", exporter.dataset.csv), DATA[exporter.dataset.rows]);
}
for (const tree of document.querySelectorAll(".tree")) {
  tree.onchange = ({ target }) => {
    history.replaceState(null, "", `#${new URLSearchParams({ test: testOf(tree), region: target.value })}`);
    show();
  };
}
addEventListener("hashchange", navigate);
// A link to the address that is already shown changes nothing, and so raises no event of its own.
addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#']")?.href === location.href) navigate();
});
addEventListener("pageshow", show);
addEventListener("beforeprint", () => layOut(true));
addEventListener("afterprint", () => layOut(false));
navigate();
