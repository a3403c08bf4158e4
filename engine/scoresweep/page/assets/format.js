// Spelling figures, and making elements. Text only ever goes into the page as text.

const UNDEFINED = "–";
const byId = (id) => document.getElementById(id);
const spelling = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = spelling({ maximumFractionDigits: 0 });
const twoDigits = spelling({ maximumSignificantDigits: 2 });
const sixDigits = spelling({ maximumSignificantDigits: 6 });

const count = (value) => (value === null ? UNDEFINED : page.weighted && value < 1e6 ? sixDigits(value) : whole(value));

function percent(value) {
  if (value === null) return UNDEFINED;
  if (value > 0 && value < 0.01) return `${twoDigits(value * 100)}%`;
  return value >= 0.9995 && value < 1 ? ">99.9%" : `${(value * 100).toFixed(1)}%`;
}

function decimal(value) {
  if (value === null) return UNDEFINED;
  if (value > 0 && value < 0.0005) return value.toExponential(1);
  return value >= 0.9995 && value < 1 ? ">0.999" : value.toFixed(3);
}

const range = (ends, spell) => (ends && ends[0] !== null ? ends.map((end) => spell(end)).join(" to ") : "");
const viewName = ({ grouping, name }) => (grouping ? `${grouping}: ${name}` : name);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
