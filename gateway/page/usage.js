// The chart of each key's usage, day by day.

import { $, element, figure, setText } from "./dom.js";
import { get } from "./gateway.js";

const REFRESH_MS = 20000;
const COLOURS = 6; // the last is for all the smaller keys together
const MEASURES = {
  tokens: (row) => row.input_tokens + row.output_tokens,
  requests: (row) => row.requests,
  audio: (row) => row.audio_seconds,
};

const section = $("#usage");
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
let report;
let askedAt = 0;

// The largest first, each with its amount on each day.
function series(measure) {
  const keys = new Map();
  for (const row of report.data.filter((each) => report.days.includes(each.day))) {
    if (!keys.has(row.key)) keys.set(row.key, report.days.map(() => 0));
    keys.get(row.key)[report.days.indexOf(row.day)] += measure(row);
  }
  const sorted = [...keys].filter(([, days]) => sum(days)).sort(([, one], [, other]) => sum(other) - sum(one));
  if (sorted.length <= COLOURS) return sorted;
  const rest = sorted.splice(COLOURS - 1);
  return [...sorted, [`${rest.length} more`, report.days.map((_, day) => sum(rest.map(([, days]) => days[day])))]];
}

function draw() {
  const choice = $("select", section);
  const keys = series(MEASURES[choice.value]);
  const totals = report.days.map((_, day) => sum(keys.map(([, days]) => days[day])));
  const most = Math.max(...totals);
  const columns = report.days.map((date, day) => {
    const column = element("div", "day");
    const stack = element("div", "stack");
    column.title = `${date}: ${figure(totals[day])}`;
    keys.forEach(([, days], colour) => {
      stack.appendChild(element("div", `colour-${colour}`)).style.height = `${(100 * days[day]) / most}%`;
    });
    column.append(stack, element("span", "", Number(date.slice(8))));
    return column;
  });
  const chart = $(".chart", section);
  chart.replaceChildren(...columns);
  chart.hidden = !keys.length;
  chart.ariaLabel = `${choice.selectedOptions[0].text} by day. ${columns.map((column) => column.title).join("; ")}`;
  const legend = keys.map(([name, days], colour) => element("li", `colour-${colour}`, `${name === "none" ? "no key" : name} ${figure(sum(days))}`));
  $(".legend", section).replaceChildren(...legend);
  const span = `the last ${report.days.length} UTC days`;
  const lacking = report.lacking.length ? ` It lacks what entered at ${report.lacking.join(", ")}; \`lobesctl usage\` asks every host.` : "";
  setText($(".note", section), (keys.length ? `Over ${span}. The busiest had ${figure(most)}.` : `None in ${span}.`) + lacking);
}

export async function refreshUsage(admitted) {
  if (!admitted) {
    section.hidden = true;
    askedAt = 0;
  } else if (Date.now() - askedAt > REFRESH_MS) {
    askedAt = Date.now();
    report = await get("page/usage.json").catch(() => null);
    section.hidden = !report;
    if (report) draw();
  }
}

$("select", section).addEventListener("change", draw);
