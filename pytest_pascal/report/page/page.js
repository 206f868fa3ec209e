// Shows one test at a time, draws charts as they come into view, and saves them as files.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const LAYOUT = { margin: { l: 8, r: 14, t: 8, b: 8 }, font: { family: getComputedStyle(document.body).fontFamily, size: 12 } };
const CONFIG = { displayModeBar: false, responsive: true };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const fileName = (title) => title.toLowerCase().replace(/[^a-z0-9]+/g, "-").slice(0, 60);
const save = (href, download) => element("a", { href, download }).click();

function saveCsv(title, rows) {
  const field = (value) => {
    const text = String(value ?? "");
    // A spreadsheet would run these as formulas.
    const formula = /^\s*[=+\-@]|^[\t\r]/.test(text) && Number.isNaN(Number(text));
    return typeof value === "number" ? text : `"${formula ? "'" : ""}${text.replaceAll('"', '""')}"`;
  };
  const text = rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
  save(URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })), `${fileName(title)}.csv`);
}

async function saveImage(chart, plot) {
  await plot.draw();
  const layout = { ...plot.layout, title: { text: plain(chart.title), x: 0.01, y: 1, yanchor: "top", pad: { t: 10 } }, margin: { ...LAYOUT.margin, t: 70 } };
  const size = { width: Math.max(plot.clientWidth, 640), height: plot.clientHeight + 62, scale: 2 };
  save(await Plotly.toImage({ data: plot.data, layout }, { format: "png", ...size }), `${fileName(chart.title)}.png`);
}

// Zooming and panning without a mouse.
function zoomButtons(plot) {
  const change = (factor, shift) => async () => {
    await plot.draw();
    const [from, to] = plot.layout.xaxis.range;
    const [middle, half] = [(from + to) / 2 + shift * (to - from), (factor * (to - from)) / 2];
    Plotly.relayout(plot, { "xaxis.range": [middle - half, middle + half] });
  };
  return [button("Zoom in", change(0.5, 0)), button("Zoom out", change(2, 0)), button("Earlier", change(1, -0.4)), button("Later", change(1, 0.4))];
}

const inView = new IntersectionObserver((entries) => {
  for (const entry of entries) if (entry.isIntersecting) entry.target.draw();
}, { rootMargin: "300px" });

function figure(chart) {
  const { data, layout, narrowest = 0 } = FIGURES[chart.kind](chart);
  const plot = element("div", { className: "plot", role: "img", ariaLabel: `${chart.title}. ${chart.reading}` });
  Object.assign(plot.style, { height: `${layout.height}px`, minWidth: `${narrowest}px` });
  let drawn;
  plot.draw = () => (drawn ??= Plotly.newPlot(plot, data, { ...structuredClone(LAYOUT), ...layout }, CONFIG));
  inView.observe(plot);
  const marks = (chart.marks ?? []).flat().join("");
  const key = (marks.includes("†") ? " †\u00a0estimated." : "") + (marks.includes("*") ? " *\u00a0beyond the physical cores." : "");
  return element(
    "figure",
    { className: chart.wide || narrowest > 470 ? "wide" : "" },
    element("figcaption", {}, element("b", {}, chart.title), element("span", {}, chart.reading + key)),
    element("div", { className: "frame" }, plot),
    element("p", { className: "tools" },
      button("Save as PNG", () => saveImage(chart, plot)),
      button("Save as CSV", () => saveCsv(chart.title, TABLES[chart.kind](chart))),
      ...(chart.kind === "timeline" ? zoomButtons(plot) : [])),
  );
}

function fill(holder, number) {
  for (const plot of holder.querySelectorAll(".plot")) {
    inView.unobserve(plot);
    Plotly.purge(plot);
  }
  holder.replaceChildren(...DATA[number].map(figure));
}

function prepare(article) {
  for (const holder of article.querySelectorAll("[data-charts]")) fill(holder, holder.dataset.charts);
  for (const tree of article.querySelectorAll(".tree")) {
    tree.onchange = () => fill(tree.nextElementSibling, tree.querySelector(":checked").value);
    tree.onchange();
  }
  article.dataset.prepared = "true";
}

function navigate() {
  const target = document.getElementById(location.hash.slice(1));
  const current = target?.closest("article") ?? document.querySelector("article");
  for (const article of document.querySelectorAll("article")) article.hidden = article !== current;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${current?.id}` ? "page" : null;
  if (current && !current.dataset.prepared) prepare(current);
  target?.scrollIntoView({ block: target === current ? "start" : "center" });
  target?.focus({ preventScroll: true });
}

for (const exporter of document.querySelectorAll("[data-csv]")) {
  const table = exporter.parentElement.previousElementSibling.querySelector("table");
  exporter.onclick = () => saveCsv(exporter.dataset.csv, [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent.trim())));
}
addEventListener("hashchange", navigate);
navigate();
