// Numbers, times and labels as text. What is unknown is a dash.

const orDash = (format) => (value, ...rest) => (value == null ? "–" : format(value, ...rest));
const withMinus = (text) => text.replaceAll("-", "−");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** A tensor's value, to four significant digits. */
export const number = orDash((value) => {
  if (value === 0) return "0";
  return withMinus(Math.abs(value) < 1e-3 ? value.toExponential(3) : value.toPrecision(4));
});

/** The same without trailing zeros, for an axis. */
export const tick = (value) =>
  number(value).replace(/\.(\d*?)0*(?=e|$)/, (_, digits) => digits && `.${digits}`);

export const integer = orDash((value) => value.toLocaleString("en"));
export const rate = orDash((value) => `${COMPACT.format(Math.round(value))}/s`);
export const decibels = orDash((value) => withMinus(`${value.toFixed(1)} dB`));
export const drift = orDash((value) => value.toFixed(3));
/** A row's drift, marked if it is an estimate from the moments. */
export const driftOf = (row) => (row?.drift_from_moments ? "≈ " : "") + drift(row?.drift);
export const damage = orDash((value) => withMinus(value.toExponential(2)));
export const interval = orDash((min, max) => `${number(min)} to ${number(max)}`);
export const clock = orDash((time) => new Date(time * 1000).toLocaleTimeString());

export const percent = orDash((share) => {
  if (share === 0) return "0%";
  return share < 1e-4 ? "<0.01%" : `${(share * 100).toFixed(share < 0.1 ? 2 : 1)}%`;
});

export const duration = orDash((seconds) => {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
});

/** Both times are the server's, so the browser's clock does not matter. */
export const ago = orDash((time, now) =>
  now - time < 1 ? "just now" : `${duration(now - time)} ago`);

export const counted = (count, one, many = `${one}s`) =>
  `${integer(count)} ${count === 1 ? one : many}`;

export const scopeName = (scope) => scope || "(no scope)";

/** A tensor's name without the scope that holds it. */
export const nameWithin = (scope, name) =>
  name.startsWith(`${scope}/`) ? name.slice(scope.length + 1) : name;
