// A bar chart by day, drawn at its real size so that its text stays sharp.

import { div, fill, html, svg } from "./dom.js";
import * as format from "./format.js";
import { facts, name } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{ name: string, colour: string, values: number[] }} Series */

/**
 * @typedef {object} Plot
 * @property {string} label
 * @property {string[]} days
 * @property {Series[]} series
 * @property {"stacked" | "beside"} layout
 * @property {(value: number) => string} tick
 * @property {(value: number) => string} value
 */

const HEIGHT = 260;
const MARGIN = { top: 12, bottom: 26 };
const CHARACTER_WIDTH = 7;
const DAY_LABEL_WIDTH = 76;
const BAR_WIDTH_MAX = 44;
const TOOLTIP_GAP = 8;

/** @param {Plot} plot */
export function barChart(plot) {
  const { days, series } = plot;
  const ticks = axisTicks(Math.max(...days.map((_, day) => height(plot, day))));
  const left = 12 + CHARACTER_WIDTH * Math.max(...ticks.map((tick) => plot.tick(tick).length));
  const canvas = svg("svg", { role: "img", tabindex: 0, "aria-label": `${plot.label}. Arrow keys move between days.` });
  const cursor = svg("rect", { class: "cursor", y: MARGIN.top, height: HEIGHT - MARGIN.top - MARGIN.bottom, rx: 4 });
  const tooltip = html("div", { class: "tooltip", role: "status", hidden: true });
  const chart = div("chart", canvas, tooltip, div("legend", ...series.map(swatch)));

  const slot = () => Math.max(chart.clientWidth - left, 1) / days.length;
  /** @type {Scale} */
  const scale = {
    slot,
    x: (day) => left + day * slot(),
    y: (value) => HEIGHT - MARGIN.bottom - (value / ticks[ticks.length - 1]) * (HEIGHT - MARGIN.top - MARGIN.bottom),
  };
  const observer = new ResizeObserver(() => {
    if (!chart.isConnected) return observer.disconnect();
    fill(canvas, ...valueAxis(plot, scale, ticks), ...dayAxis(days, scale), cursor, ...days.flatMap((_, day) => bars(plot, scale, day)));
  });
  observer.observe(chart);

  let shown = days.length - 1;
  /** @param {number} day */
  function show(day) {
    shown = Math.max(0, Math.min(day, days.length - 1));
    cursor.setAttribute("x", String(scale.x(shown)));
    cursor.setAttribute("width", String(slot()));
    fill(tooltip, ...summary(plot, shown));
    tooltip.hidden = false;
    const after = scale.x(shown + 1) + TOOLTIP_GAP;
    const before = scale.x(shown) - TOOLTIP_GAP - tooltip.offsetWidth;
    const start = after + tooltip.offsetWidth < chart.clientWidth ? after : Math.max(before, 0);
    // The limit keeps it inside the chart when a phone is turned.
    tooltip.style.left = `min(${start}px, 100% - ${tooltip.offsetWidth}px)`;
  }
  function hide() {
    cursor.removeAttribute("width");
    tooltip.hidden = true;
  }
  /** @param {PointerEvent} event */
  const point = (event) => show(Math.floor((event.clientX - canvas.getBoundingClientRect().left - left) / slot()));
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  // A finger leaves at the end of every tap.
  canvas.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && hide());
  canvas.addEventListener("focus", () => show(shown));
  canvas.addEventListener("blur", hide);
  canvas.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft") show(shown - 1);
    if (key === "ArrowRight") show(shown + 1);
    if (key === "Escape") hide();
  });
  return div("padded", chart);
}

/** @param {{ name: string, colour: string }} series */
function swatch(series) {
  return div(`swatch ${series.colour}`, name(series.name));
}

/** @typedef {{ slot: () => number, x: (day: number) => number, y: (value: number) => number }} Scale */

/**
 * @param {Plot} plot
 * @param {number} day
 */
function height({ series, layout }, day) {
  const values = series.map(({ values }) => values[day]);
  return layout === "stacked" ? values.reduce((sum, value) => sum + value, 0) : Math.max(0, ...values);
}

/**
 * Round values from zero to `highest` or just above.
 * @param {number} highest
 */
function axisTicks(highest) {
  if (highest <= 0) return [0, 1];
  const unit = 10 ** Math.floor(Math.log10(highest / 5));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit * 5 >= highest) ?? 10);
  return Array.from({ length: Math.ceil(highest / step - 1e-9) + 1 }, (_, index) => index * step);
}

/**
 * @param {Plot} plot
 * @param {Scale} scale
 * @param {number[]} ticks
 */
function valueAxis(plot, { x, y }, ticks) {
  return ticks.flatMap((tick) => [
    svg("line", { class: tick === 0 && "baseline", x1: x(0), x2: "100%", y1: y(tick), y2: y(tick) }),
    svg("text", { x: x(0) - 10, y: y(tick) + 4, "text-anchor": "end" }, plot.tick(tick)),
  ]);
}

/**
 * Labels as many days as fit, counting back from the last.
 * @param {string[]} days
 * @param {Scale} scale
 */
function dayAxis(days, { x, slot }) {
  const every = Math.ceil(DAY_LABEL_WIDTH / slot());
  const rightmost = x(days.length) - 3 * CHARACTER_WIDTH;
  return days.map((day, index) => {
    const place = { x: Math.min(x(index + 0.5), rightmost), y: HEIGHT - 6, "text-anchor": "middle" };
    return (days.length - 1 - index) % every === 0 && svg("text", place, format.day(day));
  });
}

/**
 * @param {Plot} plot
 * @param {Scale} scale
 * @param {number} day
 */
function bars({ series, layout }, { x, y, slot }, day) {
  const stacked = layout === "stacked";
  const lanes = stacked ? 1 : series.length;
  const width = Math.min((slot() * 0.7) / lanes, BAR_WIDTH_MAX);
  let base = 0;
  return series.map(({ colour, values }, index) => {
    const [bottom, top] = [y(base), y(base + values[day])];
    if (stacked) base += values[day];
    const left = x(day + 0.5) + width * ((stacked ? 0 : index) - lanes / 2);
    // The pixel taken off each piece parts it from the one below.
    const shape = { x: left, y: top, width, height: Math.max(bottom - top - 1, 1), rx: Math.min(2, width / 4) };
    return values[day] > 0 && svg("rect", { class: `bar ${colour}`, ...shape });
  });
}

/**
 * @param {Plot} plot
 * @param {number} day
 */
function summary(plot, day) {
  /** @type {[Child, Child][]} */
  const lines = plot.series.map((series) => [swatch(series), plot.value(series.values[day])]);
  if (plot.layout === "stacked" && lines.length > 1) {
    lines.push(["Total", html("strong", {}, plot.value(height(plot, day)))]);
  }
  return [html("strong", {}, format.date(plot.days[day])), facts(lines)];
}
