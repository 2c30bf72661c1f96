// Turns the server's histogram into a density. Its bins are bfloat16 values, whose width doubles
// at each power of two, so their counts drawn as they are would show a saw's teeth.

const SIGNIFICAND_BITS = 7;
const LEAST_EXPONENT = -126;

const spacingAt = (magnitude) =>
  2 ** (Math.max(Math.floor(Math.log2(magnitude)), LEAST_EXPONENT) - SIGNIFICAND_BITS);

/**
 * The interval of the numbers that round to a bfloat16.
 * @param {number} value
 * @returns {[number, number]}
 */
export function edgesOf(value) {
  const magnitude = Math.abs(value);
  // The factors keep the logarithm clear of its steps, and are too small to reach a neighbour.
  const outwards = spacingAt(magnitude * 1.001) / 2;
  const inwards = spacingAt(magnitude * 0.999) / 2;
  return value < 0 ? [value - outwards, value + inwards] : [value - inwards, value + outwards];
}

/**
 * Spreads each bin evenly over its interval, and collects that in equal bars from `min` to `max`.
 * Zeros are a point mass that would dwarf the rest after a ReLU, so they are counted apart.
 * @param {import("./api.js").Histogram} histogram
 * @param {number} min
 * @param {number} max
 * @param {number} barCount
 * @returns {{width: number, shares: number[], zeroShare: number}} Shares of all the values.
 */
export function rebin({ values, counts }, min, max, barCount) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const width = (max - min) / barCount;
  const shares = new Array(barCount).fill(0);
  const barOf = (value) => Math.min(Math.max(Math.floor((value - min) / width), 0), barCount - 1);
  let zeroShare = 0;
  values.forEach((value, index) => {
    const share = counts[index] / total;
    if (value === 0) {
      zeroShare = share;
      return;
    }
    const [low, high] = edgesOf(value);
    if (high <= min || low >= max) return;
    const [from, to] = [Math.max(low, min), Math.min(high, max)];
    const [first, last] = [barOf(from), barOf(to)];
    for (let bar = first; bar <= last; bar++) {
      const start = bar === first ? from : min + bar * width;
      const end = bar === last ? to : min + (bar + 1) * width;
      shares[bar] += (share * Math.max(end - start, 0)) / (high - low);
    }
  });
  return { width, shares, zeroShare };
}
